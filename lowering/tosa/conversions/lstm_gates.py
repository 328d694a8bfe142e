"""The very codes that LiteRT's integer LSTM gives its gates.

That kernel computes them in 16-bit fixed point, by a polynomial and Newton's method, and is off by
up to a dozen codes in a way that no table can follow. A stream feeds each difference back. The
constants are those of gemmlowp, the library that the kernel uses.
"""

import math

from ir import ops
from ir.graph import Graph, Value
from ir.rewrite import producer
from ir.types import TensorType, quantized
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.fixed_point import centered, multiply, rescale, shift_left, shift_right

_ONE = 2**15 - 1  # as near as a fraction of 15 bits gets
_ONE_IN_13_BITS = 2**13


def keep_recurrent_terms_whole(graph: Graph) -> None:
    """The kernel adds that term at the step of the gate's sum, before it saturates to int16."""
    for op in graph.walk():
        is_gate = isinstance(op, ops.Gate) and op.is_in_lstm_kernel
        total = producer(op.operands[0], ops.Add) if is_gate else None
        if total and (term := producer(total.rhs, ops.Dense)) and term.result.sole_user:
            term.result.type = quantized(term.result.shape, "int32", total.result.type.scale)


def gate(b: TosaBuilder, op: ops.Gate, xs: Operands, out: TensorType) -> Value:
    """sigmoid |x| = 1 / (1 + exp(-|x|)), and tanh |x| = 2 / (1 + exp(-2 |x|)) - 1."""
    x, fraction_bits = centered(b, xs[0]), round(-math.log2(xs[0].type.scale))
    size, is_tanh = b.emit(ops.Abs(), x), isinstance(op, ops.Tanh)
    doubled = _two_over_one_plus(b, _exp_of_minus(b, size, fraction_bits - is_tanh))
    if is_tanh:
        above = b.clamp(shift_left(b, b.sub(doubled, _ONE_IN_13_BITS), 2), high=_ONE)
        below, at_zero = b.sub(0, above), 0
    else:
        above = b.clamp(shift_left(b, doubled, 1), high=_ONE)
        below, at_zero = b.sub(_ONE, above), 2**14
    result = b.select(b.greater(x, 0), above, b.select(b.greater(0, x), below, at_zero))
    return rescale(b, result, 1.0, out, 2**15)


def _fraction(real: float) -> int:
    return round(real * 2**15)


def _halved(b: TosaBuilder, x: Value, times: int) -> Value:
    """Rounds halves away from zero."""
    return shift_right(b, b.add(x, b.clamp(x, -1, 0)), times)


def _exp_of_minus(b: TosaBuilder, size: Value, fraction_bits: int) -> Value:
    """A Taylor series about -1/8 for what is within a quarter, and a factor for each higher bit."""
    quarter = 1 << (fraction_bits - 2)
    within = b.sub(b.apply(ops.And(), b.sub(0, size), quarter - 1), quarter)
    x = b.add(shift_left(b, within, 15 - fraction_bits), _fraction(1 / 8))
    square = multiply(b, x, x, 15)
    cubic = b.add(shift_right(b, multiply(b, square, square, 15), 2), multiply(b, square, x, 15))
    series = b.add(x, _halved(b, b.add(multiply(b, cubic, _fraction(1 / 3), 15), square), 1))
    middle = _fraction(math.exp(-1 / 8))
    result = b.clamp(b.add(multiply(b, series, middle, 15), middle), high=_ONE)
    quarters = b.add(within, size)
    for power in range(-2, 15 - fraction_bits):
        has_bit = b.greater(b.apply(ops.And(), quarters, 1 << (fraction_bits + power)), 0)
        smaller = multiply(b, result, _fraction(math.exp(-(2.0**power))), 15)
        result = b.select(has_bit, smaller, result)
    return result


def _two_over_one_plus(b: TosaBuilder, x: Value) -> Value:
    """With 13 fraction bits, in three of Newton's steps."""
    half = shift_right(b, b.add(x, _ONE), 1)
    guess = b.add(multiply(b, half, _fraction(-8 / 17), 15), _fraction(12 / 17))
    for _ in range(3):
        missing = b.sub(_ONE_IN_13_BITS, multiply(b, half, guess, 15))
        guess = b.add(guess, shift_left(b, multiply(b, guess, missing, 15), 2))
    return guess
