"""What the calibration samples show of the float model, apart from the methods that use it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ir import ops
from ir.graph import Graph
from ir.types import Array, Bounds
from quant.float_model import FloatModel, float_layers
from quant.measure.cost import Cost
from quant.measure.extremes import Extremes, MinMax, collect_min_max
from quant.measure.observer import Summary, observe
from quant.measure.samples import Subset
from quant.measure.sensitivity import Importance, Projection, measure_importance
from quant.measure.workers import Workers
from quant.plan.materialize import scaled_graph
from quant.plan.plan import UNSCALED, ChannelFactors

HISTOGRAM_BINS = 2048  # eight to each of int8's steps
_HISTOGRAM_VALUES_A_SAMPLE = 1 << 14  # eight to a bin
# Bias correction holds one tensor of each sample at once; this many elements are 128 MB.
_MOST_HELD_ELEMENTS = 1 << 25
_LEAST_SAMPLES, _MOST_SAMPLES = 16, 256  # bounds on time, and not tuned
_LEAST_BACKWARD_SAMPLES = 6  # what the default effort can afford on a large CNN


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


@dataclass(frozen=True, eq=False)
class Statistics:
    """Each is collected when it is first needed, and kept.

    All the samples count toward the extremes. The costlier statistics use as many as the float
    model runs in `seconds`. `under` gives the same for channels that a plan has scaled.
    """

    model: FloatModel
    fit: Subset
    workers: Workers = field(default_factory=Workers)
    seconds: float = 0.08
    factors: ChannelFactors = UNSCALED
    unscaled: "Statistics | None" = None

    def under(self, factors: ChannelFactors) -> "Statistics":
        if self.unscaled:
            return self.unscaled.under(factors)
        if not factors.of:
            return self
        if factors not in self._latest:
            self._latest.clear()  # each holds a copy of the weights
            self._latest[factors] = replace(self, factors=factors, unscaled=self)
        return self._latest[factors]

    @cached_property
    def _latest(self) -> dict[ChannelFactors, "Statistics"]:
        return {}

    @cached_property
    def graph(self) -> Graph:
        """The float graph that is observed. It must not be changed."""
        return scaled_graph(self.model, self.factors) if self.factors.of else self.model.graph

    @cached_property
    def layers(self) -> dict[str, ops.Weighted]:
        return float_layers(self.graph)

    @cached_property
    def computed(self) -> list[str]:
        """The watched values that only samples can show, in the graph's order."""
        watched = [value for group in self.model.groups for value in group]
        watched = [value for value in watched if value.name in self.model.watched]
        return [value.name for value in watched if not isinstance(value.op, ops.Const)]

    @property
    def is_measured(self) -> bool:
        """False where no sample is run, as the model has its own ranges or none was sent."""
        return bool(self.computed and self.fit)

    @cached_property
    def min_max(self) -> MinMax:
        if self.unscaled:
            return self.unscaled.min_max
        return collect_min_max(self.graph, self.computed, self.fit, self.workers)

    @cached_property
    def extremes(self) -> Mapping[str, Extremes]:
        """Of a row that is looked up in a scaled table, those of any row."""
        found = dict(self.min_max.extremes)
        for name in self.factors.sources:
            if isinstance(op := self.model.values[name].op, ops.Gather):
                found[name] = Extremes.of(np.asarray(ops.constant(op.operands[0])))
        for name in found.keys() & self.factors.of.keys():
            factors = self.factors.of[name]
            found[name] = Extremes(found[name].low * factors, found[name].high * factors)
        return found

    @cached_property
    def cost(self) -> Cost:
        return Cost.of(self.model.graph, self.min_max.visits if self.is_measured else {})

    def observe(
        self, names: Collection[str], summarize: Callable[[str, Array], Summary], samples: Subset
    ) -> Iterator[tuple[str, Summary]]:
        parallel = self.cost.is_parallel
        for found in observe(
            self.graph, names, summarize, samples, self.workers, "measure", parallel
        ):
            yield from found

    @cached_property
    def samples(self) -> Subset:
        """Those that the costlier statistics can afford."""
        values = self.model.values.values()
        largest = max(value.type.size for value in values if not isinstance(value.op, ops.Const))
        affordable = self.cost.samples_in(self.seconds, _LEAST_SAMPLES)
        return self.fit.first(
            min(affordable, max(_MOST_HELD_ELEMENTS // largest, 2), _MOST_SAMPLES)
        )

    @cached_property
    def histograms(self) -> dict[str, Histogram]:
        spans = {name: each.bounds for name, each in self.extremes.items()}

        def summarize(name: str, x: Array) -> tuple[Array, int, Bounds]:
            low, high = spans[name]
            stride = -(-x.size // _HISTOGRAM_VALUES_A_SAMPLE)
            while x.ndim and math.gcd(stride, x.shape[-1]) > 1:  # or it would skip channels
                stride += 1
            picked = x.reshape(-1)[::stride]
            places = (picked - np.float32(low)) * np.float32(
                HISTOGRAM_BINS / max(high - low, 1e-25)
            )
            places = np.fmin(np.fmax(places, 0), HISTOGRAM_BINS - 1)
            zero_count = picked.size - np.count_nonzero(picked)
            return places.astype(np.uint16), zero_count, (x.min(), x.max())

        counts = {name: np.zeros(HISTOGRAM_BINS, np.int32) for name in spans}
        zeros: Counter[str] = Counter()
        ends: dict[str, list[Bounds]] = {name: [] for name in spans}
        for name, (places, zero_count, each) in self.observe(spans, summarize, self.samples):
            counts[name] += np.bincount(places, minlength=HISTOGRAM_BINS)
            zeros[name] += zero_count
            ends[name].append(each)
        for name in spans:
            counts[name][summarize(name, np.zeros((), np.float32))[0]] -= zeros[name]
        return {
            k: Histogram(
                *spans[k], counts[k].clip(0, out=counts[k]), zeros[k], np.reshape(ends[k], (-1, 2))
            )
            for k in spans
        }

    @cached_property
    def mean_inputs(self) -> dict[str, Array]:
        """Of what the layers read, element by element: [even or odd samples, *shape]."""
        if self.unscaled:
            means = self.unscaled.mean_inputs.items()
            return {name: x * self.factors.of.get(name, np.float32(1)) for name, x in means}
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

    @cached_property
    def projection(self) -> Projection:
        like = self.unscaled.projection if self.unscaled else None
        return Projection(self.graph, self.samples, self.workers, self.cost.is_parallel, like)

    @property
    def backward_samples(self) -> int:
        """A run there and back takes about four times as long as a plain one."""
        return self.cost.samples_in(self.seconds / 2, _LEAST_BACKWARD_SAMPLES)

    @cached_property
    def importance(self) -> Importance:
        means = {k: x.reshape(-1, x.shape[-1]).mean(0) for k, x in self.mean_inputs.items()}
        return measure_importance(self.projection, self.backward_samples, self.layers, means)
