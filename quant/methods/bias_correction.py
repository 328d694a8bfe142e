"""Bias correction: layer by layer, gives each channel the mean that it has in float.

See Finkelstein et al., "Fighting Quantization Bias With Bias" (2019).
"""

from dataclasses import replace

import numpy as np

from ir import ops
from ir.graph import Op
from ir.types import Array
from quant.float_model import FloatModel
from quant.measure.runner import Runner
from quant.measure.statistics import Statistics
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

    def is_correctable(op: Op) -> bool:
        return bool(op.results) and op.result.name in correctable

    def correct(layer: Op, mean_inputs: Array | None) -> None:
        assert isinstance(layer, ops.Weighted)
        if (shift := _shift(layer, exact, mean_inputs)) is not None:
            shifts[layer.result.name] = shift
            shift_bias(graph, layer, shift)

    for layer in filter(is_correctable, graph.walk()):
        if layer.parent is not graph.body:  # in a loop, only the weights' own error is made good
            correct(layer, None)

    runner = Runner(graph, starts_stage=is_correctable)  # a kernel reads its bias when first run
    stages = list(runner.stages)
    while stages and not is_correctable(stages[-1].ops[0]):
        stages.pop()
    batch = [runner.evaluator.start(sample) for sample in exact.samples] if stages else []
    for done, stage in enumerate(stages, start=1):
        if is_correctable(layer := stage.ops[0]):
            inputs = [known[layer.operands[0]] for known in batch]
            means = np.stack([sum(half) / len(half) for half in (inputs[::2], inputs[1::2])])
            correct(layer, means)
            for known in batch:
                known[layer.operands[2]] = np.asarray(ops.constant(layer.operands[2]))
        list(exact.workers.map("", stage.advance, batch, exact.cost.is_parallel))
        exact.workers.progress("correct-biases", done, len(stages))
    return replace(plan, bias_shifts=shifts)


def _shift(layer: ops.Weighted, statistics: Statistics, mean_inputs: Array | None) -> Array | None:
    """A layer is linear before its clamp, so its mean result is its result for the mean input.

    Two halves of the samples each give a shift, and it is trusted as far as they agree.
    """
    exact = statistics.layers[layer.result.name]
    float_means = statistics.mean_inputs[exact.x.name]
    found = _channel_means(layer, float_means if mean_inputs is None else mean_inputs)
    even, odd = _channel_means(exact, float_means) - found
    shift = (even + odd) / 2
    if not np.isfinite(shift).all() or even @ odd <= 0:
        return None
    return np.asarray(shift * (even @ odd / (shift @ shift)))


def _channel_means(layer: ops.Weighted, halves: Array) -> Array:
    """[half, channel]."""
    kernel = layer.weights.shape[1:-1]
    if isinstance(layer, ops.Dense) or (isinstance(layer, ops.Conv) and layer.is_dense_for(kernel)):
        x = halves.reshape(2, -1, halves.shape[-1]).mean(1, np.float64).astype(np.float32)
    else:
        x = halves.reshape(-1, *halves.shape[2:])
    result = layer.compute(x, *(np.asarray(ops.constant(v)) for v in layer.operands[1:]))
    return np.asarray(result.reshape(2, -1, result.shape[-1]).mean(1, np.float64))
