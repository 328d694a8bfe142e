"""Rewrites that let whole numbers reach a cast or a rounding without an error on the way."""

from collections import Counter
from itertools import chain

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Value
from ir.rewrite import rewrites
from quant.plan.exactness import (
    closure,
    compared_constant,
    is_whole,
    makes_integers,
    moved_from,
    rounds,
    values_to_round,
)

_MOST_STEPS_BACK = 8  # an offset, a product and a few moves; it bounds the search in deep graphs


@rewrites(Op)
def stay_in_integers(op: Op, b: Builder) -> Value | None:
    """int(float(i) + 1)  ->  i + 1: sixteen bits of codes would not hold every int32."""
    if not (makes_integers(op) or (isinstance(op, ops.Equal) and op.lhs.type.is_real)):
        return None
    twins = _as_integers(op, b, _MOST_STEPS_BACK)
    if twins is None:
        return None
    return b.cast(twins[0], op.dtype) if isinstance(op, ops.Cast) else b.emit(op.detached(), *twins)


def _as_integers(reader: Op, b: Builder, steps: int) -> list[Value] | None:
    """An op's operands, with int32 in place of the reals."""
    twins = []
    for value in reader.operands:
        twin = _as_integer(value, b, steps) if value.type.is_real else value
        if twin is None:
            return None
        twins.append(twin)
    return twins


def _as_integer(value: Value, b: Builder, steps: int) -> Value | None:
    op = value.op
    if op is None or value.type.quant or not steps or op.bounds:
        return None
    if isinstance(op, ops.Const):
        fits = is_whole(op.data) and np.abs(op.data).max(initial=0) < 2**31
        return b.const(op.data.astype(np.int32)) if fits else None
    if isinstance(op, ops.Cast):
        return op.operands[0] if op.operands[0].type.real.dtype == "int32" else None
    if not isinstance(op, ops.Arithmetic | ops.Reshape | ops.Transpose | ops.Slice | ops.Concat):
        return None
    twins = _as_integers(op, b, steps - 1)
    return b.emit(op.detached(), *twins) if twins else None


def copy_for_other_readers(graph: Graph, narrow: bool) -> Counter[str]:
    """What is rounded may need more bits than its other readers take, so those read a copy.

    An input of ids may become int32, which only casts read. With `narrow`, layers take only int8.
    """
    rounded = values_to_round(graph)
    casts = [op.operands[0] for op in graph.walk() if makes_integers(op)]
    ids = closure(casts, moved_from)
    ids = ids if ids.intersection(graph.body.args) else set()
    count = 0
    for value in [value for value in graph.values() if value in rounded]:
        if value.type.dtype != "float32" or isinstance(value.op, ops.Const):
            continue
        others = [op for op in value.uses if not rounds(op) and rounded.isdisjoint(op.results)]
        if value in ids:  # a copy that is only compared may saturate, so it is kept apart
            compared = [op for op in others if compared_constant(op)]
            parties = [compared, [op for op in others if op not in compared]]
        else:
            parties = [[op for op in others if narrow and leads_to_weights(op)]]
        for readers in filter(None, parties):
            give_copy(graph, value, readers, ops.Cast("float32") if value in ids else None)
            count += 1
    return Counter(copy_for_other_readers=count)


def leads_to_weights(op: Op) -> bool:
    if isinstance(op, ops.Reshape | ops.Transpose | ops.Slice):
        return any(isinstance(user, ops.Weighted | ops.Matmul) for user in op.result.uses)
    return isinstance(op, ops.Weighted | ops.Matmul)


def give_copy(graph: Graph, value: Value, readers: list[Op], by: Op | None = None) -> None:
    """Has those ops read the same reals in a type of their own."""
    regions = chain([graph.body], (region for op in graph.walk() for region in op.regions))
    place = value.op.next if value.op else next(r.first for r in regions if value in r.args)
    layer = value.op.layer if value.op else readers[0].layer
    copy = Builder(graph, place, layer).emit(by or ops.Requantize(), value)
    for reader in readers:
        reader.set_operands(copy if v is value else v for v in reader.operands)
