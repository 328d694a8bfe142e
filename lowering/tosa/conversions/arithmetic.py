"""Elementwise arithmetic on codes: one RESCALE for each operand, the op on int32, one back."""

import math

import numpy as np

from ir import ops
from ir.graph import Op, Value
from ir.types import TensorType, quantized
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.plain import clamped, nonzero
from lowering.tosa.fixed_point import (
    INT32,
    as_int16,
    cast,
    centered,
    in_units,
    leading_zeros,
    multiply,
    reach,
    reciprocal,
    requantize,
    rescale,
    shift_left,
    shift_right,
)

# LiteRT's. A sum then stays within 2**30, and the factor is one that an Ethos-U55 can fuse.
_FRACTION_BITS = {"int8": 19, "int16": 14, "int32": 0}


def _aligned(b: TosaBuilder, xs: Operands) -> tuple[list[Value], float, int]:
    """The operands as int32 multiples of one fine unit, that unit, and a bound on their sum."""
    if b.target.fuses_rescales and xs[0].type.dtype != xs[1].type.dtype:
        xs = [as_int16(b, x) for x in xs]  # Vela fuses the rescales only of operands of one type
    unit = max(x.type.scale / 2 ** _FRACTION_BITS[x.type.dtype] for x in xs)
    if b.target.equal_factors_fit_int16 and xs[0].type.scale == xs[1].type.scale:
        unit = xs[0].type.scale / 2**14  # Vela fuses two equal factors only if they fit int16
    bound = sum(math.ceil(reach(x.type) * x.type.scale / unit) for x in xs)
    return [in_units(b, x, unit) for x in xs], unit, bound


def add_or_subtract(b: TosaBuilder, op: ops.Arithmetic, xs: Operands, out: TensorType) -> Value:
    wide, unit, bound = _aligned(b, xs)
    total = b.elementwise(op.mnemonic, wide, INT32)
    return clamped(b, rescale(b, total, unit / out.scale, out, bound), op.clamp)


def compare(b: TosaBuilder, op: ops.Comparison, xs: Operands, out: TensorType) -> Value:
    alike = xs[0].type.scale == xs[1].type.scale
    wide = [centered(b, x) for x in xs] if alike else _aligned(b, xs)[0]
    return b.elementwise(op.mnemonic, wide, out)


def extreme(b: TosaBuilder, op: ops.Binary, xs: Operands, out: TensorType) -> Value:
    wide = [centered(b, requantize(b, x, out)) for x in xs]
    return rescale(b, b.elementwise(op.mnemonic, wide, INT32), 1.0, out, reach(out))


def product(b: TosaBuilder, op: ops.Mul, xs: Operands, out: TensorType) -> Value:
    x, y = (value.type for value in xs)
    # Vela fuses the widening of two int8 operands into one 8-bit MUL.
    dtype = "int32" if x.dtype == y.dtype == "int8" else "int16"
    result = b.elementwise("mul", [centered(b, value, dtype) for value in xs], INT32, shift=0)
    factor = x.scale * y.scale / out.scale
    if b.settings.follows_litert:
        factor = float(np.float32(x.scale) * np.float32(y.scale) / np.float32(out.scale))
    return clamped(b, rescale(b, result, factor, out, reach(x) * reach(y)), op.clamp)


def divide(b: TosaBuilder, op: ops.Div, xs: Operands, out: TensorType) -> Value:
    """A divisor of zero counts as one step."""
    x, y = xs
    bits = 30 - (reach(x.type) - 1).bit_length()
    factor = x.type.scale / y.type.scale / out.scale / 2**bits
    more = min(max(math.ceil(math.log2(factor)) + 5, 0), 15)  # for 5 bits beyond the result's step
    method = _long_division if b.target.has_division else _division_by_reciprocal
    quotient = method(b, shift_left(b, centered(b, x), bits), centered(b, y), more)
    return rescale(b, quotient, factor / 2**more, out)


def _long_division(b: TosaBuilder, top: Value, bottom: Value, more: int) -> Value:
    """top / bottom with `more` fraction bits, saturating near 2**30."""
    bottom = nonzero(b, bottom)
    quotient = b.elementwise("intdiv", [top, bottom], INT32)
    if not more:
        return quotient
    rest = shift_left(b, b.sub(top, b.mul(quotient, bottom)), more)
    edge = 2 ** (30 - more)
    whole = shift_left(b, b.clamp(quotient, -edge, edge), more)
    return b.add(whole, b.elementwise("intdiv", [rest, bottom], INT32))


def _division_by_reciprocal(b: TosaBuilder, top: Value, bottom: Value, more: int) -> Value:
    """The same without INTDIV or a comparison: the divisor is split into mantissa and exponent."""
    sign = b.add(b.mul(b.clamp(bottom, -1, 0), 2), 1)
    size = b.clamp(b.mul(bottom, sign), 1)
    zeros = leading_zeros(b, size)
    inverse = reciprocal(b, shift_left(b, size, b.sub(zeros, 1)), steps=3)
    quotient = multiply(b, top, b.mul(inverse, sign), 30)  # 2**(31 - zeros) times too large
    excess = b.sub(31 - more, zeros)
    if not more:
        return shift_right(b, quotient, excess)
    lack = b.clamp(b.sub(0, excess), 0)
    edge = shift_left(b, b.scalar(1, lack), b.sub(30, lack))
    quotient = b.apply(ops.Maximum(), b.apply(ops.Minimum(), quotient, edge), b.sub(0, edge))
    return shift_right(b, shift_left(b, quotient, lack), b.clamp(excess, 0))


def prelu(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    """One of the two halves is zero, so their sum adds no rounding, and needs no SELECT."""
    x, alpha = xs
    below = b.emit(ops.Mul(), clamped(b, x, (-math.inf, 0)), alpha, like=out)
    return b.emit(ops.Add(), b.emit(ops.Clamp(0), x, like=out), below, like=out)


def leaky_relu(b: TosaBuilder, op: ops.LeakyRelu, xs: Operands, out: TensorType) -> Value:
    alpha = b.const(np.sign(op.alpha), quantized((), xs[0].type.dtype, abs(op.alpha) or 1))
    return prelu(b, op, [xs[0], alpha], out)


def same_reals(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    return requantize(b, xs[0], out)


def clamp(b: TosaBuilder, op: ops.Clamp, xs: Operands, out: TensorType) -> Value:
    return clamped(b, requantize(b, xs[0], out), (op.low, op.high))


def on_steps(b: TosaBuilder, op: ops.Abs | ops.Negate, xs: Operands, out: TensorType) -> Value:
    """A function that commutes with the scale."""
    (x,) = xs
    steps = b.emit(op.detached(), centered(b, x))
    return rescale(b, steps, x.type.scale / out.scale, out, reach(x.type))


def sign(b: TosaBuilder, op: ops.Sign, xs: Operands, out: TensorType) -> Value:
    return rescale(b, b.clamp(centered(b, xs[0]), -1, 1), 1 / out.scale, out, 1)


def _whole_numbers(b: TosaBuilder, op: Op, x: Value) -> Value:
    """The int32 that Floor, Ceil, Round or Cast makes of codes."""
    # 24 bits in all: as in float32, 10 steps of 0.1 then make exactly 1.
    bits = min(24 - math.ceil(math.log2(reach(x.type) * x.type.scale)), 29)
    if bits < 1:
        return in_units(b, x, 1)
    fine, half = in_units(b, x, 2.0**-bits), 1 << (bits - 1)
    lowered = b.sub(fine, half)
    if isinstance(op, ops.Floor):
        return shift_right(b, lowered, bits)
    if isinstance(op, ops.Ceil):
        return shift_right(b, b.add(fine, half - 1), bits)
    if isinstance(op, ops.Round):
        below = shift_right(b, lowered, bits)
        is_odd = b.sub(shift_left(b, shift_right(b, below, 1), 1), below)
        return shift_right(b, b.add(b.sub(fine, 1), is_odd), bits)
    upward = b.mul(b.clamp(fine, -1, 0), 1 - 2 * half)
    return shift_right(b, b.add(lowered, upward), bits)


def to_whole(b: TosaBuilder, op: ops.Pointwise, xs: Operands, out: TensorType) -> Value:
    return rescale(b, _whole_numbers(b, op, xs[0]), 1 / out.scale, out)


def fake_quant(b: TosaBuilder, op: ops.FakeQuant, xs: Operands, out: TensorType) -> Value:
    (x,), scales = xs, np.array(op.scales)
    lowest = np.squeeze(op.lowest_steps)
    steps = rescale(b, x, x.type.scale / scales, INT32, rounds_once=True)
    steps = b.apply(ops.Minimum(), b.apply(ops.Maximum(), steps, lowest), lowest + op.steps)
    return rescale(b, steps, scales / out.scale, out, op.steps)


def convert_type(b: TosaBuilder, op: ops.Cast, xs: Operands, out: TensorType) -> Value:
    (x,) = xs
    if x.type.dtype == "bool":
        return rescale(b, b.cast(x, "int8"), 1 / out.scale, out, 1)
    if out.quant:
        return requantize(b, x, out)
    if out.dtype == "bool":
        return cast(b, centered(b, x, "int16"), out)
    if x.type.scale == 1:
        return rescale(b, x, 1.0, out)
    whole = _whole_numbers(b, op, x)
    return whole if out.dtype == "int32" else rescale(b, whole, 1.0, out)
