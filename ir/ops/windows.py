"""Pools and resizing of [batch, height, width, channels], and the geometry of sliding windows."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ir.graph import Value
from ir.ops.base import ChannelWise, Padding, require
from ir.ops.movement import padded
from ir.types import Array, Shape, TensorType


def window_counts(
    sizes: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: Padding
) -> Shape:
    ranks = {len(each) for each in (sizes, kernel, stride, dilation, padding)}
    require(len(ranks) == 1, "its window has another rank than its input")
    require(min(*kernel, *stride, *dilation) > 0, "its window, stride or dilation is not positive")
    require(min(map(min, padding)) >= 0, "its padding is negative")
    axes = zip(sizes, kernel, stride, dilation, padding, strict=True)
    counts = tuple((n + sum(pad) - (k - 1) * d - 1) // s + 1 for n, k, s, d, pad in axes)
    require(min(counts) > 0, f"the window {list(kernel)} is larger than the input {list(sizes)}")
    return counts


def same_padding(
    sizes: Sequence[int], kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Padding:
    """What TensorFlow's SAME means."""
    require(min(stride) > 0, "its stride is not positive")
    axes = zip(sizes, kernel, stride, dilation, strict=True)
    totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
    return tuple((total // 2, total - total // 2) for total in totals)


def windows(x: Array, kernel: Shape, stride: Shape, dilation: Shape) -> Array:
    """A view of shape [batch, *positions, *kernel, channels]."""
    counts = window_counts(x.shape[1:-1], kernel, stride, dilation, ((0, 0),) * len(kernel))
    batch, *steps, channel = x.strides
    moves = [step * n for by in (stride, dilation) for step, n in zip(steps, by, strict=True)]
    shape = (len(x), *counts, *kernel, x.shape[-1])
    return as_strided(x, shape, (batch, *moves, channel), writeable=False)


def _require_image(x: TensorType) -> None:
    require(x.rank == 4 and x.is_real, f"it takes real images of rank 4, not {x}")


class Pool(ChannelWise):
    """Padding takes no part in a window's result."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Padding

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        _require_image(x)
        counts = window_counts(x.shape[1:3], self.kernel, self.stride, (1, 1), self.padding)
        inside = all(max(pad) < k for pad, k in zip(self.padding, self.kernel, strict=True))
        require(inside, "a window lies wholly in the padding")
        return x.with_shape((x.shape[0], *counts, x.shape[3]))

    def _fold(self, x: Array, combine: np.ufunc, fill: float) -> Array:
        whole = padded(x, ((0, 0), *self.padding, (0, 0)), fill)
        view = windows(whole, self.kernel, self.stride, (1, 1))
        if view.shape[1] * view.shape[2] < view.shape[3] * view.shape[4]:
            return np.asarray(combine.reduce(view, (3, 4)))
        result = view[:, :, :, 0, 0].copy()
        for i, j in itertools.islice(np.ndindex(*self.kernel), 1, None):
            combine(result, view[:, :, :, i, j], out=result)
        return result


class MaxPool(Pool):
    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands

    def evaluate(self, *operands: Array) -> Array:
        return self._fold(operands[0], np.maximum, -np.inf)


class AvgPool(Pool):
    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        counts = self._fold(np.ones((1, *x.shape[1:3], 1), x.dtype), np.add, 0)
        return np.asarray(self._fold(x, np.add, 0) / counts)


class Resize(ChannelWise):
    size: tuple[int, ...]
    mode: Literal["bilinear", "nearest"]
    align_corners: bool = False
    half_pixel: bool = False

    @property
    def passed_on(self) -> Sequence[Value]:
        return self.operands if self.mode == "nearest" else ()

    @property
    def accumulates(self) -> bool:
        return self.mode == "bilinear"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        _require_image(x)
        require(len(self.size) == 2 and min(self.size) > 0, f"it cannot resize to {self.size}")
        return x.with_shape((x.shape[0], *self.size, x.shape[3]))

    def sampling(self, before: int, after: int) -> tuple[Fraction, Fraction]:
        """(step, start): output i reads at start + i * step; nearest rounds that, halves upward."""
        corners = self.align_corners and after > 1
        step = Fraction(before - 1, after - 1) if corners else Fraction(before, after)
        start = step / 2 if self.half_pixel else Fraction(0)
        if self.half_pixel if self.mode == "bilinear" else not self.align_corners:
            start -= Fraction(1, 2)
        return step, start

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        for axis, after in enumerate(self.size, start=1):
            last = x.shape[axis] - 1
            step, start = self.sampling(last + 1, after)
            places = [start + i * step for i in range(after)]
            if self.mode == "nearest":
                x = x.take([min(max(int(p + Fraction(1, 2)), 0), last) for p in places], axis)
                continue
            at = np.array(places, float).clip(0, last)
            below = at.astype(int)
            share = (at - below).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
            lower = x.take(below, axis)
            x = lower + (x.take(np.minimum(below + 1, last), axis) - lower) * share
        return x
