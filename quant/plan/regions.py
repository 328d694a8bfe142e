"""The parts of a graph that get ranges and widths of their own: its tail and its states."""

from collections.abc import Collection, Iterable

from ir import ops
from ir.evaluator import reads
from ir.graph import Graph, Value
from quant.plan.exactness import closure


def _sources(value: Value) -> list[Value]:
    return reads(value.op) if value.op else []


def _sources_without_weights(value: Value) -> list[Value]:
    return [] if value.op is None or value.op.accumulates else _sources(value)


def _results_without_weights(value: Value) -> list[Value]:
    return [result for op in value.uses if not op.accumulates for result in op.results]


def ancestors(values: Iterable[Value]) -> set[Value]:
    """Those values, and all that they are computed from."""
    return closure(values, _sources)


def state_ports(graph: Graph) -> list[tuple[Value, Value]]:
    """Each state as it is taken and as it is given."""
    taken = dict(zip(graph.input_names, graph.body.args, strict=True))
    given = dict(zip(graph.output_names, graph.body.outputs, strict=True))
    return [(taken[state.input], given[state.output]) for state in graph.states]


def tail(
    graph: Graph, outputs: Iterable[Value], with_states: Collection[tuple[Value, Value]] = ()
) -> set[Value]:
    """Those outputs, and the values behind them that no later weights or other state depend on."""
    weighted = [op for op in graph.body.ops if op.accumulates or isinstance(op, ops.ControlFlow)]
    read = [value for op in weighted for value in reads(op)]
    body = ancestors([*read, *(ends[1] for ends in state_ports(graph) if ends not in with_states)])
    ends = [*outputs, *(given for _, given in with_states)]
    return closure(ends, lambda value: set(_sources_without_weights(value)) - body)


def cycle(taken: Value, given: Value) -> set[Value]:
    """The values by which a state reaches its own next value without passing through weights."""
    return closure([taken], _results_without_weights) & closure([given], _sources_without_weights)


def state_arithmetic(graph: Graph) -> set[Value]:
    """The states, and all that they are computed from since the last weights."""
    ports = state_ports(graph)
    made = closure([given for _, given in ports], _sources_without_weights)
    return (made - set(graph.body.args)) | {taken for taken, _ in ports}
