"""The precision policy: which scale groups have the scheme's type, and which stay int16."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ir import ops
from ir.graph import Graph, Op, Value
from quant.float_model import FloatModel, is_lookup_table, results_of
from quant.plan.groups import readers
from quant.plan.plan import Policy, ScaleGroup
from quant.plan.regions import state_arithmetic, tail


@dataclass(frozen=True)
class _Role:
    """What a group of values is to the graph around it."""

    values: Sequence[Value]
    makers: list[Op]
    users: list[Op]
    is_interface: bool
    is_state: bool
    has_many_readers: bool
    is_asked_wide: bool  # by the policy's switches
    policy: Policy

    @property
    def neighbours(self) -> list[Op]:
        return self.makers + self.users


def _is_weights(role: _Role) -> bool:
    return any(isinstance(op, ops.Weighted) and op.weights in role.values for op in role.users)


def _is_a_spread_output(role: _Role) -> bool:
    """`widen_outputs` has found its columns too unlike for int16."""
    return role.is_interface and any(isinstance(op, ops.ChannelAffine) for op in role.makers)


def _is_looked_up(role: _Role) -> bool:
    return any(map(is_lookup_table, role.values))


def _is_a_layers_state(role: _Role) -> bool:
    """Weights read it through a copy, which lets `slow_states` widen it if it has to."""
    return role.is_state and any(isinstance(op, ops.Requantize) for op in role.users)


def _is_beyond_the_target(role: _Role) -> bool:
    return not all(map(role.policy.capabilities.takes_int16, role.neighbours))


def _is_in_a_norm(role: _Role) -> bool:
    return any(op.magnifies_small_values for op in role.neighbours)


def _is_feature_map(role: _Role) -> bool:
    return role.has_many_readers and role.values[0].rank >= 4 and not _is_in_a_norm(role)


def _is_in_a_cell(role: _Role) -> bool:
    return any(isinstance(op.parent and op.parent.owner, ops.While) for op in role.neighbours)


def _is_a_sum(role: _Role) -> bool:
    return any(op.accumulates for op in role.makers)


def _is_a_narrow_sum(role: _Role) -> bool:
    uniform = role.policy.capabilities.uniform_ops
    return any(op.accumulates and isinstance(op, uniform) for op in role.makers)


SCHEME, WIDE_SUM = "scheme", "scheme, or int16 by wide accumulators"

# The first row that holds decides. A user's rule comes before all but the first.
POLICY: list[tuple[Callable[[_Role], bool], str]] = [
    (_is_weights, "int8"),  # TOSA has no wider weights
    (_is_a_spread_output, "int32"),
    (lambda role: role.is_asked_wide and _widens_on_request(role), "int16"),
    (lambda role: role.is_interface, SCHEME),
    (_is_looked_up, SCHEME),
    (_is_a_layers_state, SCHEME),
    (_is_beyond_the_target, SCHEME),
    (lambda role: any(op.accumulates for op in role.users), SCHEME),  # int16 would sum in int48
    (_is_a_narrow_sum, SCHEME),
    (_is_feature_map, SCHEME),  # it is large and lives long, so it sets the memory
    (_is_in_a_cell, "int16"),  # a recurrent cell's errors add up from step to step
    (lambda role: _is_a_sum(role) and role.has_many_readers, SCHEME),
    (_is_a_sum, WIDE_SUM),
    (_is_in_a_norm, "int16"),
    (lambda role: role.policy.capabilities.keeps_formulas_wide, "int16"),
    (lambda role: True, SCHEME),
]


def scale_groups(model: FloatModel, policy: Policy) -> list[ScaleGroup]:
    """With their precision, and no range yet."""
    graph = model.graph
    inputs = list(zip(graph.input_names, graph.body.args, strict=True))
    states = {name for state in graph.states for name in (state.input, state.output)}
    ports = [*inputs, *zip(graph.output_names, graph.body.outputs, strict=True)]
    interface = {value for name, value in ports if name not in states}
    wide = _asked_wide(graph, policy)

    def describe(values: Sequence[Value]) -> ScaleGroup:
        read_by = readers(values)
        computed = [value for value in values if not isinstance(value.op, ops.Const)]
        role = _Role(
            values,
            makers=[value.op for value in computed if value.op],
            users=[op for each in read_by.values() for op in each],
            is_interface=not interface.isdisjoint(values),
            is_state=any(name in states and value in read_by for name, value in inputs),
            has_many_readers=any(len(each) > 1 for each in read_by.values()),
            is_asked_wide=not wide.isdisjoint(values),
            policy=policy,
        )
        fed = [name for name, value in inputs if value in read_by]
        layers = tuple(dict.fromkeys([*fed, *(op.layer for op in role.makers)]))
        names = tuple(value.name for value in values)
        choice = next(choice for holds, choice in POLICY if holds(role))
        ruled = policy.overrides.of("precision", layers, names)
        if ruled and choice != "int8":
            choice = ruled
        return ScaleGroup(
            names=names,
            watched=tuple(value.name for value in values if value.name in model.watched),
            layers=layers,
            elements=max((value.type.size for value in computed), default=0),
            dtype=policy.dtype if choice in (SCHEME, WIDE_SUM) else choice,
            is_interface=role.is_interface,
            is_accumulator=choice == WIDE_SUM,
            can_widen=not (ruled or choice in ("int8", "int32")) and _widens_on_request(role),
            fixed=_fixed_types(role),
        )

    return [describe(values) for values in model.groups]


def changes_widths(model: FloatModel, policy: Policy, other: Policy) -> bool:
    """Whether two policies give any tensor another dtype. It runs no sample."""
    pairs = zip(scale_groups(model, policy), scale_groups(model, other), strict=True)
    return any(first.dtype != second.dtype for first, second in pairs)


def _asked_wide(graph: Graph, policy: Policy) -> set[Value]:
    wide = state_arithmetic(graph) if policy.wide_states else set()
    if policy.wide_outputs:
        outputs = [value for value in results_of(graph).values() if value.type.is_real]
        wide |= tail(graph, outputs) - set(graph.body.args)
    return wide


def _widens_on_request(role: _Role) -> bool:
    allowed = role.policy.capabilities
    return all(
        allowed.takes_int16(op) or isinstance(op, allowed.int16_on_request)
        for op in role.neighbours
    )


def _fixed_types(role: _Role) -> tuple[tuple[str, float, int], ...]:
    """Only where that op is the group's one source: a joined tensor needs a range for them all."""
    sources = [op for op in role.makers if not op.passed_on]
    if len(sources) != 1 or any(len(op.passed_on) > 1 for op in role.makers):
        return ()
    fixed = role.policy.capabilities.fixed_types.items()
    return tuple((dtype, *grid) for (kind, dtype), grid in fixed if isinstance(sources[0], kind))
