"""Sums of products: convolutions of every kind, and MATMUL."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ir.types import Array, Shape
from lowering.tosa.executor import tile_kernel
from lowering.tosa.executor.reader import Kernel, Operator
from lowering.tosa.executor.scaling import Scaling
from lowering.tosa.executor.tile_kernel import LANES

CONVOLUTIONS = ("conv2d", "conv3d", "depthwise_conv2d")
_MOST_FLOATS = 1 << 16  # in a matrix, for a MATMUL to convert its whole batch at once


class Windows:
    """Where a kernel lies on a sample of shape [batch, *space, channels], once that is padded."""

    def __init__(
        self,
        shape: Shape,
        kernel: Shape,
        pad: Sequence[int] = (0, 0, 0, 0),
        stride: Sequence[int] = (1, 1),
        dilation: Sequence[int] = (1, 1),
    ) -> None:
        axes = list(zip(shape[1:-1], pad[::2], pad[1::2], strict=True))
        self.kernel, self.stride, self.dilation = kernel, stride, dilation
        self.padded = (shape[0], *map(sum, axes), shape[-1])
        self._inside = (..., *(slice(before, before + n) for n, before, _ in axes), slice(None))
        spans = zip(self.padded[1:-1], kernel, stride, dilation, strict=True)
        self.positions = (shape[0], *((n - (k - 1) * d - 1) // s + 1 for n, k, s, d in spans))
        self._has_border = any(pad)

    def pad(self, x: Array, fill: float, dtype: str) -> Array:
        """Flat, and with LANES elements to spare."""
        flat = np.empty(len(x) * math.prod(self.padded) + LANES, dtype)
        if self._has_border:
            flat.fill(fill)
        flat[:-LANES].reshape(-1, *self.padded)[self._inside] = x
        return flat

    def views(self, x: Array, fill: float) -> list[Array]:
        """What each tap of the kernel sees."""
        if self._has_border:
            x = self.pad(x, fill, x.dtype.name)[:-LANES].reshape(-1, *self.padded)
        axes = list(zip(self.positions[1:], self.stride, self.dilation, strict=True))
        return [
            x[
                :,
                :,
                *(
                    slice(i * d, i * d + n * s - s + 1, s)
                    for i, (n, s, d) in zip(tap, axes, strict=True)
                ),
            ]
            for tap in np.ndindex(self.kernel)
        ]

    def offsets(self, counts: Shape, steps: Sequence[int]) -> Array:
        """The flat places of a grid over the padded sample's leading axes."""
        pitches = [math.prod(self.padded[axis + 1 :]) for axis in range(len(counts))]
        grids = (np.arange(n) * (s * p) for n, s, p in zip(counts, steps, pitches, strict=True))
        return np.ravel(reduce(np.add.outer, grids))


def _aligned_zeros(shape: Shape, dtype: str) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _in_blocks(rows: Array, dtype: str) -> Array:
    """[channel, n] as [block of channels, n, lane], flat. Zeros fill the last block."""
    whole, rest = divmod(len(rows), LANES)
    blocks = _aligned_zeros((whole + bool(rest), rows.shape[1], LANES), dtype)
    blocks[:whole] = rows[: whole * LANES].reshape(whole, LANES, rows.shape[1]).swapaxes(1, 2)
    blocks[whole:, :, :rest] = rows[whole * LANES :].T
    return blocks.reshape(-1)


def integer_sums(
    op: Operator,
    windows: Windows,
    weights: Array,
    bias: Array,
    zero_points: Sequence[int],
    is_depthwise: bool,
    scaling: Scaling | None = None,
) -> Callable[[Array], Array]:
    """`weights` is [output channel, *kernel, input channel], without the last if depthwise."""
    (input_zp, weight_zp), channels = zero_points, len(weights)
    starts = windows.offsets(windows.positions, (1, *windows.stride))
    taps = windows.offsets((1, *windows.kernel), (1, *windows.dilation))
    # A run is a stretch of a window that is contiguous in memory.
    joined = windows.kernel[-1] if windows.dilation[-1] == 1 and not is_depthwise else 1
    runs = weights.reshape(channels, len(taps) // joined, -1)
    length = runs.shape[2]
    factors = np.zeros((*runs.shape[:2], length if is_depthwise else length + length % 2), np.int16)
    factors[..., :length] = runs
    if weight_zp:
        factors[..., :length] -= weight_zp
    factors = factors.reshape(channels, -1)
    if is_depthwise:
        packed = _in_blocks(factors, "int16")
    else:
        taps = np.add.outer(taps[::joined], np.arange(0, length, 2)).ravel()
        packed = _in_blocks(factors.view(np.int32), "int32").view(np.int16)

    terms = np.zeros((channels, 5), np.int64)
    terms[:, tile_kernel.BIAS] = bias
    if input_zp:  # the border holds it too, so it adds the same to every position
        terms[:, tile_kernel.BIAS] -= input_zp * factors.sum(1, np.int32).astype(np.int64)
    is_int48, limits = bias.dtype == np.int64, (0, 0, 0)
    if scaling:
        terms[:, tile_kernel.MULTIPLIER] = scaling.multiplier
        terms[:, tile_kernel.SHIFT] = scaling.shift
        terms[:, tile_kernel.HALF] = 1 << (scaling.shift - 1)
        terms[:, tile_kernel.NUDGE] = (scaling.shift > 31) * (scaling.rounds_twice << 30)
        limits = (scaling.output_zp, scaling.low, scaling.high)
    dtype = np.dtype(scaling.dtype if scaling else bias.dtype)
    layout = (math.prod(windows.padded), channels, is_depthwise, is_int48, dtype.itemsize)
    plan = (starts, taps, packed, _in_blocks(terms, "int64"), np.array([*layout, *limits]))
    shape = (*windows.positions, channels)

    def run(x: Array) -> Array:
        out = np.empty(len(x) * math.prod(shape) + LANES, dtype)
        flat = windows.pad(x, input_zp, "int16")
        if tile_kernel.convolve(flat, *plan, len(x), out.view(np.uint8)):
            raise op.undefined()
        return out[:-LANES].reshape(-1, *shape)

    return run


def _sums(
    op: Operator, windows: Windows, weights: Array, bias: Array, scaling: Scaling | None = None
) -> Callable[[Array], Array]:
    is_depthwise = op.kind == "depthwise_conv2d"
    if op.result.dtype != "float32":
        zero_points = [x.values.item() for x in op.inputs[3:]]
        return integer_sums(op, windows, weights, bias, zero_points, is_depthwise, scaling)
    by_tap = weights.reshape(len(weights), math.prod(windows.kernel), -1).transpose(1, 2, 0).copy()

    def run(x: Array) -> Array:
        total = np.zeros((len(x), *windows.positions, len(weights)), np.float32)
        for view, factors in zip(windows.views(x, 0), by_tap, strict=True):
            total += view * factors[0] if is_depthwise else np.tensordot(view, factors, 1)
        return np.asarray(total + bias)

    return run


def _with_weights(op: Operator, prepare: Callable[[Array, Array], Kernel]) -> Kernel:
    """Constant weights are prepared once, and others for each sample that has its own."""
    weights, bias = (x.data for x in op.inputs[1:3])
    if weights is not None and bias is not None:
        prepared = prepare(weights[0], bias[0])
        return lambda x, *_: prepared(x)

    def run(x: Array, weights: Array, bias: Array, *_: Array) -> Array:
        if len(weights) == len(bias) == 1:
            return prepare(weights[0], bias[0])(x)
        samples = range(max(len(weights), len(bias)))
        own = [[each[i % len(each)] for each in (x, weights, bias)] for i in samples]
        return np.concatenate([prepare(w, b)(one[None]) for one, w, b in own])

    return run


def convolution(op: Operator, scaling: Scaling | None = None) -> Kernel:
    """With `scaling`, it gives the int8 or int16 codes that its sums are rescaled to."""
    shape, stored = op.inputs[0].shape, op.inputs[1].shape
    geometry = [op.attributes.integers(field) for field in range(3)]
    if op.kind != "depthwise_conv2d":
        windows = Windows(shape, stored[1:-1], *geometry)
        return _with_weights(op, lambda weights, bias: _sums(op, windows, weights, bias, scaling))
    *kernel, depth, copies = stored
    windows = Windows((*shape[:-1], depth * copies), tuple(kernel), *geometry)

    def prepare(weights: Array, bias: Array) -> Kernel:
        run = _sums(op, windows, weights.reshape(-1, depth * copies).T, bias, scaling)
        return run if copies == 1 else lambda x: run(x.repeat(copies, -1))

    return _with_weights(op, prepare)


def transpose_conv2d(op: Operator) -> Kernel:
    """Each input position gives a kernel's worth of sums, which overlap in the result."""
    (top, _, left, _), (down, across) = op.attributes.integers(0), op.attributes.integers(1)
    (batch, rows, columns, depth), (channels, tall, wide, _) = (x.shape for x in op.inputs[:2])
    _, height, width, _ = op.result.shape
    above, before = max(-top, 0), max(-left, 0)  # what a negative border crops
    canvas = (
        max(above + height, above + top + (rows - 1) * down + tall),
        max(before + width, before + left + (columns - 1) * across + wide),
    )

    def prepare(weights: Array, bias: Array) -> Kernel:
        taps = weights.transpose(1, 2, 0, 3).reshape(-1, 1, 1, depth)
        spread = _sums(op, Windows(op.inputs[0].shape, (1, 1)), taps, np.zeros(1, bias.dtype))

        def run(x: Array) -> Array:
            parts = spread(x).reshape(*x.shape[:-1], tall, wide, channels)
            total = np.zeros((len(x), batch, *canvas, channels), bias.dtype)
            for i, j in np.ndindex(tall, wide):
                reached = total[:, :, above + top + i :: down, before + left + j :: across]
                reached[:, :, :rows, :columns] += parts[..., i, j, :]
            return np.asarray(total[:, :, above : above + height, before : before + width] + bias)

        return run

    return _with_weights(op, prepare)


def matmul(op: Operator) -> Kernel:
    """By BLAS, in a float type that holds every partial sum exactly. float64 holds any int48."""
    x, dtype = op.inputs[0], op.result.dtype
    zero_points = [each.values.item() for each in op.inputs[2:]]
    largest = x.shape[2] * math.prod(128 + abs(zero_point) for zero_point in zero_points)
    is_small = dtype == "float32" or (x.dtype == "int8" and largest <= 2**24)
    exact = "float32" if is_small else "float64"

    def centered(codes: Array, zero_point: int) -> Array:
        values = codes.astype(exact, order="C")  # or a transposed operand can keep it off BLAS
        if zero_point:
            values -= zero_point
        return values

    def run(*operands: Array) -> Array:
        return np.asarray(np.matmul(*map(centered, operands, zero_points)), dtype)

    def matrix_by_matrix(lhs: Array, rhs: Array, *_: Array) -> Array:
        samples = max(len(lhs), len(rhs))
        result = np.empty((samples, *op.result.shape), dtype)
        for sample, index in np.ndindex(result.shape[:2]):
            result[sample, index] = run(*(each[sample % len(each), index] for each in (lhs, rhs)))
        return result

    return matrix_by_matrix if max(x.size, op.result.size) > _MOST_FLOATS * x.shape[0] else run
