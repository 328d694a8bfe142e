"""Convolutions, dense layers and matrix products: int8 weights, and one dtype in and out."""

import math
from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.errors import Unsupported
from ir.types import Array, Quantization, Shape, TensorType, quantized
from lowering.tflite import codes
from lowering.tflite.builder import LiteBuilder, Tensor, Tensors, constant
from lowering.tflite.codes import reach, requantize
from lowering.tflite.conversions.windows import padding_mode

_MOST_GAIN = 64  # from a sum to the result; XNNPACK and the int16 kernels fail at 128 to 256
_BIAS_ROOM = 2**31 - 1


@dataclass(frozen=True)
class _Layer:
    """Operands as the kernels take them, and the type that those compute in."""

    x: Tensor
    weights: Tensor
    bias: Tensor
    work: TensorType

    @property
    def bias_type(self) -> int:
        """For the options. Unless they say otherwise, an int16 layer has int64 biases."""
        is_unusual = (self.x.dtype, self.bias.dtype) == ("int16", "int32")
        return int(schema.TensorType.INT32) if is_unusual else 0


def _symmetric(b: LiteBuilder, weights: Tensor) -> Tensor:
    """The int8 kernels ignore a zero point of the weights, which a uint8 file has."""
    type = weights.type
    assert type.quant is not None
    if type.dtype == "int8" and not type.zero_point:
        return weights
    if weights.data is None:
        return requantize(b, weights, quantized((), "int8", type.scale * reach(type) / 127))
    # A channel whose steps fit keeps them exactly. Any other is rounded again, to a coarser step.
    steps = weights.data.reshape(type.shape[0], -1).astype(np.float32) - type.zero_point
    growth = np.maximum(np.abs(steps).max(1) / 127, 1)
    quant = Quantization(tuple((growth * type.quant.scales).tolist()))
    stored = np.rint(steps / growth[:, None]).reshape(type.shape)
    return constant(stored, TensorType((), "int8", quant), weights.name)


def _layer(b: LiteBuilder, op: ops.Weighted, xs: Tensors, out: TensorType, sums: str) -> _Layer:
    """`sums` is the narrowest dtype that this op's int16 kernel can sum in."""
    x, weights, bias = xs[0], _symmetric(b, xs[1]), xs[2]
    if bias.data is None:
        raise Unsupported("its bias is not a constant")
    assert xs[1].type.quant and weights.type.quant
    # The stored biases count steps of the planned input, which may not be the one that came.
    planned = op.x.type if op.operands else x.type
    gains = np.divide(xs[1].type.quant.scales, weights.type.quant.scales) * planned.scale
    if x.dtype == "int8" and np.abs(bias.data * gains / x.type.scale).max() > _BIAS_ROOM:
        x = requantize(b, x, planned)
    biases = np.rint(bias.data * (gains / x.type.scale))
    scales = np.array(weights.type.quant.scales, np.float32) * np.float32(x.type.scale)
    dtype, work = "int32", out
    if "int16" in (x.dtype, out.dtype):
        if _largest_sum(x, weights, biases) > _BIAS_ROOM or sums == "int64":
            dtype = "int64"
        x, work = requantize(b, x, quantized((), "int16", x.type.scale)), codes.wide(out)
    bias = constant(biases, TensorType((), dtype, Quantization(tuple(scales.tolist()))), bias.name)
    return _Layer(x, weights, bias, codes.at_least(work, float(scales.max()) / _MOST_GAIN))


def _largest_sum(x: Tensor, weights: Tensor, biases: Array) -> float:
    """Where it fits int32, LiteRT has a fast int16 kernel."""
    if weights.data is None:
        return math.inf
    sizes = np.abs(weights.data.reshape(len(biases), -1), dtype=np.int16).sum(1, np.int64)
    return float((sizes * reach(x.type) + np.abs(biases)).max())


def dense(b: LiteBuilder, op: ops.Dense, xs: Tensors, out: TensorType) -> Tensor:
    """As a 1x1 convolution, on which LiteRT and Micro agree. FULLY_CONNECTED rounds otherwise."""
    layer = _layer(b, op, xs, out, "int32")
    *outer, columns, depth = (1, *layer.x.shape)
    x = b.reshape(layer.x, (1, math.prod(outer), columns, depth))
    weights = b.reshape(layer.weights, (out.shape[-1], 1, 1, depth))
    conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), clamp=op.clamp)
    return b.reshape(_convolve(b, conv, replace(layer, x=x, weights=weights), out), out.shape)


def conv(b: LiteBuilder, op: ops.Conv, xs: Tensors, out: TensorType) -> Tensor:
    may_be_depthwise = op.groups > 1 and xs[1].shape[-1] == 1
    layer = _layer(b, op, xs, out, "int64" if may_be_depthwise else "int32")
    if out.rank == 4:
        return _convolve(b, op, layer, out)
    return b.reshape(_convolve(b, *_without_depth(b, op, layer, out.shape[1]), out), out.shape)


def _convolve(b: LiteBuilder, op: ops.Conv, layer: _Layer, out: TensorType) -> Tensor:
    x, weights = layer.x, layer.weights
    if op.groups > 1 and weights.shape[-1] > 1 and x.dtype == "int16":
        return _group_by_group(b, op, layer, out)
    work = layer.work.with_shape((*op.positions(x.shape, weights.shape), weights.shape[0]))
    mode = padding_mode(x.shape[1:3], weights.shape[1:3], op.stride, op.dilation, op.padding)
    if _strides_along_one_row(op, x, weights):
        x, mode = _exactly_covered(b, op, x, weights.shape[2], work.shape[2]), schema.Padding.VALID
    elif mode is None:
        x, mode = b.pad(x, [(0, 0), *op.padding, (0, 0)]), schema.Padding.VALID
    if op.groups > 1 and weights.shape[-1] == 1:
        kind, multiplier = "DEPTHWISE_CONV_2D", weights.shape[0] // op.groups
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier)
        weights = b.transpose(weights, (3, 1, 2, 0))
        weights = weights if weights.data is None else replace(weights, axis=3)
    else:
        kind, options = "CONV_2D", schema.Conv2DOptionsT(quantizedBiasType=layer.bias_type)
    options.padding, (options.strideH, options.strideW) = mode, op.stride
    options.dilationHFactor, options.dilationWFactor = op.dilation

    def compute(activation: int) -> Tensor:
        options.fusedActivationFunction = activation
        return b.call(kind, [x, weights, layer.bias], work, options)

    return codes.fused(b, compute, work, out, op.clamp)


def _strides_along_one_row(op: ops.Conv, x: Tensor, weights: Tensor) -> bool:
    """CMSIS-NN has a kernel for these on Helium, which misplaces padding and columns left over."""
    is_one_row = x.shape[1] == weights.shape[1] == 1 < weights.shape[2]
    is_plain = x.dtype == "int8" and op.groups == op.dilation[1] == 1
    return is_one_row and is_plain and op.stride[1] > 1


def _exactly_covered(b: LiteBuilder, op: ops.Conv, x: Tensor, taps: int, windows: int) -> Tensor:
    """Padded and cut, so that the last window ends at the last column."""
    columns, before = (windows - 1) * op.stride[1] + taps, op.padding[1][0]
    after = max(columns - before - x.shape[2], 0)
    return b.narrow(b.pad(x, [(0, 0), op.padding[0], (before, after), (0, 0)]), 2, 0, columns)


def _group_by_group(b: LiteBuilder, op: ops.Conv, layer: _Layer, out: TensorType) -> Tensor:
    """CMSIS-NN's int16 convolution ignores groups."""
    filters, depth = layer.weights.shape[0] // op.groups, layer.weights.shape[-1]
    parts = []
    for group in range(op.groups):
        x = b.narrow(layer.x, 3, group * depth, depth)
        weights, bias = (_rows(b, t, group * filters, filters) for t in (layer.weights, layer.bias))
        parts.append(_convolve(b, replace(op, groups=1), _Layer(x, weights, bias, layer.work), out))
    return b.concat(parts, 3)


def _rows(b: LiteBuilder, x: Tensor, start: int, count: int) -> Tensor:
    """Some output channels of weights or biases, with their scales."""
    quant = x.type.quant
    if x.data is None or quant is None:
        return b.narrow(x, 0, start, count)
    scales = quant.scales[start : start + count] if len(quant.scales) > 1 else quant.scales
    type = TensorType((), x.dtype, Quantization(scales))
    return constant(x.data[start : start + count], type, x.name)


def _without_depth(
    b: LiteBuilder, op: ops.Conv, layer: _Layer, depth: int
) -> tuple[ops.Conv, _Layer]:
    """CONV_3D is float only, so the taps along the depth move into the channels."""
    outputs, taps, tall, wide, channels = layer.weights.shape
    x = b.pad(layer.x, [(0, 0), op.padding[0], (0, 0), (0, 0), (0, 0)])
    batch, _, rows, columns, _ = x.shape
    parts = [b.narrow(x, 1, tap * op.dilation[0], depth, op.stride[0]) for tap in range(taps)]
    groups = (batch * depth * rows * columns * op.groups, channels)
    x = b.concat([b.reshape(part, groups) for part in parts], 1)
    x = b.reshape(x, (batch * depth, rows, columns, op.groups * taps * channels))
    weights = b.transpose(layer.weights, (0, 2, 3, 1, 4))
    weights = b.reshape(weights, (outputs, tall, wide, taps * channels))
    flat = ops.Conv(op.stride[1:], op.dilation[1:], op.padding[1:], op.groups, clamp=op.clamp)
    return flat, replace(layer, x=x, weights=weights)


def transpose_conv(b: LiteBuilder, op: ops.TransposeConv, xs: Tensors, out: TensorType) -> Tensor:
    """CMSIS-NN drops its fused activation, and crops rows only in whole strides."""
    layer = _layer(b, op, xs, out, "int64")
    x, weights, sizes = layer.x, _at_least_a_stride(b, layer.weights, op.stride), out.shape[1:3]
    inputs_for_same = tuple(n / stride for n, stride in zip(sizes, op.stride, strict=True))
    is_same = op.crop == ops.same_padding(sizes, weights.shape[1:3], op.stride, (1, 1))
    if is_same and inputs_for_same == x.shape[1:3] and op.crop[0][0] % op.stride[0] == 0:
        mode, shape, start = schema.Padding.SAME, out.shape, [0, 0]
    else:  # compute all of it, with zeros around the input where a border is added; then crop
        axes = list(zip(op.crop, op.stride, strict=True))
        zeros = [(-(min(lo, 0) // step), -(min(hi, 0) // step)) for (lo, hi), step in axes]
        start = [lo + n * step for ((lo, _), step), (n, _) in zip(axes, zeros, strict=True)]
        x, mode = b.pad(x, [(0, 0), *zeros, (0, 0)]), schema.Padding.VALID
        whole = ops.TransposeConv(op.stride, ((0, 0), (0, 0)))
        shape = (*whole.positions(x.shape, weights.shape), out.shape[-1])
    options = schema.TransposeConvOptionsT(mode, *op.stride[::-1])
    inputs = [constant(shape), weights, x, layer.bias]
    result = b.call("TRANSPOSE_CONV", inputs, layer.work.with_shape(shape), options)
    result = requantize(b, b.slice(result, (0, *start, 0), out.shape), out)
    return codes.clamp(b, result, op.clamp) if op.clamp else result


def _at_least_a_stride(b: LiteBuilder, weights: Tensor, stride: Shape) -> Tensor:
    """CMSIS-NN writes a whole stride for each input, which would pass the end of the result."""
    spare = [
        (0, max(step - taps, 0)) for step, taps in zip(stride, weights.shape[1:3], strict=True)
    ]
    padding = [(0, 0), *spare, (0, 0)]
    if weights.data is None:
        return b.pad(weights, padding)
    return constant(np.pad(weights.data, padding), weights.type, weights.name)


def matmul(b: LiteBuilder, op: ops.Matmul, xs: Tensors, out: TensorType) -> Tensor:
    (x, y), work = codes.in_one_dtype(b, xs, out)
    work = codes.at_least(work, x.type.scale * y.type.scale / _MOST_GAIN)
    return requantize(b, b.call("BATCH_MATMUL", [x, y], work, schema.BatchMatMulOptionsT()), out)
