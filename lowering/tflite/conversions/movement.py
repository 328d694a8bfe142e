"""Ops that move elements. Their kernels copy codes, so both sides need one type."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.types import Array, TensorType
from lowering.tflite.builder import (
    MOST_AXES,
    LiteBuilder,
    Tensor,
    Tensors,
    constant,
    resized,
    split_at,
)
from lowering.tflite.codes import INT32, integer, requantize, within

_INT8 = TensorType((), "int8")
_MOST_SLICES = 8  # in place of one GATHER, which neither XNNPACK nor an Ethos-U55 takes


def rearrange(b: LiteBuilder, op: ops.Movement, xs: Tensors, out: TensorType) -> Tensor:
    """Reshape, Transpose, Slice, Reverse and Tile."""
    (x,) = xs
    if x.data is not None:
        return requantize(b, constant(op.evaluate(x.data), x.type, x.name), out)
    match op:
        case ops.Transpose():
            x = b.transpose(x, op.order)
        case ops.Slice():
            x = b.slice(x, op.start, op.size)
        case ops.Reverse() if x.shape[op.axis] > 1:
            rows = b.reshape(x, split_at(x.shape, op.axis))
            x = b.call("REVERSE_V2", [rows, constant([1])], rows.type)
        case ops.Tile():
            for axis, times in enumerate(op.multiples):
                x = b.repeat(x, axis, times)
    return requantize(b, b.reshape(x, out.shape), out)


def pad(b: LiteBuilder, op: ops.Pad, xs: Tensors, out: TensorType) -> Tensor:
    if out.dtype == "bool":  # which TFLite Micro does not pad
        return b.cast(b.pad(b.cast(xs[0], _INT8), op.padding, op.fill), out)
    return b.pad(requantize(b, xs[0], out), op.padding, op.fill)


def concat(b: LiteBuilder, op: ops.Concat, xs: Tensors, out: TensorType) -> Tensor:
    return b.concat([requantize(b, x, out) for x in xs], op.axis)


def select(b: LiteBuilder, op: ops.Select, xs: Tensors, out: TensorType) -> Tensor:
    return b.elementwise("SELECT_V2", [xs[0], *(requantize(b, x, out) for x in xs[1:])], out)


def gather(b: LiteBuilder, op: ops.Gather, xs: Tensors, out: TensorType) -> Tensor:
    """An index outside the axis reads its nearest end."""
    x, indices = xs
    indices = within(b, indices, 0, x.shape[op.axis] - 1)
    if x.data is None and indices.data is not None:
        places = indices.data.ravel()
        gaps = np.diff(places)
        step = int(gaps[0]) if len(gaps) and gaps.min() == gaps.max() > 0 else 1
        runs = np.split(places, np.flatnonzero(gaps != step) + 1)
        if len(runs) <= _MOST_SLICES:
            parts = [b.narrow(x, op.axis, int(run[0]), len(run), step) for run in runs]
            return requantize(b, b.reshape(b.concat(parts, op.axis), out.shape), out)
    if x.data is not None and x.dtype == "int16":
        taken = b.cast(take_wide(b, x.data, indices, op.axis), x.type)
    elif indices.type.size == 1 and x.dtype != "int8":  # a step of a loop, which Micro can slice
        rows, size = b.reshape(x, split_at(x.shape, op.axis)), resized(x.shape, op.axis, 1)
        start, size = b.pad(b.reshape(indices, (1,)), [(1, 1)]), split_at(size, op.axis)
        taken = b.call("SLICE", [rows, start, constant(size)], x.type.with_shape(size))
        taken = b.reshape(taken, out.shape)
    else:
        taken = take(b, x, indices, op.axis)
    return requantize(b, taken, out)


def take(b: LiteBuilder, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """The indices lie within the axis."""
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not indices.rank or max(x.rank, len(shape)) > MOST_AXES:
        rows, places = b.reshape(x, split_at(x.shape, axis)), (indices.type.size,)
        return b.reshape(take(b, rows, b.reshape(indices, places), 1), shape)
    return b.call("GATHER", [x, indices], x.type.with_shape(shape), schema.GatherOptionsT(axis))


def take_wide(b: LiteBuilder, table: Array, indices: Tensor, axis: int = 0) -> Tensor:
    """Entries of an int16 table as int32, a byte at a time: TFLite Micro gathers only int8."""
    high, low = (
        b.cast(take(b, constant(part, _INT8), indices, axis), INT32)
        for part in (table >> 8, (table & 255) - 128)
    )
    return integer(b, "ADD", integer(b, "MUL", high, 256), integer(b, "ADD", low, 128))


def scatter(b: LiteBuilder, op: ops.Scatter, xs: Tensors, out: TensorType) -> Tensor:
    count, updates = out.shape[0], xs[1].shape[0]
    x, rows = (b.reshape(requantize(b, v, out), split_at(v.shape, 0)) for v in xs[::2])
    indices = within(b, xs[1], 0, count - 1)
    if updates == 1:
        start = (
            b.pad(indices, [(1, 1)]) if indices.data is None else constant([0, *indices.data, 0])
        )
        return b.reshape(b.call("DYNAMIC_UPDATE_SLICE", [x, rows, start], x.type), out.shape)
    # Each row of the result is taken from x and the updates, one after the other.
    own, fresh = np.arange(count), count + np.arange(updates)
    if indices.data is not None:
        own[indices.data] = fresh
        sources = constant(own)
    else:
        hits = b.elementwise("EQUAL", [constant(own[:, None]), indices], TensorType((), "bool"))
        offers = integer(b, "MUL", b.cast(hits, INT32), constant(fresh))
        best = b.reshape(b.emit(ops.ReduceMax((1,)), offers, like=INT32), (count,))
        sources = integer(b, "MAXIMUM", best, constant(own))
    joined = b.concat([x, rows], 1)
    taken = b.emit(ops.Gather(1), joined, sources, like=out)
    return b.reshape(taken, out.shape)
