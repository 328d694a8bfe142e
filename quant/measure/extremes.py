"""The extremes of each channel of each activation, over all the calibration samples."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Value
from ir.types import Array
from quant.measure.cost import Cost
from quant.measure.observer import observe
from quant.measure.samples import Subset
from quant.measure.workers import Workers
from quant.plan.plan import hull

SENTINEL = 1e30  # such numbers stand for infinity in pads and masks
_JOINED_AT_ONCE = 32  # reductions; joining early keeps them inside a long graph's kernels
_WINNER = " winner"  # no value's name has a space


@dataclass(frozen=True)
class Extremes:
    """For each channel of the last axis."""

    low: Array
    high: Array

    @classmethod
    def of(cls, x: Array) -> "Extremes":
        """Leaves out NaN, and what stands for infinity."""
        rows = x.reshape(-1, x.shape[-1] if x.ndim else 1)
        found = cls(rows.min(0), rows.max(0))
        return found if found.is_finite else cls.of(np.where(np.abs(x) < SENTINEL, x, 0))

    def __or__(self, other: "Extremes") -> "Extremes":
        return Extremes(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @cached_property
    def bounds(self) -> ops.Bounds:
        return float(self.low.min()), float(self.high.max())

    @property
    def is_finite(self) -> bool:
        return -SENTINEL < self.bounds[0] <= self.bounds[1] < SENTINEL


@dataclass(frozen=True)
class MinMax:
    extremes: dict[str, Extremes]
    peaks: dict[str, Array]  # outside loops and branches: the largest magnitude in each sample
    visits: dict[str, float]  # inside them: how often a sample computes it
    awake: dict[str, Array]  # by channel: the share of the runs in which it passed zero
    winners: dict[str, ops.Bounds]  # by what a softmax reads: of the largest logit in each row

    def covering(self, other: "MinMax") -> "MinMax":
        """With ranges that also hold those of another run of the graph."""
        both = self.extremes.keys() & other.extremes.keys()
        extremes = {name: self.extremes[name] | other.extremes[name] for name in both}
        winners = {k: hull(each, other.winners.get(k, each)) for k, each in self.winners.items()}
        return replace(self, extremes=other.extremes | self.extremes | extremes, winners=winners)


class _SelfReducing:
    """A copy of a graph that reduces its own values, and gives all their extremes as one vector.

    XNNPACK then reads each value while it is in the cache, and Python sees one array a sample.
    """

    def __init__(self, graph: Graph, names: Collection[str]) -> None:
        self.graph = graph.clone()
        body = self.graph.body
        self._joined: list[Value] = []
        self._loose: list[Value] = []
        self.spans: dict[str, tuple[int, int, int]] = {}  # start of its highs, of its lows, and end
        self._length = 0
        for value in [*body.args, *(value for op in body.ops for value in op.results)]:
            if value.name in names:
                b = Builder(self.graph, value.op.next if value.op else body.first)
                if any(isinstance(op, ops.Softmax) for op in value.uses):
                    self._reduce(
                        b, b.emit(ops.ReduceMax((value.rank - 1,)), value), value.name + _WINNER
                    )
                self._reduce(b, value, value.name)
        parts = self._joined + self._loose
        self.vector = Builder(self.graph).concat(parts, -1).name if parts else ""

    def _reduce(self, b: Builder, value: Value, name: str) -> None:
        clamp = value.op.clamp if isinstance(value.op, ops.Fusing) else None
        kinds = (ops.ReduceMax,) if clamp and clamp[0] == 0 else (ops.ReduceMax, ops.ReduceMin)
        start = self._length
        for kind in kinds:
            reduced = b.reduce(kind, value, range(value.rank - 1))
            self._loose.append(b.reshape(reduced, (1, 1, 1, -1)))  # most have this shape already
            self._length += reduced.type.size
        self.spans[name] = start, start + reduced.type.size, self._length
        if len(self._loose) >= _JOINED_AT_ONCE and value.op and value.op.results[-1] is value:
            self._joined, self._loose = [*self._joined, b.concat(self._loose, -1)], []

    def split(self, total: Extremes) -> dict[str, Extremes]:
        return {
            name: Extremes(
                total.low[middle:end] if end > middle else np.zeros(middle - start, np.float32),
                total.high[start:middle],
            )
            for name, (start, middle, end) in self.spans.items()
        }


def collect_min_max(
    graph: Graph, names: Collection[str], samples: Subset, workers: Workers
) -> MinMax:
    probe, parallel = _SelfReducing(graph, set(names)), Cost.of(graph, {}).is_parallel
    starts = [span[0] for span in probe.spans.values()]
    extremes: dict[str, Extremes] = {}
    sizes: Counter[str] = Counter()
    runs: Counter[str] = Counter()
    woken: dict[str, Array] = {}
    peaks = np.zeros((len(samples), len(starts)), np.float32)

    def summarize(name: str, x: Array) -> tuple[Extremes, int]:
        return Extremes(*[x.flatten()] * 2) if name == probe.vector else Extremes.of(x), x.size

    def collect(source: Graph, wanted: Collection[str]) -> None:
        seen = observe(source, wanted, summarize, samples, workers, "calibrate", parallel)
        for row, found in enumerate(seen):
            for name, (each, size) in found:
                extremes[name] = extremes[name] | each if name in extremes else each
                sizes[name] += size
                runs[name] += 1
                woken[name] = woken.get(name, 0) + (each.high > 0)
                if name == probe.vector:
                    peaks[row] = np.fmax.reduceat(np.abs(each.high), starts)

    collect(probe.graph, {*names, probe.vector} - probe.spans.keys())
    reduced = probe.split(extremes.pop(probe.vector)) if probe.spans else {}
    winners = {
        name.removesuffix(_WINNER): each.bounds
        for name in list(reduced)
        if name.endswith(_WINNER) and (each := reduced.pop(name)).is_finite
    }
    extremes |= {name: each for name, each in reduced.items() if each.is_finite}
    by_name = {k: peaks[:, index] for index, k in enumerate(probe.spans) if k in extremes}
    if unbounded := reduced.keys() - extremes.keys():
        collect(graph, unbounded)
    awake = {name: woken[name] / runs[name] for name in woken}
    if probe.spans:
        shares = awake.pop(probe.vector)
        awake = {name: shares[start:end] for name, (start, end, _) in probe.spans.items()} | awake
    return MinMax(extremes, by_name, _visits(graph, sizes, len(samples)), awake, winners)


def _visits(graph: Graph, counts: Counter[str], samples: int) -> dict[str, float]:
    visits: dict[str, float] = {}
    for op in graph.walk():
        for region in op.regions if isinstance(op, ops.ControlFlow) else ():
            values = [value for inner in region.ops for value in inner.results]
            most = max((counts[v.name] / max(v.type.size, 1) for v in values), default=0)
            visits |= {value.name: most / samples for value in values}
    return visits
