"""Elementwise ops on floats, plain integers and truth values."""

import math

import numpy as np

from ir import ops
from ir.expansions import expand
from ir.graph import Op, Value
from ir.types import TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.fixed_point import INT32, cast, shift_left, shift_right_downward

_LARGEST_UNROLLED_POWER = 64


def by_expansion(b: TosaBuilder, op: ops.Expandable, xs: Operands, out: TensorType) -> Value:
    return expand(op, b, *xs)


def identity(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    return xs[0]


def _widened(b: TosaBuilder, x: Value) -> Value:
    """Most of TOSA's integer arithmetic exists on int32 alone."""
    return x if x.type.dtype == "float32" else cast(b, x, INT32)


def same_name(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    """An op that TOSA has under our name for it."""
    wide = [_widened(b, x) for x in xs]
    attributes = {ops.Mul: {"shift": 0}, ops.Negate: {"input_zp": 0, "output_zp": 0}}
    like = out if isinstance(op, ops.Comparison) else wide[0].type
    result = cast(b, b.elementwise(op.mnemonic, wide, like, **attributes.get(type(op), {})), out)
    return clamped(b, result, op.clamp if isinstance(op, ops.Fusing) else None)


def clamped(b: TosaBuilder, x: Value, bounds: ops.Bounds | None) -> Value:
    """Within real bounds, whatever x stores."""
    if bounds is None:
        return x
    if x.type.dtype == "float32":
        return b.tosa("clamp", [x], x.type, min_val=float(bounds[0]), max_val=float(bounds[1]))
    lowest, highest = x.type.code_range
    scale, zero_point = x.type.scale, x.type.zero_point
    low, high = (round(min(max(v / scale, -2e10), 2e10)) + zero_point for v in bounds)
    low, high = (min(max(code, lowest), highest) for code in (low, high))
    if x.type.dtype == "int32":
        x = x if low == lowest else b.apply(ops.Maximum(), x, low)
        return x if high == highest else b.apply(ops.Minimum(), x, high)
    if (low, high) == (lowest, highest):
        return x
    return b.tosa("clamp", [x], x.type, min_val=low, max_val=high)


def clamp(b: TosaBuilder, op: ops.Clamp, xs: Operands, out: TensorType) -> Value:
    return clamped(b, xs[0], (op.low, op.high))


def sign(b: TosaBuilder, op: ops.Sign, xs: Operands, out: TensorType) -> Value:
    return expand(op, b, *xs) if out.is_real else b.clamp(xs[0], -1, 1)


def bitwise(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    family = "logical" if out.dtype == "bool" else "bitwise"
    return b.elementwise(f"{family}_{op.mnemonic}", xs, out)


def equal(b: TosaBuilder, op: ops.Equal, xs: Operands, out: TensorType) -> Value:
    if xs[0].type.dtype == "bool":
        return b.emit(ops.Not(), b.emit(ops.Xor(), *xs))
    return same_name(b, op, xs, out)


def shift(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    """Like TensorFlow, it holds the count to the bits that there are."""
    x, count = xs[0], within(b, xs[1], 0, np.iinfo(out.dtype).bits - 1)
    if not b.target.has_any_shift:
        on_int32 = shift_left if isinstance(op, ops.ShiftLeft) else shift_right_downward
        return cast(b, on_int32(b, _widened(b, x), _widened(b, count)), out)
    if isinstance(op, ops.ShiftLeft):
        return b.elementwise("logical_left_shift", [x, count], out)
    return b.elementwise("arithmetic_right_shift", [x, count], out, round=False)


def within(b: TosaBuilder, x: Value, low: int, high: int) -> Value:
    """Integers held to what an op's REQUIRE allows."""
    known = ops.constant(x)
    if known is not None and low <= known.min() and known.max() <= high:
        return x
    return b.clamp(x, low, high)


def nonzero(b: TosaBuilder, x: Value) -> Value:
    """A divisor with 1 in place of 0."""
    known = ops.constant(x)
    if known is not None and known.all():
        return x
    return b.select(b.apply(ops.Equal(), x, 0), 1, x)


def divide(b: TosaBuilder, op: ops.Div, xs: Operands, out: TensorType) -> Value:
    x, y = (_widened(b, value) for value in xs)
    if not out.is_real:
        return cast(b, b.elementwise("intdiv", [x, nonzero(b, y)], INT32), out)
    quotient = b.mul(x, b.emit(ops.Reciprocal(), y))
    readers = [user for value in op.results for user in value.uses]
    if not any(isinstance(user, ops.Floor | ops.Ceil | ops.Cast) for user in readers):
        return quotient
    # 41 * (1 / 41) falls short of 1, and cutting it would give 0.
    whole = b.emit(ops.Floor(), b.add(quotient, 0.5))
    return b.select(b.emit(ops.Equal(), b.mul(whole, y), x), whole, quotient)


def power(b: TosaBuilder, op: ops.Pow, xs: Operands, out: TensorType) -> Value:
    """TOSA's POW takes no negative base, and zero only to a positive power."""
    x, y = xs
    known = ops.constant(y)
    if known is not None and known.size == 1 and x.shape == out.shape:
        exponent = float(known.item())
        if exponent.is_integer() and 0 < abs(exponent) <= _LARGEST_UNROLLED_POWER:
            product = _whole_power(b, x, int(abs(exponent)))
            return product if exponent > 0 else b.emit(ops.Reciprocal(), product)
        if exponent > 0 and not exponent.is_integer():
            return b.elementwise("pow", [b.clamp(x, 0), y], out)
    is_zero, half = b.apply(ops.Equal(), x, 0), b.mul(y, 0.5)
    size = b.elementwise("pow", [b.select(is_zero, 1, b.emit(ops.Abs(), x)), y], out)
    flips = b.emit(ops.And(), b.greater(0, x), b.greater(half, b.emit(ops.Floor(), half)))
    of_zero = b.select(b.greater(y, 0), 0, b.select(b.greater(0, y), math.inf, b.scalar(1, y)))
    return b.select(is_zero, of_zero, b.select(flips, b.emit(ops.Negate(), size), size))


def _whole_power(b: TosaBuilder, x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    even = _whole_power(b, b.mul(x, x), exponent // 2)
    return b.mul(even, x) if exponent % 2 else even


def convert_type(b: TosaBuilder, op: ops.Cast, xs: Operands, out: TensorType) -> Value:
    (x,) = xs
    if x.type.dtype == out.dtype:
        return x
    if x.type.is_real and out.dtype == "bool":
        return b.emit(ops.Not(), b.apply(ops.Equal(), x, 0))
    if x.type.is_real:  # CAST rounds to the nearest
        x = b.select(b.greater(0, x), b.emit(ops.Ceil(), x), b.emit(ops.Floor(), x))
    elif x.type.dtype == "bool" and out.is_real:
        x = b.cast(x, "int8")
    return cast(b, x, out)


def dequantize(b: TosaBuilder, x: Value) -> Value:
    if (known := ops.constant(x)) is not None:
        return b.const(known)
    steps = cast(b, x, x.type.real)
    return b.mul(b.sub(steps, x.type.zero_point) if x.type.zero_point else steps, x.type.scale)


def quantize(b: TosaBuilder, x: Value, out: TensorType) -> Value:
    steps = b.mul(x, 1 / out.scale)
    return cast(b, b.add(steps, out.zero_point) if out.zero_point else steps, out)
