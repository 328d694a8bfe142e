"""A layer is linear before its clamp, so its mean result is its result for the mean input."""

from collections.abc import Sequence

import numpy as np

from ir import ops
from ir.ops.movement import padded
from ir.types import Array
from quant.measure.sensitivity import channel_means

_Summary = tuple[Array, int]


class MeanInput:
    """The mean of a value that these layers read, over the even samples and over the odd ones.

    It is taken element by element, or by channel where all the layers treat all places alike. Any
    thread may `summarize` a sample. One thread then adds the summaries, in order.
    """

    def __init__(self, layers: Sequence[ops.Weighted]) -> None:
        self._shape, self._by_channel = layers[0].x.shape, all(map(_is_dense, layers))
        self._sums = np.zeros((2, *self._shape[-1 if self._by_channel else 0 :]), np.float32)
        self._steps, self._added = np.zeros(2, np.float32), 0

    def summarize(self, x: Array) -> _Summary:
        """A loop's steps come joined along axis 0."""
        steps = x.reshape(-1, *self._shape)
        if self._by_channel:
            return channel_means(x) * len(steps), len(steps)
        return steps.sum(0) if len(steps) > 1 else steps[0].copy(), len(steps)

    def add(self, summary: _Summary) -> None:
        self._sums[self._added % 2] += summary[0]
        self._steps[self._added % 2] += summary[1]
        self._added += 1

    @property
    def has_two_halves(self) -> bool:
        return self._added > 1

    def halves(self) -> Array:
        """[even or odd samples, ...]."""
        return np.asarray((self._sums.T / self._steps).T)


def _is_dense(layer: ops.Weighted) -> bool:
    kernel = layer.weights.shape[1:-1]
    return layer.is_dense_for(kernel) if isinstance(layer, ops.Conv) else not kernel


def mean_results(layer: ops.Weighted, halves: Array) -> Array:
    """[half, channel], before the clamp."""
    weights, bias = (np.asarray(ops.constant(value)) for value in layer.operands[1:])
    if _is_dense(layer):
        x = halves.reshape(2, -1, halves.shape[-1]).mean(1, np.float64).astype(np.float32)
        result = layer.compute(x, weights, bias)
    elif isinstance(layer, ops.Conv):
        ones = (1,) * len(layer.stride)
        one_window = ops.Conv(ones, ones, ((0, 0),) * len(ones), layer.groups)
        result = one_window.compute(_mean_window(layer, halves), weights, bias)
    else:
        result = layer.compute(halves.reshape(-1, *halves.shape[2:]), weights, bias)
    return np.asarray(result.reshape(2, -1, result.shape[-1]).mean(1, np.float64))


def _mean_window(conv: ops.Conv, halves: Array) -> Array:
    """What each tap sees on average: [half and batch, *kernel, channel]."""
    x = padded(halves.reshape(-1, *halves.shape[2:]), ((0, 0), *conv.padding, (0, 0)))
    for axis, (stride, dilation) in enumerate(zip(conv.stride, conv.dilation, strict=True), 1):
        along, count = np.moveaxis(x, axis, 0), conv.result.shape[axis]
        taps = [along[tap * dilation :: stride][:count] for tap in range(conv.weights.shape[axis])]
        x = np.stack([each.mean(0) for each in taps], axis)
    return x
