"""StableHLO's general windows, which files from JAX and PyTorch keep where no builtin fits."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import indexing, layout
from ir.importers.tflite.control import callees
from ir.importers.tflite.file import numbers
from ir.importers.tflite.node import Converter, Node
from ir.importers.tflite.shapes import fill_operand
from ir.ops.base import require
from ir.types import Array

_MOST_TAPS = 1024


def _spaced(n: Node, steps: Sequence[int], lows: Sequence[int], highs: Sequence[int]) -> Value:
    """Operand 0, with operand 1 between its elements and around them. Negative edges crop."""
    fill, edges = fill_operand(n, 1), list(zip(lows, highs, strict=True))
    x = layout.dilate(n.b, n.input(0), steps, fill)
    sizes = [size + low + high for size, (low, high) in zip(x.shape, edges, strict=True)]
    x = layout.pad(n.b, x, tuple((max(low, 0), max(high, 0)) for low, high in edges), fill)
    return n.b.slice(x, [max(-low, 0) for low in lows], sizes)


def _pad(n: Node) -> Value:
    o = n.options("StablehloPad")
    steps = [gap + 1 for gap in numbers(o.interiorPadding)]
    return _spaced(n, steps, numbers(o.edgePaddingLow), numbers(o.edgePaddingHigh))


def _reduce_window(n: Node) -> Value:
    """One axis after another, since the body must be associative."""
    o, (body,) = n.options("StablehloReduceWindow"), callees(n, "StablehloReduceWindow")
    first, sizes = n.b.reshape(n.inputs(2)[1], ()), numbers(o.windowDimensions)
    ones, edges = [1] * len(sizes), numbers(o.padding) or [0, 0] * len(sizes)
    if sum(sizes) > _MOST_TAPS:
        raise Unsupported(f"the sides of its window add up to more than {_MOST_TAPS}")
    x = _spaced(n, numbers(o.baseDilations) or ones, edges[::2], edges[1::2])
    windows = zip(
        sizes, *(numbers(v) or ones for v in (o.windowStrides, o.windowDilations)), strict=True
    )

    def combine(lhs: Value, rhs: Value) -> Value:
        (result,) = n.call(body, n.b, [lhs, rhs])[1]
        return n.value(result)

    for axis, (size, stride, gap) in enumerate(windows):
        last = x.shape[axis] - (size - 1) * gap
        require(min(size, stride, gap, last) > 0, "its window does not suit its input")
        taps = [range(tap * gap, tap * gap + last, stride) for tap in range(size)]
        x = reduce(combine, [indexing.take_range(n.b, x, axis, places) for places in taps])
    return combine(x, first)


def _starts(n: Node, axis: int) -> Value:
    """Operand 1, with the coordinates of each start on the last axis."""
    starts = n.input(1)
    if axis == starts.rank:
        return n.b.reshape(starts, (*starts.shape, 1))
    return n.b.move_axis(starts, axis, -1)


def _rows(b: Builder, starts: Value, whole: Sequence[int], window: Sequence[int]) -> Value:
    """[start, place in its window]: the row of a tensor whose axes `whole` are made one."""
    steps: Array = np.array([math.prod(whole[axis + 1 :]) for axis in range(len(whole))])
    corners = b.reduce(ops.ReduceSum, b.mul(b.reshape(starts, (-1, len(whole))), steps), [1])
    return b.add(corners, steps @ np.indices(window).reshape(len(window), -1))


def _layout(batch_rank: int, order: list[int], dropped: list[int], places: list[int]) -> list[int]:
    """Where each axis of [*batch, *window in `order`] lies in a result or an update."""
    kept = sorted(set(order) - set(dropped))
    require(len(kept) == len(places), "its window has another rank than its input")
    batch = [axis for axis in range(batch_rank + len(kept)) if axis not in places]
    return [*batch, *(places[kept.index(axis)] for axis in order if axis in kept)]


def _gather(n: Node) -> Value:
    """Starts are clamped so that their windows fit."""
    x, o, b = n.input(0), n.options("StablehloGather"), n.b
    mapped, sizes, dropped = map(numbers, (o.startIndexMap, o.sliceSizes, o.collapsedSliceDims))
    order, starts = [*mapped, *sorted({*range(x.rank)} - {*mapped})], _starts(n, o.indexVectorDim)
    fits = all(0 < size <= whole for size, whole in zip(sizes, x.shape, strict=True))
    require(fits and starts.shape[-1] == len(mapped) > 0, "its windows do not suit its input")
    whole, window = ([shape[axis] for axis in mapped] for shape in (x.shape, sizes))
    x = b.slice(x, [0] * x.rank, [x.shape[a] if a in mapped else sizes[a] for a in range(x.rank)])
    starts = b.apply(ops.Minimum(), b.clamp(starts, 0), np.subtract(whole, window))
    table = b.reshape(b.transpose(x, order), (math.prod(whole), -1))
    picked = b.emit(ops.Gather(0), table, _rows(b, starts, whole, window))
    picked = b.reshape(picked, (*starts.shape[:-1], *(sizes[a] for a in order if a not in dropped)))
    places = _layout(starts.rank - 1, order, dropped, numbers(o.offsetDims))
    return b.transpose(picked, np.argsort(places))


def _scatter(n: Node) -> Value:
    """A window that does not fit is left out."""
    (x, _, updates), o, b = n.inputs(3), n.options("StablehloScatter"), n.b
    (body,) = callees(n, "StablehloScatter")
    steps = [
        (op.name.removeprefix("STABLEHLO_"), {*op.reads}) for op in n.conversion.selection.ops[body]
    ]
    adds, replaces = steps == [("ADD", {*body.inputs})], body.outputs == body.inputs[1:]
    mapped, dropped = numbers(o.scatterDimsToOperandDims), numbers(o.insertedWindowDims)
    order, starts = [*mapped, *sorted({*range(x.rank)} - {*mapped})], _starts(n, o.indexVectorDim)
    places = _layout(starts.rank - 1, order, dropped, numbers(o.updateWindowDims))
    updates, x, count = b.transpose(updates, places), b.transpose(x, order), len(mapped)
    spans = iter(updates.shape[starts.rank - 1 :])
    sizes = [1 if axis in dropped else next(spans) for axis in order]
    if not (adds or replaces) or tuple(sizes[count:]) != x.shape[count:]:
        raise Unsupported("it does more than to set or add to whole rows")
    whole, window, starts = x.shape[:count], sizes[:count], b.reshape(starts, (-1, count))
    inside = b.emit(
        ops.And(), b.greater(starts, -1), b.greater(np.subtract(whole, window) + 1, starts)
    )
    rows, table = _rows(b, starts, whole, window), b.reshape(x, (math.prod(whole), -1))
    spare = table.shape[0] + np.arange(rows.type.size).reshape(rows.shape)
    rows = b.reshape(b.select(b.reduce(ops.ReduceAll, inside, [1]), rows, spare), (-1, 1))
    table = b.pad(table, [(0, spare.size), (0, 0)])
    table = indexing.scatter_nd(b, table, rows, updates, "add" if adds else "replace")
    return b.transpose(
        b.reshape(b.narrow(table, 0, 0, math.prod(whole)), x.shape), np.argsort(order)
    )


CONVERTERS: dict[str, Converter] = {
    "STABLEHLO_GATHER": _gather,
    "STABLEHLO_PAD": _pad,
    "STABLEHLO_REDUCE_WINDOW": _reduce_window,
    "STABLEHLO_SCATTER": _scatter,
}
