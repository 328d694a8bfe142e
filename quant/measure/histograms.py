"""Histograms of an activation over the samples."""

import math
from dataclasses import dataclass

import numpy as np

from ir.types import Array, Bounds

HISTOGRAM_BINS = 2048  # eight to each of int8's steps
_VALUES_A_SAMPLE = 1 << 14  # eight to a bin

_Summary = tuple[Array, int, Bounds]


@dataclass(frozen=True)
class Histogram:
    """Exact zeros are counted apart, as every type holds them."""

    low: float
    high: float
    counts: Array
    zeros: int
    ends: Array  # [sample, its lowest and its highest value]

    @property
    def centres(self) -> Array:
        edges = np.linspace(self.low, self.high, len(self.counts) + 1)
        return np.asarray((edges[:-1] + edges[1:]) / 2)


class Bins:
    """Any thread may `summarize` a sample. One thread then adds the summaries, in order."""

    def __init__(self, span: Bounds) -> None:
        self._span, self._counts = span, np.zeros(HISTOGRAM_BINS, np.int32)
        self._zeros, self._ends = 0, list[Bounds]()

    def summarize(self, x: Array) -> _Summary:
        stride = -(-x.size // _VALUES_A_SAMPLE)
        while x.ndim and math.gcd(stride, x.shape[-1]) > 1:  # or it would skip channels
            stride += 1
        picked = np.ascontiguousarray(x.reshape(-1)[::stride])
        return self._places(picked), int(np.count_nonzero(picked == 0)), (x.min(), x.max())

    def _places(self, x: Array) -> Array:
        low, high = self._span
        places = (x - np.float32(low)) * np.float32(HISTOGRAM_BINS / max(high - low, 1e-25))
        return np.asarray(np.fmin(np.fmax(places, 0), HISTOGRAM_BINS - 1), np.uint16)

    def add(self, summary: _Summary) -> None:
        places, zeros, ends = summary
        self._counts += np.bincount(places, minlength=HISTOGRAM_BINS)
        self._zeros += zeros
        self._ends.append(ends)

    def histogram(self) -> Histogram:
        counts = self._counts.copy()
        counts[self._places(np.zeros(1, np.float32))] -= self._zeros
        ends = np.reshape(self._ends, (-1, 2))
        return Histogram(*self._span, counts.clip(0), self._zeros, ends)
