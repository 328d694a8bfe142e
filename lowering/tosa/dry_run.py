"""Finds what a target cannot take before any calibration, by lowering with stand-in scales."""

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import Graph, Op, Value
from ir.types import TensorType, quantized
from lowering.targets import Target
from lowering.tosa import limits
from lowering.tosa.legalize import legalize


def check_target(graph: Graph, target: Target, scheme: str) -> None:
    """Refuses, by layer and limit, what the target cannot run of a lifted graph.

    It lowers a copy with stand-in scales, so it cannot drift from what `legalize` does.
    """
    if not target.has_floats and scheme == "float32":
        detail = f"{target.name} has no floating point. Choose the scheme int8 or int16x8."
        raise TosaqError("invalid_options", detail)
    if target.accelerator is None and not any(map(_may_pass_a_limit, graph.walk())):
        return
    trial = graph.clone()
    if scheme != "float32":
        _assume_codes(trial, "int16" if scheme == "int16x8" else "int8")
    legalize(trial, target, "auto", False)


def _may_pass_a_limit(op: Op) -> bool:
    """Spares ordinary models the trial."""
    if isinstance(op, ops.Conv | ops.TransposeConv | ops.Pool):
        kernel = op.kernel if isinstance(op, ops.Pool) else op.weights.shape[1:-1]
        extent = max(kernel) * max(getattr(op, "dilation", (1,)))
        if max(extent, *op.stride, *op.result.shape[1:-1]) > limits.MAX_KERNEL:
            return True
    large = (v.rank > limits.MAX_RANK or v.type.size > limits.MAX_BYTES // 8 for v in op.operands)
    return isinstance(op, ops.ControlFlow) or any(large)


def _assume_codes(graph: Graph, dtype: str) -> None:
    for op in list(graph.walk()):
        if isinstance(op, ops.Chain):  # what it holds ends up in a table
            stand_in = Builder(graph, op, op.layer).emit(
                ops.Tanh(), *op.operands, like=op.result.type
            )
            op.result.replace_with(stand_in)
            op.erase()
    for op in list(graph.walk()):
        if isinstance(op, ops.Weighted) and not op.weights.type.quant:
            b = Builder(graph, op, op.layer)
            weights = op.weights
            if isinstance(weights.op, ops.Const):
                weights = _zeros(b, weights, "int8")
            else:
                weights = b.emit(ops.Requantize(), weights, like=_codes(weights, "int8"))
            op.set_operands([op.x, weights, _zeros(b, op.bias, "int32")])
    for value in graph.values():
        if value.type.dtype == "float32":
            value.type = _codes(value, dtype)
            if isinstance(value.op, ops.Const):
                value.op.data = np.broadcast_to(np.ones((), dtype), value.shape)


def _codes(value: Value, dtype: str) -> TensorType:
    return quantized(value.shape, dtype, 2.0 ** -(np.iinfo(dtype).bits - 1))


def _zeros(b: Builder, like: Value, dtype: str) -> Value:
    return b.const(np.broadcast_to(np.zeros((), dtype), like.shape), _codes(like, dtype))
