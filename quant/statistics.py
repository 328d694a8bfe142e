"""Streaming statistics of the float graph, collected apart from the methods that use them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ir import ops
from ir.graph import Graph, Value
from ir.types import Array
from quant.bench import Bench
from quant.measure.cost import Cost
from quant.measure.observer import Summary, observe
from quant.measure.samples import Subset
from quant.survey import Extremes

HISTOGRAM_BINS = 2048
_HISTOGRAM_VALUES_A_SAMPLE = 1 << 14


@dataclass(frozen=True)
class Histogram:
    """Exact zeros are counted apart, as every type holds them."""

    low: float
    high: float
    counts: Array
    zeros: int

    @property
    def centres(self) -> Array:
        edges = np.linspace(self.low, self.high, len(self.counts) + 1)
        return np.asarray((edges[:-1] + edges[1:]) / 2)


@dataclass(frozen=True, eq=False)
class FloatModel:
    """The graph that quantization imitates, and its statistics, collected when first needed."""

    graph: Graph
    extremes: Mapping[str, Extremes]
    cost: Cost
    bench: Bench

    def observe(
        self, names: Collection[str], summarize: Callable[[str, Array], Summary], samples: Subset
    ) -> Iterator[tuple[str, Summary]]:
        parallel = self.cost.is_parallel
        for found in observe(
            self.graph, names, summarize, samples, self.bench, "measure", parallel
        ):
            yield from found

    @cached_property
    def samples(self) -> Subset:
        """As many as the statistics beyond the extremes can afford."""
        seconds = 0.5 if self.bench.effort == "best" else 0.08
        largest = max(value.type.size for value in self.graph.values() if not _is_stored(value))
        fit_in_memory = max((1 << 25) // largest, 2)
        return self.bench.fit.first(min(self.cost.samples_in(seconds, 16), fit_in_memory, 256))

    @cached_property
    def histograms(self) -> dict[str, Histogram]:
        spans = {name: each.bounds for name, each in self.extremes.items()}

        def summarize(name: str, x: Array) -> tuple[Array, int]:
            low, high = spans[name]
            stride = -(-x.size // _HISTOGRAM_VALUES_A_SAMPLE)
            while x.ndim and math.gcd(stride, x.shape[-1]) > 1:  # or it would skip channels
                stride += 1
            picked = x.reshape(-1)[::stride]
            places = (picked - np.float32(low)) * np.float32(
                HISTOGRAM_BINS / max(high - low, 1e-25)
            )
            places = np.fmin(np.fmax(places, 0), HISTOGRAM_BINS - 1)
            return places.astype(np.uint16), picked.size - np.count_nonzero(picked)

        counts = {name: np.zeros(HISTOGRAM_BINS, np.int32) for name in spans}
        zeros: Counter[str] = Counter()
        for name, (places, zero_count) in self.observe(spans, summarize, self.samples):
            counts[name] += np.bincount(places, minlength=HISTOGRAM_BINS)
            zeros[name] += zero_count
        for name in spans:
            counts[name][summarize(name, np.zeros((), np.float32))[0]] -= zeros[name]
        return {k: Histogram(*spans[k], counts[k].clip(0, out=counts[k]), zeros[k]) for k in spans}

    @cached_property
    def layers(self) -> dict[str, ops.Weighted]:
        """Those with float weights, by the name of their result."""
        found = [op for op in self.graph.walk() if isinstance(op, ops.Weighted)]
        stored = [op for op in found if _is_stored(op.weights) and not op.weights.type.quant]
        return {op.result.name: op for op in stored}

    @cached_property
    def mean_inputs(self) -> dict[str, Array]:
        """Of what those layers read, element by element: [even or odd samples, *shape]."""
        shapes = {op.x.name: op.x.shape for op in self.layers.values()}
        sums = {name: np.zeros((2, *shape), np.float32) for name, shape in shapes.items()}
        counts = {name: np.zeros(2, np.float32) for name in shapes}

        def summarize(name: str, x: Array) -> tuple[Array, int]:
            steps = x.reshape(-1, *shapes[name])
            return steps.sum(0), len(steps)

        seen: Counter[str] = Counter()
        for name, (x, count) in self.observe(shapes, summarize, self.samples):
            sums[name][seen[name] % 2] += x
            counts[name][seen[name] % 2] += count
            seen[name] += 1
        return {name: (sums[name].T / counts[name]).T for name in shapes if seen[name] > 1}


def _is_stored(value: Value) -> bool:
    return isinstance(value.op, ops.Const)
