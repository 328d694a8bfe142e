"""Bias correction: layer by layer, gives each channel the mean that it has in float."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from ir import ops
from ir.graph import Graph, Op
from ir.types import Array, TensorType
from quant.plan import Plan
from quant.runner import Runner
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
            total = np.zeros(layer.operands[0].shape, np.float32)
            for known in batch:
                total += known[layer.operands[0]]
            counts["from_quantized_inputs"] += _correct(graph, layer, model, total / len(batch))
            for known in batch:
                known[layer.operands[2]] = np.asarray(ops.constant(layer.operands[2]))
        list(model.bench.map("", stage.advance, batch, model.cost.is_parallel))
        model.bench.progress("correct-biases", done, len(stages))
    graph.notes["plan"] = replace(Plan.of(graph), has_corrected_biases=True)
    return counts


def _is_correctable(op: Op, model: FloatModel) -> bool:
    exact = model.layers.get(op.result.name) if op.results else None
    return exact is not None and exact.x.name in model.mean_inputs


def _correct(graph: Graph, layer: Op, model: FloatModel, mean_input: Array | None) -> int:
    """A layer is linear before its clamp, so its mean result is its result for the mean input."""
    assert isinstance(layer, ops.Weighted)
    exact = model.layers[layer.result.name]
    float_mean = model.mean_inputs[exact.x.name]
    found = _channel_means(layer, float_mean if mean_input is None else mean_input)
    shift = _channel_means(exact, float_mean) - found
    if not np.isfinite(shift).all():
        return 0
    bias = (np.asarray(ops.constant(layer.bias)) + shift).astype(np.float32)
    set_constant(graph, layer, 2, bias, TensorType(bias.shape))
    return 1


def _channel_means(layer: ops.Weighted, x: Array) -> Array:
    if isinstance(layer, ops.Dense):
        x = x.reshape(-1, x.shape[-1]).mean(0, keepdims=True, dtype=np.float64).astype(np.float32)
    result = layer.compute(x, *(np.asarray(ops.constant(v)) for v in layer.operands[1:]))
    return np.asarray(result.reshape(-1, result.shape[-1]).mean(0, np.float64))
