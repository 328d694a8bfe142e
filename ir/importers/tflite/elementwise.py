"""Pointwise and binary ops, casts and reductions."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Op, Value
from ir.importers.constants import Constant
from ir.importers.decompositions import arithmetic
from ir.importers.tflite.node import Converter, Entry, Node
from ir.ops.base import require

_BOUNDS: dict[int, ops.Bounds | None] = {
    ActivationFunctionType.NONE: None,
    ActivationFunctionType.RELU: (0.0, math.inf),
    ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
    ActivationFunctionType.RELU6: (0.0, 6.0),
}


def fused_bounds(activation: int) -> ops.Bounds | None:
    if activation not in _BOUNDS:
        raise Unsupported("its fused activation is no ReLU")
    return _BOUNDS[activation]


def clamped(n: Node, x: Value, activation: int) -> Value:
    """The op's result. Its type can serve before the clamp too, as saturating commutes with it."""
    bounds = fused_bounds(activation)
    return n.b.clamp(n.stored(x, n.output), *bounds) if bounds else x


def finite(*numbers: float) -> None:
    require(all(map(math.isfinite, numbers)), "an option is not a finite number")


def _unary(kind: Callable[..., Op], *attributes: float) -> Converter:
    return lambda n: n.b.emit(kind(*attributes), *n.inputs(1))


def _binary(kind: type[Op]) -> Converter:
    return lambda n: n.b.emit(kind(), *n.inputs(2))


def _mirrored(kind: type[Op]) -> Converter:
    return lambda n: n.b.emit(kind(), *reversed(n.inputs(2)))


def _formula(recipe: Callable[[Builder, Value, Value], Value]) -> Converter:
    return lambda n: recipe(n.b, *n.inputs(2))


def _fusing(kind: type[ops.Arithmetic], table: str) -> Converter:
    def convert(n: Node) -> Value:
        bounds = fused_bounds(n.options(table).fusedActivationFunction)
        return n.b.emit(kind(clamp=bounds), *n.inputs(2))

    return convert


def _div(n: Node) -> Value:
    return clamped(n, n.b.div(*n.inputs(2)), n.options("Div").fusedActivationFunction)


def _pow(n: Node) -> Value:
    base, exponent = n.inputs(2)
    if base.type.is_real:
        return n.b.emit(ops.Pow(), base, exponent)
    known = n.known(1)
    require(known is None or known.min(initial=0) >= 0, "an integer's exponent is negative")
    result = n.b.const(1)
    for bit in range(31 if known is None else int(known.max(initial=1)).bit_length() or 1):
        base = n.b.mul(base, base) if bit else base
        is_clear = n.b.apply(ops.Equal(), n.b.apply(ops.And(), exponent, 1 << bit), 0)
        result = n.b.mul(result, n.b.select(is_clear, 1, base))
    return result


def _leaky_relu(n: Node) -> Value:
    finite(alpha := n.options("LeakyRelu").alpha)
    return n.b.emit(ops.LeakyRelu(alpha), *n.inputs(1))


def _add_n(n: Node) -> Value:
    return reduce(n.b.add, n.inputs()[1:], n.input(0))


def _select(n: Node) -> Value:
    """The first SELECT lets a vector choose whole rows."""
    condition, chosen, other = n.inputs(3)
    if condition.rank == 1 < chosen.rank:
        condition = n.b.reshape(condition, (-1, *[1] * (chosen.rank - 1)))
    return n.b.select(condition, chosen, other)


def _same_reals(n: Node) -> Entry:
    """The result's declared type does the work."""
    require(len(n.op.inputs) == 1, "it takes one operand")
    entry = n.entry(0)
    if isinstance(entry, Value) and (known := n.known(0)) is not None:
        return Constant(n.op.layer, known)
    return entry.widened if isinstance(entry, Constant) else entry


def _cast(n: Node) -> Value:
    (x,), b, target = n.inputs(1), n.b, n.output.dtype
    if target == n.tensor(0).dtype:
        return x
    if x.type.quant and n.tensor(0).quantization:  # a cast reads the codes as plain numbers
        x = b.add(b.mul(x, 1 / x.type.scale), x.type.zero_point)
        x = b.emit(ops.Round(), x)
    if target == "uint8" and x.type.is_real:
        x = b.emit(ops.Floor(), x)
    elif target in ("uint8", "uint16"):
        x = b.apply(ops.And(), b.cast(x, "int32"), np.iinfo(target).max)
    elif target in ("int8", "int16"):
        x = b.cast(b.cast(x, "int32"), target)
    x, type = b.cast(x, n.result_type.real.dtype), n.result_type
    return (
        b.mul(b.sub(x, type.zero_point), type.scale) if type.quant and n.output.quantization else x
    )


def _fake_quant(n: Node) -> Value:
    options = n.options("FakeQuant")
    low, high = np.array(options.min), np.array(options.max)
    return arithmetic.fake_quant(n.b, n.input(0), low, high, options.numBits, options.narrowRange)


def _bucketize(n: Node) -> Value:
    (x,), boundaries = n.inputs(1), n.options("Bucketize").boundaries
    if boundaries is None or not len(boundaries):
        return n.b.broadcast_to(n.b.const(0), x.shape)
    if not x.type.is_real:
        boundaries = np.ceil(boundaries.astype(float)).clip(-(2**31), 2**31 - 1)
    passed = n.b.apply(ops.GreaterEqual(), n.b.reshape(x, (-1, 1)), boundaries)
    return n.b.reshape(n.b.reduce(ops.ReduceSum, n.b.cast(passed, "int32"), [1]), x.shape)


def _reduction(kind: type[ops.Reduction]) -> Converter:
    def convert(n: Node) -> Value:
        x, axes, keep = n.input(0), list(n.integers(1)), n.options("Reducer").keepDims
        if not x.rank:
            return x
        if kind is ops.ReduceMean:
            return arithmetic.mean(n.b, x, axes, keep)
        return n.b.reduce(kind, x, axes, keep)

    return convert


def _arg_reduction(kind: type[ops.ArgReduction]) -> Converter:
    def convert(n: Node) -> Value:
        x = n.input(0)
        x = n.b.cast(x, "int32") if x.type.dtype == "bool" else x
        return n.b.reduce(kind, x, [n.integer(1)], keep_axes=False)

    return convert


CONVERTERS: dict[str, Converter] = {
    "ABS": _unary(ops.Abs),
    "ADD": _fusing(ops.Add, "Add"),
    "ADD_N": _add_n,
    "ARG_MAX": _arg_reduction(ops.ArgMax),
    "ARG_MIN": _arg_reduction(ops.ArgMin),
    "ATAN2": _formula(arithmetic.atan2),
    "BITWISE_XOR": _binary(ops.Xor),
    "BUCKETIZE": _bucketize,
    "CAST": _cast,
    "CEIL": _unary(ops.Ceil),
    "COS": _unary(ops.Cos),
    "DENSIFY": lambda n: n.entry(0),
    "DEQUANTIZE": _same_reals,
    "DIV": _div,
    "ELU": _unary(ops.Elu),
    "EQUAL": _binary(ops.Equal),
    "EXP": _unary(ops.Exp),
    "FAKE_QUANT": _fake_quant,
    "FLOOR": _unary(ops.Floor),
    "FLOOR_DIV": _formula(arithmetic.floor_div),
    "FLOOR_MOD": lambda n: arithmetic.floor_mod(
        n.b, n.input(0), n.inputs(2)[1], n.conversion.known
    ),
    "GELU": lambda n: n.b.emit(ops.Gelu(n.options("Gelu").approximate), *n.inputs(1)),
    "GREATER": _binary(ops.Greater),
    "GREATER_EQUAL": _binary(ops.GreaterEqual),
    "HARD_SWISH": _unary(ops.HardSwish),
    "LEAKY_RELU": _leaky_relu,
    "LESS": _mirrored(ops.Greater),
    "LESS_EQUAL": _mirrored(ops.GreaterEqual),
    "LOG": _unary(ops.Log),
    "LOGICAL_AND": _binary(ops.And),
    "LOGICAL_NOT": _unary(ops.Not),
    "LOGICAL_OR": _binary(ops.Or),
    "LOGISTIC": _unary(ops.Sigmoid),
    "MAXIMUM": _binary(ops.Maximum),
    "MEAN": _reduction(ops.ReduceMean),
    "MINIMUM": _binary(ops.Minimum),
    "MUL": _fusing(ops.Mul, "Mul"),
    "NEG": _unary(ops.Negate),
    "NOT_EQUAL": _formula(arithmetic.not_equal),
    "POW": _pow,
    "PRELU": _binary(ops.Prelu),
    "QUANTIZE": _same_reals,
    "REDUCE_ALL": _reduction(ops.ReduceAll),
    "REDUCE_ANY": _reduction(ops.ReduceAny),
    "REDUCE_MAX": _reduction(ops.ReduceMax),
    "REDUCE_MIN": _reduction(ops.ReduceMin),
    "REDUCE_PROD": _reduction(ops.ReduceProduct),
    "RELU": _unary(ops.Clamp, 0.0),
    "RELU6": _unary(ops.Clamp, 0.0, 6.0),
    "RELU_0_TO_1": _unary(ops.Clamp, 0.0, 1.0),
    "RELU_N1_TO_1": _unary(ops.Clamp, -1.0, 1.0),
    "RIGHT_SHIFT": _binary(ops.ShiftRight),
    "ROUND": _unary(ops.Round),
    "RSQRT": _unary(ops.Rsqrt),
    "SELECT": _select,
    "SELECT_V2": lambda n: n.b.emit(ops.Select(), *n.inputs(3)),
    "SIGN": _unary(ops.Sign),
    "SIN": _unary(ops.Sin),
    "SQRT": _unary(ops.Sqrt),
    "SQUARE": lambda n: n.b.mul(*n.inputs(1) * 2),
    "SQUARED_DIFFERENCE": _formula(arithmetic.squared_difference),
    "STABLEHLO_ADD": _binary(ops.Add),
    "STABLEHLO_AND": _binary(ops.And),
    "STABLEHLO_MAXIMUM": _binary(ops.Maximum),
    "STABLEHLO_MINIMUM": _binary(ops.Minimum),
    "STABLEHLO_MULTIPLY": _binary(ops.Mul),
    "STABLEHLO_SHIFT_LEFT": _binary(ops.ShiftLeft),
    "SUB": _fusing(ops.Sub, "Sub"),
    "SUM": _reduction(ops.ReduceSum),
    "TANH": _unary(ops.Tanh),
}
