"""Convolutions of every kind, and dense layers."""

import math
from dataclasses import replace

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.plain import clamped
from lowering.tosa.conversions.sums import Layer, layer_of, sum_and_rescale, without_scales
from lowering.tosa.conversions.windows import fit_windows


def _convolution(b: TosaBuilder, op: ops.Conv, layer: Layer, out: TensorType) -> Value:
    kernel = layer.weights.shape[1:-1]
    extent = tuple((k - 1) * d + 1 for k, d in zip(kernel, op.dilation, strict=True))
    x, pad, stride = fit_windows(b, layer.x, extent, op.stride, op.padding)
    strides_far = max(stride) > b.target.most_stride
    if strides_far and op.groups == 1 and x.rank == 4 and isinstance(layer.weights.op, ops.Const):
        return _convolve_blocks(b, op, layer, layer.weights.op.data, out)
    dilation = tuple(d if k > 1 else 1 for k, d in zip(kernel, op.dilation, strict=True))
    is_depthwise = op.groups > 1 and layer.weights.shape[-1] == 1 and len(kernel) == 2
    kind = "depthwise_conv2d" if is_depthwise else f"conv{len(kernel)}d"
    convolve = layer.convolve(b, kind, out.shape, pad=pad, stride=stride, dilation=dilation)
    if is_depthwise:
        return sum_and_rescale(
            b, replace(layer, x=x, weights=without_scales(b, layer.weights)), convolve, out
        )
    if op.groups == 1:
        return sum_and_rescale(b, replace(layer, x=x), convolve, out)
    weights, bias, parts = without_scales(b, layer.weights), without_scales(b, layer.bias), []
    depth, width = weights.shape[-1], weights.shape[0] // op.groups
    for group in range(op.groups):
        first = group * width
        part = Layer(
            b.narrow(x, -1, group * depth, depth),
            b.narrow(weights, 0, first, width),
            b.narrow(bias, 0, first, width),
            layer.weight_zp,
            layer.factors[first : first + width] if len(layer.factors) > 1 else layer.factors,
        )
        parts.append(sum_and_rescale(b, part, convolve, out))
    return b.concat(parts, -1)


def _convolve_blocks(
    b: TosaBuilder, op: ops.Conv, layer: Layer, codes: Array, out: TensorType
) -> Value:
    """With each block of a stride's size moved into the channels, the stride becomes 1."""
    (down, across), (outputs, *kernel, depth) = op.stride, codes.shape
    tall, wide = (
        (k - 1) * d // s + 1 for k, d, s in zip(kernel, op.dilation, op.stride, strict=True)
    )
    spread = np.full((outputs, tall * down, wide * across, depth), layer.weight_zp, np.int8)
    spread[:, :: op.dilation[0], :: op.dilation[1]][:, : kernel[0], : kernel[1]] = codes
    blocks = spread.reshape(outputs, tall, down, wide, -1).swapaxes(2, 3)

    batch, rows, columns = out.shape[0], out.shape[1] + tall - 1, out.shape[2] + wide - 1
    size = (batch, rows * down, columns * across, depth)
    axes = zip(op.padding, size[1:3], layer.x.shape[1:3], strict=True)
    padding = [(before, max(wanted - before - has, 0)) for (before, _), wanted, has in axes]
    x = b.slice(b.pad(layer.x, [(0, 0), *padding, (0, 0)]), (0, 0, 0, 0), size)
    x = b.transpose(b.reshape(x, (batch * rows, down, columns, -1)), (0, 2, 1, 3))
    x, weights = b.reshape(x, (batch, rows, columns, -1)), blocks.reshape(outputs, tall, wide, -1)
    stepwise = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)))
    return _convolution(b, stepwise, replace(layer, x=x, weights=b.const(weights)), out)


def conv(b: TosaBuilder, op: ops.Conv, xs: Operands, out: TensorType) -> Value:
    return clamped(b, _convolution(b, op, layer_of(b, xs, out), out), op.clamp)


def dense(b: TosaBuilder, op: ops.Dense, xs: Operands, out: TensorType) -> Value:
    layer = layer_of(b, xs, out)
    *outer, columns, depth = (1, *layer.x.shape)
    x = b.reshape(layer.x, (1, math.prod(outer), columns, depth))
    weights = b.reshape(without_scales(b, layer.weights), (-1, 1, 1, depth))
    convolve = layer.convolve(b, "conv2d", x.shape, pad=(0,) * 4, stride=(1, 1), dilation=(1, 1))
    result = sum_and_rescale(b, replace(layer, x=x, weights=weights), convolve, out)
    return b.reshape(clamped(b, result, op.clamp), out.shape)


def transpose_conv(b: TosaBuilder, op: ops.TransposeConv, xs: Operands, out: TensorType) -> Value:
    layer = layer_of(b, xs, out)
    if b.target.splits_transposed_convs and isinstance(layer.weights.op, ops.Const):
        return _convolve_by_phase(b, op, layer, layer.weights.op.data, out)
    kernel = layer.weights.shape[1:3]
    # TOSA crops less than a kernel's size; a slice takes the rest.
    crop = [[min(n, k - 1) for n in pair] for pair, k in zip(op.crop, kernel, strict=True)]
    shape = ops.TransposeConv(op.stride, tuple((i, j) for i, j in crop)).positions(
        layer.x.shape, layer.weights.shape
    )
    out_pad = tuple(-n for pair in crop for n in pair)
    convolve = layer.convolve(b, "transpose_conv2d", (*shape, 0), out_pad=out_pad, stride=op.stride)
    result = clamped(b, sum_and_rescale(b, layer, convolve, out), op.clamp)
    top, left = (wanted[0] - done[0] for wanted, done in zip(op.crop, crop, strict=True))
    return b.slice(result, (0, top, left, 0), out.shape)


def _convolve_by_phase(
    b: TosaBuilder, op: ops.TransposeConv, layer: Layer, codes: Array, out: TensorType
) -> Value:
    """Each place within a stride is an ordinary convolution. Their results then interleave.

    The places along a row are channels of one convolution. Those of the next row follow when their
    results are joined side by side, so nothing has to be transposed.
    """
    (down, across), (outputs, tall, wide, depth) = op.stride, codes.shape
    filler = ((0, 0), (0, -tall % down), (0, -wide % across), (0, 0))
    codes = np.pad(codes, filler, constant_values=layer.weight_zp)
    tall, wide = codes.shape[1] // down, codes.shape[2] // across
    phases = codes.reshape(outputs, tall, down, wide, across, depth)[:, ::-1, :, ::-1]
    by_row = phases.transpose(2, 4, 0, 1, 3, 5).reshape(down, -1, tall, wide, depth)
    bias = np.tile(layer.bias_codes, across)
    factors = np.tile(layer.factors, across if len(layer.factors) > 1 else 1)
    stored = b.const(bias, TensorType(bias.shape, layer.bias.type.dtype))
    layers = [Layer(layer.x, b.const(each), stored, layer.weight_zp, factors) for each in by_row]

    padding, starts = [], []
    axes = zip((tall, wide), op.stride, op.crop, layer.x.shape[1:3], out.shape[1:3], strict=True)
    for taps, step, (crop, _), length, wanted in axes:
        # The first and the last stride that the cropped result reaches into.
        first, last = min(crop // step, taps - 1), (crop + wanted - 1) // step
        padding.append((taps - 1 - first, max(last - (length - 1), 0)))
        starts.append(crop - first * step)
    conv = ops.Conv((1, 1), (1, 1), tuple(padding))
    batch, rows, columns = conv.positions(layer.x.shape, by_row.shape[1:])
    part = out.with_shape((batch, rows, columns, len(bias)))
    parts = [clamped(b, _convolution(b, conv, each, part), op.clamp) for each in layers]
    result = b.reshape(b.concat(parts, 2), (batch, rows * down, -1, outputs))
    return b.slice(result, (0, *starts, 0), out.shape)
