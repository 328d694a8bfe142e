"""Reductions. They keep their axes, at size 1."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ir.graph import Value
from ir.ops.base import AlongAxes, ChannelWise, Expandable, require
from ir.types import Array, TensorType


class Reduction(AlongAxes):
    takes: ClassVar[str] = "fi"  # NumPy's dtype kinds
    function: ClassVar[np.ufunc]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(np.dtype(x.real.dtype).kind in self.takes, f"it cannot take {x.dtype}")
        inside = set(self.axes) <= set(range(x.rank)) and all(x.shape[a] for a in self.axes)
        require(inside, f"the axes {list(self.axes)} do not suit the shape {list(x.shape)}")
        return x.real.with_shape(tuple(1 if a in self.axes else n for a, n in enumerate(x.shape)))

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return np.asarray(self.function.reduce(x, self.axes, keepdims=True), x.dtype)


class _Homogeneous(Reduction, ChannelWise):
    def channel_sources(self) -> Array | None:
        return None if self.result.rank - 1 in self.axes else super().channel_sources()


class _Extreme(_Homogeneous):
    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands


class ReduceSum(_Homogeneous):
    function = np.add
    magnifies_small_values = True  # it is mostly a norm's or a softmax's divisor


class ReduceMean(_Homogeneous):
    takes = "f"

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return np.asarray(x.mean(self.axes, np.float64, keepdims=True), x.dtype)


class ReduceMax(_Extreme):
    function = np.maximum


class ReduceMin(_Extreme):
    function = np.minimum


class ReduceAny(Reduction):
    takes = "b"
    function = np.logical_or


class ReduceAll(Reduction):
    takes = "b"
    function = np.logical_and


class ReduceProduct(Reduction, Expandable):
    function = np.multiply


class ArgReduction(Reduction):
    """The int32 index of the first extreme along its one axis."""

    def infer(self, *operands: TensorType) -> TensorType:
        require(len(self.axes) == 1, "it takes one axis")
        return TensorType(super().infer(*operands).shape, "int32")


class ArgMax(ArgReduction):
    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0].argmax(self.axes[0], keepdims=True), np.int32)


class ArgMin(ArgReduction):
    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0].argmin(self.axes[0], keepdims=True), np.int32)
