"""Branches and loops that carry more than they need."""

from collections.abc import Sequence

from ir import ops
from ir.builder import Builder
from ir.evaluator import reads
from ir.graph import Value
from ir.rewrite import erase_dead, rewrites


@rewrites(ops.If)
def inline_known_branch(op: ops.If, b: Builder) -> Sequence[Value] | None:
    condition = ops.constant(op.operands[0])
    return None if condition is None else b.inline(op.regions[0 if condition else 1], ())


@rewrites(ops.While)
def capture_invariant(loop: ops.While, b: Builder) -> Sequence[Value] | None:
    """What the body passes on unchanged is read from outside instead."""
    for result, first, seen, taken, given in loop.carried():
        if given is taken and (result.uses or seen.uses or len(taken.uses) > 1):
            for value in (result, seen, taken):
                value.replace_with(first)
            return loop.results
    return None


@rewrites(ops.ControlFlow)
def drop_unused_result(op: ops.ControlFlow, b: Builder) -> Sequence[Value] | None:
    needed = {i for i, value in enumerate(op.results) if value.uses}
    if isinstance(op, ops.While):
        needed = _needed_by_loop(op, needed)
    if len(needed) == len(op.results) or not needed:
        return None
    kept = sorted(needed)
    sources = [value.op for value in op.operands if value.op]
    for region in op.regions[1:] if isinstance(op, ops.While) else op.regions:
        sources += [value.op for value in region.outputs if value.op]
        region.end.set_operands(region.outputs[i] for i in kept)
    if isinstance(op, ops.While):
        op.set_operands(op.operands[i] for i in kept)
        for region in op.regions:
            region.args = [region.args[i] for i in kept]
            sources += region.ops
    op.results = [op.results[i] for i in kept]
    erase_dead(sources)
    return op.results


def _needed_by_loop(loop: ops.While, wanted: set[int]) -> set[int]:
    condition, body = loop.regions
    places = {arg: i for region in loop.regions for i, arg in enumerate(region.args)}
    needed, seen = set(wanted), set()
    pending = [*condition.outputs, *(body.outputs[i] for i in wanted)]
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        if value in places:
            needed.add(places[value])
            pending.append(body.outputs[places[value]])
        elif value.op and value.op.parent in loop.regions:
            pending += reads(value.op)
    return needed


RULES = (inline_known_branch, capture_invariant, drop_unused_result)
