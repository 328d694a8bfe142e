"""Describes a quantized graph layer by layer, under the user's names, for the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ir import ops
from ir.graph import Graph, Op, Value
from ir.types import TensorType
from quant.plan import Plan
from quant.sensitivity import measure_sensitivity
from quant.statistics import Histogram
from quant.tensors import activations

_SHOWN_BINS = 64


@dataclass(frozen=True)
class Finding:
    error_share: float | None = None
    int16_gain_db: float | None = None
    saturation: float | None = None
    histogram: dict[str, Any] | None = None


def diagnose(graph: Graph, seconds: float) -> None:
    """Notes a finding for each tensor, under the name of the value that first holds it."""
    plan, found = Plan.of(graph), measure_sensitivity(graph, seconds)
    rounding, weights = (
        np.nan_to_num(x[:, : found.outputs], posinf=0)
        for x in (found.from_rounding, found.from_weights)
    )
    total = (rounding + weights).sum(0).clip(1e-60)
    shares = ((rounding + weights) / total).mean(1)
    gains = -10 * np.log10((1 - rounding / total).clip(1e-4)).mean(1)
    stored = {op.result.name for op in graph.walk() if isinstance(op, ops.Const)}
    findings = {}
    for tensor, share, gain in zip(plan.tensors, shares.tolist(), gains.tolist(), strict=True):
        seen = [h for name in tensor.watched if (h := plan.float_model.histograms.get(name))]
        if tensor.elements:
            findings[next(name for name in tensor.names if name not in stored)] = Finding(
                round(share, 5),
                round(gain, 2) + 0.0 if tensor.dtype == "int8" else None,
                _saturation(seen, tensor.type) if seen else None,
                _coarse(seen[0]) if seen else None,
            )
    graph.notes["findings"] = findings


def _saturation(seen: list[Histogram], type: TensorType) -> float:
    """The share of values that lie beyond the type's range."""
    low, high = np.add(type.real_range, (-type.scale / 2, type.scale / 2))
    beyond = sum(h.counts[(h.centres < low) | (h.centres > high)].sum() for h in seen)
    return round(float(beyond / max(sum(h.counts.sum() + h.zeros for h in seen), 1)), 6)


def _coarse(fine: Histogram) -> dict[str, Any]:
    counts = fine.counts.reshape(_SHOWN_BINS, -1).sum(1).tolist()
    return {"low": fine.low, "high": fine.high, "counts": counts}


def describe_layers(graph: Graph) -> list[dict[str, Any]]:
    """The inputs and the ops with real results. Mere data movement is left out."""
    findings: dict[str, Finding] = graph.notes.get("findings", {})
    inputs = dict(zip(graph.body.args, graph.input_names, strict=True))
    rows = []
    for value in activations(graph):
        op, type = value.op, value.type
        is_layer = op is not None and not isinstance(op, ops.Const | ops.Movement | ops.ControlFlow)
        if is_layer or value in inputs or value.name in findings:
            rows.append(
                {
                    "name": op.layer if op else inputs.get(value, value.name),
                    "op": _unit_name(op) if op else "input" if value in inputs else "loop_state",
                    "dtype": type.dtype,
                    "shape": list(type.shape),
                    "scale": type.scale if type.quant else None,
                    "zero_point": type.zero_point if type.quant else None,
                    "range": list(type.real_range) if type.quant else None,
                    "weights": _weights(op.weights) if isinstance(op, ops.Weighted) else None,
                    **vars(findings.get(value.name, Finding())),
                }
            )
    return rows


def _unit_name(op: Op) -> str:
    if isinstance(op, ops.Chain):
        return "+".join(inner.name for inner in op.regions[0].ops if inner.operands)
    return op.name


def _weights(value: Value) -> str:
    if value.type.quant is None:
        return value.type.dtype
    return f"{value.type.dtype} per {'channel' if len(value.type.quant.scales) > 1 else 'tensor'}"


def int16_share(graph: Graph) -> float:
    """Of the bytes of all activations."""
    types = [
        value.type
        for value in activations(graph)
        if not isinstance(value.op, ops.Const | ops.Reshape)
    ]
    wide = sum(type.nbytes for type in types if type.dtype == "int16")
    return round(wide / max(sum(type.nbytes for type in types), 1), 4)
