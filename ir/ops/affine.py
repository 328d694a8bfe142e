"""The bridge between a wide port with one scale and channels that each fill a narrow type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ir.ops.base import Fusing, require
from ir.types import Array, Order, TensorType

# An int32 port's codes stay within this, so that their sums and differences cannot overflow.
MOST_INT32_CODE = 2**30 - 1


@dataclass(frozen=True)
class AffineSteps:
    """By channel: (clip(steps, low, high) - centre) * factor + base, in steps from zero points."""

    low: Array
    high: Array
    centre: Array
    factor: Array
    base: Array

    @property
    def reach(self) -> Array:
        """The most steps that an operand can lie from its centre."""
        return np.asarray(np.maximum(self.high - self.centre, self.centre - self.low))


class ChannelAffine(Fusing):
    """x * gain + shift by channel, rounded once. One number may serve for all."""

    gains: tuple[float, ...]
    shifts: tuple[float, ...]
    axis: int = -1  # counted from the end

    def by_channel(self, numbers: Sequence[float] | Array) -> Array:
        """In a shape that broadcasts along its axis."""
        return np.reshape(numbers, (-1,) + (1,) * (-1 - self.axis))

    def with_axes_in(self, order: Order) -> "ChannelAffine":
        """The same op, for its operand transposed by that order."""
        axis = order.index(self.axis + len(order)) - len(order)
        return replace(self, axis=axis if len(self.gains) > 1 else -1)

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(
            (x.is_real or x.dtype == "int32") and 0 < -self.axis <= x.rank,
            f"it takes reals or int32 with an axis, not {x}",
        )
        fits = len(self.gains) == len(self.shifts) in (1, x.shape[self.axis])
        require(fits, "its gains and shifts do not match its channels")
        return TensorType(x.shape)

    def compute(self, *operands: Array) -> Array:
        """In float64, since the shift may cancel most of the product's digits."""
        gains, shifts = map(self.by_channel, (self.gains, self.shifts))
        return np.asarray(operands[0] * gains + shifts, np.float32)

    def in_steps(self, x: TensorType, out: TensorType) -> AffineSteps:
        """The operand is first clipped to where the result saturates, so nothing overflows."""
        factor = self.by_channel(self.gains) * x.scale / out.scale
        shift = self.by_channel(self.shifts) / out.scale
        ends = np.clip(_steps_of(out), *np.divide(self.clamp or (-np.inf, np.inf), out.scale))
        sources = np.subtract.outer(ends, shift) / np.where(factor, factor, np.inf)
        low = np.floor(sources.min(0)).clip(*_steps_of(x))
        high = np.ceil(sources.max(0)).clip(*_steps_of(x))
        centre = np.rint((low + high) / 2)
        # Past these, a single step crosses the whole range, or the result never leaves an end.
        span = ends[1] - ends[0] + 1
        base = (centre * factor + shift).clip(ends[0] - span / 4, ends[1] + span / 4)
        low, high, centre = (each.astype(np.int64) for each in (low, high, centre))
        return AffineSteps(low, high, centre, factor.clip(-span, span), base)


def _steps_of(type: TensorType) -> Array:
    steps = np.array(type.code_range, float) - type.zero_point
    return np.asarray(steps.clip(-MOST_INT32_CODE, MOST_INT32_CODE))
