"""Finds the float values that should share one quantized type, as around a reshape or a loop."""

from collections.abc import Iterator, Sequence

from ir import ops
from ir.graph import Graph, Op, Value, Yield
from quant.plan.exactness import closure, compares_with_nonzero, moved_from


def activations(graph: Graph) -> Iterator[Value]:
    """Every real value but weights, biases and the insides of chains."""
    inside = {v for op in graph.walk() if isinstance(op, ops.Chain) for v in _values_in(op)}
    for value in graph.values():
        if value.type.is_real and value not in inside and not _is_parameter(value):
            yield value


def _values_in(op: Op) -> list[Value]:
    return [*op.regions[0].args, *(inner.result for inner in op.regions[0].ops)]


def _is_parameter(value: Value) -> bool:
    layers_only = all(isinstance(op, ops.Weighted) and op.x is not value for op in value.uses)
    return isinstance(value.op, ops.Const) and layers_only


def share_types(graph: Graph) -> list[list[Value]]:
    """Groups in graph order. A group has at most one type that came with the model."""
    groups = {value: [value] for value in activations(graph)}
    pinned = {id(group): value.type.quant for value, group in groups.items() if value.type.quant}
    order = {value: index for index, value in enumerate(groups)}
    passes_to: dict[Value, Value] = {}

    def join(first: Value, second: Value) -> None:
        if first not in groups or groups[first] is groups[second]:
            return
        large, small = sorted((groups[first], groups[second]), key=len, reverse=True)
        types = {pinned[id(group)] for group in (large, small) if id(group) in pinned}
        if len(types) < 2:
            pinned.update((id(large), type) for type in types)
            large += small
            groups.update((value, large) for value in small)

    def is_private(value: Value) -> bool:
        """Whether it is made for its one reader, so that it may as well have that one's type."""
        while len(value.uses) == 1 and value in passes_to:
            value = passes_to[value]
        return len(value.uses) == 1 and not value.type.quant and value not in graph.body.args

    for op in graph.walk():
        if isinstance(op, ops.ControlFlow):
            for stages in op.carried():
                for value in stages[1:]:
                    if value.op is None or is_private(value) or value.op.parent in op.regions:
                        join(stages[0], value)
        elif op.results and op.result in groups and (sources := op.passed_on):
            if len(sources) == 1:
                passes_to[op.result] = sources[0]
            for value in sources:
                if value.type.quant and isinstance(op, ops.Pad) and op.fill:
                    continue  # the fill may lie outside a range that came with the model
                is_buffer = isinstance(op, ops.Scatter) and value is op.operands[0]
                if len(sources) == 1 or is_buffer or is_private(value):
                    join(value, op.result)
    for state in graph.states:
        taken = graph.body.args[graph.input_names.index(state.input)]
        join(taken, graph.body.outputs[graph.output_names.index(state.output)])
    # A real equals a constant if their codes do, and any other scale on the way would break that.
    for op in filter(compares_with_nonzero, graph.walk()):
        if isinstance(op, ops.Equal) and op.lhs in groups and op.rhs in groups:
            alike = sorted(closure(op.operands, moved_from), key=order.__getitem__)
            if not any(id(groups[value]) in pinned for value in alike):
                for value in alike:
                    join(op.lhs, value)
    distinct = {id(group): group for group in groups.values()}
    return [sorted(group, key=order.__getitem__) for group in distinct.values()]


def readers(group: Sequence[Value]) -> dict[Value, list[Op]]:
    """For each value, the ops that take it out of its group."""
    members = set(group)

    def keeps(op: Op, value: Value) -> bool:
        owner = op.parent.owner if isinstance(op, Yield) and op.parent else op
        if isinstance(owner, ops.ControlFlow):
            return all(stages[0] in members for stages in owner.carried() if value in stages)
        return value in op.passed_on and op.result in members

    return {value: [op for op in value.uses if not keeps(op, value)] for value in group}
