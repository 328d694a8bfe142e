"""For each op, the gradients of its operands, given that of its result."""

from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from ir import ops
from ir.graph import Op
from ir.ops.movement import padded
from ir.ops.windows import windows
from ir.types import Array, Shape
from quant.measure.runner import Runner, conv_runner

Gradients = Sequence[Array | None]

# Half the width of a central difference: this share of the value, and a little more around zero.
_RELATIVE_STEP, _LEAST_STEP = 1e-2, 1e-4


class Derivatives:
    """A convolution's gradient is a convolution, which is prepared once and run on XNNPACK."""

    def __init__(self) -> None:
        self._reversed: dict[Op, Runner] = {}

    def of(self, op: Op, gradient: Array, result: Array, operands: Sequence[Array]) -> Gradients:
        if isinstance(op, ops.Fusing):
            gradient = before_clamp(op, gradient, result)
        if not isinstance(op, ops.Conv):
            return _derive(op, gradient, result, *operands)
        x, weights, _ = operands
        if op.is_dense_for(weights.shape[1:-1]):
            return _through_dense(gradient, weights)
        spread = _spread_out(op, gradient, x.shape, weights.shape[1:-1])
        runner = self._reversed.get(op) or _reversed_conv(op, spread.shape, weights)
        if isinstance(op.weights.op, ops.Const):
            self._reversed[op] = runner
        return runner.run([spread])


def before_clamp(op: ops.Fusing, gradient: Array, result: Array) -> Array:
    if op.clamp is None:
        return gradient
    return np.asarray(gradient * ((op.clamp[0] < result) & (result < op.clamp[1])))


def _spread_out(op: ops.Conv, gradient: Array, x: Shape, kernel: Shape) -> Array:
    """With zeros for the stride, and margins such that a plain window gives the input's shape."""
    reaches = [(k - 1) * d for k, d in zip(kernel, op.dilation, strict=True)]
    sizes = [n + sum(pad) + r for n, pad, r in zip(x[1:-1], op.padding, reaches, strict=True)]
    whole = np.zeros((x[0], *sizes, gradient.shape[-1]), np.float32)
    axes = zip(reaches, op.stride, gradient.shape[1:-1], strict=True)
    whole[:, *(slice(r, r + (n - 1) * s + 1, s) for r, s, n in axes)] = gradient
    kept = [slice(pad[0], size - pad[1]) for pad, size in zip(op.padding, sizes, strict=True)]
    return np.ascontiguousarray(whole[:, *kept])


def _reversed_conv(op: ops.Conv, shape: Shape, weights: Array) -> Runner:
    kernel = weights.shape[1:-1]
    flipped = np.flip(weights, tuple(range(1, weights.ndim - 1)))
    swapped = flipped.reshape(op.groups, -1, *weights.shape[1:]).swapaxes(1, -1)
    filters = swapped.reshape(-1, *kernel, len(weights) // op.groups)
    conv = ops.Conv((1,) * len(kernel), op.dilation, ((0, 0),) * len(kernel), op.groups)
    return conv_runner(conv, shape, filters)


def _through_dense(gradient: Array, weights: Array) -> Gradients:
    rows = gradient.reshape(-1, len(weights)) @ weights.reshape(len(weights), -1)
    return [rows.reshape(*gradient.shape[:-1], -1)]


def _summed_to(shape: Shape, gradient: Array) -> Array:
    """Undoes broadcasting."""
    if gradient.shape == shape:
        return gradient
    whole = (1,) * (gradient.ndim - len(shape)) + shape
    return np.asarray(gradient.sum(tuple(np.flatnonzero(np.equal(whole, 1))))).reshape(shape)


@singledispatch
def _derive(op: Op, gradient: Array, result: Array, *operands: Array) -> Gradients:
    """An op that gives ids or truth values passes no small change on."""
    return []


@_derive.register
def _elementwise(
    op: ops.Pointwise | ops.Binary, gradient: Array, result: Array, *operands: Array
) -> Gradients:
    """By central differences. A staircase counts as the line that it follows."""
    if op.gives_whole_numbers or isinstance(op, ops.Requantize | ops.FakeQuant):
        return [gradient]

    def along(index: int, x: Array) -> Array:
        step = np.abs(x) * np.float32(_RELATIVE_STEP) + np.float32(_LEAST_STEP)
        above, below = (
            op.evaluate(*operands[:index], moved, *operands[index + 1 :])
            for moved in (np.asarray(x + step), np.asarray(x - step))
        )
        slope = (above - below) / (2 * step)
        return _summed_to(x.shape, np.where(np.isfinite(slope), gradient * slope, 0))

    is_computed = [not isinstance(value.op, ops.Const) for value in op.operands]
    return [along(i, x) if is_computed[i] else None for i, x in enumerate(operands)]


@_derive.register
def _clamp(op: ops.Clamp, gradient: Array, _: Array, x: Array) -> Gradients:
    return [gradient * ((op.low < x) & (x < op.high))]


@_derive.register
def _arithmetic(op: ops.Arithmetic, gradient: Array, _: Array, lhs: Array, rhs: Array) -> Gradients:
    is_product = isinstance(op, ops.Mul)
    first = _summed_to(lhs.shape, gradient * rhs if is_product else gradient)
    if isinstance(op.rhs.op, ops.Const):
        return [first]
    second = _summed_to(rhs.shape, gradient * lhs if is_product else gradient)
    return first, -second if isinstance(op, ops.Sub) else second


@_derive.register
def _affine(op: ops.ChannelAffine, gradient: Array, _: Array, x: Array) -> Gradients:
    return [gradient * op.by_channel(op.gains).astype(np.float32)]


@_derive.register
def _select(op: ops.Select, gradient: Array, _: Array, *operands: Array) -> Gradients:
    holds, chosen, other = operands
    first, second = gradient * holds, gradient * ~holds
    return None, _summed_to(chosen.shape, first), _summed_to(other.shape, second)


@_derive.register
def _dense(op: ops.Dense, gradient: Array, _: Array, x: Array, *stored: Array) -> Gradients:
    if isinstance(op.weights.op, ops.Const):
        return _through_dense(gradient, stored[0])
    of_weights = gradient.reshape(-1, gradient.shape[-1]).T @ x.reshape(-1, x.shape[-1])
    return [*_through_dense(gradient, stored[0]), of_weights]


@_derive.register
def _transpose_conv(op: ops.TransposeConv, gradient: Array, _: Array, *xs: Array) -> Gradients:
    weights, sizes = xs[1], gradient.shape[1:3]
    inside = [slice(max(-a, 0), n - max(-b, 0)) for (a, b), n in zip(op.crop, sizes, strict=True)]
    conv = ops.Conv(op.stride, (1, 1), tuple((max(a, 0), max(b, 0)) for a, b in op.crop))
    no_bias = np.zeros(weights.shape[-1], np.float32)
    return [conv.compute(gradient[:, *inside], weights.swapaxes(0, -1), no_bias)]


@_derive.register
def _matmul(op: ops.Matmul, gradient: Array, _: Array, lhs: Array, rhs: Array) -> Gradients:
    return gradient @ rhs.swapaxes(1, 2), lhs.swapaxes(1, 2) @ gradient


@_derive.register
def _movement(op: ops.Movement, gradient: Array, _: Array, *operands: Array) -> Gradients:
    """The op moves the elements' own numbers, and so shows where each one went."""
    if isinstance(op, ops.Reshape):
        return [gradient.reshape(operands[0].shape)]
    if isinstance(op, ops.Transpose):
        return [gradient.transpose(np.argsort(op.order))]
    if isinstance(op, ops.Concat):
        return np.split(gradient, np.cumsum([x.shape[op.axis] for x in operands])[:-1], op.axis)
    if all(isinstance(value.op, ops.Const) for value in op.passed_on):
        return []
    numbered, spans, count = list(operands), {}, 1  # 0 is left for what a pad adds
    for index in [0, 2] if isinstance(op, ops.Scatter) else [0]:
        size = operands[index].size
        numbered[index] = np.arange(count, count + size).reshape(operands[index].shape)
        spans[index], count = slice(count, count + size), count + size
    places = (op.detached(fill=0) if isinstance(op, ops.Pad) else op).evaluate(*numbered)
    sums = np.bincount(places.ravel(), gradient.ravel(), count).astype(np.float32)
    return [sums[spans[i]].reshape(x.shape) if i in spans else None for i, x in enumerate(operands)]


@_derive.register
def _reduction(op: ops.Reduction, gradient: Array, result: Array, x: Array) -> Gradients:
    if op.passed_on:
        wins = x == result
        return [gradient * wins / wins.sum(op.axes, np.float32, keepdims=True)]
    share = result.size / x.size if isinstance(op, ops.ReduceMean) else 1
    return [np.broadcast_to(gradient * np.float32(share), x.shape)]


@_derive.register
def _pool(op: ops.Pool, gradient: Array, result: Array, x: Array) -> Gradients:
    margins = ((0, 0), *op.padding, (0, 0))
    whole = padded(x, margins, -np.inf)
    view = windows(whole, op.kernel, op.stride, (1, 1))
    if isinstance(op, ops.AvgPool):
        gradient = gradient / np.isfinite(view[..., :1]).sum((3, 4), np.float32)
    found, is_open = np.zeros_like(whole), np.ones(result.shape, bool)
    (rows, columns), (down, across) = result.shape[1:3], op.stride
    for i, j in np.ndindex(*op.kernel):
        share = gradient
        if isinstance(op, ops.MaxPool):  # of equal maxima, the first takes it all
            wins = is_open & (view[:, :, :, i, j] == result)
            share, is_open = gradient * wins, is_open ^ wins
        found[:, i : i + rows * down : down, j : j + columns * across : across] += share
    return [found[tuple(slice(a, a + n) for (a, _), n in zip(margins, x.shape, strict=True))]]


@_derive.register
def _resize(op: ops.Resize, gradient: Array, _: Array, x: Array) -> Gradients:
    """Along each axis it is a matrix, which resizing the identity shows."""
    for axis, (before, after) in enumerate(zip(x.shape[1:3], op.size, strict=True), start=1):
        identity = np.eye(before, dtype=np.float32).reshape(1, before, 1, before)
        matrix = op.detached(size=(after, 1)).evaluate(identity).reshape(after, before)
        gradient = np.moveaxis(np.tensordot(gradient, matrix, (axis, 0)), -1, axis)
    return [gradient]


@_derive.register
def _softmax(op: ops.Softmax, gradient: Array, result: Array, *operands: Array) -> Gradients:
    centred = gradient - np.vecdot(gradient, result)[..., None]
    centred *= result
    centred *= np.float32(op.beta)
    return [centred]


@_derive.register
def _layer_norm(op: ops.LayerNorm, gradient: Array, result: Array, x: Array) -> Gradients:
    along = result * (gradient * result).mean(op.axes, keepdims=True)
    spread = np.sqrt(x.var(op.axes, keepdims=True) + op.epsilon)
    return [(gradient - gradient.mean(op.axes, keepdims=True) - along) / spread.clip(1e-20)]


@_derive.register
def _l2_norm(op: ops.L2Norm, gradient: Array, result: Array, x: Array) -> Gradients:
    total = (x * x).sum(op.axes, keepdims=True)
    along = result * (gradient * result).sum(op.axes, keepdims=True) * (total > op.floor)
    return [(gradient - along) / np.sqrt(np.maximum(total, op.floor) + op.epsilon).clip(1e-20)]
