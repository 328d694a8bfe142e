"""Slices, gathers and scatters. ONNX counts a negative index from the end, and TOSA does not."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ir import ops
from ir.builder import Builder, normal_axis
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import indexing
from ir.importers.onnx.node import Node, Table
from ir.ops.base import require
from ir.rewrite import producer
from ir.types import Array, Shape


def _unwrapped(x: Value) -> Value:
    while isinstance(x.op, ops.Reshape):
        x = x.op.operands[0]
    return x


def distance(n: Node, start: Value, end: Value) -> int | None:
    """end - start, where the file computes `end` by adding a constant to `start`."""
    add = producer(_unwrapped(end), ops.Add)
    for first, second in (add.operands, add.operands[::-1]) if add else ():
        gap = n.scope.conversion.known.of(second)
        if _unwrapped(first) is _unwrapped(start) and gap is not None and gap.size == 1:
            return int(gap.item()) if gap.dtype.kind == "i" else None
    return None


def _from_the_front(n: Node, index: int, sizes: Array | int) -> Value:
    """The operand's indices, none of them negative."""
    b, known = n.b, n.known(index)
    if known is None:
        x = n.input(index)
        return b.select(b.greater(0, x), b.add(x, sizes), x)
    require(((-sizes <= known) & (known < sizes)).all(), "an index is outside its input")
    return b.const(known.astype(np.int64) % sizes)


def _slice(n: Node) -> Value:
    x, axes = n.moved(), n.setting("axes", 3)
    steps = n.integers(4, "step") if n.has(4) else None
    if n.has(1) and n.known(1) is None and steps in (None, (1,)):
        size = distance(n, n.input(1), n.input(2))
        if size and n.shape(1) == (1,):  # x[i : i + size], as in a loop's body
            axis = normal_axis(axes[0] if axes else 0, x.rank)
            require(0 < size <= x.shape[axis], f"it cannot take {size} of {x.shape[axis]}")
            rows = n.b.add(_from_the_front(n, 1, x.shape[axis]), np.arange(size))
            return n.b.emit(ops.Gather(axis), x, rows)
    starts, ends = n.setting("starts", 1) or (), n.setting("ends", 2) or ()
    spans = axes or range(len(starts)), starts, ends, steps or [1] * len(starts)
    require(len({*map(len, spans)}) == 1, "its starts, ends, axes and steps differ in number")
    for listed, start, end, step in zip(*spans, strict=True):
        axis = normal_axis(listed, x.rank)
        require(step, "its step is 0")
        places = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = indexing.take_range(n.b, x, axis, places, keeps_axes=True)
    return x


def _gather(n: Node) -> Value:
    b, x, axis = n.b, n.moved(), n.axis(0)
    indices = _from_the_front(n, 1, x.shape[axis])
    known = ops.constant(indices)
    if known is not None and known.size == 1:
        shape = (*x.shape[:axis], *known.shape, *x.shape[axis + 1 :])
        return b.reshape(b.narrow(x, axis, known.item(), 1), shape)
    return b.emit(ops.Gather(axis), x, indices)


def _flat_places(n: Node) -> Value:
    """Where in the flattened first operand each element of the second one points."""
    shape, axis, counts = n.shape(0), n.axis(0), n.shape(1)
    others = [a for a in range(len(shape)) if a != axis]
    fits = len(counts) == len(shape) and all(counts[a] <= shape[a] for a in others)
    require(fits, "its indices do not suit its input")
    steps, grid = (
        [math.prod(shape[a + 1 :]) for a in range(len(shape))],
        np.indices(counts, sparse=True),
    )
    offsets = np.asarray(sum(grid[a] * steps[a] for a in others))
    return n.b.add(n.b.mul(_from_the_front(n, 1, shape[axis]), steps[axis]), offsets)


def _gather_elements(n: Node) -> Value:
    return n.b.emit(ops.Gather(0), n.b.reshape(n.moved(), [-1]), _flat_places(n))


def _gather_nd(n: Node) -> Value:
    b, x, shape, batches = n.b, n.moved(), n.shape(1), n.get("batch_dims", 0)
    require(x.shape[:batches] == shape[:batches], "its batches differ")
    indices = _from_the_front(n, 1, np.array(x.shape[batches : batches + shape[-1]]))
    grid = np.indices((*shape[:-1], 1), sparse=True)[:batches]
    columns = [b.broadcast_to(b.const(places), (*shape[:-1], 1)) for places in grid]
    return indexing.gather_nd(b, x, b.concat([*columns, indices], -1))


def _mode(n: Node) -> Literal["replace", "add"]:
    return "add" if n.choice("reduction", "none", "add") == "add" else "replace"


def _scatter_elements(n: Node) -> Value:
    b, x = n.b, n.input(0)
    places = b.reshape(_flat_places(n), (-1, 1))
    return b.reshape(
        indexing.scatter_nd(b, b.reshape(x, [-1]), places, n.input(2), _mode(n)), x.shape
    )


def _scatter_nd(n: Node) -> Value:
    """PyTorch writes x[a:b] = y so, with an index for each element. That is only a join."""
    b, x, depth = n.b, n.input(0), n.shape(1)[-1]
    indices = _from_the_front(n, 1, np.array(x.shape[:depth]))
    if not indices.type.size:
        return x
    known = ops.constant(indices)
    box = None if known is None else _box(known.reshape(-1, depth))
    if box is None or _mode(n) == "add":
        return indexing.scatter_nd(b, x, indices, n.input(2), _mode(n))
    return _pasted(b, x, b.reshape(n.input(2), (*box[1], *x.shape[depth:])), box[0])


def _box(places: Array) -> tuple[Shape, Shape] | None:
    """(start, size), if those places are all of a box, in order."""
    start, size = places[0], (places[-1] - places[0] + 1).tolist()
    if min(size) < 1 or math.prod(size) != len(places):
        return None
    is_box = np.array_equal(places - start, np.indices(size).reshape(len(size), -1).T)
    return (tuple(start.tolist()), tuple(size)) if is_box else None


def _pasted(b: Builder, x: Value, patch: Value, start: Sequence[int], axis: int = 0) -> Value:
    if x.shape == patch.shape:
        return patch
    at, size = start[axis], patch.shape[axis]
    before, old, after = indexing.split(b, x, axis, [at, size, -1])
    return b.concat([before, _pasted(b, old, patch, start, axis + 1), after], axis)


def _one_hot(n: Node) -> Value:
    b, depth = n.b, int(n.number(1, "depth"))
    n.check_size(*n.shape(0), depth)
    off, on = indexing.unstack(b, n.input(2), 0)
    indices = b.cast(n.input(0), "int32")
    indices = b.select(b.greater(0, indices), b.add(indices, depth), indices)
    return indexing.one_hot(b, indices, depth, on, off, n.get("axis", -1))


def _compress(n: Node) -> Value:
    x = n.moved() if "axis" in n.attributes else n.b.reshape(n.moved(), [-1])
    axis, kept = normal_axis(n.get("axis", 0), x.rank), np.flatnonzero(n.array(1, "condition"))
    if kept.max(initial=0) >= x.shape[axis]:
        raise Unsupported("its condition is longer than its input")
    return n.b.emit(ops.Gather(axis), x, n.b.const(kept))


def weighted_taps(b: Builder, x: Value, axis: int, places: Array, weights: Array) -> Value:
    """Along one axis, result[i] is the sum over k of weights[i, k] * x[places[i, k]]."""
    taps = b.emit(ops.Gather(axis), x, b.const(places.clip(0, x.shape[axis] - 1)))
    spread = weights.reshape(*weights.shape, *[1] * (x.rank - axis - 1))
    return b.reduce(ops.ReduceSum, b.mul(taps, spread), [axis + 1], keep_axes=False)


CONVERTERS: Table = {
    "Compress": _compress,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
}
