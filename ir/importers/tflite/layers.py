"""Layers with weights, pools, resizing and normalizations."""

import struct
from typing import Any, Literal

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.decompositions import arithmetic, linear, resizing
from ir.importers.tflite.elementwise import clamped, finite, fused_bounds
from ir.importers.tflite.node import Converter, Node
from ir.ops.base import require
from ir.types import Array, Quantization, Shape, TensorType, quantized


def bias_for(n: Node, b: Builder, x: Value, weights: Value, index: int | None = None) -> Value:
    """Operand `index`, or zeros. LiteRT takes codes to be at the scale of input times weights."""
    given = index if index is not None and n.has(index) else None
    if not (x.type.quant and weights.type.quant):
        if given is None:
            return linear.zero_bias(b, weights)
        require(n.input(given).type.is_real, "its bias holds codes, but not its other operands")
        return b.reshape(n.input(given), [-1])
    codes = np.zeros(weights.shape[:1], "int64" if x.type.dtype == "int16" else "int32")
    if given is not None:
        codes = n.array(given, "its quantized bias is known only at run time").ravel()
        require(codes.dtype.name in ("int32", "int64"), "its bias holds no 32- or 64-bit codes")
    quant = Quantization(tuple((x.type.scale * np.array(weights.type.quant.scales)).tolist()))
    return b.const(codes, TensorType(codes.shape, codes.dtype.name, quant), f"{b.layer}.bias")


def biased(n: Node, total: Value, bias: Array) -> Value:
    """Adds a bias to a sum that has no type in the file, giving it one that covers the result."""
    if n.result_type.quant:
        reach = max(map(abs, n.result_type.real_range)) + float(np.abs(bias).max())
        total = n.retyped(total, quantized((), "int16", reach / 32767))
    return n.b.add(total, bias)


def _padding(kind: int, sizes: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> ops.Padding:
    require(len(sizes) == len(kernel) == len(stride), "its window has another rank than its input")
    require(kind in (Padding.SAME, Padding.VALID), "its padding is of no known kind")
    require(max(*stride, *dilation) < 1 << 15, "its stride or dilation is too large")
    if kind == Padding.VALID:
        return ((0, 0),) * len(stride)
    return ops.same_padding(sizes, kernel, stride, dilation)


def _steps(options: Any, axes: str) -> tuple[Shape, Shape]:
    """Strides and dilations."""
    stride = tuple(getattr(options, f"stride{axis}") for axis in axes)
    return stride, tuple(getattr(options, f"dilation{axis}Factor", 1) for axis in axes)


def _convolution(table: str, axes: str, *order: int) -> Converter:
    def convert(n: Node) -> Value:
        x, weights, options = n.input(0), n.weights(1, *order), n.options(table)
        require(x.rank and weights.type.size, "an operand has too few elements")
        stride, dilation = _steps(options, axes)
        padding = _padding(options.padding, x.shape[1:-1], weights.shape[1:-1], stride, dilation)
        n.check_size(*(size + sum(pad) for size, pad in zip(x.shape[1:], padding, strict=False)))
        groups, clamp = x.shape[-1] // weights.shape[-1], options.fusedActivationFunction
        conv = ops.Conv(stride, dilation, padding, groups, clamp=fused_bounds(clamp))
        require(table != "DepthwiseConv2D" or weights.shape[-1] == 1, "its weights have a batch")
        return n.b.emit(conv, x, weights, bias_for(n, n.b, x, weights, 2))

    return convert


def _transposed(
    n: Node, x: Value, weights: Value, bias: int, sizes: Shape, kind: int, *steps: Shape
) -> Value:
    stride, dilation = steps
    padding = _padding(kind, sizes, weights.shape[1:-1], stride, dilation)
    biases = bias_for(n, n.b, x, weights, bias)
    return linear.transposed_conv(n.b, x, weights, biases, sizes, stride, dilation, padding)


def _transposed_convolution(table: str, axes: str, *order: int) -> Converter:
    def convert(n: Node) -> Value:
        x, weights, shape, options = (
            n.input(2),
            n.weights(1, *order),
            n.integers(0),
            n.options(table),
        )
        result = _transposed(n, x, weights, 3, shape[1:-1], options.padding, *_steps(options, axes))
        require(result.shape == shape, f"it gives {list(result.shape)}, not {list(shape)}")
        assert isinstance(result.op, ops.Weighted)
        result.op.clamp = fused_bounds(options.fusedActivationFunction)
        return result

    return convert


def _mediapipe_transposed_convolution(n: Node) -> Value:
    """Its options are a C struct, in which 1 means SAME and 2 VALID."""
    x, weights, raw = n.input(0), n.weights(1, 0, 1, 2, 3), n.op.source.customOptions
    require(raw is not None and len(raw) >= 12 and x.rank == 4, "its options are missing")
    kind, across, down = struct.unpack_from("<3i", raw)
    sizes = tuple(
        size * step + (kernel - step) * (kind == 2)
        for size, step, kernel in zip(x.shape[1:3], (down, across), weights.shape[1:3], strict=True)
    )
    sizes = n.output.shape[1:3] if x.shape == n.tensor(0).shape else sizes
    return _transposed(n, x, weights, 2, sizes, kind - 1, (down, across), (1, 1))


def _fully_connected(n: Node) -> Value:
    x, options, b = n.input(0), n.options("FullyConnected"), n.b
    if options.weightsFormat:
        raise Unsupported("its weights are shuffled for one kind of CPU")
    weights = n.weights(1, 0, 1)
    require(weights.type.size, "it has no weights")
    rows = x if options.keepNumDims else b.reshape(x, (-1, weights.shape[1]))
    bias, activation = bias_for(n, b, rows, weights, 2), options.fusedActivationFunction
    if isinstance(n.entry(1), Constant) or n.known(1) is not None:
        return b.emit(ops.Dense(clamp=fused_bounds(activation)), rows, weights, bias)
    product = linear.matmul(b, b.reshape(rows, (-1, rows.shape[-1])), b.transpose(weights, (1, 0)))
    if n.has(2):
        real = ops.constant(bias)
        product = b.add(product, bias) if real is None else biased(n, product, real)
    return b.reshape(clamped(n, product, activation), (*rows.shape[:-1], -1))


def _batch_matmul(n: Node) -> Value:
    options, b, right = n.options("BatchMatMul"), n.b, n.entry(1)
    lhs = b.move_axis(n.input(0), -1, -2) if options.adjX else n.input(0)
    if isinstance(right, Constant) and right.data.itemsize == 1 and len(right.shape) == 2:
        weights = n.weights(1, *((0, 1) if options.adjY else (1, 0)))  # may have a scale a column
        return b.emit(ops.Dense(), lhs, weights, bias_for(n, b, lhs, weights))
    return linear.matmul(b, lhs, b.move_axis(n.input(1), -1, -2) if options.adjY else n.input(1))


def _pooled(n: Node, kind: type[ops.Pool], x: Value) -> Value:
    options = n.options("Pool2D")
    kernel, (stride, ones) = (options.filterHeight, options.filterWidth), _steps(options, "HW")
    padding = _padding(options.padding, x.shape[1:-1], kernel, stride, ones)
    n.check_size(*(size + sum(pad) for size, pad in zip(x.shape[1:], padding, strict=False)))
    return n.b.emit(kind(kernel, stride, padding), x)


def _pool(kind: type[ops.Pool]) -> Converter:
    return lambda n: clamped(
        n, _pooled(n, kind, n.input(0)), n.options("Pool2D").fusedActivationFunction
    )


def _l2_pool(n: Node) -> Value:
    squares = _pooled(n, ops.AvgPool, n.b.mul(*n.inputs(1) * 2))
    return clamped(n, n.b.emit(ops.Sqrt(), squares), n.options("Pool2D").fusedActivationFunction)


def _resize(table: str, mode: Literal["bilinear", "nearest"]) -> Converter:
    def convert(n: Node) -> Value:
        x, options = n.input(0), n.options(table)
        op = ops.Resize(n.integers(1), mode, options.alignCorners, options.halfPixelCenters)
        if mode == "bilinear":
            return n.b.emit(op, x)
        n.check_size(*op.infer(TensorType(x.shape)).shape)
        return resizing.nearest(n.b, op, x)

    return convert


def _softmax(n: Node) -> Value:
    finite(beta := n.options("Softmax").beta)
    require(beta > 0, "its beta is not positive")
    return n.b.emit(ops.Softmax(beta), *n.inputs(1))


def _l2_normalization(n: Node) -> Value:
    (x,) = n.inputs(1)
    unit = n.b.emit(ops.L2Norm((x.rank - 1,), floor=1e-12), x)
    return clamped(n, unit, n.options("L2Norm").fusedActivationFunction)


def _local_response_normalization(n: Node) -> Value:
    o = n.options("LocalResponseNormalization")
    finite(o.bias, o.alpha, o.beta)
    return arithmetic.local_response_norm(n.b, n.input(0), o.radius, o.bias, o.alpha, o.beta)


def _cumsum(n: Node) -> Value:
    options = n.options("Cumsum")
    return linear.cumulative_sum(n.b, n.input(0), n.integer(1), options.exclusive, options.reverse)


CONVERTERS: dict[str, Converter] = {
    "AVERAGE_POOL_2D": _pool(ops.AvgPool),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _convolution("Conv2D", "HW", 0, 1, 2, 3),
    "CONV_3D": _convolution("Conv3D", "DHW", 4, 0, 1, 2, 3),
    "CONV_3D_TRANSPOSE": _transposed_convolution("Conv3D", "DHW", 3, 0, 1, 2, 4),
    "CUMSUM": _cumsum,
    "Convolution2DTransposeBias": _mediapipe_transposed_convolution,
    "DEPTHWISE_CONV_2D": _convolution("DepthwiseConv2D", "HW", 3, 1, 2, 0),
    "FULLY_CONNECTED": _fully_connected,
    "L2_NORMALIZATION": _l2_normalization,
    "L2_POOL_2D": _l2_pool,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "LOG_SOFTMAX": lambda n: n.b.emit(ops.LogSoftmax(), *n.inputs(1)),
    "MAX_POOL_2D": _pool(ops.MaxPool),
    "RESIZE_BILINEAR": _resize("ResizeBilinear", "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": _resize("ResizeNearestNeighbor", "nearest"),
    "SOFTMAX": _softmax,
    "TRANSPOSE_CONV": _transposed_convolution("TransposeConv", "HW", 0, 1, 2, 3),
}
