"""Spends an activation's codes where they count."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ir import ops
from ir.evaluator import evaluate_op
from ir.graph import Graph, Op, Value
from ir.types import Array
from quant.bench import Bench
from quant.plan import Plan, revise
from quant.statistics import Histogram
from quant.tensors import INT16_HEADROOM, Tensor, readers
from quant.trial import logits_of

_GRID = 4096
_MOST_CARRIED_ON_AN_NPU = 4096  # elements
_SUMMING = ops.Add | ops.Sub | ops.ReduceMean | ops.AvgPool | ops.Softmax
_SHARES = np.linspace(1, 0.2, 33)


def carry_accumulators(graph: Graph, for_npu: bool) -> Counter[str]:
    """A layer's sum that one op without weights reads is not rounded to int8 on the way."""
    values = {value.name: value for value in graph.values()}

    def is_cheap_on_an_npu(tensor: Tensor) -> bool:
        """A large one would double its SRAM, and products and tables are slow on int16."""
        sums_up = all(isinstance(op, _SUMMING) for op in _users(tensor, values))
        return sums_up and tensor.elements <= _MOST_CARRIED_ON_AN_NPU

    def carried(tensor: Tensor) -> Tensor:
        wide = tensor.is_accumulator and (not for_npu or is_cheap_on_an_npu(tensor))
        return replace(tensor, dtype="int16") if wide else tensor

    return revise(graph, map(carried, Plan.of(graph).tensors), "carry_accumulator")


def _users(tensor: Tensor, values: Mapping[str, Value]) -> list[Op]:
    return [op for each in readers([values[name] for name in tensor.names]).values() for op in each]


def clip_to_consumers(graph: Graph) -> Counter[str]:
    """Where every reader is a function that flattens out, the flat ends need no codes."""
    values = {value.name: value for value in graph.values()}

    def clipped(tensor: Tensor) -> Tensor:
        users = _users(tensor, values)
        if not users or not all(isinstance(op, ops.Pointwise) for op in users):
            return tensor
        grid = np.linspace(*tensor.observed, _GRID) * INT16_HEADROOM
        lows, highs = zip(*(_varying_part(op, grid) for op in users), strict=True)
        return replace(
            tensor, visible=(max(min(lows), tensor.visible[0]), min(max(highs), tensor.visible[1]))
        )

    return revise(graph, map(clipped, Plan.of(graph).tensors), "clip_to_consumer")


def _varying_part(op: Op, grid: Array) -> ops.Bounds:
    curve, stored = evaluate_op(op, [grid]), op.result.type
    # A sixteen-bit reader keeps twelve bits: more would only coarsen its table.
    tolerance = stored.scale * (8 if stored.dtype == "int16" else 0.25)
    ends = []
    for direction, far in ((1, -math.inf), (-1, math.inf)):
        xs, ys = grid[::direction], curve[::direction]
        flat = int(np.argmin(np.abs(ys - ys[0]) <= tolerance))
        ends.append(float(xs[flat - 1]) if flat > _GRID // 32 else far)
    return (ends[0], ends[1]) if ends[0] < ends[1] else (-math.inf, math.inf)


def least_error_ranges(
    graph: Graph, bench: Bench, clip_weight: float, everywhere: bool
) -> Counter[str]:
    """Trades the error of clipping an int8 tensor's rare extremes against that of rounding.

    Clipping hurts more than its energy says, as it is no random noise: hence `clip_weight`.
    Inputs, outputs and logits keep their extremes, unless a rule says otherwise.
    """
    plan, logits = Plan.of(graph), {value.name for value in logits_of(graph)}

    def chosen(tensor: Tensor) -> Tensor:
        usual = everywhere and not tensor.is_interface and logits.isdisjoint(tensor.names)
        rule = bench.overrides.of("range", tensor.layers)
        if tensor.dtype != "int8" or not (rule == "least_error" if rule else usual):
            return tensor
        found = [plan.float_model.histograms.get(name) for name in tensor.watched]
        if None in found:
            return tensor
        return replace(tensor, clipped=_least_error(tensor, list(filter(None, found)), clip_weight))

    return revise(graph, map(chosen, plan.tensors), "least_error_range")


def _least_error(tensor: Tensor, histograms: list[Histogram], clip_weight: float) -> ops.Bounds:
    low, high = tensor.type.real_range
    centres = np.concatenate([each.centres for each in histograms]).clip(low, high)
    counts = np.concatenate([each.counts for each in histograms]).astype(float)
    lows, highs = low * _SHARES, high * _SHARES
    below, above = _beyond(-centres, counts, -lows), _beyond(centres, counts, highs)
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * counts.sum()
    error = rounding + clip_weight * (below[:, None] + above)
    i, j = np.unravel_index(error.argmin(), error.shape)
    return float(lows[i]) if i else -math.inf, float(highs[j]) if j else math.inf


def _beyond(values: Array, counts: Array, limits: Array) -> Array:
    """For each limit, the sum of (value - limit)² over the values above it."""
    order = np.argsort(-values, kind="stable")
    values, counts = values[order], counts[order]
    terms = np.array([counts, counts * values, counts * values**2])
    sums = np.hstack([np.zeros((3, 1)), terms.cumsum(1)])
    count, first, second = sums[:, np.searchsorted(-values, -limits)]
    return np.asarray(second - 2 * limits * first + limits**2 * count)
