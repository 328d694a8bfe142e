"""Idle, empty and repeated data movement."""

from collections.abc import Sequence

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Op, Value
from ir.rewrite import producer, rewrites
from ir.simplify.orders import moves_elements

_MOST_RUNS = 64


def data_operands(op: Op) -> Sequence[Value]:
    """All operands but a movement's indices."""
    return op.passed_on if isinstance(op, ops.Movement) else op.operands


def is_plain(op: Op) -> bool:
    """Whether a movement also leaves the stored type alone, so that nothing is rounded."""
    return all(value.type.quant == op.result.type.quant for value in data_operands(op))


@rewrites(ops.Movement)
def drop_idle_movement(op: ops.Movement, b: Builder) -> Value | None:
    x = op.operands[0]
    idle = isinstance(op, ops.Reshape | ops.Slice | ops.Pad | ops.Tile | ops.Concat)
    idle |= isinstance(op, ops.Transpose) and op.order == tuple(range(x.rank))
    idle |= isinstance(op, ops.Reverse) and x.shape[op.axis] == 1
    return x if idle and x.type == op.result.type else None


@rewrites(Op)
def drop_empty_tensor(op: Op, b: Builder) -> Value | None:
    """TOSA has no tensor without elements."""
    if not op.results or op.regions or all(value.type.size for value in op.operands):
        return None
    type = op.result.type
    if isinstance(op, ops.Concat) and type.size:
        return b.emit(op.detached(), *(x for x in op.operands if x.type.size), like=type)
    if isinstance(op, ops.Scatter):
        return op.operands[0]
    if isinstance(op, ops.Pad) or not type.size:
        return b.const(type.encode(np.full(type.shape, getattr(op, "fill", 0))), type)
    return None


@rewrites(ops.Reshape)
def merge_reshapes(outer: ops.Reshape, b: Builder) -> Value | None:
    inner = producer(outer.operands[0], ops.Reshape)
    if inner is None or not is_plain(inner):
        return None
    return b.emit(outer.detached(), *inner.operands, like=outer.result.type)


@rewrites(ops.Transpose)
def merge_transposes(outer: ops.Transpose, b: Builder) -> Value | None:
    inner = producer(outer.operands[0], ops.Transpose)
    if inner is None or not is_plain(inner):
        return None
    if len(inner.result.uses) > 1 and not moves_elements(inner.result.shape, outer.order):
        return None  # the elements would be moved a second time
    merged = ops.Transpose(tuple(inner.order[axis] for axis in outer.order))
    return b.emit(merged, *inner.operands, like=outer.result.type)


@rewrites(ops.Slice)
def merge_slices(outer: ops.Slice, b: Builder) -> Value | None:
    inner = producer(outer.operands[0], ops.Slice)
    if inner is None or not is_plain(inner):
        return None
    start = tuple(i + j for i, j in zip(inner.start, outer.start, strict=True))
    return b.emit(ops.Slice(start, outer.size), *inner.operands, like=outer.result.type)


@rewrites(ops.Slice)
def slice_one_part(cut: ops.Slice, b: Builder) -> Value | None:
    """A slice that lies within one operand of a concatenation reads that operand."""
    joined = producer(cut.operands[0], ops.Concat)
    if joined is None or not is_plain(joined):
        return None
    start, axis = list(cut.start), joined.axis
    for part in joined.operands:
        if 0 <= start[axis] <= part.shape[axis] - cut.size[axis]:
            return b.emit(ops.Slice(tuple(start), cut.size), part, like=cut.result.type)
        start[axis] -= part.shape[axis]
    return None


@rewrites(ops.Gather)
def gather_known_rows(op: ops.Gather, b: Builder) -> Value | None:
    """Constant indices that count upward are a slice."""
    x, indices = op.operands[0], ops.constant(op.operands[1])
    if indices is None or not indices.size or not is_plain(op):
        return None
    first = int(indices.flat[0])
    if not 0 <= first <= x.shape[op.axis] - indices.size or (np.diff(indices.ravel()) != 1).any():
        return None
    return b.reshape(b.narrow(x, op.axis, first, indices.size), op.result.shape)


@rewrites(ops.Scatter)
def scatter_known_rows(op: ops.Scatter, b: Builder) -> Value | None:
    """Constant indices make it a concatenation, which an unrolled loop extends row by row."""
    x, rows, indices = op.operands[0], op.operands[2], ops.constant(op.operands[1])
    if indices is None or not 0 < indices.size <= _MOST_RUNS or not x.type.size:
        return None
    if indices.min() < 0 or indices.max() >= x.shape[0]:
        return None
    earlier = producer(x, ops.Concat)
    parts = list(earlier.operands) if earlier and earlier.axis == 0 and is_plain(earlier) else [x]
    for row, index in enumerate(indices.tolist()):
        at = 0
        while index >= parts[at].shape[0]:
            index, at = index - parts[at].shape[0], at + 1
        spans = [(parts[at], 0, index), (rows, row, 1)]
        spans.append((parts[at], index + 1, parts[at].shape[0] - index - 1))
        parts[at : at + 1] = [b.narrow(part, 0, start, n) for part, start, n in spans if n]
    return b.emit(ops.Concat(0), *parts, like=op.result.type)


RULES = (
    drop_idle_movement,
    drop_empty_tensor,
    merge_reshapes,
    merge_transposes,
    merge_slices,
    slice_one_part,
    gather_known_rows,
    scatter_known_rows,
)
