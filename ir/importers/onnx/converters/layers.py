"""Convolutions and matrix products. ONNX has channels first, so transposes go around ours."""

from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.builder import Builder, ints
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.decompositions import layout, linear
from ir.importers.onnx.node import Node, Table
from ir.ops.base import require
from ir.types import Shape


def channels_last(b: Builder, x: Value) -> Value:
    """A sequence becomes an image of one row."""
    require(x.rank > 2, f"it takes a batch, channels and positions, not the shape {list(x.shape)}")
    x = b.move_axis(x, 1, -1)
    return b.reshape(x, (x.shape[0], 1, *x.shape[1:])) if x.rank == 3 else x


def channels_first(b: Builder, x: Value, rank: int) -> Value:
    return b.move_axis(layout.squeeze(b, x, [1]) if rank == 3 else x, -1, 1)


@dataclass(frozen=True)
class Window:
    """Along the axes of `channels_last`'s result."""

    sizes: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: ops.Padding

    @classmethod
    def of(cls, n: Node, kernel: Shape) -> "Window":
        sizes, count = n.shape(0)[2:], len(kernel)
        stride, dilation = (ints(n.get(name) or [1] * count) for name in ("strides", "dilations"))
        pads = ints(n.get("pads") or [0] * 2 * count)
        is_sound = len(sizes) == count == len(stride) == len(dilation) == len(pads) / 2
        require(is_sound and count, "its window has another rank than its input")
        require(min(*kernel, *stride, *dilation) > 0, "its window or stride is not positive")
        padding = tuple(zip(pads[:count], pads[count:], strict=True))
        if (mode := pad_mode(n)) != "NOTSET":
            same = ops.same_padding(sizes, kernel, stride, dilation)
            lower = tuple((after, before) for before, after in same)
            padding = {"SAME_UPPER": same, "SAME_LOWER": lower}.get(mode, ((0, 0),) * count)
        n.check_size(*(size + sum(pair) for size, pair in zip(sizes, padding, strict=True)))
        if count == 1:
            return cls((1, *sizes), (1, *kernel), (1, *stride), (1, *dilation), ((0, 0), *padding))
        return cls(sizes, kernel, stride, dilation, padding)

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))


def pad_mode(n: Node) -> str:
    """Some exporters write an empty one."""
    return n.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", "") or "NOTSET"


def _filters(n: Node, outputs: int, inputs: int) -> Value:
    """As [output, *kernel, input], given the file's axes for those two."""
    rank = len(n.shape(1))
    if rank > 5:
        raise Unsupported("TOSA convolves over at most three axes")
    kernel = (None, 2) if rank == 3 else range(2, rank)
    return n.weights(1, outputs, *kernel, inputs)


def _bias(n: Node, weights: Value) -> Value:
    return _real_constant(n, 2) if n.has(2) else linear.zero_bias(n.b, weights)


def _real_constant(n: Node, index: int) -> Value:
    """A bias gets its codes back later, from the scales of its layer's input and weights."""
    held = n.tensor(index).held
    return held.widened.emit(n.b) if isinstance(held, Constant) else n.input(index)


def conv(n: Node) -> Value:
    b, x, weights = n.b, n.input(0), _filters(n, 0, 1)
    window = Window.of(n, n.shape(1)[2:])
    layer = ops.Conv(window.stride, window.dilation, window.padding, n.get("group", 1))
    return channels_first(b, b.emit(layer, channels_last(b, x), weights, _bias(n, weights)), x.rank)


def _crop(n: Node, window: Window) -> ops.Padding:
    """What goes from each edge of the full result. A negative amount adds a border."""
    count, rows = len(n.shape(1)) - 2, len(window.sizes)
    extra = (0, *(n.get("output_padding") or [0] * count))[-rows:]
    wanted = (1, *n.get("output_shape")[-count:])[-rows:] if n.get("output_shape") else None
    if wanted is None and pad_mode(n).startswith("SAME"):
        wanted = tuple(size * step for size, step in zip(window.sizes, window.stride, strict=True))
    crop = []
    for axis, (before, after) in enumerate(window.padding):
        if wanted is not None:
            full = (window.sizes[axis] - 1) * window.stride[axis] + window.spans[axis] + extra[axis]
            total = full - wanted[axis]
            before = max(total // 2 if pad_mode(n) == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crop.append((before, after - extra[axis]))
    return tuple(crop)


def _conv_transpose(n: Node) -> Value:
    b, x, groups = n.b, channels_last(n.b, n.input(0)), n.get("group", 1)
    window, weights = Window.of(n, n.shape(1)[2:]), _filters(n, 1, 0)
    crop, ones = _crop(n, window), (1,) * len(window.kernel)
    if groups == 1 and x.rank == 4 and window.stride != ones:
        weights = layout.dilate(b, weights, (1, *window.dilation, 1))
        y = b.emit(ops.TransposeConv(window.stride, crop), x, weights, _bias(n, weights))
        return channels_first(b, y, len(n.shape(0)))
    # Otherwise it is a convolution, with the kernel mirrored, of the input spread out with zeros.
    require(groups > 0 and not x.shape[-1] % groups, "its groups do not divide its channels")
    grouped = b.reshape(weights, (weights.shape[0], -1, groups, x.shape[-1] // groups))
    mirrored = b.transpose(layout.reverse(b, grouped, [1]), (2, 0, 1, 3))
    weights = b.reshape(mirrored, (-1, *window.kernel, grouped.shape[-1]))
    edges = [(k - 1 - lo, k - 1 - hi) for k, (lo, hi) in zip(window.spans, crop, strict=True)]
    x = layout.dilate(b, x, (1, *window.stride, 1))
    for axis, (before, after) in enumerate(edges, start=1):
        x = b.narrow(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    padding = tuple((max(before, 0), max(after, 0)) for before, after in edges)
    y = b.emit(ops.Conv(ones, window.dilation, padding, groups), x, weights, _bias(n, weights))
    return channels_first(b, y, len(n.shape(0)))


def _holds_weights(n: Node, index: int) -> bool:
    tensor = n.tensor(index)
    return (
        isinstance(tensor.held, Constant) and tensor.dtype == "float32" and len(tensor.shape) == 2
    )


def matmul(n: Node) -> Value:
    b, lhs = n.b, n.input(0)
    if _holds_weights(n, 1):
        weights = n.weights(1, 1, 0)
        return b.emit(ops.Dense(), lhs, weights, linear.zero_bias(b, weights))
    rhs = n.input(1)
    rows = b.reshape(lhs, (1, -1)) if lhs.rank == 1 else lhs
    product = linear.matmul(b, rows, b.reshape(rhs, (-1, 1)) if rhs.rank == 1 else rhs)
    added = [axis for axis, x in ((-2, lhs), (-1, rhs)) if x.rank == 1]
    return layout.squeeze(b, product, added) if added else product


def gemm(n: Node) -> Value:
    b, alpha, beta = n.b, n.get("alpha", 1), n.get("beta", 1)
    require(len(n.shape(0)) == len(n.shape(1)) == 2, "it takes matrices")
    x = b.transpose(n.input(0), (1, 0)) if n.get("transA") else n.input(0)
    shift = _real_constant(n, 2) if n.has(2) and beta else None
    shift = b.mul(shift, beta) if shift and beta != 1 else shift
    if _holds_weights(n, 1):
        weights = n.weights(1, *((0, 1) if n.get("transB") else (1, 0)))
        if alpha == 1 and shift and np.prod(shift.shape[:-1]) == 1:
            bias = b.broadcast_to(b.reshape(shift, [-1]), weights.shape[:1])
            return b.emit(ops.Dense(), x, weights, bias)
        y = b.emit(ops.Dense(), x, weights, linear.zero_bias(b, weights))
    else:
        y = linear.matmul(b, x, b.transpose(n.input(1), (1, 0)) if n.get("transB") else n.input(1))
    y = y if alpha == 1 else b.mul(y, alpha)
    return b.add(y, shift) if shift else y


def _einsum(n: Node) -> Value:
    equation = n.get("equation")
    if "->" not in equation:  # the result has the labels that occur once, in alphabetical order
        once = sorted(c for c in set(equation) if c.isalpha() and equation.count(c) == 1)
        equation += ("->..." if "..." in equation else "->") + "".join(once)
    return linear.einsum(n.b, equation, n.inputs())


CONVERTERS: Table = {
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": _einsum,
    "Gemm": gemm,
    "MatMul": matmul,
}
