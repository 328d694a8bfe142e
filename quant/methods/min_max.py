"""Min/max calibration: gives every float activation the type that covers its extremes."""

from collections.abc import Sequence
from dataclasses import replace

from ir import ops
from ir.errors import TosaqError
from ir.importers.request import Warn
from ir.types import Bounds
from quant.float_model import FloatModel
from quant.measure.extremes import Extremes
from quant.measure.intervals import bound_values, is_loose
from quant.measure.statistics import Statistics
from quant.methods.exact_grids import keep_exact
from quant.methods.losing_logits import losing_logits
from quant.methods.slow_states import slow_states
from quant.methods.tail_ranges import tail_ranges
from quant.plan.plan import Plan, ScaleGroup
from quant.plan.precision import scale_groups


def min_max(
    model: FloatModel, statistics: Statistics, plan: Plan, warn: Warn = lambda *_: None
) -> Plan:
    """The first plan, from one that holds only a policy."""
    groups = scale_groups(model, plan.policy)
    stored = {name: ops.constant(model.values[name]) for name in model.watched}
    ranges = {name: Extremes.of(x).bounds for name, x in stored.items() if x is not None}
    if statistics.is_measured:
        ranges |= {name: each.bounds for name, each in statistics.extremes.items()}
        unseen = [group for group in groups if ranges.keys().isdisjoint(group.watched)]
    else:
        unseen = [group for group in groups if not ranges.keys() >= set(group.watched)]
    if unseen:
        ranges = bound_values(model.graph, ranges)
        _check_derived(model, unseen, ranges, bool(statistics.fit), warn)

    def with_range(group: ScaleGroup) -> ScaleGroup:
        lows, highs = zip(*(ranges[name] for name in group.watched if name in ranges), strict=True)
        bounds = min(lows), max(highs)
        # A range that follows from the model's own types cannot be passed, so it needs no headroom.
        visible = group.visible if statistics.is_measured else bounds
        return replace(group, observed=bounds, visible=visible)

    plan = keep_exact(statistics, Plan(plan.policy, tuple(map(with_range, groups))), warn)
    for revise in (tail_ranges, losing_logits, slow_states) if statistics.is_measured else ():
        plan = revise(model, statistics, plan)
    return plan


def _check_derived(
    model: FloatModel,
    groups: Sequence[ScaleGroup],
    ranges: dict[str, Bounds],
    has_samples: bool,
    warn: Warn,
) -> None:
    """A worst-case interval will do for sixteen bits, or for a branch that no sample took."""
    for group in groups:
        layer = group.layers[0] if group.layers else group.names[0]
        is_bounded = all(name in ranges for name in group.watched)
        if has_samples:
            detail = (
                f"No calibration sample reaches the layer {layer!r}. Add some that take its branch."
            )
            if not is_bounded:
                raise TosaqError("invalid_calibration", detail)
            warn("branch_not_calibrated", f"{detail} Its range is a worst case.", layer)
            continue
        is_coarse = group.dtype == "int8" and any(is_loose(model.values[n].op) for n in group.names)
        if not is_bounded or is_coarse:
            raise TosaqError(
                "calibration_required",
                f"The model gives no range for {layer!r}, so it needs calibration data. Send about "
                "a hundred typical inputs, or set the scheme float32 to lower it as it is.",
            )
