"""Ops that only move elements, so that a result can keep its operand's quantized type."""

import math
from collections.abc import Sequence

import numpy as np

from ir.errors import InvalidOp
from ir.graph import Op, Value
from ir.ops.base import Padding, common_dtype, require
from ir.types import Array, Order, Shape, TensorType, reordered


class Movement(Op):
    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands[:1]

    def shape_from(self, *operands: TensorType) -> Shape:
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        x, shape = operands[0], self.shape_from(*operands)
        per_channel = x.quant is not None and len(x.quant.scales) > 1
        return (x.real if per_channel else x).with_shape(shape)


def _require_axis(axis: int, x: TensorType) -> None:
    require(0 <= axis < x.rank, f"axis {axis} is outside the shape {list(x.shape)}")


class Reshape(Movement):
    shape: Shape

    def shape_from(self, *operands: TensorType) -> Shape:
        (x,) = operands
        fits = math.prod(self.shape) == x.size and min(self.shape, default=0) >= 0
        require(fits, f"the shape {list(x.shape)} cannot become {list(self.shape)}")
        return self.shape

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(self.shape)

    def channel_sources(self) -> Array | None:
        before, after = self.operands[0].shape[-1], self.shape[-1]
        return None if after % before else np.arange(after) % before


class Transpose(Movement):
    order: Order

    def shape_from(self, *operands: TensorType) -> Shape:
        (x,) = operands
        is_permutation = sorted(self.order) == list(range(x.rank))
        require(is_permutation, f"{list(self.order)} does not order {x.rank} axes")
        return reordered(x.shape, self.order)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.order)

    def channel_sources(self) -> Array | None:
        stays_last = self.order[-1] == len(self.order) - 1
        return np.arange(self.result.shape[-1]) if stays_last else None


class Slice(Movement):
    """`size` elements along each axis from `start` on, with no steps."""

    start: tuple[int, ...]
    size: Shape

    def shape_from(self, *operands: TensorType) -> Shape:
        (x,) = operands
        problem = f"{list(self.size)} from {list(self.start)} is outside the shape {list(x.shape)}"
        require(len(self.start) == len(self.size) == x.rank, problem)
        spans = zip(self.start, self.size, x.shape, strict=True)
        require(all(0 <= at <= at + size <= whole for at, size, whole in spans), problem)
        return self.size

    def evaluate(self, *operands: Array) -> Array:
        spans = zip(self.start, self.size, strict=True)
        return np.asarray(operands[0][tuple(slice(at, at + size) for at, size in spans)])

    def channel_sources(self) -> Array:
        return self.start[-1] + np.arange(self.size[-1])

    def transposed(self, order: Order) -> Op:
        return Slice(reordered(self.start, order), reordered(self.size, order))


class Reverse(Movement):
    axis: int

    def shape_from(self, *operands: TensorType) -> Shape:
        _require_axis(self.axis, operands[0])
        return operands[0].shape

    def evaluate(self, *operands: Array) -> Array:
        return np.flip(operands[0], self.axis)

    def transposed(self, order: Order) -> Op:
        return Reverse(order.index(self.axis))


class Pad(Movement):
    """`fill` is a real value, which saturates in a quantized type."""

    padding: Padding
    fill: float = 0

    def shape_from(self, *operands: TensorType) -> Shape:
        (x,) = operands
        fits = len(self.padding) == x.rank and all(min(pair) >= 0 for pair in self.padding)
        require(fits, f"the padding {list(self.padding)} does not suit the shape {list(x.shape)}")
        return tuple(n + sum(pair) for n, pair in zip(x.shape, self.padding, strict=True))

    def evaluate(self, *operands: Array) -> Array:
        return padded(operands[0], self.padding, self.fill)

    def channel_sources(self) -> Array | None:
        channels = np.arange(self.operands[0].shape[-1])
        return None if self.fill else padded(channels, self.padding[-1:], -1)

    def transposed(self, order: Order) -> Op:
        return Pad(reordered(self.padding, order), self.fill)


def padded(x: Array, padding: Padding, fill: float = 0) -> Array:
    """np.pad, without its cost for each call."""
    if not any(map(any, padding)):
        return x
    spans = list(zip(x.shape, padding, strict=True))
    result = np.full([n + sum(pair) for n, pair in spans], fill, x.dtype)
    result[tuple(slice(before, before + n) for n, (before, _) in spans)] = x
    return result


class Tile(Movement):
    multiples: tuple[int, ...]

    def shape_from(self, *operands: TensorType) -> Shape:
        (x,) = operands
        fits = len(self.multiples) == x.rank and min(self.multiples, default=0) >= 0
        require(fits, f"the multiples {list(self.multiples)} do not suit the shape {list(x.shape)}")
        return tuple(n * times for n, times in zip(x.shape, self.multiples, strict=True))

    def evaluate(self, *operands: Array) -> Array:
        return np.tile(operands[0], self.multiples)

    def transposed(self, order: Order) -> Op:
        return Tile(reordered(self.multiples, order))


class Concat(Movement):
    joins_channels = True
    axis: int

    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands

    def shape_from(self, *operands: TensorType) -> Shape:
        common_dtype(*operands)
        for x in operands:
            _require_axis(self.axis, x)
        others = {(x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in operands}
        require(len(others) == 1, f"the shapes {[list(x.shape) for x in operands]} do not join")
        before, after = others.pop()
        return (*before, sum(x.shape[self.axis] for x in operands), *after)

    def infer(self, *operands: TensorType) -> TensorType:
        joined = super().infer(*operands)
        return joined if all(x.quant == joined.quant for x in operands) else joined.real

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    def transposed(self, order: Order) -> Op:
        return Concat(order.index(self.axis))


def _require_inside(indices: Array, size: int) -> None:
    outside = indices[indices.astype(np.uint32) >= size]
    if outside.size:
        raise InvalidOp(f"the index {outside[0]} is outside 0 to {size - 1}")


class Gather(Movement):
    """(x, int32 indices): np.take, without negative indices."""

    axis: int

    def shape_from(self, *operands: TensorType) -> Shape:
        x, indices = operands
        _require_axis(self.axis, x)
        require(indices.real.dtype == "int32", f"its indices are {indices.real.dtype}")
        return (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :])

    def evaluate(self, *operands: Array) -> Array:
        x, indices = operands
        _require_inside(indices, x.shape[self.axis])
        return np.asarray(x.take(indices, self.axis))

    def transposed(self, order: Order) -> Op | None:
        return Gather(order.index(self.axis)) if self.operands[1].rank == 1 else None


class Scatter(Movement):
    """(x [K, ...], distinct int32 indices [W], rows [W, ...]): x with those rows replaced."""

    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands[::2]

    def shape_from(self, *operands: TensorType) -> Shape:
        x, indices, rows = operands
        common_dtype(x, rows)
        fits = x.rank and indices.rank == 1 and rows.shape == (*indices.shape, *x.shape[1:])
        require(fits, f"the updates {list(rows.shape)} do not suit the shape {list(x.shape)}")
        require(indices.real.dtype == "int32", f"its indices are {indices.real.dtype}")
        return x.shape

    def evaluate(self, *operands: Array) -> Array:
        x, indices, rows = operands
        _require_inside(indices, len(x))
        result = x.copy()
        result[indices] = rows
        return result
