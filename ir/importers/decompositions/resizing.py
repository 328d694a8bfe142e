"""Nearest-neighbour resizing, with the very rows that TensorFlow's and LiteRT's kernels choose."""

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Value
from ir.types import Array, TensorType


def _kernels_rows(op: ops.Resize, before: int, after: int) -> Array:
    """They work in float32, where a place that lies between two rows can fall to either side."""
    ends = op.align_corners and after > 1
    step = np.float32(before - ends) / np.float32(after - ends)
    places = (np.arange(after, dtype=np.float32) + np.float32(op.half_pixel / 2)) * step
    rows = np.floor(places.astype(np.float64) + op.align_corners / 2)
    return np.asarray(rows.clip(0, before - 1), np.int32)


def _exact_rows(op: ops.Resize, before: int, after: int) -> Array:
    numbered = np.arange(before).reshape(1, -1, 1, 1)
    return op.detached(size=(after, 1)).evaluate(numbered).ravel()


def nearest(b: Builder, op: ops.Resize, x: Value) -> Value:
    """TOSA's RESIZE is exact and takes no ids, so gathers do what it cannot."""
    op.infer(TensorType(x.shape))
    sizes = list(zip(x.shape[1:3], op.size, strict=True))
    rows = [_kernels_rows(op, *pair) for pair in sizes]
    exact = [_exact_rows(op, *pair) for pair in sizes]
    if x.type.is_real and all(map(np.array_equal, rows, exact)):
        return b.emit(op, x)
    for axis, chosen in enumerate(rows, start=1):
        x = b.emit(ops.Gather(axis), x, b.const(chosen))
    return x
