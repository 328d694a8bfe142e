"""Slicing, gathering and scattering in all their source forms."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ir import ops
from ir.builder import Builder, normal_axis
from ir.evaluator import ConstantValues
from ir.graph import Value
from ir.importers.fixed_inputs import KnownTooLate
from ir.ops.base import require


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    require(parts, "it has nothing to stack")
    at = normal_axis(axis, parts[0].rank + 1)
    return b.concat([b.reshape(x, (*x.shape[:at], 1, *x.shape[at:])) for x in parts], at)


def split(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    """One size may be -1."""
    whole = x.shape[normal_axis(axis, x.rank)]
    sizes = [whole - sum(sizes) - 1 if n == -1 else n for n in sizes]
    require(sum(sizes) == whole, f"the sizes {sizes} do not add up to {whole}")
    starts = np.cumsum([0, *sizes]).tolist()
    return [b.narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def unstack(b: Builder, x: Value, axis: int) -> list[Value]:
    axis = normal_axis(axis, x.rank)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [b.reshape(part, shape) for part in split(b, x, axis, [1] * x.shape[axis])]


def take_range(b: Builder, x: Value, axis: int, places: range, keeps_axes: bool = False) -> Value:
    """Steps take a view of rank 4, unless the axes must stay apart for a later change of layout."""
    if len(places) < 2 or places.step == 1:
        return b.narrow(x, axis, places[0] if places else 0, len(places))
    if places.step < 0:
        return b.emit(ops.Reverse(axis), take_range(b, x, axis, places[::-1], keeps_axes))
    before, after, span = x.shape[:axis], x.shape[axis + 1 :], len(places) * places.step
    start = max(min(places.start, x.shape[axis] - span), places.start - places.step + 1, 0)
    x = b.narrow(x, axis, start, min(span, x.shape[axis] - start))
    x = b.pad(x, [(0, span - n if a == axis else 0) for a, n in enumerate(x.shape)])
    outer, inner = (before, after) if keeps_axes else ([math.prod(before)], [math.prod(after)])
    x = b.reshape(x, (*outer, len(places), places.step, *inner))
    x = b.narrow(x, len(outer) + 1, places.start - start, 1)
    return b.reshape(x, (*before, len(places), *after))


def strided_slice(
    b: Builder,
    x: Value,
    begin: Sequence[int | Value],
    end: Sequence[int | Value],
    strides: Sequence[int],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_mask: int = 0,
) -> Value:
    """TensorFlow's. A `begin` known only at run time is a scalar, on an axis that shrinks."""
    require(len(begin) == len(end) == len(strides), "its bounds and strides differ in number")
    consuming = sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in range(len(begin)))
    require(consuming <= x.rank and ellipsis_mask.bit_count() < 2, "it has too many indices")
    shape: list[int] = []
    axis = 0
    for i, (first, last, step) in enumerate(zip(begin, end, strides, strict=True)):
        if ellipsis_mask >> i & 1:
            shape += x.shape[axis : axis + x.rank - consuming]
            axis += x.rank - consuming
            continue
        if new_axis_mask >> i & 1:
            shape.append(1)
            continue
        size = x.shape[axis]
        if shrink_mask >> i & 1 and isinstance(first, Value):
            index = b.select(b.greater(0, first), b.add(first, size), first)
            x = b.emit(ops.Gather(axis), x, b.reshape(index, [1]))
        elif shrink_mask >> i & 1 and not isinstance(first, Value):
            x = b.narrow(x, axis, normal_axis(first, size), 1)
        else:
            start = None if begin_mask >> i & 1 else first
            stop = None if end_mask >> i & 1 else last
            if isinstance(start, Value) or isinstance(stop, Value):
                reason = "its bounds are known only at run time, and shapes must be static"
                raise KnownTooLate(reason, start, stop)
            require(step, "its stride is 0")
            x = take_range(b, x, axis, range(size)[slice(start, stop, step)])
            shape.append(x.shape[axis])
        axis += 1
    return b.reshape(x, [*shape, *x.shape[axis:]])


def _run_from(b: Builder, start: Value, size: int) -> Value:
    return b.add(b.reshape(start, [1]), np.arange(size))


def dynamic_slice(
    b: Builder, x: Value, starts: Sequence[int | Value], sizes: Sequence[int]
) -> Value:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if not isinstance(start, Value):
            x = b.narrow(x, axis, start, size)
        elif size != x.shape[axis]:
            x = b.emit(ops.Gather(axis), x, _run_from(b, start, size))
    return x


def update_slice(b: Builder, x: Value, patch: Value, starts: Sequence[int | Value]) -> Value:
    """x with `patch` written at `starts`, which are clamped so that it fits."""
    require(x.rank == patch.rank == len(starts), "its operands differ in rank")
    partial = [axis for axis in range(x.rank) if patch.shape[axis] != x.shape[axis]]
    if not partial:
        return patch
    axis, start = partial[0], starts[partial[0]]
    size = patch.shape[axis]
    start = start if isinstance(start, Value) else b.const(start)
    rows = _run_from(b, b.clamp(start, 0, x.shape[axis] - size), size)
    if len(partial) > 1:
        patch = update_slice(b, b.emit(ops.Gather(axis), x, rows), patch, starts)
    written = b.emit(ops.Scatter(), b.move_axis(x, axis, 0), rows, b.move_axis(patch, axis, 0))
    return b.move_axis(written, 0, axis)


def gather(b: Builder, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    axis, indices = normal_axis(axis, x.rank), b.cast(indices, "int32")
    batch_dims += indices.rank if batch_dims < 0 else 0
    if not batch_dims:
        return b.emit(ops.Gather(axis), x, indices)
    batch, size, picks = x.shape[:batch_dims], x.shape[axis], indices.shape[batch_dims:]
    require(0 < batch_dims <= axis and indices.shape[:batch_dims] == batch, "its batches differ")
    between, after, count = x.shape[batch_dims:axis], x.shape[axis + 1 :], math.prod(batch)
    rows = b.transpose(b.reshape(x, (count, math.prod(between), size, -1)), (0, 2, 1, 3))
    places = b.add(b.reshape(indices, (count, -1)), np.arange(count)[:, None] * size)
    picked = b.emit(ops.Gather(0), b.reshape(rows, (count * size, *rows.shape[2:])), places)
    return b.reshape(b.transpose(picked, (0, 2, 1, 3)), (*batch, *between, *picks, *after))


def _as_rows(b: Builder, x: Value, indices: Value) -> tuple[Value, Value]:
    """x with its indexed axes as one, and the row that each index tuple means."""
    require(indices.rank and indices.shape[-1] <= x.rank, "its indices do not suit its input")
    depth, indices = indices.shape[-1], b.cast(indices, "int32")
    if depth > 1:
        steps = np.array([math.prod(x.shape[axis + 1 : depth]) for axis in range(depth)])
        indices = b.reduce(ops.ReduceSum, b.mul(indices, steps), [-1])
    rows = b.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    return rows, b.reshape(indices, indices.shape[:-1])


def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    return b.emit(ops.Gather(0), *_as_rows(b, x, indices))


def may_repeat(indices: Value, constants: ConstantValues) -> bool:
    """Whether two of the index tuples along the last axis could be equal."""
    count, known = math.prod(indices.shape[:-1]), constants.of(indices)
    return count > 1 and (known is None or len(np.unique(known.reshape(count, -1), axis=0)) < count)


def scatter_nd(
    b: Builder, x: Value, indices: Value, updates: Value, mode: Literal["replace", "add"]
) -> Value:
    """Under `add`, indices may repeat."""
    rows, places = _as_rows(b, x, indices)
    places = b.reshape(places, [-1])
    updates = b.reshape(updates, (*places.shape, *rows.shape[1:]))
    if mode == "replace":
        return b.reshape(b.emit(ops.Scatter(), rows, places, updates), x.shape)
    hits = b.apply(
        ops.Equal(), b.reshape(places, (1, -1, 1)), np.arange(rows.shape[0])[:, None, None]
    )
    spread = b.select(hits, b.reshape(updates, (1, *places.shape, -1)), 0)
    return b.add(x, b.reshape(b.reduce(ops.ReduceSum, spread, [1]), x.shape))


def one_hot(b: Builder, indices: Value, depth: int, on: Value, off: Value, axis: int) -> Value:
    at = normal_axis(axis, indices.rank + 1)
    column = b.reshape(b.cast(indices, "int32"), (*indices.shape[:at], 1, *indices.shape[at:]))
    classes = np.arange(depth).reshape(-1, *[1] * (indices.rank - at))
    return b.select(b.apply(ops.Equal(), column, classes), on, off)


def reverse_sequences(b: Builder, x: Value, lengths: Value, batch: int, time: int) -> Value:
    batch, time = normal_axis(batch, x.rank), normal_axis(time, x.rank)
    require(batch != time and lengths.shape == (x.shape[batch],), "its lengths do not fit")
    order = [batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    steps, lengths = np.arange(x.shape[time]), b.reshape(lengths, (-1, 1))
    places = b.select(b.greater(lengths, steps), b.sub(lengths, steps + 1), steps)
    return b.transpose(gather(b, b.transpose(x, order), places, 1, 1), np.argsort(order))
