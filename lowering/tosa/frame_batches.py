"""Has a front end work on a few frames at a time, so that no whole spectrum is ever in RAM.

For a second of speech in frames of 512, that more than halves the arena of the generated C.
"""

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Value
from ir.rewrite import drop_dead_code
from ir.types import Array

_BATCH_BYTES = 16 << 10  # of its frames
_MOST_BATCHES = 16  # each is code of its own


def batch_frames(graph: Graph) -> None:
    """Equal ops must be shared already, so that one gather gives the frames of each transform."""
    for op in graph.body.ops:
        if isinstance(op, ops.Gather) and op.parent and (indices := _frame_indices(op)) is not None:
            _batch(graph, op, indices)


def _frame_indices(gather: ops.Gather) -> Array | None:
    """[frame, block], if it cuts one signal into frames."""
    x, indices = gather.operands[0], ops.constant(gather.operands[1])
    is_one_signal = all(size == 1 for size in x.shape[: gather.axis])
    return indices if indices is not None and indices.ndim == 2 and is_one_signal else None


def _batch(graph: Graph, gather: ops.Gather, indices: Array) -> None:
    frames, steps = len(indices), _frame_by_frame(graph, gather, len(indices))
    inside = {gather, *steps}
    ends = [op.result for op in (gather, *steps) if not inside.issuperset(op.result.uses)]
    widest = max(op.result.type.nbytes for op in inside)
    count = min(-(-widest // _BATCH_BYTES), _MOST_BATCHES, frames)
    if count < 2 or sum(end.type.nbytes for end in ends) >= widest:
        return
    b, batches = Builder(graph, gather, gather.layer), []
    for some in np.array_split(indices, count):
        b.layer = gather.layer
        picked = b.emit(gather.detached(), gather.operands[0], b.const(some))
        twins = {gather.result: b.reshape(picked, (len(some), -1))}
        for op in steps:
            b.layer = op.layer
            twins[op.result] = _on_rows(b, op, twins)
        batches.append(twins)
    for end in ends:
        end.replace_with(b.reshape(b.concat([twins[end] for twins in batches], 0), end.shape))
    drop_dead_code(graph)


def _frame_by_frame(graph: Graph, gather: ops.Gather, frames: int) -> list[Op]:
    """The ops after it that treat each frame alone and alike."""
    framed, steps = {gather.result}, []
    for op in graph.body.ops:
        computed = [value for value in op.operands if not isinstance(value.op, ops.Const)]
        if not computed or not framed.issuperset(computed):
            continue
        has_rows = all(
            v.rank and v.type.size == frames * v.shape[-1] for v in (*computed, op.result)
        )
        is_aligned = all(value.shape[:-1] == op.result.shape[:-1] for value in computed)
        if isinstance(op, ops.Reshape) or (has_rows and is_aligned and _acts_on_rows(op, computed)):
            framed.add(op.result)
            steps.append(op)
    return steps


def _acts_on_rows(op: Op, computed: list[Value]) -> bool:
    if isinstance(op, ops.Binary):
        constants = (value for value in op.operands if value not in computed)
        return all(value.type.size in (1, *value.shape[-1:]) for value in constants)
    if isinstance(op, ops.Dense):
        return computed == [op.x]
    return isinstance(op, ops.Pointwise | ops.Rfft | ops.Pad | ops.Slice)


def _on_rows(b: Builder, op: Op, twins: dict[Value, Value]) -> Value:
    """The op on a batch of [frames, numbers]."""

    def operand(value: Value) -> Value:
        if value in twins:
            return twins[value]
        data = np.asarray(ops.constant(value))
        return b.const(data if isinstance(op, ops.Dense) else data.ravel())

    x, *others = map(operand, op.operands)
    if isinstance(op, ops.Reshape):
        return x
    if isinstance(op, ops.Pad):
        return b.pad(x, ((0, 0), op.padding[-1]), op.fill)
    if isinstance(op, ops.Slice):
        return b.narrow(x, -1, op.start[-1], op.size[-1])
    return b.emit(op.detached(), x, *others)
