"""Reshaping, slicing, joining, padding, gathering and scattering."""

from collections.abc import Callable

import numpy as np

from ir import ops
from ir.builder import Builder, normal_axis
from ir.graph import Value
from ir.importers.decompositions import indexing, layout
from ir.importers.savedmodel.converters.context import ConversionContext, Table
from ir.ops.base import require


def _expand_dims(b: ConversionContext, x: Value, axis: Value) -> Value:
    return indexing.stack(b, [x], b.integer(axis, "axis"))


def _split(b: ConversionContext, axis: Value, x: Value) -> list[Value]:
    along, count = normal_axis(b.integer(axis, "axis"), x.rank), b.attrs["num_split"]
    return indexing.split(b, x, along, [x.shape[along] // count] * count)


def _unpack(b: ConversionContext, x: Value) -> list[Value]:
    size = x.shape[normal_axis(b.attrs["axis"], x.rank)]
    require(size == b.attrs["num"], f"it unpacks {b.attrs['num']} tensors from an axis of {size}")
    return indexing.unstack(b, x, b.attrs["axis"])


def _slice(b: ConversionContext, x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = b.entries(begin), list(b.integers(size, "size"))
    require(len(starts) == len(sizes) == x.rank, "its bounds do not suit its input")
    for axis, start in enumerate(starts):
        if sizes[axis] == -1:
            fixed = b.integer(start, "size") if isinstance(start, Value) else start
            sizes[axis] = x.shape[axis] - fixed
        require(0 <= sizes[axis] <= x.shape[axis], "its size does not suit its input")
    return indexing.dynamic_slice(b, x, starts, sizes)


def _strided_slice(
    b: ConversionContext, x: Value, begin: Value, end: Value, strides: Value
) -> Value:
    masks = {f"{n}_mask": b.attrs[f"{n}_mask"] for n in ("begin", "end", "ellipsis", "new_axis")}
    ends = b.entries(end)
    steps, shrunk = b.integers(strides, "stride"), b.attrs["shrink_axis_mask"]
    return indexing.strided_slice(b, x, b.entries(begin), ends, steps, shrink_mask=shrunk, **masks)


def _strided_update(b: ConversionContext, x: Value, *operands: Value) -> Value:
    """The slice of a tensor that numbers its elements says where the new values go."""
    *bounds, values = operands
    places = _strided_slice(b, b.const(np.arange(x.type.size).reshape(x.shape)), *bounds)
    values = b.broadcast_to(values, places.shape)
    flat, places = b.reshape(x, [-1]), b.reshape(places, (-1, 1))
    return b.reshape(indexing.scatter_nd(b, flat, places, values, "replace"), x.shape)


def _pad(b: ConversionContext, x: Value, padding: Value, *fill: Value) -> Value:
    pairs = b.pairs(padding, "padding")
    return layout.pad(b, x, pairs, layout.fill_for(x, fill[0], b.constants) if fill else 0)


def _mirror_pad(b: ConversionContext, x: Value, padding: Value) -> Value:
    require(b.attrs["mode"] in ("REFLECT", "SYMMETRIC"), f"its mode is {b.attrs['mode']!r}")
    return layout.mirror_pad(b, x, b.pairs(padding, "padding"), b.attrs["mode"] == "SYMMETRIC")


def _roll(b: ConversionContext, x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(b.integers(shifts, "shift"), b.integers(axes, "axis"), strict=True):
        size = x.shape[normal_axis(axis, x.rank)]
        x = b.concat(indexing.split(b, x, axis, [size - shift % size, shift % size])[::-1], axis)
    return x


def _one_hot(b: ConversionContext, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    classes = b.integer(depth, "depth")
    b.check_size((*indices.shape, classes))
    return indexing.one_hot(b, indices, classes, on, off, b.attrs["axis"])


def scatter_add(b: ConversionContext, x: Value, indices: Value, updates: Value) -> Value:
    """Indices that may repeat cost a comparison of each with every row."""
    if indexing.may_repeat(indices, b.constants):
        return indexing.scatter_nd(b, x, indices, updates, "add")
    old = indexing.gather_nd(b, x, indices)
    return indexing.scatter_nd(b, x, indices, b.add(old, b.reshape(updates, old.shape)), "replace")


def _scatter_nd(b: ConversionContext, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.full(b.integers(shape, "shape"), 0, updates.type.real.dtype)
    return scatter_add(b, zeros, indices, updates)


def _blocks(move: Callable[[Builder, Value, int], Value]) -> Callable[..., Value]:
    return lambda b, x: b.source_layout(move(b, b.channels_last(x), b.attrs["block_size"]))


def _batch_blocks(kind: type[ops.SpaceToBatch | ops.BatchToSpace]) -> Callable[..., Value]:
    def convert(b: ConversionContext, x: Value, *operands: Value) -> Value:
        *block, margins = operands
        sizes = b.integers(block[0], "block") if block else (b.attrs["block_size"],) * 2
        return b.emit(kind(sizes, b.pairs(margins, "margin")), x)

    return convert


def _band(b: ConversionContext, x: Value, below: Value, above: Value) -> Value:
    lower, upper = b.integer(below, "band"), b.integer(above, "band")
    offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    kept = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return b.select(b.const(kept), x, 0)


def _diagonal_matrix(b: ConversionContext, diagonal: Value, *settings: Value) -> Value:
    """One diagonal, as in tf.eye and tf.linalg.diag."""
    offset, rows, columns = (b.integer(each, "diagonal") for each in settings[:3])
    size = diagonal.shape[-1]
    least = (size - min(offset, 0), size + max(offset, 0))
    if rows < 0 and columns < 0:
        least = (max(least),) * 2
    shape = (*diagonal.shape[:-1], max(rows, least[0]), max(columns, least[1]))
    return _set_diagonal(b, b.broadcast_to(settings[3], shape), diagonal, settings[0])


def _set_diagonal(b: ConversionContext, x: Value, diagonal: Value, which: Value) -> Value:
    return layout.set_diagonal(b, x, diagonal, b.integer(which, "diagonal"))


MOVEMENT: Table = {
    "BatchToSpace": _batch_blocks(ops.BatchToSpace),
    "BatchToSpaceND": _batch_blocks(ops.BatchToSpace),
    "BroadcastTo": lambda b, x, shape: b.broadcast_to(x, b.integers(shape, "shape")),
    "Concat": lambda b, axis, *parts: b.concat(parts, b.integer(axis, "axis")),
    "ConcatV2": lambda b, *operands: b.concat(operands[:-1], b.integer(operands[-1], "axis")),
    "DepthToSpace": _blocks(layout.depth_to_space),
    "ExpandDims": _expand_dims,
    "Gather": lambda b, x, indices: indexing.gather(b, x, indices, 0),
    "GatherNd": indexing.gather_nd,
    "GatherV2": lambda b, x, indices, axis: indexing.gather(
        b, x, indices, b.integer(axis, "axis"), b.attrs["batch_dims"]
    ),
    "MatrixBandPart": _band,
    "MatrixDiag": lambda b, x: _diagonal_matrix(b, x, *map(b.const, (0, -1, -1)), b.scalar(0, x)),
    "MatrixDiagV3": _diagonal_matrix,
    "MatrixSetDiagV3": _set_diagonal,
    "MirrorPad": _mirror_pad,
    "OneHot": _one_hot,
    "Pack": lambda b, *parts: indexing.stack(b, parts, b.attrs["axis"]),
    "Pad": _pad,
    "PadV2": _pad,
    "Reshape": lambda b, x, shape: b.reshape(x, b.integers(shape, "shape")),
    "ReverseSequence": lambda b, x, lengths: indexing.reverse_sequences(
        b, x, lengths, b.attrs["batch_dim"], b.attrs["seq_dim"]
    ),
    "ReverseV2": lambda b, x, axes: layout.reverse(b, x, b.integers(axes, "axis")),
    "Roll": _roll,
    "ScatterNd": _scatter_nd,
    "Slice": _slice,
    "SpaceToBatch": _batch_blocks(ops.SpaceToBatch),
    "SpaceToBatchND": _batch_blocks(ops.SpaceToBatch),
    "SpaceToDepth": _blocks(layout.space_to_depth),
    "Split": _split,
    "SplitV": lambda b, x, sizes, axis: indexing.split(
        b, x, b.integer(axis, "axis"), b.integers(sizes, "size")
    ),
    "Squeeze": lambda b, x: layout.squeeze(b, x, b.attrs["squeeze_dims"]),
    "StridedSlice": _strided_slice,
    "TensorScatterAdd": scatter_add,
    "TensorScatterSub": lambda b, x, at, rows: scatter_add(b, x, at, b.emit(ops.Negate(), rows)),
    "TensorScatterUpdate": lambda b, x, at, rows: indexing.scatter_nd(b, x, at, rows, "replace"),
    "TensorStridedSliceUpdate": _strided_update,
    "Tile": lambda b, x, times: b.emit(ops.Tile(b.integers(times, "number of copies")), x),
    "Transpose": lambda b, x, order: b.transpose(x, b.integers(order, "order")),
    "Unpack": _unpack,
}
