"""Describes a quantized graph layer by layer, under the user's names, for the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ir import ops
from ir.graph import Graph, Op, Value
from quant.plan.groups import activations


@dataclass(frozen=True)
class Finding:
    error_share: float | None = None
    int16_gain_db: float | None = None
    saturation: float | None = None
    histogram: dict[str, Any] | None = None


def describe_layers(graph: Graph, findings: Mapping[str, Finding]) -> list[dict[str, Any]]:
    """The inputs and the ops with real results. Mere data movement is left out."""
    inputs = dict(zip(graph.body.args, graph.input_names, strict=True))
    rows = []
    for value in activations(graph):
        op, type = value.op, value.type
        is_layer = op is not None and not isinstance(op, ops.Const | ops.Movement | ops.ControlFlow)
        if is_layer or value in inputs or value.name in findings:
            rows.append(
                {
                    "id": value.name,
                    "name": op.layer if op else inputs.get(value, value.name),
                    "op": _unit_name(op) if op else "input" if value in inputs else "loop_state",
                    "dtype": type.dtype,
                    "shape": list(type.shape),
                    "scale": type.scale if type.quant else None,
                    "zero_point": type.zero_point if type.quant else None,
                    "range": list(type.real_range) if type.quant else None,
                    "weights": _weights(op.weights) if isinstance(op, ops.Weighted) else None,
                    "weight_bits": _bits(op.weights) if isinstance(op, ops.Weighted) else None,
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


def _bits(weights: Value) -> int | None:
    """The width that holds all its codes."""
    if not (isinstance(weights.op, ops.Const) and weights.type.quant):
        return None
    codes = weights.op.data
    return max(int(codes.max()), -1 - int(codes.min())).bit_length() + 1


def int16_share(graph: Graph) -> float:
    """Of the bytes of all activations."""
    types = [
        value.type
        for value in activations(graph)
        if not isinstance(value.op, ops.Const | ops.Reshape)
    ]
    wide = sum(type.nbytes for type in types if type.dtype == "int16")
    return round(wide / max(sum(type.nbytes for type in types), 1), 4)
