"""Exact grids: whole numbers lie on codes, and a threshold lies between two."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ir import ops
from ir.graph import Op, Value
from ir.importers.request import Warn
from ir.types import Bounds, TensorType
from quant.float_model import FloatModel
from quant.measure.decisions import refuse_lost_remainders, warn_about_decisions
from quant.measure.statistics import Statistics
from quant.methods.sentinels import saturate_sentinels
from quant.plan import exactness
from quant.plan.plan import Plan, ScaleGroup
from quant.prepare.matching import scalar_constant

Grid = tuple[float, int]  # a scale and a zero point

_HEADROOM = 2  # whole numbers lose nothing by it, as long as a step is at most 1
_TIE = 0.01  # of a step: five times float32's error at int16's last code
_MOST_THRESHOLD_COST = 1.1  # a step this much coarser costs the other readers under 1 dB


@dataclass(frozen=True)
class _Integers(ScaleGroup):
    """Ids past int16's codes. They are stored as plain integers, with no scale."""

    @cached_property
    def type(self) -> TensorType:
        return TensorType((), self.dtype)


def keep_exact(statistics: Statistics, plan: Plan, warn: Warn) -> Plan:
    """Pins the types of the groups whose values are more than reals with some noise."""
    model, graph = statistics.model, statistics.model.graph
    if not any(exactness.jumps(op) or exactness.decides(op) for op in graph.walk()):
        return plan
    lineage = exactness.Lineage(graph)
    decided = lineage.behind(exactness.decides)
    whole = lineage.whole(_whole_inputs(statistics, decided))
    plan = plan.with_groups(lambda group: _for_whole_numbers(model, plan, group, whole, decided))
    plan = saturate_sentinels(statistics, plan, warn)
    plan = plan.with_groups(lambda group: _for_decisions(model, plan, group))
    plan = plan.with_groups(lambda group: _for_constants(model, plan, group, whole))
    _warn_about_ports(model, plan, whole, warn)
    if statistics.is_measured:
        refuse_lost_remainders(graph, plan, whole)
        warn_about_decisions(statistics, plan, whole, warn)
    return plan


def _whole_inputs(statistics: Statistics, among: Collection[Value]) -> list[Value]:
    """Those that hold only whole numbers in all the samples. States are left to their outputs."""
    graph = statistics.model.graph
    states = {state.input for state in graph.states}
    found = {
        index: value
        for index, value in enumerate(graph.body.args)
        if value in among and value.type.is_real and graph.input_names[index] not in states
    }
    for sample in statistics.fit:
        found = {i: value for i, value in found.items() if exactness.is_whole(sample[i])}
        if not found:
            break
    return list(found.values()) if statistics.fit else []


def _placed(dtype: str, bounds: Bounds, scale: float) -> Grid | None:
    """That scale, if its codes reach both bounds. Spare codes go to both sides in proportion."""
    below, above = (math.ceil(max(end, 0) / scale) for end in (-bounds[0], bounds[1]))
    if dtype != "int8":
        return (scale, 0) if max(below, above) <= np.iinfo(dtype).max else None
    if below + above > 255:
        return None
    return scale, 255 * below // max(below + above, 1) - 128


def _binary_grid(dtype: str, bounds: Bounds, headroom: float = 1) -> Grid | None:
    """With a step of 1, 1/2, 1/4...: every runtime multiplies by those without an error."""
    roomy = bounds[0] * headroom, (bounds[1] * headroom if any(bounds) else headroom)
    grids = (_placed(dtype, roomy, 2.0**-bits) for bits in range(30, 0, -1))
    return next(filter(None, grids), None) or _placed(dtype, bounds, 1)


def _pinned(group: ScaleGroup, grid_for: Callable[[str], Grid | None]) -> ScaleGroup:
    """For each dtype that a goal may give it."""
    grids = {dtype: grid_for(dtype) for dtype in dict.fromkeys([group.dtype, "int16"])}
    if not grids[group.dtype]:
        return group
    return replace(group, fixed=tuple((dtype, *grid) for dtype, grid in grids.items() if grid))


def _reads_a_stepped_table(users: list[Op]) -> bool:
    return any(isinstance(op, ops.Chain) and exactness.jumps(op) for op in users)


def _takes_int16(model: FloatModel, plan: Plan, group: ScaleGroup) -> bool:
    """Whether it may be widened unasked, which must make no layer's sum an int48."""
    users = model.users(group.names)
    feeds_a_sum = plan.policy.dtype == "int8" and any(op.accumulates for op in users)
    return group.can_widen and not feeds_a_sum and not _reads_a_stepped_table(users)


def _with_insides(users: list[Op]) -> list[Op]:
    """With the ops that read a chain's argument in place of that chain."""
    chains = [op for op in users if isinstance(op, ops.Chain)]
    inner = [op for chain in chains for op in chain.regions[0].args[0].uses]
    return [op for op in users if op not in chains] + inner


def _telling_range(group: ScaleGroup, users: list[Op]) -> Bounds:
    """The whole numbers that its readers must be able to tell apart."""
    compared = [exactness.compared_constant(op) for op in _with_insides(users)]
    if compared and all(compared):
        numbers = [np.asarray(ops.constant(value)) for value in filter(None, compared)]
        return float(min(map(np.min, numbers))) - 1, float(max(map(np.max, numbers))) + 1
    # The samples need not hold a vocabulary's last words.
    ends = [exactness.largest_id(op) for op in users if exactness.makes_integers(op)]
    return group.observed[0], max([group.observed[1], *ends])


def _for_whole_numbers(
    model: FloatModel, plan: Plan, group: ScaleGroup, whole: set[Value], decided: set[Value]
) -> ScaleGroup:
    values, users = [model.values[name] for name in group.names], model.users(group.names)
    if group.fixed or not group.elements or not whole.issuperset(values):
        return group
    bounds, is_cast = _telling_range(group, users), any(map(exactness.makes_integers, users))

    def grid_for(dtype: str) -> Grid | None:
        return _placed(dtype, bounds, 1) if is_cast else _binary_grid(dtype, bounds, _HEADROOM)

    dtypes = [group.dtype]
    if _reads_a_stepped_table(users) and group.can_widen and not group.is_interface:
        dtypes.insert(0, "int8")
    if not decided.isdisjoint(values) and _takes_int16(model, plan, group):
        dtypes.append("int16")
        is_fed = all(v in model.graph.body.args or exactness.moved_from(v) for v in values)
        if is_fed and all(isinstance(op, ops.Cast) for op in users):
            dtypes.append("int32")
    dtype = next(filter(grid_for, dtypes), None)
    if dtype is None:
        return group
    exact = _pinned(replace(group, dtype=dtype, can_widen=False, is_accumulator=False), grid_for)
    return _Integers(**vars(exact)) if dtype == "int32" else exact


def _for_decisions(model: FloatModel, plan: Plan, group: ScaleGroup) -> ScaleGroup:
    """For reals that are rounded, or that come from an input and meet a threshold."""
    users = model.users(group.names)
    if group.fixed or not group.elements:
        return group
    if any(map(exactness.rounds, users)):
        makers = [model.values[name].op for name in group.names]
        if group.is_interface or any(isinstance(op, ops.ChannelAffine) for op in makers):
            group = replace(group, observed=_telling_range(group, users))  # ids beside reals
        # A port keeps the scheme's type for as long as that holds more than whole numbers.
        is_coarse = group.dtype == "int8" and (not group.is_interface or group.type.scale > 0.5)
        if is_coarse and _takes_int16(model, plan, group):
            group = replace(group, dtype="int16")
        return _pinned(group, lambda dtype: _binary_grid(dtype, _reach(group, dtype)))
    inner = [op for user in users if isinstance(user, ops.Chain) for op in user.regions[0].ops]
    if any(isinstance(op, ops.Equal) for op in inner) and group.can_widen:
        # Only a table of int8 codes has an entry for the one code that is equal.
        return replace(group, dtype="int8", can_widen=False, is_accumulator=False)
    thresholds = [
        op for op in _with_insides(users) if isinstance(op, ops.Greater | ops.GreaterEqual)
    ]
    first = next(filter(exactness.compares_with_nonzero, thresholds), None)
    if first is None or {value.name for value in model.graph.body.args}.isdisjoint(group.names):
        return group
    return _pinned(group, lambda dtype: _grid_around(first, replace(group, dtype=dtype)))


def _reach(group: ScaleGroup, dtype: str) -> Bounds:
    """Its range, with the headroom of that dtype where whole numbers leave room for it."""
    usual = replace(group, dtype=dtype).type
    return usual.real_range if dtype == "int16" and usual.scale < 0.5 else group.observed


def _grid_around(comparison: ops.Binary, group: ScaleGroup) -> Grid | None:
    """With the threshold where the rounding changes codes, each real is decided as in float."""
    constant = exactness.compared_constant(comparison)
    threshold, usual = constant and scalar_constant(constant), group.type.scale
    if not threshold or not group.observed[0] <= threshold <= group.observed[1]:
        return None
    ties_go_down = isinstance(comparison, ops.Greater) == (constant is comparison.rhs)
    fraction = 0.5 - _TIE if ties_go_down == (threshold > 0) else 0.5 + _TIE
    for steps in range(math.floor(abs(threshold) / usual - fraction), -1, -1):
        scale = abs(threshold) / (steps + fraction)
        if scale > _MOST_THRESHOLD_COST * usual:
            break
        if grid := _placed(group.dtype, group.observed, scale):
            return grid
    return None


def _for_constants(
    model: FloatModel, plan: Plan, group: ScaleGroup, whole: set[Value]
) -> ScaleGroup:
    """A whole constant is exact too, where it meets exact values."""
    if group.elements or not whole.issuperset(model.values[name] for name in group.names):
        return group
    users = [op for op in model.users(group.names) if isinstance(op, ops.Binary)]
    met = [plan.group_of.get(value.name) for op in users for value in op.operands if value in whole]
    dtypes = {other.dtype for other in met if other and other.fixed}
    if not dtypes:
        return group
    group = replace(group, dtype="int16") if "int16" in dtypes else group
    return _pinned(group, lambda dtype: _binary_grid(dtype, group.observed))


def _warn_about_ports(model: FloatModel, plan: Plan, whole: set[Value], warn: Warn) -> None:
    graph = model.graph
    states = {name for state in graph.states for name in (state.input, state.output)}
    for name, value in zip(graph.input_names, graph.body.args, strict=True):
        group = plan.group_of.get(value.name)
        if group and group.fixed and name not in states:
            is_ruled = plan.policy.overrides.of("precision", group.layers, group.names)
            if group.dtype != plan.policy.dtype and not is_ruled:
                cause = (
                    "holds only whole numbers in the samples" if value in whole else "is rounded"
                )
                detail = (
                    f"The input {name!r} {cause}, and {plan.policy.dtype} has too few codes for "
                    f"that. So it is {group.dtype} with a scale of {group.type.scale:g}."
                )
                warn("input_widened", detail, name)
    for name, value in zip(graph.output_names, graph.body.outputs, strict=True):
        group = plan.group_of.get(value.name)
        if group and group.elements and value in whole and group.type.scale > 1:
            detail = (
                f"The output {name!r} holds whole numbers, but {group.dtype} keeps them only to "
                f"steps of {group.type.scale:.3g}. Give it int16 with a rule, or cast it to int32 "
                "in the model."
            )
            warn("exactness_lost", detail, name)
