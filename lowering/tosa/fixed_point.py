"""Real factors as TOSA's multipliers and shifts, and arithmetic on int32 fixed-point numbers."""

import math

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, TensorType, quantized
from lowering.tosa.builder import TosaBuilder

INT32 = TensorType((), "int32")
INT32_MAX = 2**31 - 1

_MAX_SHIFT = 62
_SPARE_BITS = {"int8": 24, "int16": 16}  # of an int32 that holds one


def multiplier_and_shift(factor: Array | float, bits: int, divisor: int = 1) -> tuple[Array, Array]:
    """factor / divisor as multiplier / 2**shift, in the very steps that LiteRT takes."""
    fraction, exponent = np.frexp(np.array(factor, np.float64, ndmin=1))
    multiplier = (fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    multiplier, shift = multiplier >> carry, 31 - exponent - carry
    if divisor > 1:
        more = divisor.bit_length() - 1
        multiplier, shift = (multiplier << more) // divisor, shift + more
    if bits == 16:
        multiplier, shift = np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), shift - 16
    if shift.max() > _MAX_SHIFT:
        multiplier >>= (shift - _MAX_SHIFT).clip(0, 32)
        shift = np.minimum(shift, _MAX_SHIFT)
    return multiplier, shift


def double_rounded(steps: Array, factor: float) -> Array:
    """What RESCALE with DOUBLE_ROUND gives for small integers, before it saturates."""
    multiplier, shift = multiplier_and_shift(min(abs(factor), 2.0**16), 32)
    steps = steps.astype(np.int64) * (-1 if factor < 0 else 1)
    nudge = np.where(steps < 0, -(2**30), 2**30) * (shift > 31)
    return np.asarray((steps * multiplier + (1 << (shift - 1)) + nudge) >> shift)


def reach(type: TensorType) -> int:
    """The most steps that a code can lie from its zero point."""
    low, high = type.code_range
    return max(high - type.zero_point, type.zero_point - low)


def rescale(
    b: TosaBuilder,
    x: Value,
    factor: Array | float,
    like: TensorType,
    bound: Array | int | None = None,
    *,
    divisor: int = 1,
    raw: bool = False,
    rounds_once: bool = False,
) -> Value:
    """x times a factor, or one for each channel, saturating: no input can break a REQUIRE.

    `bound` is the largest magnitude of x, where that is less than its type's. With `raw`, x and
    the result count from code 0, and not from their zero points. int32 results saturate past 2**29.
    """
    if bound is None:
        bound = 128 if raw and x.type.dtype == "int8" else reach(x.type)
    # Past this factor any step but zero saturates, so a larger one gives the same result.
    factor = np.minimum(factor, divisor * 2.0 ** (28 if like.dtype == "int32" else 16))
    is_int48 = x.type.dtype == "int64"
    if is_int48:  # it cannot be clipped, so a large factor is applied in two goes
        first = np.minimum(factor, 2**29 / np.maximum(bound, 2**17))
        if np.any(first < factor):
            wide = rescale(b, x, first, INT32, bound)
            return rescale(b, wide, np.maximum(factor / np.maximum(first, 1e-300), 1), like)
    multiplier, shift = multiplier_and_shift(factor, 16 if is_int48 else 32, divisor)
    if not is_int48 and shift.min() < 32:
        limit = 1 << (np.minimum(shift, 32) - 1)
        fits_type = not x.type.zero_point and limit.min() >= reach(x.type)
        if not fits_type and np.any(bound >= limit):
            x = cast(b, x, INT32) if raw else centered(b, x)
            edge = limit - 1 if len(limit) > 1 else limit[0] - 1
            for kind, end in (("maximum", -edge), ("minimum", edge)):
                x = b.elementwise(kind, [x, b.const(end)], INT32)
    rounds_twice = b.double_round and not (is_int48 or rounds_once)
    return b.tosa(
        "rescale",
        [x],
        like.with_shape(x.shape),
        multiplier=multiplier,
        shift=shift,
        input_zp=0 if raw else x.type.zero_point,
        output_zp=0 if raw else like.zero_point,
        rounding_mode="DOUBLE_ROUND" if rounds_twice else "SINGLE_ROUND",
    )


def cast(b: TosaBuilder, x: Value, like: TensorType) -> Value:
    """TOSA's CAST of what x stores."""
    if x.type.dtype == like.dtype:
        return x
    if x.type.dtype == "int32" and like.dtype in _SPARE_BITS and not b.target.has_narrowing_cast:
        # Shifting the upper bits out wraps as CAST does, and leaves nothing to round or saturate.
        spare = _SPARE_BITS[like.dtype]
        return rescale(
            b, shift_right(b, shift_left(b, x, spare), spare), 1.0, like, 2**15, raw=True
        )
    return b.tosa("cast", [x], like.with_shape(x.shape))


def centered(b: TosaBuilder, x: Value, dtype: str = "int32") -> Value:
    """Codes as plain integers that count steps from the zero point."""
    if x.type.dtype == dtype and not x.type.zero_point:
        return x
    return rescale(b, x, 1.0, TensorType((), dtype))


def in_units(b: TosaBuilder, x: Value, unit: float) -> Value:
    """Codes as int32 multiples of a real unit."""
    return rescale(b, x, x.type.scale / unit, INT32)


def requantize(b: TosaBuilder, x: Value, like: TensorType) -> Value:
    """The same reals in another type of codes."""
    if (x.type.dtype, x.type.quant) == (like.dtype, like.quant):
        return x
    return rescale(b, x, x.type.scale / like.scale, like)


def as_int16(b: TosaBuilder, x: Value) -> Value:
    """Exactly the same reals, with 7 more fraction bits if x is int8."""
    if x.type.dtype != "int8":
        return x
    return requantize(b, x, quantized((), "int16", x.type.scale / 128))


def multiply(b: TosaBuilder, x: Value, y: Value | Array | int, shift: int) -> Value:
    """x * y / 2**shift, rounded, from a 64-bit product."""
    other = y if isinstance(y, Value) else b.scalar(y, x)
    return b.elementwise("mul", [x, other], INT32, shift=shift)


def shift_right(b: TosaBuilder, x: Value, bits: Value | int) -> Value:
    """Rounds halves upward: the Ethos-U55 has no other right shift."""
    other = bits if isinstance(bits, Value) else b.scalar(bits, x)
    return b.elementwise("arithmetic_right_shift", [x, other], INT32, round=True)


def shift_right_downward(b: TosaBuilder, x: Value, bits: Value) -> Value:
    """floor(x / 2**bits) for any int32, by a shift that rounds: half a step is taken off first."""
    half = shift_left(b, b.clamp(bits, 0, 1), b.clamp(b.sub(bits, 1), 0))
    borrow = b.clamp(x, -1, 0)  # a negative x moves up a step meanwhile, so that it cannot overflow
    raised = b.sub(x, shift_left(b, borrow, bits))
    return b.add(shift_right(b, b.sub(raised, half), bits), borrow)


def shift_left(b: TosaBuilder, x: Value, bits: Value | int) -> Value:
    other = bits if isinstance(bits, Value) else b.scalar(bits, x)
    return b.elementwise("logical_left_shift", [x, other], INT32)


def leading_zeros(b: TosaBuilder, x: Value) -> Value:
    return b.tosa("clz", [x], x.type)


def excess_bits(largest: float) -> int:
    """By how many bits a magnitude must shrink to stay within 2**30."""
    return max(math.ceil(math.log2(max(largest, 1))) - 30, 0)


def wide_sum(b: TosaBuilder, x: Value, axes: tuple[int, ...], bound: int) -> tuple[Value, int]:
    """(sum / 2**k, k) for int32 elements up to `bound`, with k so that it stays near 2**30."""
    count = math.prod(x.shape[axis] for axis in axes)
    bits = excess_bits(count * bound)
    if not bits:
        return b.reduce(ops.ReduceSum, x, axes), 0
    high = shift_right(b, x, bits)
    total, low_bound = b.reduce(ops.ReduceSum, high, axes), 1 << (bits - 1)
    if low_bound >= bound:
        return total, bits
    # What rounding took from each element adds up to much when they are alike.
    rest, rest_bits = wide_sum(b, b.sub(x, shift_left(b, high, bits)), axes, low_bound)
    return b.add(total, shift_right(b, rest, bits - rest_bits)), bits


def reciprocal(b: TosaBuilder, x: Value, steps: int) -> Value:
    """2**60 / x for x from 2**30 up. Newton's method: 16 bits in two steps, all in three."""
    guess = b.sub(round(24 / 17 * 2**30), multiply(b, x, round(8 / 17 * 2**30), 30))
    for _ in range(steps):
        guess = multiply(b, guess, b.sub(2**30, multiply(b, x, guess, 31)), 29)
    return guess


def inverse_root(b: TosaBuilder, x: Value, steps: int) -> Value:
    """2**44.5 / sqrt(x) for x from 2**29 up. Newton's method: 12 bits in two steps, 24 in three."""
    guess = b.sub(round(2.13 * 2**29), multiply(b, x, round(1.215 * 2**29), 31))
    for _ in range(steps):
        near_one = multiply(b, multiply(b, guess, guess, 30), x, 31)
        guess = multiply(b, guess, b.sub(3 * 2**28, near_one), 29)
    return guess
