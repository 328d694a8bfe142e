"""Normalizations and softmax."""

import math
from collections.abc import Callable

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import arithmetic, indexing
from ir.importers.onnx.node import Converter, Node, Table
from ir.ops.base import require

_EPSILON = 1e-5


def _batch_norm(n: Node) -> Value:
    if n.get("training_mode") or any(n.op.outputs[1:]):
        raise Unsupported("it is in training mode, so call model.eval() before the export")
    b, (x, *parameters) = n.b, n.inputs()
    channels = min(x.rank - 1, 1)
    norm = ops.BatchNorm(n.get("epsilon", _EPSILON))
    return b.move_axis(b.emit(norm, b.move_axis(x, channels, -1), *parameters), -1, channels)


def _instance_norm(n: Node) -> Value:
    """PyTorch writes a group norm so, on a view that merges a group's channels with the positions.

    Those are kept apart here, since otherwise the channels could not move last.
    """
    b, x = n.b, n.input(0)
    require(x.rank > 2, f"it takes a batch, channels and positions, not the shape {list(x.shape)}")
    image = x.op.operands[0] if isinstance(x.op, ops.Reshape) else x
    if image.rank >= x.rank and image.shape[0] == x.shape[0] and not image.shape[1] % x.shape[1]:
        return b.reshape(_normalized_groups(n, image, x.shape[1]), x.shape)
    return _normalized_groups(n, x, x.shape[1])


def _normalized_groups(n: Node, x: Value, groups: int) -> Value:
    """The gain and the shift have one value a group, or one a channel."""
    b, (batch, channels, *positions) = n.b, x.shape
    require(groups > 0 and not channels % groups, "its groups do not divide its channels")
    split = (groups,) if groups == channels else (groups, channels // groups)
    grouped = b.reshape(x, (batch, *split, *positions))
    norm = ops.LayerNorm(tuple(range(2, grouped.rank)), n.get("epsilon", _EPSILON))
    gain, shift = (
        b.broadcast_to(b.reshape(n.input(index), (groups, -1)), (groups, channels // groups))
        for index in (1, 2)
    )
    unit, spread = b.reshape(b.emit(norm, grouped), x.shape), (channels, *[1] * len(positions))
    return b.add(b.mul(unit, b.reshape(gain, spread)), b.reshape(shift, spread))


def _layer_norm(n: Node) -> list[Value]:
    b, x, epsilon = n.b, n.input(0), n.get("epsilon", _EPSILON)
    axes = tuple(range(n.axis(-1), x.rank))
    y = b.mul(b.emit(ops.LayerNorm(axes, epsilon), x), n.input(1))
    y = b.add(y, n.input(2)) if n.has(2) else y
    if not any(n.op.outputs[1:]):
        return [y]
    mean = b.reduce(ops.ReduceMean, x, axes)
    variance = b.reduce(ops.ReduceMean, arithmetic.squared_difference(b, x, mean), axes)
    return [y, mean, b.emit(ops.Rsqrt(), b.add(variance, epsilon))]


def _rms_norm(n: Node) -> Value:
    b, x, first = n.b, n.input(0), n.axis(-1)
    count = math.prod(x.shape[first:])
    norm = ops.L2Norm(tuple(range(first, x.rank)), epsilon=n.get("epsilon", _EPSILON) * count)
    return b.mul(b.emit(norm, x), b.mul(n.input(1), math.sqrt(count)))


def _lp_norm(n: Node) -> Value:
    x, axis = n.input(0), n.axis(-1)
    require(n.get("p", 2) in (1, 2), "its order is neither 1 nor 2")
    return to_unit_length(n.b, x, axis, n.get("p", 2))


def to_unit_length(b: Builder, x: Value, axis: int, order: int) -> Value:
    """By the norm of order 1 or 2. Zeros stay zeros."""
    least = float(np.finfo(np.float32).tiny)
    if order == 2:
        return b.emit(ops.L2Norm((axis,), floor=least), x)
    return b.div(x, b.clamp(b.reduce(ops.ReduceSum, b.emit(ops.Abs(), x), [axis]), least))


def _local_response_norm(n: Node) -> Value:
    b, size = n.b, n.get("size")
    if not size % 2:
        raise Unsupported("its size is even")
    numbers = n.get("bias", 1.0), n.get("alpha", 1e-4) / size, n.get("beta", 0.75)
    x = b.move_axis(n.input(0), 1, -1)
    return b.move_axis(arithmetic.local_response_norm(b, x, size // 2, *numbers), -1, 1)


def _along_axis(function: Callable[[Builder, Value], Value]) -> Converter:
    """Before opset 13, all the axes from `axis` on count as one."""

    def convert(n: Node) -> Value:
        b, x = n.b, n.input(0)
        axis = n.axis(-1 if n.opset >= 13 else 1)
        if n.opset < 13 and math.prod(x.shape[axis + 1 :]) > 1:
            return b.reshape(function(b, b.reshape(x, (*x.shape[:axis], -1))), x.shape)
        return b.move_axis(function(b, b.move_axis(x, axis, -1)), -1, axis)

    return convert


def _hardmax(b: Builder, x: Value) -> Value:
    best = b.reduce(ops.ArgMax, x, [-1], keep_axes=False)
    return indexing.one_hot(b, best, x.shape[-1], b.const(1.0), b.const(0.0), -1)


CONVERTERS: Table = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": lambda n: _normalized_groups(n, n.input(0), n.get("num_groups")),
    "Hardmax": _along_axis(_hardmax),
    "InstanceNormalization": _instance_norm,
    "LRN": _local_response_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _along_axis(lambda b, x: b.emit(ops.LogSoftmax(), x)),
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
    "Softmax": _along_axis(lambda b, x: b.emit(ops.Softmax(), x)),
}
