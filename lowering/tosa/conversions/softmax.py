"""Softmax on codes: exp(x - max) as int32 fractions of 2**30, times the reciprocal of their sum."""

import math
from functools import cache

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, Shape, TensorType, quantized
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.movement import masked
from lowering.tosa.conversions.tables import INT16, SEGMENT_CODES, SEGMENTS, interpolated, lookup
from lowering.tosa.fixed_point import (
    INT32,
    centered,
    excess_bits,
    in_units,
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
_FRACTION = quantized((), "int16", 2**-15)


def softmax(b: TosaBuilder, op: ops.Softmax, xs: Operands, out: TensorType) -> Value:
    count = out.shape[-1]
    rate = max(abs(op.beta) * xs[0].type.scale, 2**-25)  # so that a masked gap is always vast
    # The table's error grows with the root of the count.
    is_coarse = out.scale >= max(_FINEST_TABLE_STEP, 2**-13 * math.sqrt(count))
    keep = _fixed_mask(b, op, xs)
    if b.target.int32_is_slow and is_coarse and xs[0].type.dtype == "int8" and keep is not None:
        is_short = count * 2**-16 < out.scale / 4  # even if all 15-bit powers round the same way
        narrow = _exp_of_bytes(b, xs[0], keep, rate if is_short else rate / 2)
        if is_short:
            total = b.reduce(ops.ReduceSum, centered(b, narrow), [3])
            share = _share(b, total, 15, out, narrow.type)
            return b.reshape(b.emit(ops.Mul(), narrow, share, like=out), out.shape)
        powers = multiply(b, narrow, narrow, 0)  # of roots, as in `_exp_by_table`
    else:
        gaps, bound = _gaps_to_maximum(b, op, xs, keep)
        if is_coarse and b.target.has_int16_tables:
            powers = _exp_by_table(b, gaps, rate, bound)
        else:
            powers = _exp_by_polynomial(b, gaps, rate, bound, 3 if out.dtype == "int8" else 5)

    bits = excess_bits(count * 2**30)
    if count * 2.0 ** (bits - 31) < out.scale / 4:  # even if all round the same way
        total = b.reduce(ops.ReduceSum, shift_right(b, powers, bits) if bits else powers, [3])
    else:
        total, bits = wide_sum(b, powers, (3,), 2**30)
    share = _share(b, total, bits, out, INT32)
    result = rescale(b, multiply(b, powers, share, 30), 2**-29 / out.scale, out, 2**29 + 2**20)
    return b.reshape(result, out.shape)


def _share(b: TosaBuilder, total: Value, bits: int, out: TensorType, like: TensorType) -> Value:
    """One over each row's sum, which is given in fractions of 2**(30 - bits).

    The result is in fractions of 2**29 if it is to be int32, and of 2**15 if int16.
    """
    rows = total.shape
    if b.target.pads_channels:
        total = b.reshape(total, (1, 1, 1, -1))
    zeros = leading_zeros(b, total)
    inverse = reciprocal(b, shift_left(b, total, b.sub(zeros, 1)), 2 if out.dtype == "int8" else 3)
    share = shift_right(b, inverse, b.sub(bits + 2, zeros))
    if like.dtype == "int16":
        share = rescale(b, share, 2**-14, like, 2**29 + 2**20, rounds_once=True)
    return b.reshape(share, rows)


def _as_rows(shape: Shape) -> Shape:
    """Four axes, with rows along the last."""
    return (1, *((1, 1, *shape)[-3:])) if len(shape) < 4 else (1, -1, *shape[-2:])


def _fixed_mask(b: TosaBuilder, op: ops.Softmax, xs: Operands) -> Array | None:
    """What counts in each row. None if the maximum must be found among selected int32 steps."""
    x, *masks = xs
    if op.beta <= 0 or (masks and not b.target.int32_is_slow):
        return None
    keep = np.ones(x.shape if masks else (1,), bool)
    for mask in masks:
        if (known := ops.constant(mask)) is None:
            return None
        keep &= known
    return keep.reshape(_as_rows(keep.shape))


def _gaps(b: TosaBuilder, x: Value, keep: Array) -> Value:
    """int32 steps from the largest element that counts. Those that do not count are arbitrary."""
    x = b.reshape(x, _as_rows(x.shape))
    x = x if keep.all() else masked(b, x, keep)
    peak = b.emit(ops.ReduceMax((3,)), x, like=x.type)
    return b.sub(centered(b, x), centered(b, peak))


def _without_masked(b: TosaBuilder, x: Value, keep: Array, floor: int) -> Value:
    """A row in which nothing counts stays whole, and so comes out uniform."""
    keep = keep | ~keep.any(-1, keepdims=True)
    return x if keep.all() else masked(b, x, keep, floor)


def _gaps_to_maximum(
    b: TosaBuilder, op: ops.Softmax, xs: Operands, keep: Array | None
) -> tuple[Value, int]:
    """int32 steps, none above zero, in rows along the last of four axes; and their bound."""
    x, *masks = xs
    if keep is not None:
        bound = 2 ** np.iinfo(x.type.dtype).bits - 1 if keep.all() else -_MASKED
        return _without_masked(b, _gaps(b, x, keep), keep, _MASKED), bound
    rows = _as_rows(x.shape)
    steps = b.reshape(centered(b, b.reshape(x, rows)), x.shape)
    if op.beta <= 0:
        steps = b.mul(steps, np.sign(op.beta))
    for mask in masks:
        steps = b.select(mask, steps, _MASKED)
    steps = b.reshape(steps, rows)
    return b.sub(steps, b.reduce(ops.ReduceMax, steps, [3])), 2**16 - _MASKED


def _exp_of_bytes(b: TosaBuilder, x: Value, keep: Array, rate: float) -> Value:
    """exp(rate * gap) in 15 bits. int8 codes have just 256 gaps, so tables hold every result."""
    gaps = _gaps(b, x, keep)
    entries = np.rint(np.exp(np.arange(-255, 1) * rate) * (2**15 - 1)).astype(np.int64)
    if b.target.has_int16_tables:
        index = rescale(b, gaps, SEGMENT_CODES, INT16, 255)
        powers = interpolated(b, index, np.pad(entries, (1, 256), "edge"), _FRACTION)
    else:  # one table for the upper 8 bits, and one for the lower 7
        index, halves = rescale(b, gaps, 1.0, quantized((), "int8", 1, 127), 255), []
        for part, step in zip(np.divmod(entries, 128), (128, 1), strict=True):
            stored = quantized(index.shape, "int8", step, -128)
            found = b.tosa("table", [index], stored, table=(part - 128).astype(np.int8))
            halves.append(in_units(b, found, 1))
        powers = rescale(b, b.add(*halves), 1.0, _FRACTION, 2**15)
    return _without_masked(b, powers, keep, 0)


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
