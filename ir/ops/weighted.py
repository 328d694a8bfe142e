"""Layers of (x, weights, bias). Channels are last; weights are [output, *kernel, input]."""

import itertools
import math

import numpy as np

from ir.graph import Op, Value
from ir.ops.base import Fusing, Padding, common_dtype, require
from ir.ops.movement import padded
from ir.ops.windows import window_counts, windows
from ir.types import Array, Shape, TensorType


class Weighted(Fusing):
    """Quantized, the bias is a constant whose codes are at the scale of input times weights."""

    @property
    def x(self) -> Value:
        return self.operands[0]

    @property
    def weights(self) -> Value:
        return self.operands[1]

    @property
    def bias(self) -> Value:
        return self.operands[2]

    @property
    def accumulates(self) -> bool:
        return True

    def positions(self, x: Shape, weights: Shape) -> Shape:
        """The result's shape without its channels."""
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        x, weights, bias = operands
        require(common_dtype(*operands) == "float32", "it takes real numbers only")
        require(x.rank and weights.rank > 1 and weights.size, "an operand has too few elements")
        require(bias.shape == weights.shape[:1], "its bias has not one value an output channel")
        return TensorType((*self.positions(x.shape, weights.shape), weights.shape[0]))


def _require_fit(holds: bool, x: Shape, weights: Shape) -> None:
    require(holds, f"the weights {list(weights)} do not suit the input {list(x)}")


class Dense(Weighted):
    """Over the last axis of an input of any rank."""

    # Where a fused LSTM will run it: the gates among its rows, each of which has one weight scale.
    fused_gates: int = 0

    def positions(self, x: Shape, weights: Shape) -> Shape:
        _require_fit(weights[1:] == x[-1:], x, weights)
        return x[:-1]

    def compute(self, *operands: Array) -> Array:
        return _dense(*operands)


def _dense(x: Array, weights: Array, bias: Array) -> Array:
    result: Array = x.reshape(-1, x.shape[-1]) @ weights.T
    result += bias
    return result.reshape(*x.shape[:-1], -1)


class Conv(Weighted):
    """Over two or three axes. It is depthwise where each group has one input channel."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding
    groups: int = 1

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.weights.shape[-1] == 1

    def is_dense_for(self, kernel: Shape) -> bool:
        """Whether it is a dense layer at each position."""
        return self.groups == max(kernel + self.stride) == 1 and not any(map(any, self.padding))

    @property
    def name(self) -> str:
        return "depthwise_conv" if self.operands and self.is_depthwise else "conv"

    def positions(self, x: Shape, weights: Shape) -> Shape:
        _require_fit(len(x) == len(weights) and len(x) in (4, 5) and self.groups > 0, x, weights)
        _require_fit(
            x[-1] == weights[-1] * self.groups and not weights[0] % self.groups, x, weights
        )
        return x[0], *window_counts(
            x[1:-1], weights[1:-1], self.stride, self.dilation, self.padding
        )

    def windows(self, x: Array, kernel: Shape) -> Array:
        """A view of shape [batch, *positions, *kernel, channels]."""
        return windows(
            padded(x, ((0, 0), *self.padding, (0, 0))), kernel, self.stride, self.dilation
        )

    def compute(self, *operands: Array) -> Array:
        x, weights, bias = operands
        kernel, outputs = weights.shape[1:-1], len(weights)
        if self.is_dense_for(kernel):
            return _dense(x, weights.reshape(outputs, -1), bias)
        if self.groups > 1 and weights.shape[-1] == 1:
            spread = x if outputs == self.groups else np.repeat(x, outputs // self.groups, -1)
            taps, axes = np.moveaxis(weights[..., 0], 0, -1).copy(), "ijk"[: len(kernel)]
            result: Array = np.einsum(
                f"...{axes}c,{axes}c->...c", self.windows(spread, kernel), taps
            )
        else:
            view = self.windows(x, kernel)
            parts = [
                part.reshape(-1, filters[0].size) @ filters.reshape(len(filters), -1).T
                for part, filters in zip(
                    np.split(view, self.groups, -1), np.split(weights, self.groups), strict=True
                )
            ]
            result = parts[0] if self.groups == 1 else np.concatenate(parts, -1)
            result = result.reshape(*view.shape[: x.ndim - 1], outputs)
        result += bias
        return result


class TransposeConv(Weighted):
    """Over two axes: out[y * stride + k - crop] += x[y] * w[k]. A negative crop adds a border."""

    stride: tuple[int, ...]
    crop: Padding

    def positions(self, x: Shape, weights: Shape) -> Shape:
        _require_fit(len(x) == len(weights) == 4 and x[-1] == weights[-1], x, weights)
        require(len(self.stride) == len(self.crop) == 2 and min(self.stride) > 0, "a bad stride")
        axes = zip(x[1:3], weights[1:3], self.stride, self.crop, strict=True)
        sizes = [(n - 1) * stride + k - sum(crop) for n, k, stride, crop in axes]
        require(min(sizes) > 0, "its result would be empty")
        return x[0], *sizes

    def compute(self, *operands: Array) -> Array:
        x, weights, bias = operands
        (rows, columns), (down, across) = x.shape[1:3], self.stride
        tall, wide = (rows - 1) * down + 1, (columns - 1) * across + 1
        outputs, height, width, _ = weights.shape
        full = np.zeros((len(x), tall + height - 1, wide + width - 1, outputs), x.dtype)
        for i, j in itertools.product(range(height), range(width)):
            full[:, i : i + tall : down, j : j + wide : across] += x @ weights[:, i, j].T
        border = tuple((max(-before, 0), max(-after, 0)) for before, after in self.crop)
        top, left = (max(before, 0) for before, _ in self.crop)
        _, height, width = self.positions(x.shape, weights.shape)
        full = padded(full, ((0, 0), *border, (0, 0)))
        return np.asarray(full[:, top : top + height, left : left + width] + bias)


class Matmul(Op):
    """[B, M, K] times [B, K, N], for two activations."""

    @property
    def accumulates(self) -> bool:
        return True

    def infer(self, *operands: TensorType) -> TensorType:
        lhs, rhs = operands
        require(common_dtype(lhs, rhs) == "float32", "it takes real numbers only")
        fits = lhs.rank == rhs.rank == 3 and (lhs.shape[0], lhs.shape[2]) == rhs.shape[:2]
        require(fits, f"the shapes {list(lhs.shape)} and {list(rhs.shape)} do not multiply")
        return TensorType((*lhs.shape[:2], rhs.shape[2]))

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] @ operands[1])


def multiply_adds(op: Op) -> int:
    """The work in one run of an op, counting one for each element where it has no weights."""
    if isinstance(op, TransposeConv):
        return math.prod(op.x.shape[:-1]) * op.weights.type.size
    if isinstance(op, Weighted):
        return math.prod(op.result.shape[:-1]) * op.weights.type.size
    if isinstance(op, Matmul):
        return op.result.type.size * op.operands[0].shape[-1]
    return sum(value.type.size for value in op.results) if op.operands else 0
