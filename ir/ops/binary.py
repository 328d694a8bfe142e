"""Ops on two or three tensors that broadcast as in NumPy."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ir.graph import Value
from ir.ops.base import (
    ChannelWise,
    Elementwise,
    Expandable,
    Fusing,
    broadcast,
    common_dtype,
    require,
)
from ir.types import Array, TensorType


class Binary(Elementwise):
    takes: ClassVar[str] = "fi"  # NumPy's dtype kinds
    function: ClassVar[np.ufunc]

    @property
    def lhs(self) -> Value:
        return self.operands[0]

    @property
    def rhs(self) -> Value:
        return self.operands[1]

    def infer(self, *operands: TensorType) -> TensorType:
        lhs, rhs = operands
        dtype = common_dtype(lhs, rhs)
        require(np.dtype(dtype).kind in self.takes, f"it cannot take {dtype}")
        return TensorType(broadcast(lhs.shape, rhs.shape), dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(self.function(*operands))


class Arithmetic(Fusing, Binary):
    def compute(self, *operands: Array) -> Array:
        return np.asarray(self.function(*operands))


class Add(Arithmetic):
    function = np.add
    joins_channels = True


class Sub(Arithmetic):
    function = np.subtract
    joins_channels = magnifies_small_values = True


class Mul(Arithmetic):
    function = np.multiply


class Div(Binary):
    """On integers, the quotient is cut toward zero."""

    magnifies_small_values = True

    def evaluate(self, *operands: Array) -> Array:
        lhs, rhs = operands
        if lhs.dtype == np.int64:  # among an importer's constants, and too long for a float64
            return np.asarray((lhs - np.fmod(lhs, rhs)) // rhs)
        return np.asarray(lhs / rhs).astype(lhs.dtype, copy=False)


class Remainder(Binary, Expandable):
    """Of reals, with the sign of the divisor. It is exact, though 1 / 0.1 rounds up to 10."""

    takes = "f"
    function = np.mod


class _Extreme(Binary):
    joins_channels = True

    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands


class Maximum(_Extreme):
    function = np.maximum


class Minimum(_Extreme):
    function = np.minimum


class Pow(Binary):
    takes = "f"
    function = np.power


class Prelu(Binary, Expandable, ChannelWise):
    """x where it is positive, and x * alpha elsewhere."""

    takes = "f"

    def evaluate(self, *operands: Array) -> Array:
        x, alpha = operands
        return np.asarray(np.maximum(x, 0) + np.minimum(x, 0) * alpha)


class Bitwise(Binary):
    """Logical on truth values, bitwise on integers."""

    takes = "bi"


class And(Bitwise):
    function = np.bitwise_and


class Or(Bitwise):
    function = np.bitwise_or


class Xor(Bitwise):
    function = np.bitwise_xor


class ShiftLeft(Binary):
    takes = "i"
    function = np.left_shift


class ShiftRight(Binary):
    takes = "i"
    function = np.right_shift


class Comparison(Binary):
    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(super().infer(*operands).shape, "bool")


class Equal(Comparison):
    takes = "fib"
    function = np.equal


class Greater(Comparison):
    function = np.greater


class GreaterEqual(Comparison):
    function = np.greater_equal


class Select(Elementwise):
    """(condition, where true, where false)."""

    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands[1:]

    def infer(self, *operands: TensorType) -> TensorType:
        condition, chosen, other = operands
        require(condition.dtype == "bool", "its condition holds no truth values")
        return TensorType(broadcast(*(t.shape for t in operands)), common_dtype(chosen, other))

    def evaluate(self, *operands: Array) -> Array:
        condition, chosen, other = operands
        return np.where(condition, chosen, other)
