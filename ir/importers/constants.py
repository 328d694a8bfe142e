"""A file's stored tensors, as reals, integers or codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.ops.base import require
from ir.types import Array, Quantization, Shape, TensorType


@dataclass(frozen=True, eq=False)
class Constant:
    """Data that no op holds yet, so that its reader can still choose the layout.

    `scales` and `zeros` have the data's rank, and broadcast to it.
    """

    name: str
    data: Array
    scales: Array | None = None
    zeros: Array | None = None

    @classmethod
    def of_type(cls, name: str, real: Array, type: TensorType) -> "Constant":
        if type.quant is None:
            return cls(name, type.encode(real))
        ones = np.ones((1,) * real.ndim, np.float32)
        return cls(name, type.encode(real), ones * type.scale, ones * type.zero_point)

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape)

    @cached_property
    def widened(self) -> "Constant":
        if self.scales is None or self.zeros is None:
            return self
        real = np.array(self.data, np.float32)
        real -= self.zeros.astype(np.float32)
        real *= self.scales
        return Constant(self.name, real)

    @cached_property
    def as_hybrid_weights(self) -> "Constant":
        """Early dynamic-range files label their symmetric int8 weights as uint8."""
        if self.data.dtype == np.uint8 and self.zeros is not None and not self.zeros.any():
            return Constant(self.name, self.data.view(np.int8), self.scales, self.zeros).widened
        return self.widened

    def transposed(self, order: Sequence[int]) -> "Constant":
        require(len(order) == self.data.ndim, f"its weights have the shape {list(self.shape)}")
        parts = (self.data, self.scales, self.zeros)
        data, *grid = (p if p is None else np.ascontiguousarray(p.transpose(order)) for p in parts)
        assert data is not None
        return Constant(self.name, data, *grid)

    def emit(self, b: Builder, per_channel: bool = False) -> Value:
        """Codes stay codes if they have one scale or, where allowed, one an index of axis 0."""
        if self.scales is None or self.zeros is None:
            return b.const(self._narrowed(), hint=self.name)
        channels = self.shape[0] if per_channel and self.scales.shape[:1] == self.shape[:1] else 1
        zero = int(self.zeros.flat[0])
        if self.scales.size != channels or (self.zeros != zero).any():
            return self.widened.emit(b)
        quant = Quantization(tuple(self.scales.ravel().tolist()), zero)
        return b.const(self.data, TensorType(self.shape, self.data.dtype.name, quant), self.name)

    def _narrowed(self) -> Array:
        if self.data.dtype == np.int64:
            size = np.abs(self.data.astype(float))
            if ((size > 2**31) & (size < 2**62)).any():  # the extremes only stand for "no bound"
                raise Unsupported(f"{self.name!r} holds integers that do not fit in 32 bits")
        elif self.data.dtype.kind in "iu":
            return self.data.astype(np.int32, copy=False)
        return self.data
