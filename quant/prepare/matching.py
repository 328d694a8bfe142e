"""Small questions that rules ask about values."""

from collections.abc import Callable

import numpy as np

from ir import ops
from ir.evaluator import evaluate_op
from ir.graph import Op, Value
from ir.types import Array

_LARGEST_CLUSTER = 32


def scalar_constant(value: Value) -> float | None:
    """The number that a constant holds, if it holds only one, however often."""
    known = ops.constant(value)
    if known is None or not known.size or (known.size > 1 and known.min() != known.max()):
        return None
    return float(known.flat[0])


def per_channel_constant(value: Value, beside: Value) -> Array | None:
    """A finite constant as a vector, if it varies along the last axis of `beside` alone."""
    fits = 0 < beside.rank >= value.rank and all(n == 1 for n in value.shape[:-1])
    known = ops.constant(value) if fits and value.type.size in (1, beside.shape[-1]) else None
    if known is None or not np.isfinite(known).all():
        return None
    return np.broadcast_to(known.ravel(), beside.shape[-1:])


def cluster(x: Value, admits: Callable[[Op], bool]) -> list[Op]:
    """In order, the admitted ops that read nothing but x, each other and constants."""
    found: list[Op] = []
    values = [x]
    for value in values:
        for op in value.uses:
            if len(found) == _LARGEST_CLUSTER:
                return found
            closed = all(v in values or isinstance(v.op, ops.Const) for v in op.operands)
            nearby = not found or op.parent is found[0].parent
            if closed and nearby and len(op.results) == 1 and op not in found and admits(op):
                found.append(op)
                if not op.result.type.quant:  # a trained type ends it
                    values.append(op.result)
    return found


def cone(end: Op, among: list[Op]) -> list[Op]:
    """In order, `end` and the ops among those that it depends on."""
    needed = {end}
    for op in reversed(among):
        if op in needed:
            needed.update(value.op for value in op.operands if value.op)
    return [op for op in among if op in needed]


def is_sealed(formula: list[Op]) -> bool:
    """Whether nothing outside reads any result but the last."""
    return all(user in formula for op in formula[:-1] for user in op.result.uses)


def probe(formula: list[Op], x: Value, real: Array) -> Array:
    """What a cone of x gives for that input."""
    known = {x: real}
    for op in formula:
        operands = [known[v] if v in known else np.asarray(ops.constant(v)) for v in op.operands]
        known[op.result] = evaluate_op(op, operands)
    return known[formula[-1].result]
