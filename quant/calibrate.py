"""Gives every float activation a range, and the type that covers it."""

from collections import Counter
from dataclasses import replace

from ir import ops
from ir.errors import TosaqError
from ir.graph import Graph, Value
from quant import warnings
from quant.bench import Bench
from quant.intervals import bound_values, is_loose
from quant.measure.cost import Cost
from quant.plan import Plan
from quant.statistics import FloatModel
from quant.survey import Extremes, survey
from quant.tensors import Tensor, describe, share_types


def calibrate(graph: Graph, bench: Bench) -> Counter[str]:
    counts: Counter[str] = Counter()
    groups = [group for group in share_types(graph) if not _spread_own_type(group, counts)]
    tensors = [describe(graph, group, bench) for group in groups]
    values = {value.name: value for group in groups for value in group}
    watched = [name for tensor in tensors for name in tensor.watched]
    stored = {name: ops.constant(values[name]) for name in watched}
    ranges = {k: Extremes.of(x).bounds for k, x in stored.items() if x is not None}
    computed = [name for name in watched if name not in ranges]

    model, unseen = None, [t for t in tensors if not ranges.keys() >= set(t.watched)]
    if computed and bench.fit:
        found = survey(graph, computed, bench)
        model = FloatModel(graph.clone(), found.extremes, Cost.of(graph, found.visits), bench)
        ranges |= {name: each.bounds for name, each in found.extremes.items()}
        warnings.about_samples(graph, bench, found)
        counts["min_max"] = len(found.extremes)
        unseen = [t for t in tensors if not any(name in ranges for name in t.watched)]
    if unseen:
        measured, ranges = len(ranges), bound_values(graph, ranges)
        _check_derived(unseen, ranges, values, bench)
        counts["range_from_neighbours"] = len(ranges) - measured

    def with_range(tensor: Tensor) -> Tensor:
        lows, highs = zip(*(ranges[name] for name in tensor.watched if name in ranges), strict=True)
        bounds = min(lows), max(highs)
        return replace(tensor, observed=bounds, visible=tensor.visible if model else bounds)

    Plan(tuple(map(with_range, tensors)), model).apply(graph)
    return counts


def _spread_own_type(group: list[Value], counts: Counter[str]) -> bool:
    """Gives a whole group the type that one of its values came with, if any did."""
    type = next((value.type for value in group if value.type.quant), None)
    if type is None:
        return False
    for value in (value for value in group if not value.type.quant):
        value.type = type.with_shape(value.shape)
        if isinstance(value.op, ops.Const):
            value.op.store(type.encode(value.op.data))
        counts["type_from_neighbour"] += 1
    return True


def _check_derived(
    tensors: list[Tensor], ranges: dict[str, ops.Bounds], values: dict[str, Value], bench: Bench
) -> None:
    """A worst-case interval will do for sixteen bits, or for a branch that no sample took."""
    for tensor in tensors:
        layer = tensor.layers[0] if tensor.layers else tensor.names[0]
        is_bounded = all(name in ranges for name in tensor.watched)
        if bench.fit:
            detail = (
                f"No calibration sample reaches the layer {layer!r}. Add some that take its branch."
            )
            if not is_bounded:
                raise TosaqError("invalid_calibration", detail)
            bench.warn("branch_not_calibrated", f"{detail} Its range is a worst case.", layer)
            continue
        is_coarse = tensor.dtype == "int8" and any(is_loose(values[n].op) for n in tensor.names)
        if not is_bounded or is_coarse:
            raise TosaqError(
                "calibration_required",
                f"The model gives no range for {layer!r}, so it needs calibration data. Send about "
                "a hundred typical inputs, or set the scheme float32 to lower it as it is.",
            )
