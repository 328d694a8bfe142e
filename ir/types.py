"""Tensor types. `quant` and `lowering` meet here and nowhere else."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Order = tuple[int, ...]  # of axes, as np.transpose takes it
Bounds = tuple[float, float]

_SPELLING = {"float32": "f32", "bool": "i1", "uint8": "ui8"}
_Item = TypeVar("_Item")


def reordered(by_axis: tuple[_Item, ...], order: Order) -> tuple[_Item, ...]:
    """A shape, or anything else with an item for each axis, after a transpose."""
    return tuple(by_axis[axis] for axis in order)


@dataclass(frozen=True)
class Quantization:
    """real = (code - zero_point) * scale, with one scale, or one for each index of axis 0."""

    scales: tuple[float, ...]
    zero_point: int = 0

    @property
    def scale(self) -> float:
        (only,) = self.scales
        return only

    @cached_property
    def text(self) -> str:
        if len(self.scales) == 1:
            return f"{self.scale:.7g}:{self.zero_point}"
        digest = zlib.crc32(np.array(self.scales).data)
        return f"{min(self.scales):.3g}..{max(self.scales):.3g} per channel #{digest:08x}"


@dataclass(frozen=True)
class TensorType:
    """A static shape and a NumPy dtype name. With `quant`, the dtype stores codes of reals."""

    shape: Shape
    dtype: str = "float32"
    quant: Quantization | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, as floats or as codes, and not ids or truth values."""
        return self.quant is not None or self.dtype == "float32"

    @property
    def real(self) -> "TensorType":
        """The type of what it means: float32 in place of codes."""
        return TensorType(self.shape) if self.quant else self

    @property
    def scale(self) -> float:
        return self.quant.scale if self.quant else 1.0

    @property
    def zero_point(self) -> int:
        return self.quant.zero_point if self.quant else 0

    @cached_property
    def code_range(self) -> tuple[int, int]:
        limits = np.iinfo(self.dtype)
        return int(limits.min), int(limits.max)

    @property
    def real_range(self) -> tuple[float, float]:
        low, high = self.code_range
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale

    def with_shape(self, shape: Shape) -> "TensorType":
        return TensorType(shape, self.dtype, self.quant)

    def encode(self, real: Array | float) -> Array:
        """What a tensor of this type stores for these values: the nearest codes, saturating."""
        real = np.asarray(real)
        if self.quant is None:
            return real.astype(self.dtype, copy=False)
        codes = np.rint(real / self._scales(real.ndim)) + self.zero_point
        return np.asarray(np.clip(codes, *self.code_range)).astype(self.dtype)

    def decode(self, stored: Array) -> Array:
        if self.quant is None:
            return stored
        real = np.array(stored, np.float32)
        if self.zero_point:
            real -= self.zero_point
        real *= self._scales(stored.ndim).astype(np.float32)
        return real

    def snap(self, real: Array) -> Array:
        """`decode(encode(real))` for a per-tensor type, in fewer passes over the data."""
        gain, low, high, scale = self._grid
        steps = np.asarray(real * gain)
        np.rint(steps, out=steps)
        steps.clip(low, high, out=steps)
        steps *= scale
        return steps

    @cached_property
    def _grid(self) -> list[Array]:
        low, high = (code - self.zero_point for code in self.code_range)
        return [np.array(x, np.float32) for x in (1 / self.scale, low, high, self.scale)]

    def _scales(self, rank: int) -> Array:
        assert self.quant is not None
        return np.array(self.quant.scales).reshape((-1, *[1] * (rank - 1)) if rank else ())

    @cached_property
    def text(self) -> str:
        if self.dtype == UNKNOWN.dtype:
            return "?"
        element = _SPELLING.get(self.dtype) or self.dtype.replace("int", "i")
        if self.quant:
            element += f"<{self.quant.text}>"
        return "x".join([*map(str, self.shape), element])

    def __str__(self) -> str:
        return self.text


UNKNOWN = TensorType((), "unknown")
"""The type of a source op's result, until that op is converted."""


def quantized(shape: Shape, dtype: str, scale: float, zero_point: int = 0) -> TensorType:
    return TensorType(shape, dtype, Quantization((float(scale),), int(zero_point)))
