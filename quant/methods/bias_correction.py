"""Bias correction: layer by layer, gives each channel the mean that it has in float.

See Finkelstein et al., "Fighting Quantization Bias With Bias" (2019).
"""

from dataclasses import replace

import numpy as np

from ir import ops
from ir.types import Array
from quant.float_model import FloatModel
from quant.measure.mean_inputs import MeanInput, mean_results
from quant.measure.statistics import Statistics
from quant.methods.layer_walk import walk_layers
from quant.methods.method import Method
from quant.plan.materialize import materialize, shift_bias
from quant.plan.plan import Plan

# In standard deviations; classifiers' layers stay near or under 1. A detector's head matters only
# where it is far above its mean. Noise raises its background through each convex activation, and
# taking that mean off the few confident detections too loses a third of them.
_MOST_ATYPICAL = 1.25


def correctable_layers(statistics: Statistics, plan: Plan) -> set[str]:
    """Those whose mean error is worth taking out: not exact, and not looking for rare values."""
    exact, atypical = statistics.under(plan.factors), statistics.importance.atypical
    return {
        name
        for name, layer in exact.layers.items()
        if layer.x.name in exact.mean_inputs
        and not (name in plan.group_of and plan.group_of[name].fixed)
        and atypical.get(name, 0) < _MOST_ATYPICAL
    }


class CorrectBiases(Method):
    """Gives each channel, layer by layer, the mean that it has in float."""

    name, priority = "correct-biases", 510
    depends_on_widths = True

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return bias_correction(statistics.model, statistics, plan)

    def alternatives(self) -> list[None]:
        return [None]


def bias_correction(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    """Each layer sees the inputs that the corrected, quantized layers before it really give."""
    exact, correctable = statistics.under(plan.factors), correctable_layers(statistics, plan)
    graph, shifts = materialize(model, replace(plan, bias_shifts={})), dict[str, Array]()

    for value in graph.values():  # a sentinel must be compared with its own code, as it will be
        group = plan.group_of.get(value.name)
        if isinstance(value.op, ops.Const) and group and group.elements and group.fixed:
            value.op.store(group.type.snap(value.op.data))

    def correct(layer: ops.Weighted, mean_inputs: Array) -> None:
        if (shift := _shift(layer, exact, mean_inputs)) is not None:
            shifts[layer.result.name] = shift
            shift_bias(graph, layer, shift)

    for op in graph.walk():  # in a loop, only the weights' own error is made good
        is_nested = op.parent is not graph.body
        if is_nested and isinstance(op, ops.Weighted) and op.result.name in correctable:
            correct(op, exact.mean_inputs[exact.layers[op.result.name].x.name])
    for layer, inputs in walk_layers(graph, correctable, exact.samples, exact, "correct-biases"):
        mean = MeanInput([layer])
        for x in inputs:
            mean.add(mean.summarize(x))
        correct(layer, mean.halves())
    return replace(plan, bias_shifts=shifts)


def _shift(layer: ops.Weighted, statistics: Statistics, mean_inputs: Array) -> Array | None:
    """Two halves of the samples each give a shift, and it is trusted as far as they agree."""
    exact = statistics.layers[layer.result.name]
    wanted = mean_results(exact, statistics.mean_inputs[exact.x.name])
    even, odd = wanted - mean_results(layer, mean_inputs)
    shift = (even + odd) / 2
    if not np.isfinite(shift).all() or even @ odd <= 0:
        return None
    return np.asarray(shift * (even @ odd / (shift @ shift)))
