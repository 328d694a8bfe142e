"""Groups the float values that should share one quantized type, as around a reshape or a loop."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ir import ops
from ir.graph import Graph, Op, Value, Yield
from ir.types import TensorType, quantized
from quant.bench import Bench

EVERYTHING = (-math.inf, math.inf)
INT16_HEADROOM = 2.0  # costs one bit of sixteen, and spares unseen samples from saturating


@dataclass(frozen=True)
class Tensor:
    """Values with one type. Only the ranges of those `watched` count: the rest lead there."""

    names: tuple[str, ...]
    watched: tuple[str, ...]
    layers: tuple[str, ...]
    elements: int  # of activations; 0 for a constant
    dtype: str
    is_interface: bool = False
    is_accumulator: bool = False  # a layer's sum on its way into one elementwise op
    can_widen: bool = True
    observed: ops.Bounds = (0.0, 0.0)
    clipped: ops.Bounds = EVERYTHING  # what it needs at int8
    visible: ops.Bounds = EVERYTHING  # what its readers can tell apart

    @property
    def type(self) -> TensorType:
        reach = INT16_HEADROOM if self.dtype == "int16" and self.elements else 1
        bounds = [(self.observed[0] * reach, self.observed[1] * reach), self.visible]
        bounds += [self.clipped] if self.dtype == "int8" else []
        lows, highs = zip(*bounds, strict=True)
        return covering(self.dtype, max(lows), min(highs))


def covering(dtype: str, low: float, high: float) -> TensorType:
    """The finest type that holds a range and zero."""
    low, high = min(low, 0), max(high, 0)
    if high - low < 1e-25:  # nothing was seen, so any moderate scale will do
        high = 1
    if dtype == "int16":
        return quantized((), dtype, max(-low, high) / 32767)

    def step(below: int) -> float:
        sides = ((-low, below), (high, 255 - below))
        return max(span / codes if codes else math.inf for span, codes in sides if span)

    ideal = min(255 * -low / (high - low), 254 if high else 255)
    below = min(math.floor(ideal), math.ceil(ideal), key=step)
    return quantized((), dtype, step(below), below - 128)


def passed_on(op: Op) -> Sequence[Value]:
    """The operands whose own numbers an op gives as its result."""
    if isinstance(op, ops.Movement):
        return op.passed_on
    if isinstance(op, ops.Select):
        return op.operands[1:]
    keeps = isinstance(op, ops.MaxPool | ops.ReduceMax | ops.ReduceMin | ops.Maximum | ops.Minimum)
    return op.operands if keeps or (isinstance(op, ops.Resize) and op.mode == "nearest") else ()


def accumulates(op: Op) -> bool:
    """Whether TOSA sums its int16 operands in int48."""
    smooths = isinstance(op, ops.Resize) and op.mode == "bilinear"
    return smooths or isinstance(op, ops.Weighted | ops.Matmul)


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
        elif op.results and op.result in groups and (sources := passed_on(op)):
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
    distinct = {id(group): group for group in groups.values()}
    return [sorted(group, key=order.__getitem__) for group in distinct.values()]


def readers(group: Sequence[Value]) -> dict[Value, list[Op]]:
    """For each value, the ops that take it out of its group."""
    members = set(group)

    def keeps(op: Op, value: Value) -> bool:
        owner = op.parent.owner if isinstance(op, Yield) and op.parent else op
        if isinstance(owner, ops.ControlFlow):
            return all(stages[0] in members for stages in owner.carried() if value in stages)
        return value in passed_on(op) and op.result in members

    return {value: [op for op in value.uses if not keeps(op, value)] for value in group}


def describe(graph: Graph, group: list[Value], bench: Bench) -> Tensor:
    """A group's tensor, with the precision that the scheme and the user's rules give it."""
    read_by = readers(group)
    users = [op for each in read_by.values() for op in each]
    makers = [value.op for value in group if value.op and not isinstance(value.op, ops.Const)]
    tables = [v for v in group if isinstance(v.op, ops.Const) and _is_looked_up(v)]
    ports = [
        name
        for names, values in (
            (graph.input_names, graph.body.args),
            (graph.output_names, graph.body.outputs),
        )
        for name, value in zip(names, values, strict=True)
        if value in read_by
    ]
    inputs = [
        name for name, v in zip(graph.input_names, graph.body.args, strict=True) if v in read_by
    ]
    layers = tuple(dict.fromkeys([*inputs, *(op.layer for op in makers)]))
    states = {name for state in graph.states for name in (state.input, state.output)}
    is_interface = bool(set(ports) - states)

    is_weights = any(isinstance(op, ops.Weighted) and op.weights in read_by for op in users)
    can_widen = not is_weights and all(map(bench.takes_int16, makers + users))
    could_be_wide = can_widen and not (is_interface or tables or any(map(accumulates, users)))
    from_layer = any(map(accumulates, makers))
    is_shared = any(len(each) > 1 for each in read_by.values())
    is_feature_map = is_shared and group[0].rank >= 4 and not any(map(_is_touchy, makers + users))
    in_cell = any(isinstance(op.parent and op.parent.owner, ops.While) for op in makers + users)
    is_inside = could_be_wide and (in_cell or not from_layer) and not is_feature_map
    wanted = bench.overrides.of("precision", layers)
    dtype = wanted or ("int16" if is_inside else bench.dtype)
    return Tensor(
        names=tuple(value.name for value in group),
        watched=tuple(v.name for v in group if read_by[v] or v in tables or not v.uses),
        layers=layers,
        elements=max((v.type.size for v in group if not isinstance(v.op, ops.Const)), default=0),
        dtype="int8" if is_weights else dtype,
        is_interface=is_interface,
        is_accumulator=could_be_wide and from_layer and not is_shared and not wanted,
        can_widen=can_widen and not wanted,
    )


def _is_looked_up(constant: Value) -> bool:
    return any(isinstance(op, ops.Gather) for op in constant.uses)


def _is_touchy(op: Op) -> bool:
    """Part of a normalization, where small values matter as much as large ones."""
    return isinstance(op, ops.LayerNorm | ops.L2Norm | ops.Div | ops.Sub | ops.ReduceSum)
