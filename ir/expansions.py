"""Writes each expandable op with simpler ones, for whoever has no better way to compute it."""

import itertools
import math
from functools import singledispatch

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Value
from ir.ops.composite import MASKED
from ir.ops.spectral import fourier_basis


@singledispatch
def expand(op: ops.Expandable, b: Builder, *operands: Value) -> Value:
    """Emits ops that compute `op` on the operands, and gives their result."""
    raise NotImplementedError(f"{op.name} has no expansion")


@expand.register
def _prelu(op: ops.Prelu, b: Builder, x: Value, alpha: Value) -> Value:
    return b.select(b.greater(x, 0), x, b.mul(x, alpha))


@expand.register
def _remainder(op: ops.Remainder, b: Builder, x: Value, divisor: Value) -> Value:
    """Takes off the nearest multiple, and then again for what a rounded quotient has left.

    The multiple's own rounding error is found as in Dekker, "A floating-point technique for
    extending the available precision" (1971), so no digit of the result is lost.
    """

    def halves(y: Value) -> tuple[Value, Value]:
        """Each has twelve bits, so that the product of two is exact."""
        spread = b.mul(y, 2**12 + 1)
        high = b.sub(spread, b.sub(spread, y))
        return high, b.sub(y, high)

    of_divisor = halves(divisor)
    for _ in range(2):
        count = b.emit(ops.Floor(), b.add(b.div(x, divisor), 0.5))
        missing = multiple = b.mul(count, divisor)
        for first, second in itertools.product(halves(count), of_divisor):
            missing = b.sub(missing, b.mul(first, second))
        x = b.add(b.sub(x, multiple), missing)
    is_opposite = b.greater(0, b.mul(x, b.emit(ops.Sign(), divisor)))
    return b.select(is_opposite, b.add(x, divisor), x)


@expand.register
def _sqrt(op: ops.Sqrt, b: Builder, x: Value) -> Value:
    return b.apply(ops.Pow(), x, 0.5)


@expand.register
def _sign(op: ops.Sign, b: Builder, x: Value) -> Value:
    one, zero = b.scalar(1, x), b.scalar(0, x)
    return b.select(b.greater(x, 0), one, b.select(b.greater(0, x), -1, zero))


@expand.register
def _round(op: ops.Round, b: Builder, x: Value) -> Value:
    below = b.emit(ops.Floor(), x)
    rest, half = b.sub(x, below), b.mul(below, 0.5)
    odd = b.greater(half, b.emit(ops.Floor(), half))
    up = b.select(odd, b.apply(ops.GreaterEqual(), rest, 0.5), b.greater(rest, 0.5))
    return b.select(up, b.add(below, 1), below)


@expand.register
def _leaky_relu(op: ops.LeakyRelu, b: Builder, x: Value) -> Value:
    return b.select(b.greater(x, 0), x, b.mul(x, op.alpha))


@expand.register
def _elu(op: ops.Elu, b: Builder, x: Value) -> Value:
    return b.select(b.greater(x, 0), x, b.sub(b.emit(ops.Exp(), x), 1))


@expand.register
def _softplus(op: ops.Softplus, b: Builder, x: Value) -> Value:
    tail = b.emit(ops.Exp(), b.emit(ops.Negate(), b.emit(ops.Abs(), x)))
    return b.add(b.clamp(x, 0), b.emit(ops.Log(), b.add(tail, 1)))


@expand.register
def _hard_swish(op: ops.HardSwish, b: Builder, x: Value) -> Value:
    return b.mul(b.mul(x, b.clamp(b.add(x, 3), 0, 6)), 1 / 6)


@expand.register
def _gelu(op: ops.Gelu, b: Builder, x: Value) -> Value:
    if op.approximate:
        cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715))
        curve = b.emit(ops.Tanh(), b.mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = b.emit(ops.Erf(), b.mul(x, math.sqrt(0.5)))
    return b.mul(b.mul(x, 0.5), b.add(curve, 1))


@expand.register
def _atan(op: ops.Atan, b: Builder, x: Value) -> Value:
    # Each step halves the angle; after three, the series' fourth term is near 1e-6.
    t = b.clamp(x, -1e18, 1e18)
    for _ in range(3):
        t = b.div(t, b.add(b.emit(ops.Sqrt(), b.add(b.mul(t, t), 1)), 1))
    square, series = b.mul(t, t), b.scalar(-8 / 7, x)
    for coefficient in (8 / 5, -8 / 3, 8):
        series = b.add(b.mul(series, square), coefficient)
    return b.mul(series, t)


@expand.register
def _fake_quant(op: ops.FakeQuant, b: Builder, x: Value) -> Value:
    scale, low, high = op.grid()
    inside = b.apply(ops.Minimum(), b.apply(ops.Maximum(), x, low), high)
    if op.halves_to_even:
        return b.mul(_round(ops.Round(), b, b.mul(inside, 1 / scale)), scale)
    steps = b.emit(ops.Floor(), b.add(b.mul(b.sub(inside, low), 1 / scale), 0.5))
    return b.add(b.mul(steps, scale), low)


@expand.register
def _reduce_product(op: ops.ReduceProduct, b: Builder, x: Value) -> Value:
    for axis in op.axes:
        while x.shape[axis] > 1:
            half, odd = divmod(x.shape[axis], 2)
            pairs = b.mul(b.narrow(x, axis, 0, half), b.narrow(x, axis, half, half))
            x = b.concat([pairs, b.narrow(x, axis, 2 * half, odd)], axis)
    return x


@expand.register
def _batch_norm(
    op: ops.BatchNorm, b: Builder, x: Value, gamma: Value, beta: Value, mean: Value, variance: Value
) -> Value:
    gain = b.mul(b.emit(ops.Rsqrt(), b.add(variance, op.epsilon)), gamma)
    return b.add(b.mul(x, gain), b.sub(beta, b.mul(mean, gain)))


@expand.register
def _softmax(op: ops.Softmax, b: Builder, x: Value, *masks: Value) -> Value:
    x = x if op.beta == 1 else b.mul(x, op.beta)
    for keep in masks:
        x = b.select(keep, x, MASKED)
    powers = b.emit(ops.Exp(), b.sub(x, b.reduce(ops.ReduceMax, x, [-1])))
    return b.div(powers, b.reduce(ops.ReduceSum, powers, [-1]))


@expand.register
def _log_softmax(op: ops.LogSoftmax, b: Builder, x: Value) -> Value:
    # The clamps change nothing, but bound the insides where there are no samples.
    top = b.reduce(ops.ReduceMax, x, [-1])
    x = b.emit(ops.Sub(clamp=(-math.inf, 0.0)), x, top)
    total = b.reduce(ops.ReduceSum, b.emit(ops.Exp(), x), [-1])
    return b.sub(x, b.emit(ops.Log(), b.clamp(total, 1)))


@expand.register
def _layer_norm(op: ops.LayerNorm, b: Builder, x: Value) -> Value:
    x = b.sub(x, b.reduce(ops.ReduceMean, x, op.axes))
    variance = b.reduce(ops.ReduceMean, b.mul(x, x), op.axes)
    return b.mul(x, b.emit(ops.Rsqrt(), b.add(variance, op.epsilon)))


@expand.register
def _l2_norm(op: ops.L2Norm, b: Builder, x: Value) -> Value:
    total = b.clamp(b.reduce(ops.ReduceSum, b.mul(x, x), op.axes), op.floor)
    return b.mul(x, b.emit(ops.Rsqrt(), b.add(total, op.epsilon)))


@expand.register
def _rfft(op: ops.Rfft, b: Builder, x: Value) -> Value:
    basis = fourier_basis(x.shape[-1], op.part)
    return b.apply(ops.Dense(), x, basis, np.zeros(len(basis)))


@expand.register
def _space_to_batch(op: ops.SpaceToBatch, b: Builder, x: Value) -> Value:
    padding, split, order, result = op.layout(x.shape)
    return b.reshape(b.transpose(b.reshape(b.pad(x, padding), split), order), result)


@expand.register
def _batch_to_space(op: ops.BatchToSpace, b: Builder, x: Value) -> Value:
    split, order, whole, start, size = op.layout(x.shape)
    joined = b.reshape(b.transpose(b.reshape(x, split), order), whole)
    return b.slice(joined, start, size)
