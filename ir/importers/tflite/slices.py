"""Slices, whose bounds may be known only at run time, and the joins that undo them."""

import numpy as np

from ir import ops
from ir.builder import ints
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import indexing
from ir.importers.fixed_inputs import KnownTooLate
from ir.importers.tflite.elementwise import clamped
from ir.importers.tflite.node import RUN_TIME_SHAPE, Converter, Node, OpenSlice
from ir.ops.base import require

Index = int | Value
_MOST_BOUNDS = 16


def _elements(n: Node, vector: Value) -> list[Index]:
    """A vector of bounds: numbers where they are known, and scalars elsewhere."""
    require(vector.type.dtype == "int32" and vector.type.size <= _MOST_BOUNDS, "a bad bound")
    found: list[Index] = []
    pending = [vector]
    while pending:
        part = pending.pop()
        op = part.op
        if (known := n.conversion.known.of(part)) is not None:
            found += ints(known.ravel())
        elif isinstance(op, ops.Reshape) or (isinstance(op, ops.Concat) and not op.axis):
            pending += reversed(op.operands)
        elif part.type.size == 1:
            found.append(part)
        else:
            found += indexing.unstack(n.b, n.b.reshape(part, [-1]), 0)
    return found


def _as_offset(n: Node, index: Value) -> tuple[Value, int]:
    """(root, k), where index = root + k."""
    offset = 0
    while isinstance(op := index.op, ops.Reshape | ops.Add) and not getattr(op, "clamp", None):
        known = [n.conversion.known.of(value) for value in op.operands]
        unknown = [v for v, array in zip(op.operands, known, strict=True) if array is None]
        if len(unknown) != 1:
            break
        index, offset = unknown[0], offset + sum(a.item() for a in known if a is not None)
    return index, offset


def _distance(n: Node, start: Index, stop: Index) -> int | None:
    if not (isinstance(start, Value) and isinstance(stop, Value)):
        return None
    (root, first), (other, last) = _as_offset(n, start), _as_offset(n, stop)
    return last - first if root is other else None


def _slice(n: Node) -> Value | OpenSlice:
    x, starts, counts = n.input(0), _elements(n, n.input(1)), _elements(n, n.input(2))
    require(len(starts) == len(counts) == x.rank, "its bounds do not suit its input")
    sizes = [
        (whole - start if isinstance(start, int) else None) if count == -1 else count
        for whole, start, count in zip(x.shape, starts, counts, strict=True)
    ]
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) == x.rank:
        require(all(0 <= a <= b for a, b in zip(fixed, x.shape, strict=True)), "it is too large")
        return indexing.dynamic_slice(n.b, x, starts, fixed)
    if tuple(sizes[1:]) == x.shape[1:] and not any(starts[1:]):
        if isinstance(counts[0], Value) and starts[0] == 0:
            return OpenSlice(x, counts[0], is_head=True)
        if isinstance(starts[0], Value) and counts[0] == -1:
            return OpenSlice(x, starts[0], is_head=False)
    raise KnownTooLate(RUN_TIME_SHAPE, *starts, *counts)


def _concatenation(n: Node) -> Value:
    """The converter writes `list[i] = row` as list[:i], row and list[i + 1:], joined."""
    options = n.options("Concatenation")
    match n.entries():
        case [OpenSlice(is_head=True) as head, _, OpenSlice(is_head=False) as tail]:
            rows = n.input(1)
            fits = rows.rank and _distance(n, head.index, tail.index) == rows.shape[0]
            if options.axis or not fits or _origin(head.whole) is not _origin(tail.whole):
                raise Unsupported(RUN_TIME_SHAPE)
            places = n.b.add(n.b.reshape(head.index, [1]), np.arange(rows.shape[0]))
            joined = n.b.emit(ops.Scatter(), head.whole, places, rows)
        case _:
            parts = n.inputs()
            require(len({part.rank for part in parts}) == 1, "its operands differ in rank")
            joined = n.b.concat(parts, options.axis)
    return clamped(n, joined, options.fusedActivationFunction)


def _origin(value: Value) -> Value:
    while isinstance(value.op, ops.Requantize):
        (value,) = value.op.operands
    return value


def _strided_slice(n: Node) -> Value:
    x, o, b, strides = n.input(0), n.options("StridedSlice"), n.b, n.integers(3)
    begin, end = _elements(n, n.input(1)), _elements(n, n.input(2))
    require(len(begin) == len(end) == len(strides), "its bounds and strides differ in number")
    require(min(o.beginMask, o.endMask, o.ellipsisMask, o.newAxisMask) >= 0, "a mask is negative")
    axis = 0
    for i, (start, stop) in enumerate(zip(begin, end, strict=True)):
        if (o.ellipsisMask | o.newAxisMask) >> i & 1:
            spanned = x.rank - len(begin) + 1 + o.newAxisMask.bit_count()
            axis += spanned if o.ellipsisMask >> i & 1 else 0
            continue
        require(0 <= axis < x.rank, "it has too many indices")
        from_edge, to_edge = o.beginMask >> i & 1, o.endMask >> i & 1
        begin[i] = start = 0 if from_edge and strides[i] > 0 else start
        if o.offset and isinstance(start, int) and isinstance(stop, int):
            end[i] = start + stop + (x.shape[axis] if start < 0 else 0)
        elif not o.shrinkAxisMask >> i & 1 and (
            (isinstance(start, Value) and not from_edge)
            or (isinstance(stop, Value) and not to_edge)
        ):  # a window of a fixed size at a run-time place
            size = stop if o.offset else _distance(n, start, stop)
            if not isinstance(size, int) or not isinstance(start, Value) or from_edge or to_edge:
                raise KnownTooLate(RUN_TIME_SHAPE, start, stop)
            require(abs(size) <= x.shape[axis], "its window is larger than its input")
            start = b.select(b.greater(0, start), b.add(start, x.shape[axis]), start)
            places = b.add(b.reshape(start, [1]), np.arange(0, size, strides[i]))
            x = b.emit(ops.Gather(axis), x, places)
            begin[i], end[i] = 0, x.shape[axis]
            strides = (*strides[:i], 1, *strides[i + 1 :])
        axis += 1
    return indexing.strided_slice(
        b,
        x,
        begin,
        end,
        strides,
        begin_mask=o.beginMask,
        end_mask=o.endMask,
        ellipsis_mask=o.ellipsisMask,
        new_axis_mask=o.newAxisMask,
        shrink_mask=o.shrinkAxisMask,
    )


def _dynamic_update_slice(n: Node) -> Value:
    x, patch, starts = n.inputs(3)
    fits = x.rank == patch.rank and all(a <= b for a, b in zip(patch.shape, x.shape, strict=True))
    require(fits, "its update is larger than its input")
    return indexing.update_slice(n.b, x, patch, _elements(n, starts))


CONVERTERS: dict[str, Converter] = {
    "CONCATENATION": _concatenation,
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
