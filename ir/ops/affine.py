"""The bridge between a wide port with one scale and channels that each fill a narrow type."""

from dataclasses import dataclass

import numpy as np

from ir.ops.base import Fusing, require
from ir.types import Array, TensorType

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
    """x * gain + shift by channel of the last axis, rounded once. One number may serve for all."""

    gains: tuple[float, ...]
    shifts: tuple[float, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.is_real and x.rank, f"it takes real tensors with an axis, not {x}")
        fits = len(self.gains) == len(self.shifts) in (1, x.shape[-1])
        require(fits, "its gains and shifts do not match its channels")
        return x.real

    def compute(self, *operands: Array) -> Array:
        """In float64, since the shift may cancel most of the product's digits."""
        return np.asarray(operands[0] * np.array(self.gains) + self.shifts, np.float32)

    def in_steps(self, x: TensorType, out: TensorType) -> AffineSteps:
        """The operand is first clipped to where the result saturates, so nothing overflows."""
        factor = np.array(self.gains) * x.scale / out.scale
        shift = np.array(self.shifts) / out.scale
        ends = np.clip(_steps_of(out), *np.divide(self.clamp or (-np.inf, np.inf), out.scale))
        sources = (ends[:, None] - shift) / np.where(factor, factor, np.inf)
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
