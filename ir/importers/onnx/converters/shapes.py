"""Operators that rearrange, join, split or pad a tensor."""

import math
from dataclasses import replace

import numpy as np

from ir import ops
from ir.builder import normal_axis
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.decompositions import indexing, layout
from ir.importers.onnx.node import Node, Result, Table
from ir.importers.onnx.tensors import Entry
from ir.ops.base import broadcast, require


def _identity(n: Node) -> Entry:
    (entry,) = n.operands
    return entry if isinstance(entry, tuple) else n.tensor(0)


def _reshape(n: Node) -> Value:
    sizes, x = n.integers(1, "shape"), n.moved()
    if not n.get("allowzero"):
        require(0 not in sizes[x.rank :], "its shape copies an axis that its input lacks")
        sizes = tuple(size or x.shape[axis] for axis, size in enumerate(sizes))
    return n.b.reshape(x, sizes)


def _flatten(n: Node) -> Value:
    x, axis = n.moved(), n.get("axis", 1)
    require(abs(axis) <= x.rank, f"axis {axis} is outside a tensor of rank {x.rank}")
    return n.b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _unsqueeze(n: Node) -> Value:
    x, listed = n.moved(), n.setting("axes", 1) or ()
    rank, sizes = x.rank + len(listed), iter(x.shape)
    axes = {normal_axis(axis, rank) for axis in listed}
    require(len(axes) == len(listed), "it names an axis twice")
    return n.b.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


def _transpose(n: Node) -> Result:
    """Weights stay data, so that their layer still finds a scale for each channel."""
    tensor = n.tensor(0)
    order = n.get("perm", range(len(tensor.shape))[::-1])
    if isinstance(tensor.held, Constant) and tensor.held.scales is not None:
        n.scope.conversion.count_weights(tensor.held.data.nbytes)
        return replace(tensor, held=tensor.held.transposed(order))
    require(len(order) == len(tensor.shape), "its order has another rank than its input")
    return n.b.transpose(n.moved(), order)


def joined_parts(n: Node) -> list[Value]:
    """Codes can be joined as they are only if they all lie on one grid."""
    indices = range(len(n.operands))
    is_one_grid = len({n.tensor(index).grid for index in indices}) == 1
    return [n.moved(index) if is_one_grid else n.input(index) for index in indices]


def _split(n: Node) -> list[Value]:
    axis, sizes, count = n.axis(0), n.setting("split", 1), len(n.op.outputs)
    if not sizes:
        whole = n.shape(0)[axis]
        part = -(-whole // count)
        sizes = tuple(max(min(part, whole - index * part), 0) for index in range(count))
    require(len(sizes) == count and min(sizes) >= 0, f"it cannot split {list(sizes)} in {count}")
    return indexing.split(n.b, n.moved(), axis, sizes)


def _expand(n: Node) -> Value:
    n.check_size(*(sizes := n.integers(1, "shape")))
    return n.b.broadcast_to(n.moved(), broadcast(n.shape(0), sizes))


def _pad(n: Node) -> Value:
    b, x, amounts = n.b, n.moved(), n.setting("pads", 1) or ()
    axes = [normal_axis(a, x.rank) for a in n.integers(3, "axes")] if n.has(3) else range(x.rank)
    require(len(amounts) == 2 * len(axes), "its padding does not suit its input")
    by_axis = {axis: (amounts[i], amounts[i + len(axes)]) for i, axis in enumerate(axes)}
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    kept = [size + min(lo, 0) + min(hi, 0) for size, (lo, hi) in zip(x.shape, pairs, strict=True)]
    x = b.slice(x, [max(-before, 0) for before, _ in pairs], kept)
    padding = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    n.check_size(*(size + sum(pair) for size, pair in zip(kept, padding, strict=True)))
    mode = n.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode == "constant":
        return layout.pad(b, x, padding, _fill(n, x))
    if mode == "reflect" and all(max(pair) < k for pair, k in zip(padding, kept, strict=True)):
        return layout.mirror_pad(b, x, padding, repeats_edge=False)
    for axis, pair in enumerate(padding):
        if mode == "edge":
            ends = [b.narrow(x, axis, at, 1) for at in (0, kept[axis] - 1)]
            spread = [(*x.shape[:axis], count, *x.shape[axis + 1 :]) for count in pair]
            head, tail = map(b.broadcast_to, ends, spread)
            x = b.concat([head, x, tail], axis)
        elif any(pair):
            places = np.pad(np.arange(kept[axis]), pair, "wrap" if mode == "wrap" else "reflect")
            x = b.emit(ops.Gather(axis), x, b.const(places))
    return x


def _fill(n: Node, x: Value) -> Value | float:
    if grid := n.tensor(0).grid:
        return float(((n.number(2, "fill") if n.has(2) else 0) - grid[1]) * grid[0])
    if n.has(2) and 0 not in n.shape(2):
        return layout.fill_for(x, n.input(2), n.scope.conversion.known)
    return float(n.get("value", 0))


def _depth_to_space(n: Node) -> Value:
    b, x, block = n.b, n.b.move_axis(n.moved(), 1, -1), n.get("blocksize")
    if n.choice("mode", "DCR", "CRD") == "DCR":
        return b.move_axis(layout.depth_to_space(b, x, block), -1, 1)
    require(x.rank == 4 and block > 0, "it takes images of rank 4 and a positive block")
    batch, height, width, _ = x.shape
    x = b.transpose(b.reshape(x, (batch * height, width, -1, block, block)), (0, 3, 1, 4, 2))
    return b.move_axis(b.reshape(x, (batch, height * block, width * block, -1)), -1, 1)


def _space_to_depth(n: Node) -> Value:
    x = n.b.move_axis(n.moved(), 1, -1)
    return n.b.move_axis(layout.space_to_depth(n.b, x, n.get("blocksize")), -1, 1)


def _triangle(n: Node) -> Value:
    b, x = n.b, n.input(0)
    rows, columns = x.shape[-2:]
    offsets = np.arange(columns, dtype=np.int32) - np.arange(rows, dtype=np.int32)[:, None]
    pair = [b.const(offsets), b.reshape(n.input(1), ()) if n.has(1) else b.const(0)]
    kept = b.emit(ops.GreaterEqual(), *(pair if n.get("upper", 1) else pair[::-1]))
    return b.select(kept, x, 0)


def _reverse_sequences(n: Node) -> Value:
    batch, time = n.get("batch_axis", 1), n.get("time_axis", 0)
    return indexing.reverse_sequences(n.b, n.moved(), n.input(1), batch, time)


CONVERTERS: Table = {
    "Concat": lambda n: n.b.concat(joined_parts(n), n.get("axis")),
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": _identity,
    "Pad": _pad,
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequences,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda n: layout.squeeze(n.b, n.moved(), n.setting("axes", 1) or ()),
    "Tile": lambda n: n.b.emit(ops.Tile(n.integers(1, "repeats")), n.moved()),
    "Transpose": _transpose,
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
