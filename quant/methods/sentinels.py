"""Sentinels: a far constant that only marks padding, as -999 does, saturates to a code of its own.

The constant shares the type of what it is compared with, so it saturates to that same code.
"""

from dataclasses import replace

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph
from ir.importers.request import Warn
from ir.types import Array, Bounds
from quant.measure.extremes import Extremes
from quant.measure.observer import observe
from quant.measure.runner import Runner
from quant.measure.samples import Subset
from quant.measure.scores import relative_difference
from quant.measure.statistics import Statistics
from quant.plan.exactness import compared_constant
from quant.plan.plan import Plan, ScaleGroup

# Of the data's span, lest unseen data reach the sentinel's code. It costs 1 dB, and for normal
# data it is about one deviation more than the samples reached.
_GAP = 1 / 8
_CHECKED_SAMPLES = 64
_MOST_DIFFERENCE = 1e-5  # a masked value changes nothing but the order of float32's sums
_COSTLY = 4  # times the data's own span: two of int8's bits


def saturate_sentinels(statistics: Statistics, plan: Plan, warn: Warn) -> Plan:
    """Only where the float model gives the same outputs with a nearer number in its place."""
    model, graph = statistics.model, statistics.model.graph
    narrowed: dict[str, Bounds] = {}
    for group in plan.groups if statistics.is_measured else ():
        tests = [op for op in model.users(group.names) if isinstance(op, ops.Equal)]
        stored = [ops.constant(value) for value in map(compared_constant, tests) if value]
        numbers = {float(n) for each in stored for n in np.unique(np.asarray(each)) if n}
        if group.fixed or len(numbers) != 1 or not group.elements:
            continue
        (sentinel,) = numbers
        data, marked = _apart_from(sentinel, statistics, group)
        gap = (data[1] - data[0]) * _GAP
        if not gap or data[0] - gap <= sentinel <= data[1] + gap:
            continue
        ends = (data[0] - gap, data[1]) if sentinel < 0 else (data[0], data[1] + gap)
        bounds = float(np.float32(ends[0])), float(np.float32(ends[1]))
        trial = _clamped(graph, group, bounds)
        if _gives_the_same(graph, trial, marked):
            graph = trial
            narrowed |= dict.fromkeys(group.watched, bounds)
        elif group.dtype == "int8" and np.ptp(group.observed) > _COSTLY * np.ptp(data):
            detail = (
                f"The layer {tests[0].layer!r} looks for {sentinel:g}, but that number also "
                f"reaches the outputs, so data from {data[0]:.3g} to {data[1]:.3g} keeps few "
                "codes. Mask it everywhere, pad with a number nearer the data, or set the scheme "
                "int16x8."
            )
            warn("exactness_lost", detail, tests[0].layer)
    if not narrowed:
        return plan
    # What is computed from the sentinel before it is masked has a narrower range now too.
    found = statistics.min_max_of(graph)
    ranges = {name: each.bounds for name, each in found.extremes.items()} | narrowed
    return plan.with_groups(lambda group: _with_ranges(group, ranges, statistics))


def _apart_from(
    sentinel: float, statistics: Statistics, group: ScaleGroup
) -> tuple[Bounds, Subset]:
    """The range of the other numbers and zero, and the samples that hold the sentinel."""

    def summarize(name: str, x: Array) -> tuple[Bounds, bool]:
        is_marked = x == sentinel
        return Extremes.of(np.where(is_marked, 0, x)).bounds, bool(is_marked.any())

    graph, fit, rows = statistics.model.graph, statistics.fit, []
    stored = {name: ops.constant(statistics.model.values[name]) for name in group.watched}
    ends = [0.0, *(end for k, x in stored.items() if x is not None for end in summarize(k, x)[0])]
    names = [name for name, x in stored.items() if x is None]
    seen = observe(graph, names, summarize, fit, statistics.workers, "calibrate", False)
    for row, found in zip(fit.rows, seen, strict=True):
        ends += [end for _, (bounds, _) in found for end in bounds]
        rows += [row] * any(is_marked for _, (_, is_marked) in found)
    return (min(ends), max(ends)), replace(fit, rows=tuple(rows))


def _clamped(source: Graph, group: ScaleGroup, bounds: Bounds) -> Graph:
    graph, names = source.clone(), set(group.names)
    for value in [value for value in graph.values() if value.name in names]:
        if isinstance(value.op, ops.Const):
            value.op.store(value.op.data.clip(*bounds))
        elif value.op or value in graph.body.args:
            b = Builder(graph, value.op.next if value.op else graph.body.first)
            clamped = b.clamp(value, *bounds)
            value.replace_with(clamped)
            b.made[0].set_operands([value])
    return graph


def _gives_the_same(graph: Graph, trial: Graph, samples: Subset) -> bool:
    before, after = Runner(graph), Runner(trial)
    return all(
        relative_difference(before.run(sample), after.run(sample)) <= _MOST_DIFFERENCE
        for sample in samples.first(_CHECKED_SAMPLES)
    )


def _with_ranges(
    group: ScaleGroup, ranges: dict[str, Bounds], statistics: Statistics
) -> ScaleGroup:
    """Pinned where they changed, since the other methods' statistics still hold the sentinel."""
    stored = {k: ops.constant(statistics.model.values[k]) for k in group.watched if k not in ranges}
    seen = [ranges[name] for name in group.watched if name in ranges]
    if group.fixed or not seen:
        return group
    seen += [Extremes.of(x).bounds for x in stored.values() if x is not None]
    lows, highs = zip(*seen, strict=True)
    revised = replace(group, observed=(min(lows), max(highs)))
    if np.allclose(revised.observed, group.observed, 1e-3, 0):
        return group
    types = [replace(revised, dtype=dtype).type for dtype in ("int8", "int16")]
    return replace(revised, fixed=tuple((t.dtype, t.scale, t.zero_point) for t in types))
