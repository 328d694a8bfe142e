"""Softmax on codes: exp(x - max) as int32 fractions of 2**30, times the reciprocal of their sum."""

import math
from functools import cache

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.tables import INT16, SEGMENTS, lookup
from lowering.tosa.fixed_point import (
    INT32,
    centered,
    excess_bits,
    leading_zeros,
    multiply,
    reciprocal,
    rescale,
    shift_left,
    shift_right,
    wide_sum,
)

_MASKED = -(2**30)
_TABLE_SPAN = 24  # the root of exp(-24) rounds to 0 in 15 bits
_FINEST_TABLE_STEP = 2**-10


def softmax(b: TosaBuilder, op: ops.Softmax, xs: Operands, out: TensorType) -> Value:
    count = out.shape[-1]
    gaps, bound = _gaps_to_maximum(b, op, xs)
    rate = max(abs(op.beta) * xs[0].type.scale, 2**-25)  # so that a masked gap is always vast
    # The table's error grows with the root of the count.
    is_coarse = out.scale >= max(_FINEST_TABLE_STEP, 2**-13 * math.sqrt(count))
    if is_coarse and b.target.has_int16_tables:
        powers = _exp_by_table(b, gaps, rate, bound)
    else:
        powers = _exp_by_polynomial(b, gaps, rate, bound, 3 if out.dtype == "int8" else 5)

    bits = excess_bits(count * 2**30)
    if count * 2.0 ** (bits - 31) < out.scale / 4:  # even if all round the same way
        total = b.reduce(ops.ReduceSum, shift_right(b, powers, bits) if bits else powers, [3])
    else:
        total, bits = wide_sum(b, powers, (3,), 2**30)
    zeros = leading_zeros(b, total)
    inverse = reciprocal(b, shift_left(b, total, b.sub(zeros, 1)), 2 if out.dtype == "int8" else 3)
    share = shift_right(b, inverse, b.sub(bits + 2, zeros))  # 2**59 over the sum of the powers
    result = rescale(b, multiply(b, powers, share, 30), 2**-29 / out.scale, out, 2**29 + 2**20)
    return b.reshape(result, out.shape)


def _gaps_to_maximum(b: TosaBuilder, op: ops.Softmax, xs: Operands) -> tuple[Value, int]:
    """int32 steps, none above zero, in rows along the last of four axes; and their bound."""
    x, *masks = xs
    rows = (1, *((1, 1, *x.shape)[-3:])) if x.rank < 4 else (1, -1, *x.shape[-2:])
    if not masks and op.beta > 0:
        x = b.reshape(x, rows)
        peak = b.emit(ops.ReduceMax((3,)), x, like=x.type)
        return b.sub(centered(b, x), centered(b, peak)), 2 ** np.iinfo(x.type.dtype).bits - 1
    steps = b.reshape(centered(b, b.reshape(x, rows)), x.shape)
    if op.beta <= 0:
        steps = b.mul(steps, np.sign(op.beta))
    for keep in masks:
        steps = b.select(keep, steps, _MASKED)
    steps = b.reshape(steps, rows)
    return b.sub(steps, b.reduce(ops.ReduceMax, steps, [3])), 2**16 - _MASKED


def _exp_by_table(b: TosaBuilder, gaps: Value, rate: float, bound: int) -> Value:
    """The table holds the root, whose square keeps the small powers that 15 bits would lose."""
    index = rescale(b, gaps, rate * 2**15 / _TABLE_SPAN, INT16, bound)
    places = np.linspace(-_TABLE_SPAN, _TABLE_SPAN, SEGMENTS + 1).clip(max=0)
    roots = lookup(b, index, np.exp(places / 2) * (2**15 - 1))
    return multiply(b, roots, roots, 14)


@cache
def _power_of_two(degree: int) -> Array:
    """Coefficients of 2**x within ±0.5, highest first, scaled to be just under 1 at zero."""
    fitted = np.polynomial.Chebyshev.interpolate(np.exp2, degree, (-0.5, 0.5))
    coefficients = fitted.convert(kind=np.polynomial.Polynomial).coef
    return np.asarray(np.rint(coefficients[::-1] / coefficients[0] * (2**30 - 2**15)), np.int64)


def _exp_by_polynomial(b: TosaBuilder, gaps: Value, rate: float, bound: int, degree: int) -> Value:
    """2**fraction by Horner's rule, shifted by the whole part."""
    point = 23
    exponent = rescale(b, gaps, min(rate * math.log2(math.e), 31) * 2**point, INT32, bound)
    exponent = b.clamp(exponent, -31 << point)
    whole = shift_right(b, exponent, point)
    fraction = b.sub(exponent, shift_left(b, whole, point))
    first, *rest = _power_of_two(degree)
    power = b.scalar(first, gaps)
    for coefficient in rest:
        power = b.add(multiply(b, fraction, power, point), coefficient)
    return shift_right(b, power, b.sub(0, whole))
