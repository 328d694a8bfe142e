"""The prepared float graph: what every plan describes, and what every trial is scored against."""

from collections.abc import Sequence
from functools import cached_property

from ir import ops
from ir.graph import Graph, Op, Value
from quant.plan.groups import readers, share_types


class FloatModel:
    """It keeps a copy of the graph that nothing changes. Whoever needs to change one clones it.

    `groups` are the float values that share a type. Their ranges follow from those `watched`.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph.clone()
        self.groups: Sequence[Sequence[Value]] = [
            group for group in share_types(self._graph) if not _spread_own_type(group)
        ]
        self.values = {value.name: value for value in self._graph.values()}
        self.watched = frozenset(
            value.name
            for group in self.groups
            for value, users in readers(group).items()
            if users or not value.uses or is_lookup_table(value)
        )

    @property
    def graph(self) -> Graph:
        return self._graph

    @cached_property
    def layers(self) -> dict[str, ops.Weighted]:
        return float_layers(self._graph)

    def users(self, names: Sequence[str]) -> list[Op]:
        """The ops that take values out of the group with those names."""
        return [op for each in readers([self.values[n] for n in names]).values() for op in each]


def float_layers(graph: Graph) -> dict[str, ops.Weighted]:
    """Those with constant float weights, by the name of their result."""
    found = [op for op in graph.walk() if isinstance(op, ops.Weighted)]
    return {op.result.name: op for op in found if is_float_constant(op.weights)}


def is_float_constant(value: Value) -> bool:
    return isinstance(value.op, ops.Const) and not value.type.quant


def is_lookup_table(value: Value) -> bool:
    return isinstance(value.op, ops.Const) and any(isinstance(op, ops.Gather) for op in value.uses)


def results_of(graph: Graph) -> dict[str, Value]:
    """The outputs by name, without the states."""
    states = {state.output for state in graph.states}
    outputs = zip(graph.output_names, graph.body.outputs, strict=True)
    return {name: value for name, value in outputs if name not in states}


def logits_of(graph: Graph) -> dict[str, Value]:
    """By output, what its final softmax reads. Its error varies far less from sample to sample."""
    found = {}
    for name, value in results_of(graph).items():
        while isinstance(value.op, ops.Reshape):
            value = value.op.operands[0]
        if isinstance(value.op, ops.Softmax):
            found[name] = value.op.operands[0]
    return found


def classifies(graph: Graph) -> bool:
    """Whether its one output is a class id, or one row of probabilities or logits."""
    value, *others = results_of(graph).values()
    if others or sum(size > 1 for size in value.shape) > 1:
        return False
    while isinstance(op := value.op, ops.Reshape | ops.Requantize | ops.Cast | ops.Add):
        value = op.operands[0]
    if isinstance(op, ops.Weighted):  # an autoencoder's last layer gives as much as it was fed
        return not op.clamp and 1 < value.type.size < graph.body.args[0].type.size
    return isinstance(op, ops.Softmax | ops.LogSoftmax | ops.ArgMax)


def _spread_own_type(group: list[Value]) -> bool:
    """Gives a whole group the type that one of its values came with, if any did."""
    type = next((value.type for value in group if value.type.quant), None)
    if type is None:
        return False
    for value in (value for value in group if not value.type.quant):
        value.type = type.with_shape(value.shape)
        if isinstance(value.op, ops.Const):
            value.op.store(type.encode(value.op.data))
    return True
