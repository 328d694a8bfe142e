"""Gives a channels-first model a channels-last interface.

The layout engine leaves such a model with a transpose near each port. A port is made channels last
if the engine can then do with fewer.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import Graph, Value
from ir.simplify.layout import movement_cost
from ir.simplify.orders import inverse
from ir.types import Order, reordered
from quant.prepare.ports import make_plain, read_instead


@dataclass
class Permuted:
    """By name, the ports that changed: the new tensor is `np.transpose(old, order)`."""

    inputs: dict[str, Order] = field(default_factory=dict)
    outputs: dict[str, Order] = field(default_factory=dict)


def channels_last(graph: Graph) -> tuple[Counter[str], Permuted]:
    """Moves the channels of each channels-first input and output from axis 1 to the end."""
    counts, permuted = make_plain(graph), Permuted()
    for group in list(_port_groups(graph)):
        trial = graph.clone()
        _permute_ports(trial, group)
        changes = make_plain(trial)
        if movement_cost(trial) < movement_cost(graph):
            graph.restore(trial)
            counts += changes
            permuted.inputs |= group.inputs
            permuted.outputs |= group.outputs
    if not permuted.inputs and not permuted.outputs:
        raise TosaqError(
            "invalid_options",
            f"None of the ports {graph.input_names + graph.output_names} is channels first: no "
            "transpose would be saved by moving its axis 1 to the end. Leave out 'channels_last'.",
        )
    counts["permuted_port"] = len(permuted.inputs) + len(permuted.outputs)
    return counts, permuted


def _to_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


def _port_groups(graph: Graph) -> Iterator[Permuted]:
    """Ports that only gain together: a state's two ends, and those that no layer separates."""
    inputs = dict(zip(graph.input_names, graph.body.args, strict=True))
    outputs = dict(zip(graph.output_names, graph.body.outputs, strict=True))
    pairs = [(inputs[state.input], outputs[state.output]) for state in graph.states]
    for op in graph.body.ops:
        if op.results and op.result.rank > 2 and op.transposed(_to_last(op.result.rank)):
            varying = [x for x in op.operands if not isinstance(x.op, ops.Const)]
            pairs += [(op.result, x) for x in varying if x.rank == op.result.rank]
    links: dict[Value, list[Value]] = {}
    for one, other in pairs:
        links.setdefault(one, []).append(other)
        links.setdefault(other, []).append(one)
    seen: set[Value] = set()
    for port in [*inputs.values(), *outputs.values()]:
        if port.rank < 3 or port in seen:
            continue
        group, pending = set(), [port]
        while pending:
            group.add(value := pending.pop())
            pending += links.pop(value, ())
        seen |= group
        yield Permuted(
            {name: _to_last(x.rank) for name, x in inputs.items() if x in group},
            {name: _to_last(y.rank) for name, y in outputs.items() if y in group},
        )


def _permute_ports(graph: Graph, ports: Permuted) -> None:
    body = graph.body
    for name, order in ports.outputs.items():
        position = graph.output_names.index(name)
        y = Builder(graph, layer=name).transpose(body.outputs[position], order)
        body.end.set_operand(position, y)
    for name, order in ports.inputs.items():
        x, b = body.args[graph.input_names.index(name)], Builder(graph, body.first, name)
        graph.states = [
            replace(state, initial=np.broadcast_to(state.initial, x.shape).transpose(order))
            if state.input == name
            else state
            for state in graph.states
        ]
        x.type = x.type.with_shape(reordered(x.shape, order))
        read_instead(x, b.transpose(x, inverse(order)), b)
