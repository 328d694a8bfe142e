"""Where tensors come from: constants, shapes and variables.

A variable reaches its converter as the value that it holds, and a write gives its next value.
"""

import math

import numpy as np

from ir import ops
from ir.graph import Value
from ir.importers.decompositions import indexing
from ir.importers.savedmodel.converters.context import ConversionContext, Table
from ir.importers.savedmodel.converters.movement import MOVEMENT, scatter_add
from ir.ops.base import broadcast, require


def _shape(b: ConversionContext, x: Value) -> Value:
    return b.const(np.array(x.shape, np.int32))


def _range(b: ConversionContext, *bounds: Value) -> Value:
    """In the op's own type: 1 / 0.01 is 100 in float32, though that 0.01 is a little less."""
    dtype = np.dtype(b.attrs.get("Tidx", "float32") if bounds[0].type.is_real else "int64")
    # A float64 is held as a float32, whose shortest digits are those that the model's author wrote.
    first, end, step = (dtype.type(str(b.known(each, "length").reshape(())[()])) for each in bounds)
    require(step, "its step is zero")
    count = max(math.ceil((end - first) / step), 0)
    b.check_size([count])
    return b.const(first + np.arange(count, dtype=dtype) * step)


def _evenly_spaced(b: ConversionContext, start: Value, stop: Value, number: Value) -> Value:
    count = b.integer(number, "length")
    b.check_size([count])
    return b.add(start, b.mul(b.sub(stop, start), np.linspace(0, 1, count)))


def _list_difference(b: ConversionContext, x: Value, y: Value) -> list[Value]:
    numbers = b.known(x, "result's size")
    (places,) = np.nonzero(~np.isin(numbers, b.known(y, "result's size")))
    return [b.const(numbers[places]), b.const(places)]


def _write_rows(b: ConversionContext, x: Value, indices: Value, rows: Value) -> Value:
    rows = b.broadcast_to(rows, (*indices.shape, *x.shape[1:]))
    return indexing.scatter_nd(b, x, b.reshape(indices, (-1, 1)), rows, "replace")


def _add_rows(b: ConversionContext, x: Value, indices: Value, rows: Value) -> Value:
    rows = b.broadcast_to(rows, (*indices.shape, *x.shape[1:]))
    return scatter_add(b, x, b.reshape(indices, (-1, 1)), rows)


def _gather_rows(b: ConversionContext, x: Value, indices: Value) -> Value:
    return indexing.gather(b, x, indices, b.attrs["batch_dims"], b.attrs["batch_dims"])


SOURCES: Table = {
    "BroadcastArgs": lambda b, *shapes: b.const(
        np.array(broadcast(*(b.integers(shape, "shape") for shape in shapes)), np.int32)
    ),
    "Const": lambda b: b.wide.constant(b, b.attrs["value"]),
    "Fill": lambda b, shape, value: b.broadcast_to(value, b.integers(shape, "shape")),
    "InvertPermutation": lambda b, order: b.const(np.argsort(b.known(order, "order"))),
    "LinSpace": _evenly_spaced,
    "ListDiff": _list_difference,
    "OnesLike": lambda b, x: b.full(x.shape, 1, x.type.real.dtype),
    "Range": _range,
    "Rank": lambda b, x: b.const(x.rank),
    "Shape": _shape,
    "ShapeN": lambda b, *tensors: [_shape(b, x) for x in tensors],
    "Size": lambda b, x: b.const(x.type.size),
    "ZerosLike": lambda b, x: b.full(x.shape, 0, x.type.real.dtype),
}

READS: Table = {
    "ReadVariableOp": lambda b, x: x,
    "ResourceGather": _gather_rows,
    "ResourceGatherNd": indexing.gather_nd,
    "VarIsInitializedOp": lambda b, x: b.const(True),
    "VariableShape": _shape,
}

WRITES: Table = {
    "Assign": lambda b, old, new: new,
    "AssignAdd": lambda b, old, step: b.emit(ops.Add(), old, step),
    "AssignAddVariableOp": lambda b, old, step: b.emit(ops.Add(), old, step),
    "AssignSub": lambda b, old, step: b.emit(ops.Sub(), old, step),
    "AssignSubVariableOp": lambda b, old, step: b.emit(ops.Sub(), old, step),
    "AssignVariableOp": lambda b, old, new: new,
    "ResourceScatterAdd": _add_rows,
    "ResourceScatterNdUpdate": MOVEMENT["TensorScatterUpdate"],
    "ResourceScatterUpdate": _write_rows,
    "ResourceStridedSliceAssign": MOVEMENT["TensorStridedSliceUpdate"],
}
