"""Reductions, and the index of an extreme."""

import math

import numpy as np

from ir import ops
from ir.expansions import expand
from ir.graph import Value
from ir.types import TensorType
from lowering.targets.ethos_limits import MAX_AXIS, TALLEST_KERNEL
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.movement import around
from lowering.tosa.fixed_point import INT32, cast, centered, reach, requantize, rescale, wide_sum

_FEWEST_ROWS_TO_TRANSPOSE = 8
_FINE_ENOUGH = 4  # steps to each of the result's, for a rounding on the way to matter little


def by_axis(b: TosaBuilder, op: ops.Reduction, xs: Operands, out: TensorType) -> Value:
    """A reduction that TOSA has, though for one axis at a time."""
    (x,) = xs
    sums_integers = isinstance(op, ops.ReduceSum) and not out.is_real
    if sums_integers:
        x = cast(b, x, INT32)
    for axis in sorted(op.axes, reverse=True):
        if x.shape[axis] > 1:
            x = _along(b, op, x, axis)
    return cast(b, x, out) if sums_integers else requantize(b, x, out)


def _along(b: TosaBuilder, op: ops.Reduction, x: Value, axis: int) -> Value:
    shape, view = (*x.shape[:axis], 1, *x.shape[axis + 1 :]), around(x.shape, axis)
    # Vela moves the axis of a sum to the channels, by a transpose that it cannot split.
    is_moved = isinstance(op, ops.ReduceSum) and axis < x.rank - 1
    if is_moved and not b.target.takes_transpose(x.type.with_shape(view), (0, 2, 1)):
        return b.reshape(_along(b, op, b.transpose(b.reshape(x, view), (0, 2, 1)), 2), shape)
    return b.tosa(op.mnemonic, [x], x.type.with_shape(shape), axis=axis)


def extreme(b: TosaBuilder, op: ops.Reduction, xs: Operands, out: TensorType) -> Value:
    """An Ethos-U compares whole runs of channels at once, so many rows gain by a transpose."""
    (x,) = xs
    has_many_rows = op.axes == (x.rank - 1,) and out.size >= _FEWEST_ROWS_TO_TRANSPOSE
    gains = b.target.reduces_channels_only and has_many_rows
    if not gains or max(out.size, x.shape[-1]) > MAX_AXIS:
        return by_axis(b, op, xs, out)
    columns = b.transpose(b.reshape(x, (out.size, -1)), (1, 0))
    return b.reshape(b.emit(op.detached(axes=(0,)), columns, like=out), out.shape)


def product(b: TosaBuilder, op: ops.ReduceProduct, xs: Operands, out: TensorType) -> Value:
    return by_axis(b, op, xs, out) if out.is_real else expand(op, b, *xs)


def float_mean(b: TosaBuilder, op: ops.ReduceMean, xs: Operands, out: TensorType) -> Value:
    return b.mul(b.reduce(ops.ReduceSum, xs[0], op.axes), out.size / xs[0].type.size)


def sum_of_steps(b: TosaBuilder, x: Value, axes: tuple[int, ...]) -> tuple[Value, int, int]:
    """(the int32 sum of the steps from the zero point, over 2**k; k; its bound)."""
    count = math.prod(x.shape[axis] for axis in axes)
    is_allowed = x.type.dtype == "int8" or b.settings.has_int48
    if is_allowed and (image := _as_one_window(b, x, axes)):
        return _sum_by_convolution(b, image), 0, count * reach(x.type)
    total, bits = wide_sum(b, centered(b, x), axes, reach(x.type))
    return total, bits, (count * reach(x.type) >> bits) + 1


def _as_one_window(b: TosaBuilder, x: Value, axes: tuple[int, ...]) -> Value | None:
    """An Ethos-U sums only over channels, and would widen and transpose all of x for other axes."""
    if not b.target.reduces_channels_only:
        return None
    first, last = min(axes), max(axes)
    count, depth = math.prod(x.shape[first : last + 1]), math.prod(x.shape[last + 1 :])
    wide = max(n for n in range(1, TALLEST_KERNEL + 1) if not count % n)
    tall = count // wide
    is_run = count == math.prod(x.shape[axis] for axis in axes)
    if not is_run or depth == 1 or tall > TALLEST_KERNEL:
        return None
    if last == first + 1 and max(x.shape[first], x.shape[last]) <= TALLEST_KERNEL:
        tall, wide = x.shape[first], x.shape[last]
    return b.reshape(x, (-1, tall, wide, depth))


def _sum_by_convolution(b: TosaBuilder, image: Value) -> Value:
    batch, tall, wide, depth = image.shape
    bias = TensorType((depth,), "int32" if image.type.dtype == "int8" else "int64")
    total = b.tosa(
        "depthwise_conv2d",
        [image, b.const(np.ones((tall, wide, depth, 1), np.int8)), b.const(np.zeros(depth), bias)],
        bias.with_shape((batch, 1, 1, depth)),
        pad=(0, 0, 0, 0),
        stride=(1, 1),
        dilation=(1, 1),
        input_zp=image.type.zero_point,
        weight_zp=0,
    )
    bound = tall * wide * reach(image.type)
    return total if bias.dtype == "int32" else rescale(b, total, 1.0, INT32, bound)


def sum_or_mean(b: TosaBuilder, op: ops.Reduction, xs: Operands, out: TensorType) -> Value:
    (x,) = xs
    if x.shape == out.shape:
        return requantize(b, x, out)
    divisor = x.type.size // out.size if isinstance(op, ops.ReduceMean) else 1
    can_pool = divisor > 1 and x.type.dtype == "int16" and x.type.scale < out.scale / _FINE_ENOUGH
    if can_pool and not b.settings.has_int48 and (image := _as_one_window(b, x, op.axes)):
        mean = b.emit(ops.AvgPool(image.shape[1:3], (1, 1), ((0, 0), (0, 0))), image)
        return b.reshape(requantize(b, mean, out), out.shape)
    total, bits, bound = sum_of_steps(b, x, op.axes)
    factor = x.type.scale / out.scale * 2**bits
    return b.reshape(rescale(b, total, factor, out, bound, divisor=divisor), out.shape)


def index_of_extreme(b: TosaBuilder, op: ops.ArgReduction, xs: Operands, out: TensorType) -> Value:
    (x,), (axis,) = xs, op.axes
    outer, size, inner = around(x.shape, axis)
    x = b.reshape(x, (outer, size) if inner == 1 else (outer, size, inner))
    if inner > 1 and not b.target.argmax_takes_any_axis:
        x = b.reshape(b.transpose(x, (0, 2, 1)), (-1, size))
    if isinstance(op, ops.ArgMin) and x.type.dtype in ("float32", "int8"):
        # -1 - x turns the order of integers, and cannot overflow.
        x = b.tosa("negate", [x], x.type, input_zp=0, output_zp=-(x.type.dtype == "int8"))
    elif isinstance(op, ops.ArgMin):
        x = b.tosa("bitwise_not", [x], x.type)
    if x.type.dtype != "int32":
        found = b.tosa("argmax", [x], INT32.with_shape(x.shape[::2]), axis=1)
        return b.reshape(found, out.shape)
    places = b.const(np.arange(size).reshape(-1, *[1] * (x.rank - 2)))
    is_best = b.emit(ops.Equal(), x, b.reduce(ops.ReduceMax, x, [1]))
    return b.reshape(b.reduce(ops.ReduceMin, b.select(is_best, places, size), [1]), out.shape)
