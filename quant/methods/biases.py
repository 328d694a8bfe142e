"""Bias correction: layer by layer, gives each channel the mean that it has in float."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from ir import ops
from ir.graph import Graph, Op
from ir.types import Array, TensorType
from quant.measure.runner import Runner
from quant.plan import Plan
from quant.statistics import FloatModel
from quant.weights import set_constant


def correct_biases(graph: Graph) -> Counter[str]:
    """Each layer sees the inputs that the corrected, quantized layers before it really give."""
    model, counts = Plan.of(graph).float_model, Counter[str]()
    is_correctable = partial(_is_correctable, model=model)
    for layer in filter(is_correctable, graph.walk()):
        if layer.parent is not graph.body:  # in a loop, only the weights' own error is made good
            counts["from_float_inputs"] += _correct(graph, layer, model, None)

    runner = Runner(graph, starts_stage=is_correctable)  # a kernel reads its bias when first run
    stages = list(runner.stages)
    while stages and not is_correctable(stages[-1].ops[0]):
        stages.pop()
    batch = [runner.evaluator.start(sample) for sample in model.samples] if stages else []
    for done, stage in enumerate(stages, start=1):
        if is_correctable(layer := stage.ops[0]):
            inputs = [known[layer.operands[0]] for known in batch]
            means = np.stack([sum(half) / len(half) for half in (inputs[::2], inputs[1::2])])
            counts["from_quantized_inputs"] += _correct(graph, layer, model, means)
            for known in batch:
                known[layer.operands[2]] = np.asarray(ops.constant(layer.operands[2]))
        list(model.bench.map("", stage.advance, batch, model.cost.is_parallel))
        model.bench.progress("correct-biases", done, len(stages))
    graph.notes["plan"] = replace(Plan.of(graph), has_corrected_biases=True)
    return counts


def _is_correctable(op: Op, model: FloatModel) -> bool:
    exact = model.layers.get(op.result.name) if op.results else None
    return exact is not None and exact.x.name in model.mean_inputs


def _correct(graph: Graph, layer: Op, model: FloatModel, mean_inputs: Array | None) -> int:
    """A layer is linear before its clamp, so its mean result is its result for the mean input.

    Two halves of the samples each give a shift, and it is trusted as far as they agree.
    """
    assert isinstance(layer, ops.Weighted)
    exact = model.layers[layer.result.name]
    float_means = model.mean_inputs[exact.x.name]
    found = _channel_means(layer, float_means if mean_inputs is None else mean_inputs)
    even, odd = _channel_means(exact, float_means) - found
    shift = (even + odd) / 2
    if not np.isfinite(shift).all() or even @ odd <= 0:
        return 0
    shift *= even @ odd / (shift @ shift)
    bias = (np.asarray(ops.constant(layer.bias)) + shift).astype(np.float32)
    set_constant(graph, layer, 2, bias, TensorType(bias.shape))
    return 1


def _channel_means(layer: ops.Weighted, halves: Array) -> Array:
    """[half, channel]."""
    kernel = layer.weights.shape[1:-1]
    if isinstance(layer, ops.Dense) or (isinstance(layer, ops.Conv) and layer.is_dense_for(kernel)):
        x = halves.reshape(2, -1, halves.shape[-1]).mean(1, np.float64).astype(np.float32)
    else:
        x = halves.reshape(-1, *halves.shape[2:])
    result = layer.compute(x, *(np.asarray(ops.constant(v)) for v in layer.operands[1:]))
    return np.asarray(result.reshape(2, -1, result.shape[-1]).mean(1, np.float64))
