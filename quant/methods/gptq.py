"""GPTQ: a weight's rounding error goes into the weights whose inputs are like its own.

See Frantar et al., "GPTQ: Accurate Post-Training Quantization for Generative Pre-trained
Transformers" (2022).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ir import ops
from ir.types import Array
from quant.float_model import FloatModel
from quant.measure.statistics import Statistics
from quant.methods.error_feedback import Feedback, Grid, round_with_feedback
from quant.methods.input_rows import MOST_ROWS, RowPicker
from quant.methods.method import Demands, Method
from quant.plan.plan import Plan, RoundedWeights
from quant.plan.weights import is_per_tensor, largest_code, weight_scales

_MOST_TAPS = 4096  # the work grows with the cube of this
_DAMPING = 0.01  # of the mean diagonal, as in the paper

Result = TypeVar("Result")


class RoundWithFeedback(Method):
    """Rounds weights so that their errors cancel on the inputs that they really see."""

    name, priority = "round-with-feedback", 450
    is_slow = True

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return gptq(statistics.model, statistics, plan)

    @classmethod
    def is_wanted(cls, demands: Demands) -> bool:
        """It costs seconds, and gains most where weights are the main error."""
        return demands.reaches("balanced" if demands.weights_limit_accuracy else "best")


def gptq(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    def solve(layer: ops.Weighted, taps: Feedback) -> RoundedWeights:
        grid = Grid(weight_scales(layer, plan), largest_code(layer, plan))
        weights = np.asarray(ops.constant(layer.weights))
        return round_with_feedback(weights, grid, taps, varies=not is_per_tensor(layer, plan))

    rounded = for_each_hessian(statistics.under(plan.factors), solve, "round-with-feedback")
    return replace(plan, weights={**plan.weights, **rounded})


def for_each_hessian(
    statistics: Statistics, use: Callable[[ops.Weighted, Feedback], Result], stage: str
) -> dict[str, Result]:
    """By layer, what `use` makes of its factored Hessian. Layers that have none are left out."""
    layers = [
        op
        for op in statistics.layers.values()
        if isinstance(op, ops.Conv | ops.Dense)
        and 1 < math.prod(op.weights.shape[1:]) <= _MOST_TAPS
    ]
    rows = _input_rows(statistics, layers)
    layers = [op for op in layers if rows[op.result.name]]

    def work(layer: ops.Weighted) -> Result:
        return use(layer, Feedback.of(_hessian(np.concatenate(rows.pop(layer.result.name), 1))))

    results = statistics.workers.map(stage, work, layers, parallel=True)
    return {layer.result.name: each for layer, each in zip(layers, results, strict=True)}


def _input_rows(statistics: Statistics, layers: Sequence[ops.Weighted]) -> dict[str, list[Array]]:
    """For each layer, parts of shape [group, row, tap]: what its weights were multiplied by."""
    reading = defaultdict(list)
    for layer in layers:
        reading[layer.x.name].append(layer)
    samples = statistics.fit.first(statistics.cost.samples_in(2, 8)).first(MOST_ROWS)
    picker = RowPicker.of(layers, len(samples))
    rows: dict[str, list[Array]] = {layer.result.name: [] for layer in layers}
    held: Counter[ops.Weighted] = Counter()
    found = statistics.observe(
        reading, lambda k, x: [(op, picker.pick(op, x)) for op in reading[k]], samples
    )
    for layer, part in (pair for _, pairs in found for pair in pairs):
        if held[layer] < picker.most_rows:
            rows[layer.result.name].append(part)
            held[layer] += part.shape[1]
    return rows


def _hessian(rows: Array) -> Array:
    """Centred, as bias correction takes care of means, and shrunk where rows are few."""
    rows = np.ascontiguousarray(rows - rows.mean(1, keepdims=True))  # or matmul skips BLAS
    rows /= np.abs(rows).max((1, 2), keepdims=True).clip(1e-30)
    rows[~(np.abs(rows) > 1e-9)] = 0  # NaN, and what would multiply to slow subnormal numbers
    hessian: Array = (rows.transpose(0, 2, 1) @ rows).astype(np.float64)
    diagonal = np.einsum("gii->gi", hessian)
    _, count, taps = rows.shape
    diagonal += diagonal * 0.05 * taps / count + _DAMPING * diagonal.mean(1, keepdims=True) + 1e-12
    return hessian
