"""Tensor lists and TF1 tensor arrays, as dense tensors with one row an element.

A tensor array's handle is ignored: its `flow` operand orders the writes, so it stands for the list.
"""

from dataclasses import dataclass, replace

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import indexing
from ir.importers.request import OpenShape
from ir.importers.savedmodel.converters.context import ConversionContext, Table, full
from ir.importers.savedmodel.source import STORED_AS
from ir.ops.base import require
from ir.types import Shape


@dataclass(frozen=True, eq=False)
class TensorList:
    """It has no `rows` until the first write, which may be the first to show their shape."""

    length: int
    dtype: str
    element: OpenShape = None
    rows: Value | None = None
    grows: bool = False

    def filled(self, b: Builder, element: Shape) -> "TensorList":
        return replace(self, rows=self.rows or full(b, (self.length, *element), 0, self.dtype))


def _declared(b: ConversionContext, shape: Value) -> OpenShape:
    sizes = b.constants.of(shape)
    if sizes is None or not sizes.ndim:
        return None
    return tuple(None if n < 0 else n for n in sizes.tolist())


def _rows(b: ConversionContext, items: TensorList, *shapes: Value) -> Value:
    """Zeros, if nothing was written, in whichever declared shape is complete."""
    if items.rows:
        return items.rows
    for element in (items.element, *(_declared(b, shape) for shape in shapes)):
        if element is not None and None not in element:
            return _rows(b, items.filled(b, tuple(n or 0 for n in element)))
    raise Unsupported("it reads a list that nothing wrote, and whose elements have no fixed shape")


def _of(rows: Value) -> TensorList:
    return TensorList(rows.shape[0], rows.type.real.dtype, rows.shape[1:], rows)


def _reserve(b: ConversionContext, shape: Value, length: int) -> TensorList:
    require(length >= 0, "its length is negative")
    b.check_size([length])
    return TensorList(length, STORED_AS[b.attrs["element_dtype"]], _declared(b, shape))


def _array(b: ConversionContext, size: Value) -> list[TensorList]:
    length, dtype = b.integer(size, "size"), STORED_AS[b.attrs["dtype"]]
    require(length >= 0, "its size is negative")
    b.check_size([length])
    return [TensorList(length, dtype, b.attrs["element_shape"], None, b.attrs["dynamic_size"])] * 2


def _resize(b: ConversionContext, items: TensorList, length: int) -> TensorList:
    require(length >= 0, "its length is negative")
    rows, kept = items.rows, min(length, items.length)
    if rows and kept:
        rows = b.pad(b.narrow(rows, 0, 0, kept), [(0, length - kept), *[(0, 0)] * (rows.rank - 1)])
    return replace(items, length=length, rows=rows if kept else None)


def _take(b: ConversionContext, items: TensorList, indices: Value, *shapes: Value) -> Value:
    rows, places = _rows(b, items, *shapes), b.constants.of(indices)
    if places is not None and places.size and (np.diff(places.ravel()) == 1).all():
        run = b.narrow(rows, 0, int(places.flat[0]), places.size)
        return b.reshape(run, (*indices.shape, *rows.shape[1:]))
    return b.emit(ops.Gather(0), rows, indices)


def _room_for(b: ConversionContext, items: TensorList, indices: Value) -> TensorList:
    places = b.constants.of(indices)
    return items if places is None else _resize(b, items, max(items.length, int(places.max()) + 1))


def _put(b: ConversionContext, items: TensorList, indices: Value, rows: Value) -> TensorList:
    indices = b.reshape(indices, [-1])
    if items.grows or b.attrs.get("resize_if_index_out_of_bounds"):
        b.known(indices, "list's final size")
        items = _room_for(b, items, indices)
    if rows.shape[0] == items.length == 1:
        return replace(items, rows=rows)
    old, places = _rows(b, items.filled(b, rows.shape[1:])), b.constants.of(indices)
    if places is None or (np.diff(places) != 1).any():
        return replace(items, rows=b.emit(ops.Scatter(), old, indices, rows))
    first, end = int(places[0]), int(places[-1]) + 1
    require(rows.shape == (len(places), *old.shape[1:]), "its elements differ in shape")
    parts = [b.narrow(old, 0, 0, first), rows, b.narrow(old, 0, end, items.length - end)]
    return replace(items, rows=b.concat(parts, 0))


def _set(b: ConversionContext, items: TensorList, index: Value, item: Value) -> TensorList:
    return _put(b, items, index, indexing.stack(b, [item], 0))


def _push(b: ConversionContext, items: TensorList, item: Value) -> TensorList:
    return _set(b, _resize(b, items, items.length + 1), b.const(items.length), item)


def _pop(b: ConversionContext, items: TensorList, shape: Value) -> tuple[TensorList, Value]:
    last = items.length - 1
    return _resize(b, items, last), _take(b, items, b.const(last), shape)


def _scatter(
    b: ConversionContext, rows: Value, indices: Value, shape: Value, length: Value
) -> TensorList:
    count = b.integer(length, "length")
    count = count if count >= 0 else max(b.integers(indices, "length")) + 1
    return _put(b, replace(_of(rows), length=count, rows=None), indices, rows)


def _concat(b: ConversionContext, items: TensorList, *shapes: Value) -> list[Value]:
    rows = _rows(b, items, *shapes[:1])
    lengths = b.full([items.length], rows.shape[1], "int32")
    return [b.reshape(rows, (-1, *rows.shape[2:])), lengths]


LISTS: Table = {
    "EmptyTensorList": lambda b, shape, most: _reserve(b, shape, 0),
    "TensorListConcatV2": _concat,
    "TensorListFromTensor": lambda b, rows, shape: _of(rows),
    "TensorListGather": _take,
    "TensorListGetItem": _take,
    "TensorListLength": lambda b, items: b.const(items.length),
    "TensorListPopBack": _pop,
    "TensorListPushBack": _push,
    "TensorListReserve": lambda b, shape, length: _reserve(b, shape, b.integer(length, "length")),
    "TensorListResize": lambda b, items, length: _resize(b, items, b.integer(length, "length")),
    "TensorListScatterIntoExistingList": lambda b, items, rows, indices: _put(
        b, _room_for(b, items, indices), indices, rows
    ),
    "TensorListScatterV2": _scatter,
    "TensorListSetItem": _set,
    "TensorListStack": _rows,
    "TensorArrayConcatV3": lambda b, handle, flow: _concat(b, flow),
    "TensorArrayGatherV3": lambda b, handle, indices, flow: _take(b, flow, indices),
    "TensorArrayReadV3": lambda b, handle, index, flow: _take(b, flow, index),
    "TensorArrayScatterV3": lambda b, handle, indices, rows, flow: _put(b, flow, indices, rows),
    "TensorArraySizeV3": lambda b, handle, flow: b.const(flow.length),
    "TensorArrayV3": _array,
    "TensorArrayWriteV3": lambda b, handle, index, item, flow: _set(b, flow, index, item),
}
