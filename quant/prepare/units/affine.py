"""A value that is held as a tensor of like channels, with their units kept aside."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ir.builder import Builder
from ir.graph import Value
from ir.types import Array

# Offsets in units of the scale. The first is a sixth of an int16 step for data within ±4. Adding
# the second ahead of a layer widens that range by a quarter at most.
NEGLIGIBLE, _MILD = 2e-5, 1.0
_HARSH = 16  # one scale then costs the finest channel four bits


@dataclass(frozen=True)
class Affine:
    """A value as x * gain + shift, with both arrays in the shape of x."""

    x: Value
    gain: Array
    shift: Array

    @classmethod
    def of(cls, x: Value, gain: Array | float = 1.0, shift: Array | float = 0.0) -> Self:
        return cls(x, np.broadcast_to(gain, x.shape), np.broadcast_to(shift, x.shape))

    @property
    def has_mild_shift(self) -> bool:
        return bool((abs(self.shift) <= _MILD * abs(self.gain)).all())

    @property
    def is_mild(self) -> bool:
        """Whether one scale suits the value about as well as it suits x: within a bit."""
        return self.has_mild_shift and bool(abs(self.gain).max() <= 2 * abs(self.gain).min())

    @property
    def is_harsh(self) -> bool:
        """Whether keeping the units aside is worth further ops."""
        finest = abs(self.gain).min(initial=np.inf, where=self.gain != 0)
        return bool((abs(self.gain) + abs(self.shift)).max(initial=0) > _HARSH * finest)

    def build(self, b: Builder) -> Value:
        is_one = (abs(self.gain - 1) < NEGLIGIBLE / 4).all()
        y = self.x if is_one else b.mul(self.x, compact(self.gain))
        return b.add(y, compact(self.shift)) if self.shift.any() else y

    def in_units(self, gain: Array, shift: Array | float, b: Builder) -> "Affine":
        """The same value, with that gain and that shift."""
        gain = np.where(gain, gain, 1)
        return Affine.of(
            Affine(self.x, self.gain / gain, (self.shift - shift) / gain).build(b), gain, shift
        )

    def without_shift(self, b: Builder) -> "Affine":
        """Its gains are positive."""
        return self.in_units(abs(self.gain) + abs(self.shift), 0, b)

    def alike_along(self, axes: tuple[int, ...], b: Builder) -> "Affine":
        """With one positive gain and one shift for the elements that differ only in those axes."""
        shift = (self.shift.min(axes, keepdims=True) + self.shift.max(axes, keepdims=True)) / 2
        gain = (abs(self.gain) + abs(self.shift - shift)).max(axes, keepdims=True)
        return self.in_units(gain, shift, b)

    def has_one_gain_along(self, axes: tuple[int, ...]) -> bool:
        return not np.ptp(self.gain, axes).any()


def compact(values: Array) -> Array:
    """With size 1 along each axis where nothing changes."""
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values


def per_channel(values: Array) -> Array | None:
    row = values[(0,) * (values.ndim - 1)]
    return row if values.ndim and (values == row).all() else None
