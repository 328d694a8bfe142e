"""Streaming statistics of the float graph, collected apart from the methods that use them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from ir import ops
from ir.graph import Graph, Value
from ir.types import Array
from quant.bench import Bench
from quant.runner import Runner
from quant.samples import Subset

Summary = TypeVar("Summary")

HISTOGRAM_BINS = 2048
_HISTOGRAM_VALUES_A_SAMPLE = 1 << 14
_JOINED_ELEMENTS = 1 << 18
SENTINEL = 1e30  # such numbers stand for infinity in pads and masks
_SECONDS_A_CALL, _SECONDS_A_MULTIPLY, _SECONDS_AN_ELEMENT = 2e-5, 4e-11, 2e-9


@dataclass(frozen=True)
class Cost:
    """A model of the seconds that simulating a sample takes. A clock would not repeat."""

    calls: float
    arithmetic: float

    @classmethod
    def of(cls, graph: Graph, visits: Mapping[str, float]) -> "Cost":
        calls = arithmetic = 0.0
        for op in graph.walk():
            if op.operands and op.results:
                times = visits.get(op.result.name, 1)
                calls += times * _SECONDS_A_CALL
                arithmetic += times * ops.multiply_adds(op) * _SECONDS_A_MULTIPLY
                arithmetic += times * op.result.type.size * _SECONDS_AN_ELEMENT
        return cls(calls, arithmetic)

    @property
    def seconds(self) -> float:
        return self.calls + self.arithmetic + _SECONDS_A_CALL

    @property
    def is_parallel(self) -> bool:
        """Threads help only where most time passes outside Python."""
        return self.arithmetic > self.calls

    def samples_in(self, seconds: float, least: int) -> int:
        return max(int(seconds / self.seconds), least)


@dataclass(frozen=True)
class Extremes:
    """For each channel of the last axis, or for the whole tensor."""

    low: Array
    high: Array

    @classmethod
    def of(cls, x: Array, by_channel: bool) -> "Extremes":
        if by_channel and x.ndim:
            channels, rows = x.shape[-1], x.size // x.shape[-1]
            fold = _largest_divisor(rows, 512 // channels)  # long rows vectorize well
            wide = x.reshape(-1, fold * channels)
            low, high = wide.min(0), wide.max(0)
            if fold > 1:
                low, high = low.reshape(fold, -1).min(0), high.reshape(fold, -1).max(0)
            return cls(low, high)
        return cls(x.min(), x.max())

    def __or__(self, other: "Extremes") -> "Extremes":
        return Extremes(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @cached_property
    def bounds(self) -> ops.Bounds:
        if self.low.ndim:
            return float(self.low.min()), float(self.high.max())
        return float(self.low), float(self.high)

    @classmethod
    def of_finite(cls, x: Array, by_channel: bool) -> "Extremes":
        found = cls.of(x, by_channel)
        low, high = found.bounds
        if -SENTINEL < low <= high < SENTINEL:
            return found
        return cls.of(np.where(np.abs(x) < SENTINEL, x, 0), by_channel)


def _largest_divisor(number: int, at_most: int) -> int:
    return next(n for n in range(max(min(at_most, number), 1), 0, -1) if number % n == 0)


@dataclass(frozen=True)
class Survey:
    extremes: dict[str, Extremes]
    peaks: Array  # [sample, value in the order asked for]: the largest magnitude
    visits: dict[str, float]  # a sample, of the values in loops and branches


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


def observe(
    graph: Graph,
    names: Collection[str],
    summarize: Callable[[str, Array], Summary],
    samples: Subset,
    bench: Bench,
    stage: str,
    parallel: bool,
) -> Iterator[list[tuple[str, Summary]]]:
    """For each sample in order, summaries of the named values.

    What a loop computes comes joined along axis 0, since a summary of each step would cost more
    than the step.
    """
    watched = {value for value in graph.values() if value.name in names}
    looped = watched - {*graph.body.args, *(v for op in graph.body.ops for v in op.results)}
    runner = Runner(graph, watched)

    def run(row: int) -> list[tuple[str, Summary]]:
        found: list[tuple[str, Summary]] = []
        steps: defaultdict[str, list[Array]] = defaultdict(list)

        def flush(name: str) -> None:
            found.append((name, summarize(name, np.concatenate(steps.pop(name)))))

        def hook(value: Value, x: Array) -> Array:
            if value in looped:
                steps[value.name].append(x if x.ndim else x[None])
                if len(steps[value.name]) * x.size > _JOINED_ELEMENTS:
                    flush(value.name)
            elif value in watched:
                found.append((value.name, summarize(value.name, x)))
            return value.type.snap(x) if value.type.quant else x

        runner.run(samples.read(row), hook)
        for name in list(steps):
            flush(name)
        return found

    return bench.map(stage, run, samples.rows, parallel)


def survey(graph: Graph, names: list[str], bench: Bench, by_channel: Collection[str]) -> Survey:
    def summarize(name: str, x: Array) -> tuple[Extremes, int]:
        return Extremes.of_finite(x, name in by_channel), x.size

    extremes: dict[str, Extremes] = {}
    counts: Counter[str] = Counter()
    columns = {name: index for index, name in enumerate(names)}
    peaks = np.zeros((len(bench.fit), len(names)), np.float32)
    parallel = Cost.of(graph, {}).is_parallel
    seen = observe(graph, columns, summarize, bench.fit, bench, "calibrate", parallel)
    for row, found in enumerate(seen):
        largest = [0.0] * len(names)
        for name, (each, size) in found:
            counts[name] += size
            extremes[name] = extremes[name] | each if name in extremes else each
            low, high = each.bounds
            largest[columns[name]] = max(largest[columns[name]], -low, high)
        peaks[row] = largest
    return Survey(extremes, peaks, _visits(graph, counts, len(bench.fit)))


def _visits(graph: Graph, counts: Counter[str], samples: int) -> dict[str, float]:
    visits: dict[str, float] = {}
    for op in graph.walk():
        for region in op.regions if isinstance(op, ops.ControlFlow) else ():
            values = [value for inner in region.ops for value in inner.results]
            most = max((counts[v.name] / max(v.type.size, 1) for v in values), default=0)
            visits |= {value.name: most / samples for value in values}
    return visits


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
        seconds = 1.0 if self.bench.effort == "best" else 0.2
        largest = max(value.type.size for value in self.graph.values() if not _is_stored(value))
        fit_in_memory = max((1 << 25) // largest, 1)
        return self.bench.fit.first(min(self.cost.samples_in(seconds, 8), fit_in_memory, 256))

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
            return places.astype(np.intp), picked.size - np.count_nonzero(picked)

        counts = {name: np.zeros(HISTOGRAM_BINS, np.int64) for name in spans}
        zeros: Counter[str] = Counter()
        for name, (places, zero_count) in self.observe(spans, summarize, self.samples):
            counts[name] += np.bincount(places, minlength=HISTOGRAM_BINS)
            zeros[name] += zero_count
        for name in spans:
            counts[name][summarize(name, np.zeros((), np.float32))[0]] -= zeros[name]
        return {k: Histogram(*spans[k], counts[k].clip(0), zeros[k]) for k in spans}

    @cached_property
    def layers(self) -> dict[str, ops.Weighted]:
        """Those with float weights, by the name of their result."""
        found = [op for op in self.graph.walk() if isinstance(op, ops.Weighted)]
        stored = [op for op in found if _is_stored(op.weights) and not op.weights.type.quant]
        return {op.result.name: op for op in stored}

    @cached_property
    def mean_inputs(self) -> dict[str, Array]:
        """Element by element, of the values that those layers read."""
        sums: dict[str, Array] = {}
        counts: Counter[str] = Counter()
        shapes = {op.x.name: op.x.shape for op in self.layers.values()}

        def summarize(name: str, x: Array) -> tuple[Array, int]:
            steps = x.reshape(-1, *shapes[name])
            return steps.sum(0), len(steps)

        for name, (x, count) in self.observe(shapes, summarize, self.samples):
            sums[name] = np.add(sums[name], x, out=x) if name in sums else x
            counts[name] += count
        return {name: total / np.float32(counts[name]) for name, total in sums.items()}


def _is_stored(value: Value) -> bool:
    return isinstance(value.op, ops.Const)
