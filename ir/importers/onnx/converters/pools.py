"""Pools, by TOSA's own where that fits, and by gathering each window's elements elsewhere."""

import math
from dataclasses import replace

import numpy as np

from ir import ops
from ir.builder import Builder, ints
from ir.graph import Value
from ir.importers.decompositions import linear
from ir.importers.onnx.converters.indexing import weighted_taps
from ir.importers.onnx.converters.layers import Window, channels_first, channels_last
from ir.importers.onnx.node import Node, Table
from ir.ops.base import require


def _with_last_window(window: Window) -> Window:
    """`ceil_mode` adds one that overhangs the padding, unless it would start past the input."""
    padding = []
    axes = zip(window.sizes, window.spans, window.stride, window.padding, strict=True)
    for size, span, stride, (before, after) in axes:
        start = -(-(size + before + after - span) // stride) * stride
        overhang = start + span - size - before if start < size + before else 0
        padding.append((before, max(after, overhang)))
    return replace(window, padding=tuple(padding))


def _pool(n: Node, kind: type[ops.Pool], x: Value, counts_padding: bool = False) -> Value:
    b, rank = n.b, x.rank
    declared = Window.of(n, ints(n.get("kernel_shape")))
    window = _with_last_window(declared) if n.get("ceil_mode") else declared
    x, padding = channels_last(b, x), window.padding
    if counts_padding:  # as zeros, though the overhang of `ceil_mode` never counts
        x = b.pad(x, [(0, 0), *declared.padding, (0, 0)])
        padding = tuple(
            (0, new[1] - old[1]) for new, old in zip(padding, declared.padding, strict=True)
        )
    is_inside = all(max(pair) < k for pair, k in zip(padding, window.kernel, strict=True))
    if is_inside and window.spans == window.kernel and x.rank < 6 and x.type.is_real:
        x = linear.pool(b, kind, x, window.kernel, window.stride, padding)
    else:
        for axis in range(len(padding)):
            x = _gathered(n, kind, x, axis, replace(window, padding=padding))
    return channels_first(b, x, rank)


def _gathered(n: Node, kind: type[ops.Pool], x: Value, axis: int, window: Window) -> Value:
    """Along one of the window's axes."""
    size, (before, after) = x.shape[axis + 1], window.padding[axis]
    starts = range(-before, size + after - window.spans[axis] + 1, window.stride[axis])
    require(starts, f"the window {list(window.kernel)} is larger than its input")
    n.check_size(len(starts), window.kernel[axis], x.type.size // size)
    places = np.array(starts)[:, None] + np.arange(window.kernel[axis]) * window.dilation[axis]
    inside = (places >= 0) & (places < size)
    require(inside.any(1).all(), "a window lies wholly in the padding")
    if kind is ops.AvgPool:
        return weighted_taps(n.b, x, axis + 1, places, inside / inside.sum(1, keepdims=True))
    last = np.where(inside, places, 0).max(1, keepdims=True)
    taps = n.b.emit(ops.Gather(axis + 1), x, n.b.const(np.where(inside, places, last)))
    return n.b.reduce(ops.ReduceMax, taps, [axis + 2], keep_axes=False)


def average_pool(n: Node) -> Value:
    return _pool(n, ops.AvgPool, n.input(0), bool(n.get("count_include_pad")))


def _powers(n: Node) -> Value:
    return n.b.apply(ops.Pow(), n.b.emit(ops.Abs(), n.input(0)), n.get("p", 2))


def _lp_pool(n: Node) -> Value:
    """A sum is a mean times the window's size, once zeros fill every window."""
    b, x = n.b, _powers(n)
    window = Window.of(n, kernel := ints(n.get("kernel_shape")))
    window = _with_last_window(window) if n.get("ceil_mode") else window
    x = b.pad(x, [(0, 0), (0, 0), *window.padding[-len(kernel) :]])
    unpadded = n.on(n.typed(x, None), pads=None, auto_pad="", ceil_mode=0)
    total = b.mul(average_pool(unpadded), math.prod(kernel))
    return b.apply(ops.Pow(), total, 1 / n.get("p", 2))


def _everywhere(b: Builder, kind: type[ops.Reduction], x: Value) -> Value:
    return b.reduce(kind, x, range(2, x.rank))


def global_average_pool(n: Node) -> Value:
    return _everywhere(n.b, ops.ReduceMean, n.input(0))


CONVERTERS: Table = {
    "AveragePool": average_pool,
    "GlobalAveragePool": global_average_pool,
    "GlobalLpPool": lambda n: n.b.apply(
        ops.Pow(), _everywhere(n.b, ops.ReduceSum, _powers(n)), 1 / n.get("p", 2)
    ),
    "GlobalMaxPool": lambda n: _everywhere(n.b, ops.ReduceMax, n.moved()),
    "LpPool": _lp_pool,
    "MaxPool": lambda n: _pool(n, ops.MaxPool, n.moved()),
}
