"""Source ops that rearrange or pad a tensor by a fixed pattern."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ir import ops
from ir.builder import Builder, normal_axis
from ir.evaluator import ConstantValues
from ir.graph import Value
from ir.importers.decompositions.indexing import stack, take_range
from ir.ops.base import require


def squeeze(b: Builder, x: Value, listed: Iterable[int]) -> Value:
    """Drops the listed axes or, if there are none, all of size 1."""
    axes = {normal_axis(axis, x.rank) for axis in listed}
    axes = axes or {axis for axis, size in enumerate(x.shape) if size == 1}
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def reverse(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    for axis in sorted({normal_axis(axis, x.rank) for axis in axes}):
        x = b.emit(ops.Reverse(axis), x)
    return x


def fill_for(x: Value, fill: Value, constants: ConstantValues) -> Value | float:
    """An operand to pad x with, as a number unless it is known only at run time."""
    suits = fill.type.size == 1 and fill.type.real.dtype == x.type.real.dtype
    require(suits, "its fill is not one value of its input's type")
    known = constants.of(fill)
    return fill if known is None else known.item()


def pad(b: Builder, x: Value, padding: ops.Padding, fill: Value | float = 0) -> Value:
    require(len(padding) == x.rank, "its padding does not suit its input")
    if not isinstance(fill, Value):
        return b.pad(x, padding, fill)
    inside = b.pad(b.broadcast_to(b.const(True), x.shape), padding)
    return b.select(inside, b.pad(x, padding), b.reshape(fill, ()))


def dilate(b: Builder, x: Value, steps: Sequence[int], fill: Value | float = 0) -> Value:
    """Puts step - 1 fills between neighbours along each axis."""
    require(len(steps) == x.rank and min(steps, default=1) > 0, "its steps do not suit its input")
    for axis, step in enumerate(steps):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if step > 1:
            x = b.reshape(x, (math.prod(before), size, 1, -1))
            x = pad(b, x, ((0, 0), (0, 0), (0, step - 1), (0, 0)), fill)
            x = b.narrow(b.reshape(x, (*before, -1, *after)), axis, 0, (size - 1) * step + 1)
    return x


def set_diagonal(b: Builder, x: Value, diagonal: Value, offset: int = 0) -> Value:
    require(x.rank > 1, "it takes matrices")
    *batch, rows, columns = x.shape
    first, length = max(offset, 0), min(rows + min(offset, 0), columns - max(offset, 0))
    require(diagonal.shape == (*batch, length), "its diagonal does not suit its matrix")
    edges = [*[(0, 0)] * diagonal.rank, (first, columns - length - first)]
    row = b.pad(stack(b, [diagonal], -2), edges)
    return b.select(b.const(np.eye(rows, columns, offset, bool)), row, x)


def mirror_pad(b: Builder, x: Value, padding: ops.Padding, repeats_edge: bool) -> Value:
    require(len(padding) == x.rank, "its padding does not suit its input")
    skip = 0 if repeats_edge else 1
    for axis, (before, after) in enumerate(padding):
        last = x.shape[axis] - 1 - skip
        require(0 <= min(before, after) <= max(before, after) <= last + 1, "it pads too far")
        head = take_range(b, x, axis, range(skip + before - 1, skip - 1, -1))
        x = b.concat([head, x, take_range(b, x, axis, range(last, last - after, -1))], axis)
    return x


def depth_to_space(b: Builder, x: Value, block: int) -> Value:
    require(x.rank == 4 and block > 0, "it takes images of rank 4 and a positive block")
    batch, height, width, _ = x.shape
    x = b.transpose(b.reshape(x, (batch * height, width, block, -1)), (0, 2, 1, 3))
    return b.reshape(x, (batch, height * block, width * block, -1))


def space_to_depth(b: Builder, x: Value, block: int) -> Value:
    require(x.rank == 4 and block > 0, "it takes images of rank 4 and a positive block")
    batch, height, width, channels = x.shape
    x = b.transpose(b.reshape(x, (-1, block, width // block, block * channels)), (0, 2, 1, 3))
    return b.reshape(x, (batch, height // block, width // block, block * block * channels))
