"""Formulas that are worth knowing as wholes."""

import math

import numpy as np

from ir.graph import Op
from ir.ops.base import AlongAxes, Expandable, Padding, broadcast, require
from ir.ops.movement import padded
from ir.types import Array, Order, Shape, TensorType

MASKED = float(np.finfo(np.float32).min) / 2


class Composite(Expandable):
    def infer(self, *operands: TensorType) -> TensorType:
        x = operands[0]
        require(x.is_real and x.rank, f"it takes real tensors with an axis, not {x}")
        require(broadcast(*(t.shape for t in operands)) == x.shape, "its operands do not match")
        return x.real


class BatchNorm(Composite):
    """(x, gamma, beta, mean, variance) over the last axis. prepare-lifting decomposes it."""

    epsilon: float

    def evaluate(self, *operands: Array) -> Array:
        x, gamma, beta, mean, variance = operands
        return np.asarray((x - mean) * (gamma / np.sqrt(variance + self.epsilon)) + beta)


class _AlongLastAxis(Composite):
    def transposed(self, order: Order) -> Op | None:
        return self.detached() if order[-1] == max(order) else None


class Softmax(_AlongLastAxis):
    """Of beta * x over the last axis.

    A second operand holds truth values that broadcast to x: where false, x counts as minus
    infinity. A row with none true comes out uniform.
    """

    beta: float = 1.0

    def evaluate(self, *operands: Array) -> Array:
        x = operands[0] * np.float32(self.beta)
        for keep in operands[1:]:
            x = np.where(keep, x, np.float32(MASKED))
        x -= x.max(-1, keepdims=True)  # in place, as long attention's scores are large
        powers = np.exp(x, out=x)
        powers /= powers.sum(-1, keepdims=True)
        return np.asarray(powers)


class LogSoftmax(_AlongLastAxis):
    """Over the last axis. Integer schemes expand it, with wide insides."""

    def evaluate(self, *operands: Array) -> Array:
        x = operands[0] - operands[0].max(-1, keepdims=True)
        return np.asarray(x - np.log(np.exp(x).sum(-1, keepdims=True)))


class LayerNorm(Composite, AlongAxes):
    """(x - mean) / sqrt(variance + epsilon) over `axes`, without gain or shift."""

    magnifies_small_values = True
    epsilon: float

    def evaluate(self, *operands: Array) -> Array:
        x = operands[0] - operands[0].mean(self.axes, keepdims=True)
        return np.asarray(x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self.epsilon))


class L2Norm(Composite, AlongAxes):
    """x / sqrt(max(sum of squares, floor) + epsilon) over `axes`. RMS norm is a multiple of it."""

    magnifies_small_values = True
    floor: float = 0.0
    epsilon: float = 0.0

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        total = np.maximum((x * x).sum(self.axes, keepdims=True), self.floor)
        return np.asarray(x / np.sqrt(total + self.epsilon))


class _BatchBlocks(Composite):
    """TensorFlow wraps dilated convolutions in these. prepare-lifting folds or expands them."""

    block: tuple[int, ...]
    margins: Padding

    def _parts(self, shape: Shape) -> tuple[Shape, Shape]:
        """The blocked axes' sizes, and those after them."""
        count = len(self.block)
        fits = 0 < count == len(self.margins) < len(shape) and min(self.block) > 0
        require(fits and min(map(min, self.margins)) >= 0, "its blocks do not suit its input")
        return shape[1 : count + 1], shape[count + 1 :]


class SpaceToBatch(_BatchBlocks):
    """`margins` are zeros added first."""

    def layout(self, shape: Shape) -> tuple[Padding, Shape, list[int], Shape]:
        (sizes, rest), count = self._parts(shape), len(self.block)
        axes = zip(sizes, self.margins, self.block, strict=True)
        tiles, spare = zip(*(divmod(n + sum(pad), block) for n, pad, block in axes), strict=True)
        require(not any(spare), "its blocks do not divide its padded input")
        pairs = [n for pair in zip(tiles, self.block, strict=True) for n in pair]
        order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
        padding = ((0, 0), *self.margins, *[(0, 0)] * len(rest))
        result = (shape[0] * math.prod(self.block), *tiles, *rest)
        return padding, (shape[0], *pairs, math.prod(rest)), order, result

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0].with_shape(self.layout(operands[0].shape)[-1])

    def evaluate(self, *operands: Array) -> Array:
        padding, split, order, result = self.layout(operands[0].shape)
        return padded(operands[0], padding).reshape(split).transpose(order).reshape(result)


class BatchToSpace(_BatchBlocks):
    """`margins` are cropped last."""

    def layout(self, shape: Shape) -> tuple[Shape, list[int], Shape, Shape, Shape]:
        (tiles, rest), count = self._parts(shape), len(self.block)
        batch, spare = divmod(shape[0], math.prod(self.block))
        sizes = [n * block for n, block in zip(tiles, self.block, strict=True)]
        kept = [n - sum(crop) for n, crop in zip(sizes, self.margins, strict=True)]
        require(not spare and min(kept) > 0, "its blocks do not divide its batch")
        order = [count, *(a for i in range(count) for a in (count + 1 + i, i)), 2 * count + 1]
        start = (0, *(before for before, _ in self.margins), *[0] * len(rest))
        split = (*self.block, batch, *tiles, math.prod(rest))
        return split, order, (batch, *sizes, *rest), start, (batch, *kept, *rest)

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0].with_shape(self.layout(operands[0].shape)[-1])

    def evaluate(self, *operands: Array) -> Array:
        split, order, whole, start, size = self.layout(operands[0].shape)
        spans = tuple(slice(at, at + n) for at, n in zip(start, size, strict=True))
        return operands[0].reshape(split).transpose(order).reshape(whole)[spans]
