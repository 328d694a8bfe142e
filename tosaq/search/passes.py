"""The passes that revise a job's candidate. Docstrings are what users read of a pass."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from ir.passes import Step, summary_of
from quant.effort import EFFORTS, METHODS
from quant.measure import warnings
from quant.measure.runner import Runner
from quant.measure.scores import relative_difference
from quant.measure.statistics import Statistics
from quant.methods.method import Demands, Method
from quant.plan.layers import Finding
from quant.plan.plan import Plan
from tosaq.compile.candidate import Candidate, demands_of
from tosaq.compile.checks import most_difference
from tosaq.compile.compiler import Compiler
from tosaq.compile.job import Job
from tosaq.search import diagnosis, recipes
from tosaq.search.budget import BudgetSearch, Watch
from tosaq.search.goal import Goal, GoalObjective
from tosaq.search.judge import Judge
from tosaq.search.remedies import Applied, RemedySearch
from tosaq.search.usability import Usability
from tosaq.search.widening import limit_of, not_widened, widen_until


@dataclass(frozen=True)
class Choice:
    """The candidate so far, and what the report needs to know of the way to it."""

    candidate: Candidate
    is_measured: bool  # whether samples set any of its ranges
    narrower: tuple[Candidate, ...] = ()  # before each widening, the latest first
    remedies: Sequence[Applied] = ()
    goal_limit: str = ""
    findings: Mapping[str, Finding] = field(default_factory=dict)

    def without(self, name: str) -> "Choice":
        """Without the method of that name, if it is one."""
        recipe = tuple(method for method in self.candidate.recipe if method.name != name)
        return replace(self, candidate=replace(self.candidate, recipe=recipe))


@dataclass(frozen=True, eq=False)
class Planning:
    """What these passes are given. A budget is fitted only if someone `watches_budget`."""

    compiler: Compiler
    job: Job
    goal: Goal | None
    watches_budget: Watch | None = None

    @cached_property
    def first(self) -> Candidate:
        return Candidate.asked_by(self.job)

    @cached_property
    def demands(self) -> Demands:
        return demands_of(self.job)

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.compiler, self.first)

    @cached_property
    def is_measured(self) -> bool:
        """False where no sample is run, as the model has its own ranges or stays in float."""
        return self.first.is_integer and self.compiler.statistics(self.first).is_measured

    @property
    def seconds_of_a_trial(self) -> float:
        return EFFORTS[self.job.options.effort].seconds_of_a_trial

    @cached_property
    def objective(self) -> GoalObjective | None:
        return GoalObjective(self.goal, self.judge) if self.goal and self.is_measured else None


Revise = Callable[[Planning, Choice], Choice]


@dataclass(frozen=True)
class PlanPass(Step[Planning]):
    """Its diff is that between the graphs of two candidates."""

    revise: Revise


def calibrate(planning: Planning, choice: Choice) -> Choice:
    """Runs the samples, and gives each activation the type that covers its extremes."""
    compiler, job = planning.compiler, planning.job
    statistics = compiler.statistics(choice.candidate)
    if planning.is_measured:
        warnings.about_batch_norm(compiler.source.graph, compiler.samples.splits.fit, job.warn)
    plan = compiler.calibration(choice.candidate)[0]
    if layers := statistics.model.layers.values():
        used = plan.policy.overrides.places_of("weight_bits", layers)
        for place, rule in enumerate(job.options.rules):
            if rule.weight_bits and place not in used:
                detail = f"The rule for {rule.match!r} sets the weight_bits of no layer's weights."
                job.warn("option_ignored", detail)
    return choice


def choose_methods(planning: Planning, choice: Choice) -> Choice:
    """Tries other settings of the methods on held-out samples, before they learn from all."""
    judge = planning.judge
    if not (select := judge.samples(planning.seconds_of_a_trial, only_select=True)):
        return choice
    chosen = recipes.rehearse(choice.candidate, planning.demands, judge, select)
    return replace(choice, candidate=chosen)


def apply_method(kind: type[Method], planning: Planning, choice: Choice) -> Choice:
    """The candidate holds it already, so this only checks a method that keeps the meaning."""
    if not kind.keeps_meaning:
        return choice
    candidate = choice.candidate.until(kind.priority)
    statistics, plan = planning.compiler.statistics(candidate), planning.compiler.plan(candidate)
    if not plan.factors.of or _keeps_the_meaning(statistics, plan):
        return choice
    detail = f"The method {kind.name!r} would change this model's float results, so it is left out."
    planning.job.warn("method_dropped", f"{detail} That is a fault of tosaq: please report it.")
    return choice.without(kind.name)


def _keeps_the_meaning(statistics: Statistics, plan: Plan) -> bool:
    (sample,), graph = statistics.fit.first(1), statistics.model.graph
    before, after = (Runner(g).run(sample) for g in (graph, statistics.under(plan.factors).graph))
    return relative_difference(before, after) <= most_difference(graph)


def drop_what_hurts(planning: Planning, choice: Choice) -> Choice:
    """Compares the real artifact with that of plain min/max, and drops the methods that hurt."""
    judge, samples = planning.judge, planning.judge.samples(planning.seconds_of_a_trial)
    for candidate, method, gain in recipes.drop_what_hurts(
        choice.candidate, planning.demands, judge, samples
    ):
        detail = f"The methods together did worse than plain min/max, so {method.name!r} is left"
        planning.job.warn("method_dropped", f"{detail} out, which gains {gain:.1f} dB.")
        choice = replace(choice, candidate=candidate)
    return choice


def apply_remedies(planning: Planning, choice: Choice) -> Choice:
    """Where int8 would not be graded good, changes the least that makes it so."""
    search = RemedySearch(Usability(planning.judge), planning.demands, planning.job.has_goal)
    candidate, applied = search.run(choice.candidate)
    narrower = (not_widened(candidate), choice.candidate) if applied else ()
    return replace(choice, candidate=candidate, narrower=narrower, remedies=applied)


def widen_to_goal(planning: Planning, choice: Choice) -> Choice:
    """Widens to int16 the tensors that meet the accuracy goal at the least cost."""
    objective, compiler = planning.objective, planning.compiler
    assert objective is not None
    found = widen_until(objective, choice.candidate, compiler)
    return replace(
        choice,
        candidate=found.candidate,
        narrower=(choice.candidate, *choice.narrower),
        goal_limit="" if objective.holds(found.candidate) else limit_of(found.widest, compiler),
    )


def fit_budget(planning: Planning, choice: Choice) -> Choice:
    """Spends the least accuracy that brings flash, SRAM and cycles within the budget."""
    assert planning.watches_budget is not None
    best = BudgetSearch(
        planning.judge,
        planning.objective,
        choice.narrower,
        planning.is_measured,
        planning.watches_budget,
    ).run(choice.candidate)
    if best.plan is not planning.compiler.plan(choice.candidate):
        choice = replace(choice, goal_limit="The budget sets the limit.")
    return replace(choice, candidate=best.candidate)


def diagnose(planning: Planning, choice: Choice) -> Choice:
    """Measures each layer's share of the output error, for the report."""
    compiler, candidate = planning.compiler, choice.candidate
    findings = diagnosis.diagnose(compiler.statistics(candidate), compiler.plan(candidate))
    return replace(choice, findings=findings)


def _quantizes(planning: Planning) -> bool:
    return planning.first.is_integer


def _is_measured(planning: Planning) -> bool:
    return planning.is_measured


def _is_beyond_fast(planning: Planning) -> bool:
    return planning.demands.reaches("balanced")


def _is_best(planning: Planning) -> bool:
    return planning.demands.reaches("best")


def _is_auto(planning: Planning) -> bool:
    return planning.job.options.scheme == "auto" and planning.is_measured


def _has_a_goal(planning: Planning) -> bool:
    return planning.objective is not None


def _has_a_budget(planning: Planning) -> bool:
    return planning.watches_budget is not None


def _pass(priority: int, name: str, revise: Revise, **traits: Any) -> PlanPass:
    traits.setdefault("relevant", _is_measured)
    return PlanPass(name, priority, summary_of(revise), revise, **traits)


def _method_pass(kind: type[Method]) -> PlanPass:
    return PlanPass(
        kind.name,
        kind.priority,
        summary_of(kind),
        partial(apply_method, kind),
        required=kind.is_required,
        keeps_meaning=kind.keeps_meaning,
        relevant=_quantizes if kind.is_required else _is_measured,
        wanted=lambda planning: kind.is_wanted(planning.demands),
    )


PASSES = [
    _pass(400, "calibrate", calibrate, required=True, relevant=_quantizes),
    _pass(405, "choose-methods", choose_methods, wanted=_is_best),
    *map(_method_pass, METHODS),
    _pass(515, "drop-what-hurts", drop_what_hurts, wanted=_is_beyond_fast),
    _pass(517, "apply-remedies", apply_remedies, relevant=_is_auto),
    _pass(520, "widen-to-goal", widen_to_goal, relevant=_has_a_goal),
    _pass(525, "fit-budget", fit_budget, relevant=_has_a_budget),
    _pass(530, "diagnose", diagnose, wanted=_is_beyond_fast),
]
