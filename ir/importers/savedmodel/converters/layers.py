"""Convolutions, pools, normalizations and matrix products."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ir import ops
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import arithmetic, indexing, linear, ranking
from ir.importers.savedmodel.converters.context import ConversionContext, Table
from ir.importers.savedmodel.converters.elementwise import ELEMENTWISE
from ir.importers.savedmodel.source import STORED_AS
from ir.ops.base import require
from ir.ops.windows import window_counts
from ir.types import Shape

_MOST_PATCH_PIXELS = 4096


def _spatial(b: ConversionContext, sizes: Sequence[int]) -> Shape:
    """Strides, dilations or a window, without the batch and the channels."""
    if b.is_channels_first:
        sizes = (sizes[0], *sizes[2:], sizes[1])
    if (sizes[0], sizes[-1]) != (1, 1):
        raise Unsupported("its window moves over the batch or the channels")
    return tuple(sizes[1:-1])


def _padding(
    b: ConversionContext, sizes: Shape, kernel: Shape, stride: Shape, dilation: Shape
) -> ops.Padding:
    if b.attrs["padding"] == "SAME":
        return ops.same_padding(sizes, kernel, stride, dilation)
    if b.attrs["padding"] == "VALID":
        return ((0, 0),) * len(sizes)
    require(b.attrs["padding"] == "EXPLICIT", f"its padding is {b.attrs['padding']!r}")
    flat = b.attrs["explicit_paddings"]
    pairs = tuple(zip(flat[::2], flat[1::2], strict=True))
    return pairs[2:] if b.is_channels_first else pairs[1:-1]


def _window(b: ConversionContext, sizes: Shape, kernel: Shape) -> tuple[Shape, Shape, ops.Padding]:
    stride = _spatial(b, b.attrs["strides"])
    dilation = _spatial(b, b.attrs["dilations"]) if b.attrs["dilations"] else (1,) * len(stride)
    return stride, dilation, _padding(b, sizes, kernel, stride, dilation)


def _convolve(b: ConversionContext, x: Value, weights: Value) -> Value:
    """With weights in our layout. Axes before the source's batch count as more of it."""
    outer = x.shape[: x.rank - weights.rank + 1]
    x = b.channels_last(b.reshape(x, (math.prod(outer), *x.shape[len(outer) :])))
    stride, dilation, padding = _window(b, x.shape[1:-1], weights.shape[1:-1])
    conv = ops.Conv(
        stride=stride, dilation=dilation, padding=padding, groups=x.shape[-1] // weights.shape[-1]
    )
    result = b.source_layout(b.emit(conv, x, weights, linear.zero_bias(b, weights)))
    return b.reshape(result, (*outer, *result.shape[1:]))


def _conv(b: ConversionContext, x: Value, filters: Value) -> Value:
    return _convolve(b, x, b.move_axis(filters, -1, 0))


def _general_conv(b: ConversionContext, x: Value, filters: Value) -> Value:
    groups = x.shape[1 - filters.rank if b.is_channels_first else -1] // filters.shape[-2]
    require(b.attrs["groups"] in (1, groups), "its groups do not suit its filters")
    require(b.attrs["batch_dims"] == x.rank - filters.rank + 1, "its batch has other axes")
    return _conv(b, x, filters)


def _depthwise_conv(b: ConversionContext, x: Value, filters: Value) -> Value:
    height, width, channels, _ = filters.shape
    require(channels == x.shape[1 if b.is_channels_first else -1], "its filters miss channels")
    return _conv(b, x, b.reshape(filters, (height, width, 1, -1)))


def _transposed_conv(b: ConversionContext, shape: Value, filters: Value, x: Value) -> Value:
    wanted = b.integers(shape, "output shape")
    channels = filters.shape[-2]
    if len(wanted) == x.rank:
        require(wanted[0] == x.shape[0], "its output has another batch than its input")
        channels = wanted[1 if b.is_channels_first else -1]
        wanted = wanted[2:] if b.is_channels_first else wanted[1:-1]
    x, weights = b.channels_last(x), b.move_axis(filters, -2, 0)
    stride, dilation, padding = _window(b, wanted, weights.shape[1:-1])
    undone = window_counts(wanted, weights.shape[1:-1], stride, dilation, padding)
    require(undone == x.shape[1:-1], f"its output size {list(wanted)} does not suit its input")
    groups, rest = divmod(channels, weights.shape[0])
    fits = groups and not rest and not x.shape[-1] % groups and x.shape[-1] == weights.shape[-1]
    require(fits, "its filters do not suit its channels")
    size, parts = x.shape[-1] // groups, []
    for first in range(0, x.shape[-1], size):  # TOSA's transposed convolution has no groups
        part, own = (b.narrow(each, -1, first, size) for each in (x, weights))
        bias = linear.zero_bias(b, own)
        parts.append(linear.transposed_conv(b, part, own, bias, wanted, stride, dilation, padding))
    return b.source_layout(b.concat(parts, -1))


def _pool(kind: type[ops.Pool]) -> Callable[..., Value]:
    def convert(b: ConversionContext, x: Value, *window: Value) -> Value:
        given = [b.integers(each, "window") for each in window]
        kernel, stride = given or (b.attrs["ksize"], b.attrs["strides"])
        if kind is ops.MaxPool and not b.is_channels_first and kernel[-1] > 1:  # over channels
            fits = kernel == stride and math.prod(kernel) == kernel[-1]
            require(fits and not x.shape[-1] % kernel[-1], "its window does not tile the channels")
            require(b.attrs["padding"] != "EXPLICIT", "it pads, and pools over the channels")
            groups = b.reshape(x, (*x.shape[:-1], -1, kernel[-1]))
            return b.reduce(ops.ReduceMax, groups, [-1], keep_axes=False)
        x, kernel, stride = b.channels_last(x), _spatial(b, kernel), _spatial(b, stride)
        padding = _padding(b, x.shape[1:-1], kernel, stride, (1,) * len(kernel))
        return b.source_layout(linear.pool(b, kind, x, kernel, stride, padding))

    return convert


def _pool_with_indices(b: ConversionContext, x: Value) -> list[Value]:
    """An index counts the elements of one image, or with `include_batch_in_index` of all."""
    kernel, stride = _spatial(b, b.attrs["ksize"]), _spatial(b, b.attrs["strides"])
    padding = _padding(b, x.shape[1:3], kernel, stride, (1, 1))
    pool = ops.MaxPool(kernel, stride, padding)
    largest, (batch, *_, channels) = b.emit(pool, x), x.shape
    b.check_size((*largest.shape, *kernel))
    image_size = x.type.size // batch if b.attrs["include_batch_in_index"] else 0
    starts = np.arange(batch).reshape(-1, 1, 1, 1) * image_size + np.arange(channels)
    return [largest, b.add(b.mul(ranking.largest_pixels(b, pool, x), channels), starts)]


def _patches(b: ConversionContext, x: Value) -> Value:
    kernel, stride, rate = (_spatial(b, b.attrs[name]) for name in ("ksizes", "strides", "rates"))
    padding = _padding(b, x.shape[1:3], kernel, stride, rate)
    rows, columns = window_counts(x.shape[1:3], kernel, stride, rate, padding)
    x, batch = b.pad(x, [(0, 0), *padding, (0, 0)]), x.shape[0]
    if kernel == stride and rate == (1, 1):  # tiles, as a vision transformer cuts them
        x = b.slice(x, [0] * 4, (batch, rows * kernel[0], columns * kernel[1], x.shape[3]))
        tiles = b.transpose(b.reshape(x, (batch * rows, kernel[0], columns, -1)), (0, 2, 1, 3))
        return b.reshape(tiles, (batch, rows, columns, -1))
    require(math.prod(kernel) <= _MOST_PATCH_PIXELS, "its overlapping patches are too large")

    def taps(x: Value, axis: int, count: int) -> list[Value]:
        step = stride[axis - 1]
        starts = (tap * rate[axis - 1] for tap in range(kernel[axis - 1]))
        return [indexing.take_range(b, x, axis, range(s, s + count * step, step)) for s in starts]

    pixels = itertools.chain.from_iterable(taps(row, 2, columns) for row in taps(x, 1, rows))
    return b.concat(list(pixels), -1)


def _per_channel(b: ConversionContext, vector: Value, x: Value) -> Value:
    trailing = x.rank - 2 if b.is_channels_first else 0
    fits = vector.shape == (x.shape[x.rank - 1 - trailing],)
    require(fits, f"{list(vector.shape)} is not one value for each channel of {list(x.shape)}")
    return b.reshape(vector, (-1, *[1] * trailing))


def _bias_add(b: ConversionContext, x: Value, bias: Value) -> Value:
    if b.is_channels_first:  # channels last, so that it can fuse with the layer before it
        return b.source_layout(b.add(b.channels_last(x), bias))
    return b.add(x, _per_channel(b, bias, x))


def _batch_norm(
    b: ConversionContext, x: Value, gamma: Value, beta: Value, mean: Value, variance: Value
) -> list[Value]:
    epsilon, spare = b.attrs["epsilon"], len(b.source.results) - 3
    if not b.attrs["is_training"]:
        b.attrs.excuse("exponential_avg_factor")
        y = b.emit(ops.BatchNorm(epsilon), b.channels_last(x), gamma, beta, mean, variance)
        return [b.source_layout(y), mean, *[variance] * (spare + 1)]
    # On the batch's own statistics: how Keras 2 writes layer and instance norm.
    channel = 1 if b.is_channels_first else x.rank - 1
    axes = tuple(axis for axis, n in enumerate(x.shape) if axis != channel and n > 1)
    y = b.emit(ops.LayerNorm(axes, epsilon), x) if axes else b.mul(x, 0)
    y = b.add(b.mul(y, _per_channel(b, gamma, x)), _per_channel(b, beta, x))
    count, centre = x.type.size // x.shape[channel], b.reduce(ops.ReduceMean, x, axes)
    spread = b.reduce(ops.ReduceMean, arithmetic.squared_difference(b, x, centre), axes)
    seen = [b.reshape(s, [-1]) for s in (centre, b.mul(spread, count / max(count - 1, 1)))]
    if (rate := b.attrs["exponential_avg_factor"]) != 1:
        pairs = zip((mean, variance), seen, strict=True)
        seen = [b.add(b.mul(old, 1 - rate), b.mul(new, rate)) for old, new in pairs]
    return [y, *seen, *[seen[1]] * spare]


def _matmul(*flags: str) -> Callable[..., Value]:
    def convert(b: ConversionContext, *pair: Value) -> Value:
        if "Tout" in b.attrs:  # it may be wider than the operands
            pair = tuple(b.cast(x, STORED_AS[b.attrs["Tout"]]) for x in pair)
        lhs, rhs = (
            b.move_axis(x, -1, -2) if b.attrs[flag] else x
            for x, flag in zip(pair, flags, strict=True)
        )
        return linear.matmul(b, lhs, rhs)

    return convert


def _fused(layer: Callable[..., Value]) -> Callable[..., Value]:
    """Grappler's layers with a bias or batch norm and an activation, in optimized graphs."""

    def convert(b: ConversionContext, x: Value, weights: Value, *extras: Value) -> Value:
        y, rest = layer(b, x, weights), list(extras)
        b.attrs.excuse("epsilon", "leakyrelu_alpha")  # Grappler sets them whatever it fuses
        for name in b.attrs["fused_ops"]:
            if name == "BiasAdd":
                y = _bias_add(b, y, rest.pop(0))
            elif name == "FusedBatchNorm":
                normalize = ops.BatchNorm(b.attrs["epsilon"])
                y = b.source_layout(b.emit(normalize, b.channels_last(y), *rest[:4]))
            elif name == "LeakyRelu":
                y = b.emit(ops.LeakyRelu(b.attrs["leakyrelu_alpha"]), y)
            elif name in ("Elu", "Relu", "Relu6", "Sigmoid", "Tanh"):
                y = ELEMENTWISE[name](b, y)
            else:
                raise Unsupported(f"it has {name!r} fused in")
        return y

    return convert


def _local_response_norm(b: ConversionContext, x: Value) -> Value:
    settings = (b.attrs[name] for name in ("depth_radius", "bias", "alpha", "beta"))
    return arithmetic.local_response_norm(b, x, *settings)


LAYERS: Table = {
    "AvgPool": _pool(ops.AvgPool),
    "AvgPool3D": _pool(ops.AvgPool),
    "BatchMatMul": _matmul("adj_x", "adj_y"),
    "BatchMatMulV2": _matmul("adj_x", "adj_y"),
    "BatchMatMulV3": _matmul("adj_x", "adj_y"),
    "BiasAdd": _bias_add,
    "BiasAddV1": _bias_add,
    "Conv": _general_conv,
    "Conv2D": _conv,
    "Conv2DBackpropInput": _transposed_conv,
    "Conv3D": _conv,
    "Conv3DBackpropInputV2": _transposed_conv,
    "DepthwiseConv2dNative": _depthwise_conv,
    "Einsum": lambda b, *operands: linear.einsum(b, b.attrs["equation"], operands),
    "ExtractImagePatches": _patches,
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "LRN": _local_response_norm,
    "LogSoftmax": lambda b, x: b.emit(ops.LogSoftmax(), x),
    "MatMul": _matmul("transpose_a", "transpose_b"),
    "MaxPool": _pool(ops.MaxPool),
    "MaxPool3D": _pool(ops.MaxPool),
    "MaxPoolV2": _pool(ops.MaxPool),
    "MaxPoolWithArgmax": _pool_with_indices,
    "Softmax": lambda b, x: b.emit(ops.Softmax(), x),
    "_FusedConv2D": _fused(_conv),
    "_FusedMatMul": _fused(_matmul("transpose_a", "transpose_b")),
}
