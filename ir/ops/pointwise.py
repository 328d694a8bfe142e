"""Functions of one tensor, element by element. Quantized, each is a TABLE of its own `apply`."""

import math
from typing import ClassVar

import numpy as np

from ir.graph import Op
from ir.ops.base import ChannelWise, Elementwise, Expandable, require
from ir.types import Array, Bounds, Order, TensorType


class Pointwise(Elementwise):
    takes: ClassVar[str] = "f"  # NumPy's dtype kinds

    def apply(self, x: Array) -> Array:
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(np.dtype(x.real.dtype).kind in self.takes, f"it cannot take {x.dtype}")
        return x.real

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(self.apply(operands[0]), operands[0].dtype)


class Derived(Pointwise, Expandable):
    """A function that floating-point TOSA lacks."""


class Requantize(Pointwise):
    """The same reals in the result's type: quantize, dequantize or rescale."""

    def apply(self, x: Array) -> Array:
        return x


class Clamp(Pointwise, ChannelWise):
    takes = "fi"
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high

    def apply(self, x: Array) -> Array:
        return np.clip(x, self.low, self.high)


class Abs(Pointwise):
    takes = "fi"

    def apply(self, x: Array) -> Array:
        return np.abs(x)


class Negate(Pointwise):
    takes = "fi"

    def apply(self, x: Array) -> Array:
        return -x


class Not(Pointwise):
    """Logical on truth values, bitwise on integers."""

    takes = "bi"

    def apply(self, x: Array) -> Array:
        return ~x


class _Ufunc(Pointwise):
    function: ClassVar[np.ufunc]

    def apply(self, x: Array) -> Array:
        return np.asarray(self.function(x))


class Ceil(_Ufunc):
    function = np.ceil
    gives_whole_numbers = True


class Floor(_Ufunc):
    function = np.floor
    gives_whole_numbers = True


class Exp(_Ufunc):
    function = np.exp


class Log(_Ufunc):
    function = np.log


class Sin(_Ufunc):
    function = np.sin


class Cos(_Ufunc):
    function = np.cos


class Gate(Pointwise):
    """Sigmoid or tanh. LiteRT's integer LSTM computes those on int16 codes in a way of its own."""

    is_in_lstm_kernel: bool = False


class Tanh(_Ufunc, Gate):
    function = np.tanh


class Reciprocal(_Ufunc):
    function = np.reciprocal


class Rsqrt(Pointwise):
    def apply(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))


class Sigmoid(Gate):
    def apply(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))


class Erf(Pointwise):
    def apply(self, x: Array) -> Array:
        from scipy.special import erf  # late: most models never need SciPy

        return np.asarray(erf(x))


class Sqrt(_Ufunc, Derived):
    function = np.sqrt


class Sign(_Ufunc, Derived):
    takes = "fi"
    function = np.sign
    gives_whole_numbers = True


class Round(_Ufunc, Derived):
    """To the nearest integer, and halves to the even one."""

    function = np.rint
    gives_whole_numbers = True


class LeakyRelu(Derived, ChannelWise):
    alpha: float

    def apply(self, x: Array) -> Array:
        return np.where(x > 0, x, x * self.alpha)


class Elu(Derived):
    def apply(self, x: Array) -> Array:
        return np.where(x > 0, x, np.expm1(x))


class Softplus(Derived):
    def apply(self, x: Array) -> Array:
        return np.asarray(np.logaddexp(x, 0))


class HardSwish(Derived):
    def apply(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)


class Gelu(Derived):
    approximate: bool = False

    def apply(self, x: Array) -> Array:
        if self.approximate:
            curve = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
        else:
            curve = Erf().apply(x * math.sqrt(0.5))
        return np.asarray(0.5 * x * (1 + curve))


class Atan(_Ufunc, Derived):
    function = np.arctan


class FakeQuant(Derived):
    """Rounds to a trained grid: `steps` multiples of a scale, one or one a last-axis channel."""

    scales: tuple[float, ...]
    lowest_steps: tuple[int, ...]  # at most 0, so that zero lies on the grid
    steps: int
    halves_to_even: bool = False  # and otherwise upward

    def transposed(self, order: Order) -> Op | None:
        return self.detached() if len(self.scales) == 1 or order[-1] == max(order) else None

    def grid(self) -> tuple[Array, Array, Array]:
        shape = (-1,) if len(self.scales) > 1 else ()
        scale = np.array(self.scales, np.float32).reshape(shape)
        lowest = np.array(self.lowest_steps, np.float32).reshape(shape)
        return scale, lowest * scale, (lowest + self.steps) * scale

    def apply(self, x: Array) -> Array:
        scale, low, high = self.grid()
        if self.halves_to_even:
            return np.asarray(np.rint(np.clip(x, low, high) * (1 / scale)) * scale)
        return np.asarray(np.floor((np.clip(x, low, high) - low) * (1 / scale) + 0.5) * scale + low)


class Chain(Pointwise):
    """Pointwise ops on one tensor as one function: its region, which stays in float."""

    def apply(self, x: Array) -> Array:
        (body,) = self.regions
        known = {body.args[0]: x}
        for op in body.ops:
            known[op.result] = op.evaluate(*(known[v] for v in op.operands))
        return known[body.outputs[0]].reshape(x.shape)


class Cast(Elementwise):
    """Between reals, integers and truth values. Reals are cut toward zero."""

    dtype: str

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(operands[0].shape, self.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].astype(self.dtype)
