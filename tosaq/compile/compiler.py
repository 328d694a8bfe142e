"""Builds candidates: every trial, and the job's own model."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from ir.garbage import free_dead_graphs
from ir.graph import Graph
from ir.passes import Pass, PassRunner, Step
from lowering.tosa.flatbuffer import write_flatbuffer
from quant.float_model import FloatModel, logits_of
from quant.measure.samples import Subset
from quant.measure.settling import settled_samples
from quant.measure.statistics import Statistics
from quant.methods.min_max import min_max
from quant.plan.materialize import materialize
from quant.plan.plan import Plan, Policy
from quant.plan.rules import resolve_rules
from tosaq.backends.costs import Costs
from tosaq.compile.candidate import Candidate, demands_of
from tosaq.compile.checks import comparison
from tosaq.compile.coarsening import Coarsener
from tosaq.compile.context import IMPORTED, IN_TOSA, PLANNED, PREPARED, QUANTIZED, PassContext
from tosaq.compile.interface import interface
from tosaq.compile.samples import JobSamples
from tosaq.runtime.artifact import Artifact

Made = TypeVar("Made")
Note = tuple[str, str, str | None]  # a warning's code, detail and layer


def logits_name(output: str) -> str:
    """Of the further output that a candidate with `exposes_logits` has."""
    return f"{output} (logits)"


class Compiler:
    """Keeps each stage's result by the settings that led to it, so a trial redoes only its change.

    A stage that is given a `runner` runs its passes there; the others run for nobody to see.
    """

    def __init__(self, samples: JobSamples, pipeline: Sequence[Step[Any]]) -> None:
        self.samples, self.job, self.source = samples, samples.job, samples.source
        self._passes = [each for each in pipeline if isinstance(each, Pass)]
        self._quiet = PassRunner(self.job.options.passes)
        self._made: dict[Hashable, Any] = {}
        self._used: set[Hashable] = set()
        self._settled: dict[tuple[int, ...], Subset | None] = {}

    def build(self, candidate: Candidate, runner: PassRunner | None = None) -> "Built":
        plan = self.plan(candidate) if candidate.is_integer else None
        context, graph = self.context(candidate, runner, plan), self.planned_graph(candidate)
        for name, logits in logits_of(graph).items() if candidate.exposes_logits else ():
            graph.add_output(logits_name(name), logits)
        run = partial(self._run, runner or self._quiet, context)
        run(graph, PLANNED, QUANTIZED)
        return Built(context, graph, run)

    def costs(self, candidate: Candidate) -> Costs:
        return candidate.backend.compile(self.build(candidate).model).costs

    def context(
        self, candidate: Candidate, runner: PassRunner | None, plan: Plan | None = None
    ) -> PassContext:
        return PassContext(candidate, self.samples, (runner or self._quiet).warn, plan)

    def prepared(self, candidate: Candidate, runner: PassRunner | None = None) -> Graph:
        """It must not be changed."""

        def prepare() -> Graph:
            graph, context = self.source.imported.clone(), self.context(candidate, runner)
            self._run(runner or self._quiet, context, graph, IMPORTED, PREPARED)
            return graph

        return self._reuse(("graph", candidate.preparation), prepare)

    def model(self, candidate: Candidate) -> FloatModel:
        graph = self.prepared(candidate)
        return self._reuse(("model", candidate.preparation), lambda: FloatModel(graph))

    def statistics(self, candidate: Candidate) -> Statistics:
        model, learning = self.model(candidate), candidate.learning
        fit = self.context(candidate, None).learned_from
        return self._reuse(
            (candidate.preparation, learning),
            lambda: Statistics(
                model, fit, self.samples.workers, learning.seconds, settle=self._settle
            ),
        )

    def _settle(self, graph: Graph, samples: Subset) -> Subset | None:
        """No preparation changes the states, so all share this long run."""
        if samples.rows not in self._settled:
            self._settled[samples.rows] = settled_samples(graph, samples)
        return self._settled[samples.rows]

    def calibration(self, candidate: Candidate) -> tuple[Plan, list[Note]]:
        """The min/max plan, and what making it revealed."""
        statistics, widths = self.statistics(candidate), candidate.widths

        def calibrate() -> tuple[Plan, list[Note]]:
            notes: list[Note] = []
            first = Plan(self.policy(candidate))
            plan = min_max(statistics.model, statistics, first, lambda *note: notes.append(note))
            if widths.made_for_int16:
                plan = plan.retyped(dict.fromkeys(widths.made_for_int16, "int16"))
                plan = replace(plan, policy=replace(plan.policy, dtype="int16"))
            return plan, notes

        return self._reuse((candidate.preparation, candidate.learning, widths), calibrate)

    def plan(self, candidate: Candidate) -> Plan:
        key: tuple[Hashable, ...] = candidate.preparation, candidate.learning, candidate.widths
        plan = self.calibration(candidate)[0]
        for settings, revise in self._revisions(candidate):
            key += (settings,)
            plan = self._reuse(key, partial(revise, plan))
        return plan

    def planned_graph(self, candidate: Candidate, until: float = PLANNED) -> Graph:
        """A new one, after the users' own passes that lie between those which plan."""
        if candidate.is_integer:
            free_dead_graphs((model := self.model(candidate)).graph)
            graph = materialize(model, self.plan(candidate))
        else:
            graph = self.prepared(candidate).clone()
        self._run(self._quiet, self.context(candidate, None), graph, PREPARED, until)
        return graph

    def coarsener(self, candidate: Candidate, plan: Plan) -> Coarsener:
        statistics = self.statistics(candidate)
        return self._reuse(
            (candidate.preparation, candidate.learning, plan.factors),
            lambda: Coarsener(statistics.under(plan.factors), demands_of(self.job)),
        )

    def keep_only(self, candidate: Candidate) -> None:
        """Frees what other candidates needed, as each plan may hold a copy of the weights."""
        self._used.clear()
        self.plan(candidate)
        self._made = {key: each for key, each in self._made.items() if key in self._used}

    def forget(self) -> None:
        self._made.clear()

    def _reuse(self, key: Hashable, make: Callable[[], Made]) -> Made:
        self._used.add(key)
        if key not in self._made:
            self._made[key] = make()
        made: Made = self._made[key]
        return made

    def policy(self, candidate: Candidate) -> Policy:
        rules = [rule.model_dump(exclude_none=True) for rule in candidate.widths.rules]
        return Policy(
            "int16" if candidate.preparation.scheme == "int16x8" else self.source.dtype or "int8",
            resolve_rules(self.prepared(candidate), rules),
            candidate.backend.target.capabilities,
            candidate.widths.weight_bits,
            wide_outputs=candidate.widths.wide_outputs,
            wide_states=candidate.widths.wide_states,
        )

    def _revisions(self, candidate: Candidate) -> Iterator[tuple[Hashable, Callable[[Plan], Plan]]]:
        statistics = self.statistics(candidate)
        methods = [each for each in candidate.recipe if each.is_required or statistics.is_measured]

        def retype(plan: Plan) -> Plan:
            if (retyped := plan.retyped(dict(candidate.retyped))) == plan:
                return plan
            for method in methods:
                if method.depends_on_widths:
                    retyped = method.apply_again(statistics, retyped)
            return retyped

        for method in methods:
            yield method, partial(method.apply, statistics)
        if candidate.retyped:
            yield candidate.retyped, retype
        if coarsening := candidate.coarsening:
            yield coarsening, lambda plan: self.coarsener(candidate, plan).apply(coarsening, plan)

    def _run(
        self, runner: PassRunner, context: PassContext, graph: Graph, after: float, until: float
    ) -> None:
        compare = comparison(self.samples, context.plan if until <= PLANNED else None)
        for each in self._passes:
            if after < each.priority <= until:
                runner.run(each, graph, context, compare)


@dataclass(frozen=True, eq=False)
class Built:
    """A candidate's quantized graph. Its files are written when they are first asked for."""

    context: PassContext
    quantized: Graph
    run_passes: Callable[[Graph, float, float], None]

    @cached_property
    def ports(self) -> dict[str, Any]:
        return interface(self.quantized, self.context.samples.channel_scales)

    @cached_property
    def lowered(self) -> Graph:
        """What model.tosa holds."""
        self.run_passes(graph := self.quantized.clone(), QUANTIZED, IN_TOSA)
        return graph

    @cached_property
    def tosa(self) -> Artifact:
        samples, content = self.context.samples, write_flatbuffer(self.lowered)
        return samples.as_sent(Artifact(content, self.ports, samples.job.limits.loop_steps))

    @cached_property
    def model(self) -> Artifact:
        """The file that is judged, and that the back end compiles."""
        backend, keeps_codes = self.context.candidate.backend, bool(self.context.source.dtype)
        own = backend.emit(self.quantized, self.ports, keeps_codes)
        return self.context.samples.as_sent(own) if own else self.tosa
