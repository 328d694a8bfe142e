"""Bias correction: layer by layer, gives each channel the mean that it has in float."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from ir import ops
from ir.evaluator import Evaluator, Known, last_reads, reads, snap_to_type
from ir.graph import Graph, Op, Value
from ir.types import Array, TensorType
from quant.plan import Plan
from quant.runner import Step, make_step
from quant.statistics import FloatModel
from quant.weights import set_constant


def correct_biases(graph: Graph) -> Counter[str]:
    """Each layer sees the inputs that the corrected, quantized layers before it really give."""
    model, counts = Plan.of(graph).float_model, Counter[str]()
    top = [op for op in graph.body.ops if not isinstance(op, ops.Const)]
    for layer in [inner for op in top for region in op.regions for inner in region.walk()]:
        if _is_correctable(layer, model):  # in a loop, only the weights' own error is made good
            counts["from_float_inputs"] += _correct(graph, layer, model, None)

    last = max((i for i, op in enumerate(top) if _is_correctable(op, model)), default=-1)
    evaluator = Evaluator(graph)
    batch = [evaluator.start(sample) for sample in model.samples] if last >= 0 else []
    for index, (op, dead) in enumerate(
        zip(top[: last + 1], last_reads([*map(reads, top)]), strict=False)
    ):
        if _is_correctable(op, model):
            total = np.zeros(op.operands[0].shape, np.float32)
            for known in batch:
                total += known[op.operands[0]]
            counts["from_quantized_inputs"] += _correct(graph, op, model, total / len(batch))
            for known in batch:
                known[op.operands[2]] = np.asarray(ops.constant(op.operands[2]))
        advance = partial(_advance, make_step([op], evaluator), [v for v in dead if v.uses])
        list(model.bench.map("", advance, batch, model.cost.is_parallel))
        model.bench.progress("correct-biases", index + 1, last + 1)
    graph.notes["plan"] = replace(Plan.of(graph), has_corrected_biases=True)
    return counts


def _advance(step: Step, dead: list[Value], known: Known) -> None:
    step(known, snap_to_type)
    for value in dead:
        del known[value]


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
