"""Elementwise ops on plain integers, which are computed in int32, and on truth values."""

import numpy as np

from ir import ops
from ir.graph import Op
from ir.types import Bounds, TensorType
from lowering.tflite.builder import LiteBuilder, Tensor, Tensors, constant
from lowering.tflite.codes import INT32, integer, within

BOOL = TensorType((), "bool")
COMPARISONS: dict[type[Op], str] = {
    ops.Equal: "EQUAL",
    ops.Greater: "GREATER",
    ops.GreaterEqual: "GREATER_EQUAL",
}
_ON_TRUTH_VALUES: dict[type[Op], str] = {
    ops.And: "LOGICAL_AND",
    ops.Or: "LOGICAL_OR",
    ops.Xor: "NOT_EQUAL",
    ops.Not: "LOGICAL_NOT",
}


def _widened(b: LiteBuilder, xs: Tensors) -> list[Tensor]:
    return [b.cast(x, INT32) for x in xs]


def _clamped(b: LiteBuilder, x: Tensor, bounds: Bounds) -> Tensor:
    low, high = np.clip(bounds, *INT32.code_range)
    return within(b, x, round(low), round(high))


def same_name(b: LiteBuilder, op: ops.Binary, xs: Tensors, out: TensorType) -> Tensor:
    result = integer(b, op.mnemonic.upper(), *_widened(b, xs))
    return b.cast(_clamped(b, result, op.bounds) if op.bounds else result, out)


def compare(b: LiteBuilder, op: ops.Comparison, xs: Tensors, out: TensorType) -> Tensor:
    return b.elementwise(COMPARISONS[type(op)], _widened(b, xs), out)


def divide(b: LiteBuilder, op: ops.Div, xs: Tensors, out: TensorType) -> Tensor:
    """A divisor of zero, on which the kernel fails, counts as 1."""
    x, y = _widened(b, xs)
    if y.data is None or not y.data.all():
        y = integer(b, "ADD", y, b.cast(b.elementwise("EQUAL", [y, constant(0)], BOOL), INT32))
    return b.cast(integer(b, "DIV", x, y), out)


def unary(b: LiteBuilder, op: ops.Pointwise, xs: Tensors, out: TensorType) -> Tensor:
    """Abs, Negate, Sign and Clamp, with operators that TFLite Micro has for int32."""
    (x,) = _widened(b, xs)
    if isinstance(op, ops.Clamp | ops.Sign):
        return b.cast(_clamped(b, x, op.bounds or (-1, 1)), out)
    negated = integer(b, "SUB", 0, x)
    return b.cast(integer(b, "MAXIMUM", x, negated) if isinstance(op, ops.Abs) else negated, out)


def bitwise(b: LiteBuilder, op: Op, xs: Tensors, out: TensorType) -> Tensor:
    if out.dtype == "bool":
        return b.elementwise(_ON_TRUTH_VALUES[type(op)], xs, out)
    if isinstance(op, ops.Not):
        return b.cast(integer(b, "SUB", -1, b.cast(xs[0], INT32)), out)
    x, y = _widened(b, xs)
    if isinstance(op, ops.Xor):
        return b.cast(_xor(b, x, y), out)
    both = _and(b, x, y)
    return b.cast(both if isinstance(op, ops.And) else _xor(b, _xor(b, x, y), both), out)


def _xor(b: LiteBuilder, x: Tensor, y: Tensor) -> Tensor:
    return integer(b, "BITWISE_XOR", x, y)


def _and(b: LiteBuilder, x: Tensor, y: Tensor) -> Tensor:
    """TFLite has only XOR, but x + y - (x ^ y) = 2 (x & y). The lowest bit goes apart, to fit."""
    halves = [integer(b, "RIGHT_SHIFT", each, 1) for each in (x, y)]
    lowest = [
        integer(b, "SUB", whole, integer(b, "ADD", half, half))
        for whole, half in zip((x, y), halves, strict=True)
    ]
    upper = integer(b, "SUB", integer(b, "ADD", *halves), _xor(b, *halves))
    return integer(b, "ADD", upper, integer(b, "MUL", *lowest))


def shift(b: LiteBuilder, op: Op, xs: Tensors, out: TensorType) -> Tensor:
    """Like TensorFlow, it holds the count to the bits that there are."""
    x, count = _widened(b, xs)
    count = within(b, count, 0, np.iinfo(out.dtype).bits - 1)
    if isinstance(op, ops.ShiftRight):
        return b.cast(integer(b, "RIGHT_SHIFT", x, count), out)
    powers = constant(np.int32(1) << np.arange(32, dtype=np.int32))
    return b.cast(integer(b, "MUL", x, b.emit(ops.Gather(0), powers, count, like=INT32)), out)


def convert_type(b: LiteBuilder, op: ops.Cast, xs: Tensors, out: TensorType) -> Tensor:
    return b.cast(xs[0], out)


def select(b: LiteBuilder, op: ops.Select, xs: Tensors, out: TensorType) -> Tensor:
    """As a weighted sum, since TFLite Micro selects only among int8 and int16."""
    condition, chosen, other = _widened(b, xs)
    rest = integer(b, "MUL", integer(b, "SUB", 1, condition), other)
    return b.cast(integer(b, "ADD", integer(b, "MUL", condition, chosen), rest), out)
