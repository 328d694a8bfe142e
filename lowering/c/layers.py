"""Convolutions and matrix products: the kernel that makes their sums, and its weights' layout."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ir.types import Array
from lowering.c.builder import StepBuilder
from lowering.c.elementwise import call, plus
from lowering.c.expressions import Expression, Literal, Load, load
from lowering.c.movement import indexed
from lowering.c.steps import (
    DepthwiseKernel,
    Kernel,
    Layer,
    Loop,
    RowKernel,
    TileKernel,
    WindowAxis,
    Windows,
)
from lowering.c.views import Buffer, View
from lowering.tosa.executor.reader import Operator

TILE = 4  # pixels, as in kernels/tiles.h
FEWEST_PIXELS_FOR_TILES = 3
_SUM_TYPES = {"int8": "int32", "int16": "int64", "float32": "float32"}
_MOST_CHANNELS = 64  # in a tile, whose sums then take 1 KiB
_MOST_WIDENED_BYTES = 1024  # of int4 weights at a time, if four channels' are no more
_FEWEST_INT4_WEIGHTS = 512  # fewer would save less flash than the code that widens them takes


@dataclass(frozen=True)
class Weighted:
    """A layer's operands. Weights are [channel, depth], or [batch, channel, depth]."""

    windows: Windows
    weights: View
    bias: View
    input_zero: int
    weight_zero: int


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _bytes(count: int) -> Buffer:
    return Buffer("int8", count)


def _without_input_zero(layer: Weighted, codes: Array) -> Weighted:
    """sum((x - zero) * w) is sum(x * w) - zero * sum(w), and the padding holds `zero`."""
    bias = layer.bias.values
    assert bias is not None
    folded = bias - layer.input_zero * codes.sum(1, np.int64)
    return replace(layer, bias=View.constant(folded.astype(bias.dtype)), input_zero=0)


def _stored(rows: Array) -> tuple[View, int, dict[str, Buffer]]:
    """int8 weights for flash, the channels in a tile, and where packed ones are widened."""
    count, depth = rows.shape
    if rows.size < _FEWEST_INT4_WEIGHTS or rows.min() < -8 or rows.max() > 7:
        return View.constant(np.pad(rows.ravel(), (0, 16))), min(count, _MOST_CHANNELS), {}
    channels = min(max(_MOST_WIDENED_BYTES // depth // 4 * 4, 4), count, _MOST_CHANNELS)
    blocks = np.pad(rows, ((0, -count % channels), (0, 0))).reshape(-1, channels * depth)
    halves = np.pad(blocks, ((0, 0), (0, -blocks.shape[1] % 32))).reshape(len(blocks), -1, 2, 16)
    packed = (halves[:, :, 0] & 15 | halves[:, :, 1] << 4).reshape(len(blocks), -1)
    return View.constant(packed), channels, {"widened": _bytes(2 * packed.shape[1] + 16)}


def _tile_kernel(windows: Windows, codes: Array) -> Kernel:
    rows = np.pad(codes, ((0, len(codes) % 2), (0, -windows.depth % 4)))
    weights, channels, scratch = _stored(rows)
    depth_bytes = rows.shape[1] * windows.input.buffer.itemsize
    # Helium pads its patches to whole vectors, and the other paths widen theirs to int16.
    scratch["patches"] = _bytes(TILE * max(2 * rows.shape[1], rounded_up(depth_bytes, 16)))
    scratch["staging"] = _bytes(depth_bytes)
    sums = Buffer("int32", TILE * channels)
    return TileKernel(windows, weights, TILE, channels, sums, scratch, View.constant(codes))


def row_kernel(windows: Windows, weights: View, input_zero: int, weight_zero: int) -> Kernel:
    *_, count, depth = weights.shape
    channels, scratch = min(count, _MOST_CHANNELS), dict[str, Buffer]()
    batches = weights.size // (count * depth)
    if weights.values is not None and weights.dtype == "int8" and batches == 1:
        weights, channels, scratch = _stored(weights.values.reshape(count, depth))
    if not windows.is_pointwise:
        scratch["row"] = Buffer(windows.input.dtype, depth)
    sums = Buffer(_SUM_TYPES[windows.input.dtype], channels)
    return RowKernel(windows, weights, 1, channels, sums, scratch, input_zero, weight_zero, batches)


def _bound(layer: Weighted, codes: Array) -> int:
    """On the magnitude of a sum with its bias."""
    assert layer.bias.values is not None
    reach = (1 << 8 * layer.windows.input.buffer.itemsize - 1) + abs(layer.input_zero)
    weights = np.abs(codes.astype(np.int16) - layer.weight_zero).sum(1, np.int64)
    return int((weights * reach + np.abs(layer.bias.values.astype(np.int64))).max())


def _sum_type(x: View, bound: int | None) -> str:
    """TOSA sums int16 codes in 48 bits. Where 32 are enough, every kernel is quicker."""
    return "int32" if bound is not None and bound < 2**31 else _SUM_TYPES[x.dtype]


def _emit(b: StepBuilder, op: Operator, kernel: Kernel, bias: View, bound: int | None) -> View:
    dtype, shape = op.result.dtype, (kernel.windows.pixels, op.result.shape[-1])
    if dtype == "int64" and _sum_type(kernel.windows.input, bound) == "int32":
        assert bias.values is not None
        dtype, bias = "int32", View.constant(bias.values.astype(np.int32))
    result = View.of(Buffer(dtype, math.prod(shape), bound=bound), shape)
    value: Expression = Load(kernel.sums_as(shape))
    offsets = load(bias.broadcast(shape))
    if not (isinstance(offsets, Literal) and offsets.value == 0):
        value = call("add", dtype, value, offsets)
    b.steps.append(Layer(kernel, Loop(result, value, b.name)))
    return result.reshaped(op.result.shape)


def _known_codes(layer: Weighted) -> Array | None:
    """Integer weights, if they and the bias are constants that serve every batch."""
    codes = layer.weights.values
    if codes is None or codes.ndim > 2 or codes.dtype.kind == "f" or layer.bias.values is None:
        return None
    return codes


def _dense(b: StepBuilder, op: Operator, layer: Weighted) -> View:
    codes, windows = _known_codes(layer), layer.windows
    if windows.reads_each_pixel and windows.input.can_reshape((windows.pixels, windows.depth)):
        windows = Windows.of_rows(windows.input.reshaped((windows.pixels, windows.depth)))
    bound = _bound(layer, codes) if codes is not None and codes.dtype == np.int8 else None
    if codes is not None and codes.dtype == np.int8 and not layer.weight_zero:
        layer = _without_input_zero(layer, codes)
        if windows.pixels >= FEWEST_PIXELS_FOR_TILES and _sum_type(windows.input, bound) == "int32":
            return _emit(b, op, _tile_kernel(windows, codes), layer.bias, bound)
    kernel = row_kernel(windows, b.contiguous(layer.weights), layer.input_zero, layer.weight_zero)
    return _emit(b, op, kernel, layer.bias, bound)


def _windows(b: StepBuilder, x: View, axes: list[WindowAxis], fill: int) -> Windows:
    if x.buffer.data is not None or min(x.strides) < 0 or (x.shape[-1] > 1 and x.strides[-1] != 1):
        x = b.copy(x)
    missing = 3 - len(axes)
    x = x.reshaped((x.shape[0], *[1] * missing, *x.shape[1:]))
    return Windows(x, (*[WindowAxis()] * missing, *axes), fill)


def _axes(op: Operator, kernel: tuple[int, ...]) -> list[WindowAxis]:
    pad, stride, dilation = map(op.attributes.integers, range(3))
    sizes = zip(op.result.shape[1:-1], kernel, stride, dilation, pad[::2], strict=True)
    return [WindowAxis(*each) for each in sizes]


def _zero_points(op: Operator) -> tuple[int, int]:
    input_zero, weight_zero = (int(x.values.item()) for x in op.inputs[-2:])
    return input_zero, weight_zero


def convolution(b: StepBuilder, op: Operator, x: View, weights: View, bias: View, *_: View) -> View:
    kernel, zero_points = weights.shape[1:-1], _zero_points(op)
    if op.kind == "transpose_conv2d":  # a convolution of the spread input, with a flipped kernel
        pad, stride = map(op.attributes.integers, range(2))
        sizes = zip(op.result.shape[1:3], kernel, pad[::2], stride, strict=True)
        axes = [WindowAxis(n, k, pad=k - 1 + before, spread=step) for n, k, before, step in sizes]
        weights = weights.flipped(1).flipped(2)
    else:
        axes = _axes(op, kernel)
    windows = _windows(b, x, axes, zero_points[0])
    rows = b.reshape(weights, (weights.shape[0], windows.depth))
    return _dense(b, op, Weighted(windows, rows, bias, *zero_points))


def matmul(b: StepBuilder, op: Operator, x: View, y: View, *_: View) -> View:
    weights = y.transposed((0, 2, 1))
    if weights.shape[0] == 1:
        weights = weights.reshaped(weights.shape[1:])
    windows = _windows(b, x, [WindowAxis(x.shape[1])], 0)
    bias = View.constant(np.zeros(1, op.result.dtype))
    return _dense(b, op, Weighted(windows, weights, bias, *_zero_points(op)))


def depthwise(b: StepBuilder, op: Operator, x: View, weights: View, bias: View, *_: View) -> View:
    *kernel, depth, copies = weights.shape
    count, (input_zero, weight_zero) = depth * copies, _zero_points(op)
    if copies > 1:
        x = x.reshaped((*x.shape, 1)).broadcast((*x.shape, copies))
        x = b.reshape(x, (*x.shape[:3], count))
    rows = b.reshape(weights, (math.prod(kernel), count)).transposed((1, 0))
    axes = _axes(op, tuple(kernel))
    if input_zero and (rows.values is None or bias.values is None):
        x, input_zero = b.compute("int16", x.shape, plus(load(x), -input_zero)), 0
    layer = Weighted(_windows(b, x, axes, input_zero), rows, bias, input_zero, weight_zero)
    codes, bound = _known_codes(layer), None
    if codes is not None:
        bound = _bound(layer, codes)
        layer = _without_input_zero(layer, codes.astype(np.int16) - weight_zero)
    channels = min(count, _MOST_CHANNELS)
    scratch = {"taps": Buffer("int32", layer.windows.taps), "outside": Buffer(x.dtype, count)}
    sums = Buffer(_sum_type(x, bound), TILE * channels)
    grouped = _in_eights(b, rows, weight_zero)
    made = DepthwiseKernel(layer.windows, grouped, TILE, channels, sums, scratch)
    return _emit(b, op, made, layer.bias, bound)


def _in_eights(b: StepBuilder, rows: View, zero: int) -> View:
    """Weights of [channel, tap] as kernels/depthwise.h reads them."""
    (count, taps), dtype = rows.shape, "float32" if rows.dtype == "float32" else "int16"
    paired, groups = taps - taps % 2, -(-count // 8)
    places = np.arange(groups * 8 * taps).reshape(groups, 8, taps)
    pairs = places[..., :paired].reshape(groups, 8, taps // 2, 2).swapaxes(1, 2)
    order = np.hstack([pairs.reshape(groups, -1), places[..., paired:].reshape(groups, -1)])
    order = order.ravel() % (count * taps)  # the last group is filled up with any weights
    if rows.values is not None:
        return View.constant(rows.values.ravel()[order].astype(dtype) - zero)
    moved = indexed(
        b.reshape(rows, (rows.size,)), order.shape, {0: View.constant(order.astype(np.int32))}
    )
    return b.compute(dtype, moved.shape, plus(Load(moved), -zero))
