"""Pools and resizing, whose kernels keep their input's type."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.ops.windows import window_counts
from ir.types import Shape, TensorType, quantized
from lowering.tflite import codes
from lowering.tflite.builder import LiteBuilder, Tensor, Tensors, constant
from lowering.tflite.codes import requantize


def padding_mode(
    sizes: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: ops.Padding
) -> int | None:
    """VALID or SAME, if one of them places the same windows as this padding."""

    def placing(pairs: ops.Padding) -> tuple[list[int], Shape]:
        counts = window_counts(sizes, kernel, stride, dilation, pairs)
        return [before for before, _ in pairs], counts

    extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    fits = all(extent <= size for extent, size in zip(extents, sizes, strict=True))
    if fits and placing(padding) == placing(((0, 0), (0, 0))):
        return int(schema.Padding.VALID)
    if placing(padding) == placing(ops.same_padding(sizes, kernel, stride, dilation)):
        return int(schema.Padding.SAME)
    return None


def _mode_of(op: ops.Pool, x: Tensor) -> int | None:
    return padding_mode(x.shape[1:3], op.kernel, op.stride, (1, 1), op.padding)


def _pool(b: LiteBuilder, op: ops.Pool, x: Tensor, mode: int, shape: Shape) -> Tensor:
    kind = "MAX_POOL_2D" if isinstance(op, ops.MaxPool) else "AVERAGE_POOL_2D"
    options = schema.Pool2DOptionsT(mode, *op.stride[::-1], *op.kernel[::-1])
    return b.call(kind, [x], x.type.with_shape(shape), options)


def max_pool(b: LiteBuilder, op: ops.MaxPool, xs: Tensors, out: TensorType) -> Tensor:
    (x,) = xs
    if op.kernel == (1, 1):  # XNNPACK takes no such pool
        for axis, step in enumerate(op.stride, start=1):
            x = b.narrow(x, axis, 0, out.shape[axis], step)
        return requantize(b, x, out)
    if (mode := _mode_of(op, x)) is None:
        x, mode = b.pad(x, [(0, 0), *op.padding, (0, 0)], -math.inf), schema.Padding.VALID
    return requantize(b, _pool(b, op, x, mode, out.shape), out)


def avg_pool(b: LiteBuilder, op: ops.AvgPool, xs: Tensors, out: TensorType) -> Tensor:
    """An average is finer than its input, which MEAN and a convolution can keep, but no pool."""
    (x,) = xs
    mode = _mode_of(op, x)
    if mode is not None and codes.same_grid(x.type, out):
        return _pool(b, op, x, mode, out.shape)
    if mode == schema.Padding.VALID and op.kernel == x.shape[1:3]:
        return b.emit(ops.ReduceMean((1, 2)), x, like=out)
    if mode == schema.Padding.VALID:
        return _average_with_zeros(b, op, x, out)
    if mode is not None:
        return requantize(b, _pool(b, op, codes.widen(b, x), mode, out.shape), out)
    # The zeros of the padding are counted at first, so windows at the edge are then scaled up.
    inside = ops.Pad(((0, 0), *op.padding, (0, 0))).evaluate(np.ones((1, *x.shape[1:3], 1)))
    gains = 1 / ops.AvgPool(op.kernel, op.stride, ((0, 0), (0, 0))).evaluate(inside)
    type = codes.holding("int16", 0, gains.max())
    diluted = _average_with_zeros(b, op, x, codes.wide(out))
    return b.emit(ops.Mul(), diluted, constant(type.encode(gains), type), like=out)


def _average_with_zeros(b: LiteBuilder, op: ops.AvgPool, x: Tensor, out: TensorType) -> Tensor:
    channels, share = x.shape[-1], 1 / math.prod(op.kernel)
    weights = constant(np.ones((channels, *op.kernel, 1)), quantized((), "int8", share))
    bias = constant(np.zeros(channels), quantized((), "int32", share * x.type.scale))
    return b.emit(ops.Conv(op.stride, (1, 1), op.padding, channels), x, weights, bias, like=out)


def resize(b: LiteBuilder, op: ops.Resize, xs: Tensors, out: TensorType) -> Tensor:
    """An int8 result keeps its input's type, since a second rounding could only add noise."""
    (x,) = xs
    if op.mode == "nearest":
        options = schema.ResizeNearestNeighborOptionsT(op.align_corners, op.half_pixel)
        inputs = [requantize(b, x, out), constant(op.size)]
        return b.call("RESIZE_NEAREST_NEIGHBOR", inputs, out, options)
    if op.align_corners and op.half_pixel:
        return _blend_neighbours(b, op, x, out)
    if "int16" in (x.dtype, out.dtype):  # TFLite Micro has no such kernel, and LiteRT's is coarse
        return _blend_neighbours(b, op, x, out)
    options = schema.ResizeBilinearOptionsT(op.align_corners, op.half_pixel)
    return b.call("RESIZE_BILINEAR", [x, constant(op.size)], x.type.with_shape(out.shape), options)


def _blend_neighbours(b: LiteBuilder, op: ops.Resize, x: Tensor, out: TensorType) -> Tensor:
    """Bilinear resizing as a product with a constant matrix along each axis."""
    x = codes.widen(b, x)
    shares = quantized((), "int16", 2.0**-14)
    for after in op.size[::-1]:  # each turn resizes the width, and swaps it with the height
        batch, rows, before, channels = x.shape
        unit = np.eye(before).reshape(1, 1, before, before)
        matrix = op.detached(size=(1, after)).evaluate(unit)[0]
        inputs = [
            constant(shares.encode(matrix), shares),
            b.reshape(x, (batch * rows, *x.shape[2:])),
        ]
        type = x.type.with_shape((batch * rows, after, channels))
        x = b.call("BATCH_MATMUL", inputs, type, schema.BatchMatMulOptionsT())
        x = b.transpose(b.reshape(x, (batch, rows, after, channels)), (0, 2, 1, 3))
    return requantize(b, x, out)
