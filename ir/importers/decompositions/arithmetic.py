"""Elementwise source ops that are formulas over ours."""

import math

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.evaluator import ConstantValues
from ir.graph import Value
from ir.ops.base import require
from ir.types import Array


def floor_div(b: Builder, lhs: Value, rhs: Value) -> Value:
    quotient = b.div(lhs, rhs)
    if lhs.type.is_real:
        return b.emit(ops.Floor(), quotient)
    inexact = not_equal(b, b.mul(quotient, rhs), lhs)
    negative = b.emit(ops.Xor(), b.greater(0, lhs), b.greater(0, rhs))
    return b.select(b.emit(ops.And(), inexact, negative), b.sub(quotient, 1), quotient)


def floor_mod(b: Builder, lhs: Value, rhs: Value, constants: ConstantValues) -> Value:
    if not lhs.type.is_real:
        return b.sub(lhs, b.mul(floor_div(b, lhs, rhs), rhs))
    remainder = b.emit(ops.Remainder(), lhs, rhs)
    return remainder if (known := constants.of(remainder)) is None else b.const(known)


def truncated_mod(b: Builder, lhs: Value, rhs: Value, constants: ConstantValues) -> Value:
    """It has the sign of `lhs`."""
    if not lhs.type.is_real:
        return b.sub(lhs, b.mul(truncated_div(b, lhs, rhs), rhs))
    size = floor_mod(b, b.emit(ops.Abs(), lhs), b.emit(ops.Abs(), rhs), constants)
    return b.mul(b.emit(ops.Sign(), lhs), size)


def truncated_div(b: Builder, lhs: Value, rhs: Value) -> Value:
    quotient = b.div(lhs, rhs)
    if not lhs.type.is_real:
        return quotient
    return b.mul(b.emit(ops.Sign(), quotient), b.emit(ops.Floor(), b.emit(ops.Abs(), quotient)))


def wrapped(b: Builder, x: Value, dtype: str) -> Value:
    """What is left of an int32 in a type of 8 or 16 bits."""
    limits = np.iinfo(dtype)
    return b.add(b.apply(ops.And(), b.sub(x, limits.min), limits.max - limits.min), limits.min)


def not_equal(b: Builder, lhs: Value, rhs: Value) -> Value:
    return b.emit(ops.Not(), b.emit(ops.Equal(), lhs, rhs))


def squared_difference(b: Builder, lhs: Value, rhs: Value) -> Value:
    difference = b.sub(lhs, rhs)
    return b.mul(difference, difference)


def mean(b: Builder, x: Value, axes: list[int], keep_axes: bool) -> Value:
    if x.type.is_real:
        return b.reduce(ops.ReduceMean, x, axes, keep_axes)
    total = b.reduce(ops.ReduceSum, x, axes, keep_axes)
    return b.div(total, x.type.size // max(total.type.size, 1))


def atan2(b: Builder, y: Value, x: Value) -> Value:
    upright = b.apply(ops.Equal(), x, 0)
    angle = b.emit(ops.Atan(), b.div(y, b.select(upright, 1, x)))
    turned = b.add(angle, b.select(b.greater(0, y), -math.pi, math.pi))
    quarter = b.mul(b.emit(ops.Sign(), y), math.pi / 2)
    return b.select(upright, quarter, b.select(b.greater(x, 0), angle, turned))


def local_response_norm(
    b: Builder, x: Value, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    require(x.rank and radius >= 0, "its radius is negative")
    radius = min(radius, x.shape[-1])
    window = 2 * radius + 1
    squares = b.reshape(b.mul(x, x), (1, -1, x.shape[-1], 1))
    squares = b.pad(squares, [(0, 0), (0, 0), (radius, radius), (0, 0)])
    means = b.reshape(b.emit(ops.AvgPool((1, window), (1, 1), ((0, 0), (0, 0))), squares), x.shape)
    return b.mul(x, b.apply(ops.Pow(), b.add(b.mul(means, alpha * window), bias), -beta))


def fake_quant(b: Builder, x: Value, low: Array, high: Array, bits: int, narrow: bool) -> Value:
    """TensorFlow's, which nudges the range so that zero lies on the grid."""
    require(2 <= bits <= 16 and low.shape == high.shape, "its bits or ranges are invalid")
    require(low.size == 1 or low.shape == x.shape[-1:], "its ranges do not suit its channels")
    is_off = (low == 0) & (high == 0)  # as a range begins, before any training
    if is_off.all():
        return b.broadcast_to(b.scalar(0, x), x.shape)
    if is_off.any():  # any grid keeps a zero
        x, high = b.mul(x, ~is_off), np.where(is_off, (high - low).max(), high)
    require((low < high).all() and math.isfinite((high - low).sum()), "its range is empty")
    steps, first = 2**bits - 1 - narrow, low.astype("float32").ravel()
    scales = (high.astype("float32").ravel() - first) / steps
    zeros = ((narrow - first / scales + 0.5) // 1 - narrow).clip(0, steps)
    return b.emit(ops.FakeQuant(tuple(scales.tolist()), tuple(-int(z) for z in zeros), steps), x)
