"""What the calibration samples show of the float model, apart from the methods that use it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ir import ops
from ir.graph import Graph
from ir.types import Array
from quant.float_model import FloatModel, float_layers
from quant.measure.cost import Cost
from quant.measure.extremes import Extremes, MinMax, collect_min_max
from quant.measure.histograms import Bins, Histogram
from quant.measure.mean_inputs import MeanInput
from quant.measure.observer import Summary, observe
from quant.measure.samples import Subset
from quant.measure.sensitivity import Importance, Projection, measure_importance
from quant.measure.settling import settled_samples
from quant.measure.workers import Workers
from quant.plan.materialize import scaled_graph
from quant.plan.plan import UNSCALED, ChannelFactors

# Bias correction holds one tensor of each sample at once; this many elements are 128 MB.
_MOST_HELD_ELEMENTS = 1 << 25
_LEAST_SAMPLES, _MOST_SAMPLES = 16, 256  # bounds on time, and not tuned
_LEAST_BACKWARD_SAMPLES = 6  # what the default effort can afford on a large CNN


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
    settle: Callable[[Graph, Subset], Subset | None] = settled_samples  # a caller may know already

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
        return self.min_max_of(self.graph)

    def min_max_of(self, graph: Graph) -> MinMax:
        """For the model, or a variant with the same values."""
        found = collect_min_max(graph, self.computed, self.fit, self.workers)
        if self.settled:
            return found.covering(collect_min_max(graph, self.computed, self.settled, self.workers))
        return found

    @cached_property
    def settled(self) -> Subset | None:
        """The samples as a long stream meets them, if its states grow beyond those of `fit`."""
        if self.unscaled:
            return self.unscaled.settled
        graph = self.model.graph
        return self.settle(graph, self.fit) if graph.states and self.fit else None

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
        """Those that the costlier statistics can afford. Every other has a settled state."""
        values = self.model.values.values()
        largest = max(value.type.size for value in values if not isinstance(value.op, ops.Const))
        affordable = self.cost.samples_in(self.seconds, _LEAST_SAMPLES)
        held = max(_MOST_HELD_ELEMENTS // largest, 2)
        chosen = self.fit.first(min(affordable, held, _MOST_SAMPLES))
        if not self.settled:
            return chosen
        both = zip(self.fit.states, self.settled.states, strict=False)
        return replace(chosen, states=[pair[row % 2] for row, pair in enumerate(both)])

    @property
    def histograms(self) -> dict[str, Histogram]:
        return self._distributions[0]

    @property
    def mean_inputs(self) -> dict[str, Array]:
        """By each value that a layer reads, what `MeanInput` gives."""
        return self._distributions[1]

    @cached_property
    def _distributions(self) -> tuple[dict[str, Histogram], dict[str, Array]]:
        """Whoever needs the one soon needs the other, so they share their runs."""
        readers = defaultdict(list)
        for layer in self.layers.values():
            readers[layer.x.name].append(layer)
        bins = {name: Bins(each.bounds) for name, each in self.extremes.items()}
        means = {name: MeanInput(layers) for name, layers in readers.items()}
        tallies: dict[str, list[Bins | MeanInput]] = defaultdict(list)
        for kind in (bins, means):
            for name in kind:
                tallies[name].append(kind[name])

        def summarize(name: str, x: Array) -> list[Any]:
            return [tally.summarize(x) for tally in tallies[name]]

        for name, summaries in self.observe(tallies, summarize, self.samples):
            for tally, summary in zip(tallies[name], summaries, strict=True):
                tally.add(summary)
        return (
            {name: each.histogram() for name, each in bins.items()},
            {name: each.halves() for name, each in means.items() if each.has_two_halves},
        )

    @cached_property
    def projection(self) -> Projection:
        """A run there and back takes about four times as long as a plain one."""
        count = self.cost.samples_in(self.seconds / 2, _LEAST_BACKWARD_SAMPLES)
        samples = self.samples.first(count)
        known = None
        if self.unscaled:
            survey = self.unscaled.projection.survey
            means = {k: x * self.factors.of.get(k, 1) for k, x in survey.input_means.items()}
            known = replace(survey, input_means=means)
        return Projection(self.graph, samples, self.workers, self.cost.is_parallel, known)

    @cached_property
    def importance(self) -> Importance:
        return measure_importance(self.projection, self.layers)
