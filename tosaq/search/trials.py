"""Tries a plan out: lowers it, runs the real artifact, and scores it against the float model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ir.garbage import free_dead_graphs
from ir.graph import Graph
from ir.types import Array
from quant.float_model import FloatModel, logits_of, results_of
from quant.measure.parts import parts_of
from quant.measure.runner import Runner
from quant.measure.samples import Subset
from quant.measure.scores import Scores, columns_of, softened
from quant.measure.statistics import Statistics
from quant.plan.materialize import materialize
from quant.plan.plan import Plan
from tosaq.verify.artifact import Arrays, Artifact
from tosaq.verify.judging import compare_on

Lower = Callable[[Graph, Plan], Artifact]

_LEAST_SAMPLES, _MOST_SAMPLES = 8, 400  # bounds on time and memory, and not tuned
_LEAST_STREAM = 64  # steps, for errors to build up in a state


@dataclass(frozen=True, eq=False)
class Trials:
    """On as many of the `candidates` as the float model runs in `seconds`.

    With `softens`, a final softmax is judged by its softened logits, which ranks plans from fewer
    samples; such a figure is not for users.
    """

    statistics: Statistics
    lower: Lower
    candidates: Subset
    seconds: float
    softens: bool = False
    labels: Array | None = None

    @property
    def model(self) -> FloatModel:
        return self.statistics.model

    @cached_property
    def samples(self) -> Subset:
        count = min(self.statistics.cost.samples_in(self.seconds, _LEAST_SAMPLES), _MOST_SAMPLES)
        if (
            self.model.graph.states
        ):  # a stream is run from its start, so early rows are the cheap ones
            return self.candidates.in_order().first(max(count, _LEAST_STREAM))
        return self.candidates.first(count)

    def artifact(self, plan: Plan) -> Artifact:
        free_dead_graphs(self.model.graph)
        return self.lower(materialize(self.model, plan), plan)

    def scores(self, plan: Plan) -> Scores:
        free_dead_graphs(self.model.graph)
        artifact = self.lower(self._exposed(materialize(self.model, plan)), plan)
        artifact = artifact.without_channel_scales()
        graph, samples = self.model.graph, self.samples
        parts = [part for part in parts_of(graph) if part.output not in self._softened]
        columns, workers = columns_of(results_of(graph), parts), self.statistics.workers
        rows = compare_on(samples, artifact, self._truth, columns, workers, "try", self._view)
        return Scores(
            columns, rows, None if self.labels is None else self.labels[list(samples.rows)]
        )

    def gain(self, plan: Plan, over: Plan) -> float:
        """In decibels, of the worst output or part."""
        return self.scores(plan).worst_db - self.scores(over).worst_db

    def softening(self) -> "Trials":
        return replace(self, softens=True)

    @cached_property
    def _softened(self) -> list[str]:
        return list(logits_of(self.model.graph)) if self.softens else []

    def _exposed(self, graph: Graph) -> Graph:
        """With the logits in place of each softmax that is softened."""
        logits = logits_of(graph)
        for name in self._softened:
            graph.body.end.set_operand(graph.output_names.index(name), logits[name])
        return graph

    def _view(self, outputs: Arrays) -> Arrays:
        return outputs | {name: softened(outputs[name]) for name in self._softened}

    @cached_property
    def _float_runner(self) -> Runner:
        return Runner(self._exposed(self.model.graph.clone()))

    @cached_property
    def _truths(self) -> dict[int, Arrays]:
        return {}

    def _truth(self, row: int) -> Arrays:
        if row not in self._truths:
            graph, found = self.model.graph, self._float_runner.run(self.samples.read(row))
            outputs = dict(zip(graph.output_names, found, strict=True))
            self._truths[row] = self._view({name: outputs[name] for name in results_of(graph)})
        return self._truths[row]
