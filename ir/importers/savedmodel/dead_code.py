"""Removes what changes no result: identities, checks, idle loop values and unused ops."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ir import ops
from ir.graph import Graph, Op, Region, Value
from ir.importers.request import ImportRequest
from ir.importers.savedmodel.converters import WRITES
from ir.importers.savedmodel.source import IDENTITIES, attrs, kind


def drop_dead_code(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Drops identities, asserts, prints, branches never taken, and all that no output needs."""
    counts: Counter[str] = Counter()
    _forward(graph.body, {}, counts)
    for op in reversed(list(graph.body.walk())):  # inner loops first
        if kind(op) == "While":
            counts["capture_loop_invariant"] += _capture_invariants(op)
    live_ops, live_values = _mark(graph)
    for op in reversed(list(graph.body.walk())):
        if op.next is None:
            continue
        if op not in live_ops:
            op.erase()
            counts["dead_op"] += 1
        elif op.regions:
            kept = [i for i, value in enumerate(op.results) if value in live_values]
            counts["dead_carried_value"] += len(op.results) - len(kept)
            _keep_carried(op, kept)
    return +counts


def _forward(region: Region, same: dict[Value, Value], counts: Counter[str]) -> None:
    """Makes ops read past identities, and past branches whose condition is a constant."""
    for op in [*region.ops, region.end]:
        if any(value in same for value in op.operands):
            op.set_operands([same.get(value, value) for value in op.operands])
        for inner in op.regions:
            _forward(inner, same, counts)
        if kind(op) in IDENTITIES and len(op.operands) >= len(op.results):
            same.update(zip(op.results, op.operands, strict=False))
            op.erase()
            counts["identity"] += 1
        elif kind(op) == "If" and (holds := _truth(op.operands[0])) is not None:
            taken = op.regions[0 if holds else 1]
            for each in taken.ops:
                taken.remove(each)
                region.insert(each, op)
            same.update(zip(op.results, taken.outputs, strict=True))
            op.erase()
            counts["constant_branch"] += 1


def _truth(value: Value) -> bool | None:
    """A flag such as Keras's learning phase, whose other branch may hold random numbers."""
    flipped = False
    while value.op and kind(value.op) in ("Squeeze", "Reshape", "LogicalNot"):
        flipped ^= kind(value.op) == "LogicalNot"
        value = value.op.operands[0]
    flag = ops.constant(value)
    return bool(flag.item()) != flipped if flag is not None and flag.size == 1 else None


def _capture_invariants(loop: Op) -> int:
    """What a loop hands on unchanged it can read from outside, where weights are constants."""
    condition, body = loop.regions
    kept = [i for i, arg in enumerate(body.args) if body.outputs[i] is not arg]
    fixed = sorted(set(range(len(body.args))).difference(kept))
    pairs = [
        (values[i], loop.operands[i])
        for i in fixed
        for values in (condition.args, body.args, loop.results)
    ]
    _keep_carried(loop, kept)
    for value, outside in pairs:
        value.replace_with(outside)
    return len(fixed)


def _keep_carried(op: Op, kept: Sequence[int]) -> None:
    op.results = [op.results[i] for i in kept]
    for region in op.regions[1:] if kind(op) == "While" else op.regions:
        region.end.set_operands([region.outputs[i] for i in kept])
    if kind(op) == "While":
        op.set_operands([op.operands[i] for i in kept])
        for region in op.regions:
            region.args = [region.args[i] for i in kept]


def _carried(op: Op) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    """For each value that control flow defines, what it keeps alive."""
    for i, result in enumerate(op.results):
        if kind(op) == "If":
            yield result, tuple(region.outputs[i] for region in op.regions)
        else:
            yield result, (op.operands[i], op.regions[1].outputs[i])
            yield from ((region.args[i], (result,)) for region in op.regions)


def _has_effects(op: Op) -> bool:
    """Keras 3 advances a dropout's seed even where it draws no numbers: that is no state."""
    if kind(op) in WRITES:
        variable = op.operands[0].op
        return not (variable and "seed_generator_state" in variable.layer)
    return "has_effects" in attrs(op)


def _mark(graph: Graph) -> tuple[set[Op], set[Value]]:
    """The outputs live, and so do side effects, unless the user cut the function that has them."""
    everything = list(graph.body.walk())
    needs = {value: more for op in everything if op.regions for value, more in _carried(op)}
    pending: list[Op | Value] = [*graph.body.outputs]
    if "cut" not in graph.metadata:
        pending += [op for op in everything if _has_effects(op)]
    live_ops: set[Op] = set()
    live_values: set[Value] = set()
    while pending:
        item = pending.pop()
        if isinstance(item, Value):
            if item not in live_values:
                live_values.add(item)
                pending += [*needs.get(item, ()), *([item.op] if item.op else [])]
                pending += [u for u in item.uses if kind(u) in WRITES and u.operands[0] is item]
        elif item not in live_ops:
            live_ops.add(item)
            pending += item.regions[0].outputs if kind(item) == "While" else item.operands
            if item.parent and item.parent.owner:
                pending.append(item.parent.owner)
    return live_ops, live_values
