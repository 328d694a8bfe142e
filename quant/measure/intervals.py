"""Ranges that follow from the model's own quantized types, with no sample."""

import itertools
import math

import numpy as np

from ir import ops
from ir.evaluator import evaluate_op
from ir.graph import Graph, Op, Value
from ir.types import Array
from quant.plan.plan import EVERYTHING

_GRID = 4097  # sixteen points to each of int8's steps, and both ends


def bound_values(graph: Graph, known: dict[str, ops.Bounds]) -> dict[str, ops.Bounds]:
    """Adds to the `known` ranges, by name, every finite one that interval arithmetic gives."""
    found = dict(known)

    def of(value: Value) -> ops.Bounds:
        if value.name in found:
            return found[value.name]
        if (data := ops.constant(value)) is not None:
            return float(data.min()), float(data.max())
        if value.type.dtype == "bool":
            return 0.0, 1.0
        return value.type.real_range if value.type.dtype in ("int8", "int16") else EVERYTHING

    for op in graph.walk():
        if not op.results or isinstance(op, ops.ControlFlow | ops.Const):
            continue
        if op.result.type.dtype == "float32" and op.result.name not in found:
            low, high = bound_result(op, [of(value) for value in op.operands])
            if math.isfinite(high - low):
                found[op.result.name] = low, high
    return found


def bound_result(op: Op, operands: list[ops.Bounds]) -> ops.Bounds:
    with np.errstate(all="ignore"):
        low, high = _bound(op, operands)
    if isinstance(op, ops.Fusing) and op.clamp:
        low, high = np.clip([low, high], *op.clamp).tolist()
    return low, high


def is_loose(op: Op | None) -> bool:
    """Whether its interval is a worst case far beyond what data reaches."""
    if not isinstance(op, ops.Weighted | ops.Matmul | ops.ReduceSum):
        return False
    return not math.isfinite((op.bounds or EVERYTHING)[1])


def _span(values: Array | list[float]) -> ops.Bounds:
    return (float(np.nanmin(values)), float(np.nanmax(values))) if np.size(values) else EVERYTHING


def _bound(op: Op, operands: list[ops.Bounds]) -> ops.Bounds:
    low, high = operands[0]
    if moved := op.passed_on:
        ends = [
            end
            for v, bounds in zip(op.operands, operands, strict=True)
            for end in bounds
            if v in moved
        ]
        return _span([*ends, *([op.fill] if isinstance(op, ops.Pad) else [])])
    if isinstance(op, ops.Softmax):
        return 0.0, 1.0
    if isinstance(op, ops.ChannelAffine):
        return _span(np.outer([low, high], op.gains) + op.shifts)
    if isinstance(op, ops.LayerNorm | ops.L2Norm):
        count = math.prod(op.result.shape[axis] for axis in op.axes)
        reach = math.sqrt(count) if isinstance(op, ops.LayerNorm) else 1.0
        return -reach, reach
    if isinstance(op, ops.Pointwise):
        finite = math.isfinite(high - low)
        grid = np.linspace(low, high, _GRID) if finite else np.array([low, high])
        results = evaluate_op(op, [np.append(grid, np.clip(0, low, high))])
        return _span(results[np.isfinite(results) if finite else ~np.isnan(results)])
    if isinstance(op, ops.Binary):
        return _bound_binary(op, operands)
    if isinstance(op, ops.Weighted | ops.Matmul):
        return _bound_products(op, operands)
    if isinstance(op, ops.ReduceSum):
        count = op.operands[0].type.size // op.result.type.size
        return low * count, high * count
    keeps_range = isinstance(op, ops.Cast | ops.ReduceMean | ops.AvgPool | ops.Resize)
    return (low, high) if keeps_range else EVERYTHING


def _bound_binary(op: ops.Binary, operands: list[ops.Bounds]) -> ops.Bounds:
    if isinstance(op, ops.Div) and operands[1][0] <= 0 <= operands[1][1]:
        return EVERYTHING
    points = [[low, high, min(max(0, low), high)] for low, high in operands]
    pairs = (
        zip(points[0], points[0], strict=True) if op.lhs is op.rhs else itertools.product(*points)
    )
    results = evaluate_op(op, list(np.array(list(pairs), float).T))
    return _span(results[~np.isnan(results)])


def _bound_products(op: Op, operands: list[ops.Bounds]) -> ops.Bounds:
    x, weights, *bias = (max(-low, high) for low, high in operands)
    stored = ops.constant(op.weights) if isinstance(op, ops.Weighted) else None
    if stored is None:
        gain = weights * ops.multiply_adds(op) / op.result.type.size
    else:
        gain = float(np.abs(stored).reshape(len(stored), -1).sum(1).max())
    return -(x * gain + sum(bias)), x * gain + sum(bias)
