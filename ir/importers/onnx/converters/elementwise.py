"""Arithmetic, comparisons, casts and activation functions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Op, Value
from ir.importers.constants import Constant
from ir.importers.decompositions import arithmetic
from ir.importers.onnx.node import Converter, Node, Table
from ir.importers.onnx.tensors import PACKED_RANGES, SHORT_INTEGERS, Entry, Tensor, held_dtype
from ir.refusals import DRAWS_RANDOM_NUMBERS

_NO_BOUND = 3e38  # exporters write the largest float for one
_LARGEST_POWER = 64

Activation = Callable[..., Value]
"""(builder, x, then its parameters)."""


def _elu(b: Builder, x: Value, alpha: float, gain: float = 1) -> Value:
    curve = b.emit(ops.Elu(), x)
    curve = curve if alpha == 1 else b.select(b.greater(x, 0), x, b.mul(curve, alpha))
    return curve if gain == 1 else b.mul(curve, gain)


def _relu(b: Builder, x: Value) -> Value:
    return b.clamp(x, 0)


def _softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.emit(ops.Abs(), x), 1))


def _hard_sigmoid(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.clamp(b.add(b.mul(x, alpha), beta), 0, 1)


def _shrink(b: Builder, x: Value, limit: float, bias: float) -> Value:
    below = b.select(b.greater(-limit, x), b.add(x, bias), 0)
    return b.select(b.greater(x, limit), b.sub(x, bias), below)


def _of(kind: type[Op]) -> Activation:
    return lambda b, x: b.emit(kind(), x)


ACTIVATIONS: dict[str, tuple[Activation, dict[str, float]]] = {
    "Celu": (lambda b, x, alpha: _elu(b, b.mul(x, 1 / alpha), 1, alpha), {"alpha": 1}),
    "Elu": (_elu, {"alpha": 1}),
    "HardSigmoid": (_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": (lambda b, x, alpha: b.emit(ops.LeakyRelu(alpha), x), {"alpha": 0.01}),
    "Mish": (lambda b, x: b.mul(x, b.emit(ops.Tanh(), b.emit(ops.Softplus(), x))), {}),
    "Selu": (_elu, {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}),
    "Shrink": (_shrink, {"lambd": 0.5, "bias": 0}),
    "Sigmoid": (_of(ops.Sigmoid), {}),
    "Softplus": (_of(ops.Softplus), {}),
    "Softsign": (_softsign, {}),
    "Swish": (lambda b, x, alpha: b.mul(x, b.emit(ops.Sigmoid(), b.mul(x, alpha))), {"alpha": 1}),
    "Tanh": (_of(ops.Tanh), {}),
    "ThresholdedRelu": (lambda b, x, alpha: b.select(b.greater(x, alpha), x, 0), {"alpha": 1}),
    "Relu": (_relu, {}),
}
"""Each with its attributes' defaults. Recurrent layers name theirs from these too."""


def _activation(function: Activation, defaults: dict[str, float]) -> Converter:
    return lambda n: function(n.b, n.input(0), *(n.get(*pair) for pair in defaults.items()))


def _other_side(b: Builder, x: Value) -> Value:
    """sqrt(1 - x²)."""
    return b.emit(ops.Sqrt(), b.mul(b.sub(1, x), b.add(x, 1)))


def _hyperbolic(b: Builder, x: Value, sign: int) -> Value:
    rising, falling = b.emit(ops.Exp(), x), b.emit(ops.Exp(), b.emit(ops.Negate(), x))
    return b.add(b.mul(rising, 0.5), b.mul(falling, sign / 2))


def _area(b: Builder, x: Value, shift: int) -> Value:
    """log(x + sqrt(x² + shift))."""
    return b.emit(ops.Log(), b.add(x, b.emit(ops.Sqrt(), b.add(b.mul(x, x), shift))))


_FORMULAS: dict[str, Activation] = {
    "Acos": lambda b, x: arithmetic.atan2(b, _other_side(b, x), x),
    "Acosh": lambda b, x: _area(b, x, -1),
    "Asin": lambda b, x: arithmetic.atan2(b, x, _other_side(b, x)),
    "Asinh": lambda b, x: b.mul(b.emit(ops.Sign(), x), _area(b, b.emit(ops.Abs(), x), 1)),
    "Atanh": lambda b, x: b.mul(b.emit(ops.Log(), b.div(b.add(x, 1), b.sub(1, x))), 0.5),
    "Cosh": lambda b, x: _hyperbolic(b, x, 1),
    "IsNaN": lambda b, x: arithmetic.not_equal(b, x, x),
    "Sinh": lambda b, x: _hyperbolic(b, x, -1),
    "Tan": lambda b, x: b.div(b.emit(ops.Sin(), x), b.emit(ops.Cos(), x)),
}


def _is_infinite(n: Node) -> Value:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    tests = [n.b.apply(ops.Equal(), n.input(0), v) for k, v in signs.items() if n.get(k, 1)]
    never = n.b.broadcast_to(n.b.const(False), n.shape(0))
    return functools.reduce(lambda p, q: n.b.emit(ops.Or(), p, q), tests or [never])


def _clip(n: Node) -> Value:
    """On codes, as PyTorch writes a range of 7 bits, it clamps the reals that they stand for."""
    b, bounds = n.b, [n.get("min", -math.inf), n.get("max", math.inf)]
    if any(n.has(index) and n.known(index) is None for index in (1, 2)):
        x = b.emit(ops.Maximum(), n.input(0), n.input(1)) if n.has(1) else n.input(0)
        return b.emit(ops.Minimum(), x, n.input(2)) if n.has(2) else x
    bounds = [n.number(i, "bound") if n.has(i) else x for i, x in enumerate(bounds, start=1)]
    x, (scale, zero) = n.moved(), n.tensor(0).grid or (1, 0)
    endless = _NO_BOUND if x.type.is_real else 2**31
    low, high = (math.copysign(math.inf, v) if abs(v) >= endless else v for v in bounds)
    clamp = ops.Clamp(float(min(low, high) - zero) * scale, float(high - zero) * scale)
    return b.emit(clamp, x, like=x.type if n.tensor(0).grid else None)


def _power(n: Node) -> Value:
    b, x = n.b, n.input(0)
    if x.type.is_real:
        return b.emit(ops.Pow(), x, b.cast(n.input(1), "float32"))
    exponents = n.array(1, "exponent of integers")
    if (exponents % 1).any() or not 0 <= exponents.min() <= exponents.max() < _LARGEST_POWER:
        raise Unsupported("it raises integers to a power that is not small and whole")
    result, bits = b.broadcast_to(b.scalar(1, x), x.shape), exponents.astype(int)
    for bit in range(max(int(bits.max()).bit_length(), 1)):
        result = b.mul(result, b.select(b.const((bits >> bit & 1).astype(bool)), x, 1))
        x = b.mul(x, x)
    return result


def _remainder(n: Node) -> Value:
    kind = arithmetic.truncated_mod if n.get("fmod") else arithmetic.floor_mod
    return kind(n.b, n.input(0), n.input(1), n.scope.conversion.known)


def _shift(n: Node) -> Value:
    is_left = n.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return n.b.emit(ops.ShiftLeft() if is_left else ops.ShiftRight(), *n.inputs())


def _cast(n: Node, dtype: str) -> Tensor:
    tensor, b = n.tensor(0), n.b
    if dtype == tensor.dtype:
        return tensor
    if dtype in PACKED_RANGES:
        raise Unsupported(f"TOSA has no {dtype} activations")
    if isinstance(tensor.held, Constant):
        return Tensor(Constant(tensor.held.name, tensor.held.widened.data.astype(dtype)), dtype)
    if dtype == "float32" and tensor.is_unrounded and tensor.dtype == "int32":
        return Tensor(tensor.held)
    if dtype == "float32" and tensor.grid:
        return Tensor(n.scope.codes(b, tensor))
    x = b.cast(n.input(0), dtype if dtype in ("float32", "bool") else "int32")
    fits = tensor.dtype in ("float32", *PACKED_RANGES) or np.can_cast(tensor.dtype, dtype)
    return n.settled(
        x if fits or dtype not in SHORT_INTEGERS else arithmetic.wrapped(b, x, dtype), dtype
    )


def _dropout(n: Node) -> list[Entry | Value]:
    is_training = n.has(2) and n.number(2, "training mode")
    if is_training and (not n.has(1) or n.number(1, "ratio")):
        raise Unsupported(DRAWS_RANDOM_NUMBERS)
    return [n.tensor(0), n.b.broadcast_to(n.b.const(True), n.shape(0))]


def _folding(kind: type[Op]) -> Converter:
    return lambda n: functools.reduce(lambda lhs, rhs: n.b.emit(kind(), lhs, rhs), n.inputs())


def _direct(kind: type[Op]) -> Converter:
    return lambda n: n.b.emit(kind(), *n.inputs())


_SAME_NAME: tuple[type[Op], ...] = (
    *(ops.Abs, ops.Atan, ops.Ceil, ops.Cos, ops.Erf, ops.Exp, ops.Floor, ops.HardSwish, ops.Log),
    *(ops.Not, ops.Reciprocal, ops.Round, ops.Sign, ops.Sin, ops.Sqrt),
    *(ops.Add, ops.And, ops.Div, ops.Equal, ops.Greater, ops.Mul, ops.Or, ops.Sub, ops.Xor),
)

CONVERTERS: Table = {
    **{kind.__name__: _direct(kind) for kind in _SAME_NAME},
    **{f"Bitwise{kind.__name__}": _direct(kind) for kind in (ops.And, ops.Not, ops.Or, ops.Xor)},
    **{name: _activation(*entry) for name, entry in ACTIVATIONS.items()},
    **{name: _activation(formula, {}) for name, formula in _FORMULAS.items()},
    "BitShift": _shift,
    "Cast": lambda n: _cast(n, held_dtype(n.get("to"))),
    "CastLike": lambda n: _cast(n, n.tensor(1).dtype),
    "Clip": _clip,
    "Dropout": _dropout,
    "Gelu": lambda n: n.b.emit(
        ops.Gelu(n.choice("approximate", "none", "tanh") == "tanh"), n.input(0)
    ),
    "GreaterOrEqual": _direct(ops.GreaterEqual),
    "IsInf": _is_infinite,
    "Less": lambda n: n.b.emit(ops.Greater(), *n.inputs()[::-1]),
    "LessOrEqual": lambda n: n.b.emit(ops.GreaterEqual(), *n.inputs()[::-1]),
    "Max": _folding(ops.Maximum),
    "Mean": lambda n: n.b.div(functools.reduce(n.b.add, n.inputs()), len(n.operands)),
    "Min": _folding(ops.Minimum),
    "Mod": _remainder,
    "Neg": _direct(ops.Negate),
    "PRelu": _direct(ops.Prelu),
    "Pow": _power,
    "Sum": _folding(ops.Add),
    "Where": _direct(ops.Select),
}
