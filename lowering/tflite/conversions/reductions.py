"""Reductions, and the index of an extreme."""

import math

from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.types import TensorType
from lowering.tflite import codes
from lowering.tflite.builder import MOST_AXES, LiteBuilder, Tensor, Tensors, constant, split_at
from lowering.tflite.codes import INT32, reach, requantize
from lowering.tflite.conversions.arithmetic import times
from lowering.tflite.conversions.global_pool import as_image, mean_of_image

_KINDS: dict[type[ops.Reduction], str] = {
    ops.ReduceAll: "REDUCE_ALL",
    ops.ReduceMax: "REDUCE_MAX",
    ops.ReduceMin: "REDUCE_MIN",
    ops.ReduceProduct: "REDUCE_PROD",
    ops.ReduceSum: "SUM",
}
_MOST_REDUCED_AXES = 2  # in TFLite Micro
_MOST_SUM = 2**30  # MEAN sums in int32, and may then shift left by a bit


def _as_rows(b: LiteBuilder, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Three axes, with all that is reduced in the middle one."""
    first, count = min(axes), math.prod(x.shape[axis] for axis in axes)
    later = [axis for axis in range(first, x.rank) if axis not in axes]
    x = b.transpose(x, [*range(first), *sorted(axes), *later])
    outer = math.prod(x.shape[:first])
    return b.reshape(x, (outer, count, x.type.size // outer // count))


def _reduce(b: LiteBuilder, kind: str, x: Tensor, axes: tuple[int, ...], out: TensorType) -> Tensor:
    if x.rank > MOST_AXES or len(axes) > _MOST_REDUCED_AXES:
        x, axes = _as_rows(b, x, axes), (1,)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    options = schema.ReducerOptionsT(keepDims=True)
    return b.reshape(b.call(kind, [x, constant(axes)], out.with_shape(shape), options), out.shape)


def plain(b: LiteBuilder, op: ops.Reduction, xs: Tensors, out: TensorType) -> Tensor:
    """Of integers and truth values."""
    (x,) = xs
    if isinstance(op, ops.ReduceAny):  # which TFLite Micro lacks
        none = b.emit(ops.ReduceAll(op.axes), b.emit(ops.Not(), x, like=out), like=out)
        return b.emit(ops.Not(), none, like=out)
    work = out if out.dtype == "bool" else INT32.with_shape(out.shape)
    return b.cast(_reduce(b, _KINDS[type(op)], b.cast(x, work), op.axes, work), out)


def extreme(b: LiteBuilder, op: ops.Reduction, xs: Tensors, out: TensorType) -> Tensor:
    """On int16, TFLite Micro finds a maximum only by pooling."""
    (x,) = xs
    if x.shape == out.shape:
        return requantize(b, x, out)
    if x.dtype == "int8":
        found = _reduce(b, _KINDS[type(op)], x, op.axes, x.type.with_shape(out.shape))
        return requantize(b, found, out)
    if isinstance(op, ops.ReduceMin):
        highest = b.emit(ops.ReduceMax(op.axes), times(b, x, -1, x.type), like=x.type)
        return times(b, highest, -1, out)
    rows = _as_rows(b, x, op.axes)
    pool = ops.MaxPool((1, rows.shape[1]), (1, 1), ((0, 0), (0, 0)))
    return b.reshape(b.emit(pool, b.reshape(rows, (1, *rows.shape)), like=out), out.shape)


def mean(b: LiteBuilder, op: ops.ReduceMean, xs: Tensors, out: TensorType) -> Tensor:
    (x,) = xs
    if x.shape == out.shape:
        return requantize(b, x, out)
    image = as_image(x.shape, op.axes)
    if image and x.dtype == out.dtype == "int8" and not (b.for_npu or b.keeps_codes):
        return b.reshape(mean_of_image(b, b.reshape(x, image), out), out.shape)
    count = x.type.size // out.size
    if count * reach(x.type) > _MOST_SUM:
        return _mean_of_parts(b, _as_rows(b, codes.widen(b, x), op.axes), out)
    # Widened at its own scale, an int8 operand makes no larger sum.
    if x.dtype != out.dtype and x.dtype == "int8":
        x = requantize(b, x, codes.holding("int16", 0, x.type.scale * codes.INT16_MAX))
    work = out if x.dtype == out.dtype else codes.wide(out)
    work = codes.at_least(work, x.type.scale * reach(x.type) / _MOST_SUM)
    return requantize(b, _reduce(b, "MEAN", x, op.axes, work), out)


def _mean_of_parts(b: LiteBuilder, rows: Tensor, out: TensorType) -> Tensor:
    """For a sum that could pass int32. Zeros fill the last part, and are made up for."""
    outer, count, inner = rows.shape
    size = math.isqrt(count)
    parts = -(-count // size)
    rows = b.pad(rows, [(0, 0), (0, parts * size - count), (0, 0)])
    rows = b.reshape(rows, (outer, parts, size, inner))
    means = b.emit(ops.ReduceMean((2,)), rows, like=rows.type)
    return b.reshape(_scaled_mean(b, means, (1,), parts * size / count, out), out.shape)


def _scaled_mean(
    b: LiteBuilder, x: Tensor, axes: tuple[int, ...], factor: float, out: TensorType
) -> Tensor:
    """The mean gets the result's codes, so the product with the factor changes only the scale."""
    average = b.emit(ops.ReduceMean(axes), x, like=codes.rescaled(out, out.scale / factor))
    return times(b, average, factor, out)


def total(b: LiteBuilder, op: ops.ReduceSum, xs: Tensors, out: TensorType) -> Tensor:
    """By a mean, since LiteRT's reference kernel for SUM ignores scales."""
    return _scaled_mean(b, xs[0], op.axes, xs[0].type.size // out.size, out)


def index_of_extreme(b: LiteBuilder, op: ops.ArgReduction, xs: Tensors, out: TensorType) -> Tensor:
    (x,), (axis,) = xs, op.axes
    outer, size, inner = split_at(x.shape, axis)
    rows = b.reshape(x, (outer, size) if inner == 1 else (outer, size, inner))
    if x.dtype == "int16" and x.type.quant:  # no kernel takes it, so find where the extreme is
        extreme = ops.ReduceMax if isinstance(op, ops.ArgMax) else ops.ReduceMin
        best = b.emit(extreme((1,)), rows, like=x.type)
        pair = (rows, best) if extreme is ops.ReduceMax else (best, rows)
        hits = b.emit(ops.GreaterEqual(), *pair, like=TensorType((), "bool"))
        rows, op = b.cast(hits, TensorType((), "int8")), ops.ArgMax(op.axes)
    elif x.dtype != "int8":
        rows = b.cast(rows, INT32)
    table = schema.ArgMaxOptionsT if isinstance(op, ops.ArgMax) else schema.ArgMinOptionsT
    type, options = INT32.with_shape(rows.shape[::2]), table(schema.TensorType.INT32)
    return b.reshape(b.call(op.mnemonic.upper(), [rows, constant(1)], type, options), out.shape)
