"""The third stage: from the float model to a plan. Docstrings are what users read of a pass."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from ir.garbage import free_dead_graphs
from ir.graph import Graph
from ir.passes import Pass
from quant.effort import EFFORTS, METHODS, Effort, Recipe
from quant.float_model import FloatModel
from quant.measure import warnings
from quant.measure.runner import Runner
from quant.measure.scores import relative_difference
from quant.measure.statistics import Statistics
from quant.methods.min_max import min_max
from quant.plan.layers import Finding
from quant.plan.materialize import materialize
from quant.plan.plan import Plan, Policy
from quant.plan.rules import resolve_rules
from tosaq.job import Job
from tosaq.search import diagnosis, recipes
from tosaq.search.budget import Found
from tosaq.search.budget_search import BudgetSearch
from tosaq.search.costs import Meter
from tosaq.search.goal import Goal
from tosaq.search.goal_search import GoalSearch
from tosaq.search.trials import Trials
from tosaq.search.weight_paths import WeightPaths
from tosaq.stages.checks import comparison, most_difference
from tosaq.stages.conversion import Conversion
from tosaq.stages.driver import PLANNED, Driver
from tosaq.stages.lowering import lower_for_a_trial
from tosaq.verify.artifact import Artifact

_SECONDS_OF_A_GOALS_TRIAL = 1  # by the cost model; a search takes about ten trials


@dataclass(frozen=True)
class Draft:
    """What the planning passes hand on. `recipe` is the methods that ran, and those to come."""

    plan: Plan
    recipe: Recipe
    is_calibrated: bool
    goal_limit: str = ""
    before_goal: Plan | None = None
    budget: Found | None = None
    findings: Mapping[str, Finding] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Planning:
    """What the planning passes are given."""

    conversion: Conversion
    statistics: Statistics
    lower: Callable[[Graph, Plan], tuple[Artifact, Mapping[str, str]]]
    fits_budget: bool

    @property
    def job(self) -> Job:
        return self.conversion.job

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.job.options.effort]

    @cached_property
    def trials(self) -> Trials:
        """On the last calibration samples, of which the methods have seen the least."""
        fit = self.statistics.fit
        samples = replace(fit, rows=fit.rows[::-1])
        seconds = self.effort.seconds_of_a_trial
        return Trials(self.statistics, lambda *given: self.lower(*given)[0], samples, seconds)

    @property
    def meter(self) -> Meter:
        model = self.statistics.model

        def build(plan: Plan) -> tuple[Artifact, Mapping[str, str]]:
            free_dead_graphs(model.graph)
            return self.lower(materialize(model, plan), plan)

        return Meter(self.job, build)


Revise = Callable[[Planning, Draft], Draft]


@dataclass(frozen=True)
class PlanPass(Pass[Planning]):
    """It revises the draft. Its diff is that between the graphs of two plans."""

    revise: Revise = lambda planning, draft: draft


def wants_method(job: Job, name: str) -> bool:
    """Unless the option `passes` says otherwise."""
    options, effort = job.options, EFFORTS[job.options.effort]
    if name == "least-error-ranges" and any(rule.range == "least_error" for rule in options.rules):
        return True
    if name == "refit-weights":
        # It learns errors that a goal's widening changes, and a budget refits at each point. It
        # also does the work of two other methods, so it goes where the user turns one of them off.
        included = map(options.passes.get, ("round-with-feedback", "correct-biases"))
        if job.has_goal or options.has_budget or "disabled" in included:
            return False
    has_int16 = options.scheme == "int16x8" or job.has_goal
    weights_matter = has_int16 or options.fewest_weight_bits < 8
    return name in effort.methods or (weights_matter and name in effort.methods_beside_int16)


def _first_recipe(job: Job, is_calibrated: bool) -> Recipe:
    states, recipe = job.options.passes, dict[str, dict[str, Any]]()
    for name in METHODS if is_calibrated else ["round-weights"]:
        if states.get(name, "enabled" if wants_method(job, name) else "disabled") != "disabled":
            recipe[name] = {}
    name, methods = "least-error-ranges", EFFORTS[job.options.effort].methods
    if name in recipe and name not in (*states, *methods):
        recipe[name] = {"everywhere": False}
    return recipe


def calibrate(planning: Planning, draft: Draft) -> Draft:
    """Runs the samples, and gives each activation the type that covers its extremes."""
    statistics, warn = planning.statistics, planning.job.warn
    if layers := statistics.model.layers.values():
        used = draft.plan.policy.overrides.places_of("weight_bits", layers)
        for place, rule in enumerate(planning.job.options.rules):
            if rule.weight_bits and place not in used:
                detail = f"The rule for {rule.match!r} sets the weight_bits of no layer's weights."
                warn("option_ignored", detail)
    if draft.is_calibrated:
        warnings.about_samples(statistics, draft.plan.policy.dtype, warn)
        warnings.about_batch_norm(
            planning.conversion.source.graph, planning.conversion.splits.fit, warn
        )
    return replace(draft, plan=min_max(statistics.model, statistics, draft.plan, warn))


def choose_methods(planning: Planning, draft: Draft) -> Draft:
    """Tries other settings of the methods on held-out samples, before they learn from all."""
    asked = _asked_for(planning.job)
    alternatives = {
        name: [each for each in options if each is not None or name not in asked]
        for name, options in EFFORTS["best"].alternatives.items()
    }
    chosen = recipes.rehearse(draft.recipe, alternatives, draft.plan, planning.trials)
    return replace(draft, recipe=chosen)


def _asked_for(job: Job) -> set[str]:
    """The methods that the user wants, whatever they do."""
    by_rule = any(rule.range == "least_error" for rule in job.options.rules)
    enabled = {name for name, state in job.options.passes.items() if state == "enabled"}
    return {"round-weights", *enabled, *["least-error-ranges"] * by_rule}


def apply_method(name: str, planning: Planning, draft: Draft) -> Draft:
    if name not in draft.recipe:
        return draft
    statistics = planning.statistics
    plan = METHODS[name](statistics.model, statistics, draft.plan, **draft.recipe[name])
    if plan.factors is not draft.plan.factors and not _keeps_the_meaning(planning, plan):
        detail = f"The method {name!r} would change this model's float results, so it is left out."
        planning.job.warn("method_dropped", f"{detail} That is a fault of tosaq: please report it.")
        return _without(draft, name)
    return replace(draft, plan=plan)


def _without(draft: Draft, method: str) -> Draft:
    return replace(draft, recipe={k: each for k, each in draft.recipe.items() if k != method})


def _keeps_the_meaning(planning: Planning, plan: Plan) -> bool:
    statistics = planning.statistics
    (sample,), graph = statistics.fit.first(1), statistics.model.graph
    before, after = (Runner(g).run(sample) for g in (graph, statistics.under(plan.factors).graph))
    return relative_difference(before, after) <= most_difference(graph)


def drop_what_hurts(planning: Planning, draft: Draft) -> Draft:
    """Compares the real artifact with that of plain min/max, and drops the methods that hurt."""
    droppable = [name for name in draft.recipe if name not in _asked_for(planning.job)]
    for plan, recipe, name, gain in recipes.drop_what_hurts(
        draft.plan, draft.recipe, droppable, planning.trials
    ):
        detail = f"The methods together did worse than plain min/max, so {name!r} is left out"
        planning.job.warn("method_dropped", f"{detail}, which gains {gain:.1f} dB.")
        draft = replace(draft, plan=plan, recipe=recipe)
    return draft


def _goal_search(planning: Planning, draft: Draft) -> GoalSearch:
    conversion, splits = planning.conversion, planning.conversion.splits
    goal = Goal.of(planning.job, conversion.source.graph)
    assert goal is not None
    labels = None if goal.max_top1_drop is None else splits.labels
    trials = replace(
        planning.trials,
        candidates=conversion.as_prepared(splits.search),
        seconds=_SECONDS_OF_A_GOALS_TRIAL,
        labels=labels,
    )
    return GoalSearch(goal, draft.recipe, trials, conversion.verifier, planning.meter)


def widen_to_goal(planning: Planning, draft: Draft) -> Draft:
    """Widens to int16 the tensors that meet the accuracy goal at the least cost."""
    plan, limit = _goal_search(planning, draft).run(draft.plan)
    return replace(draft, plan=plan, goal_limit=limit, before_goal=draft.plan)


def fit_budget(planning: Planning, draft: Draft) -> Draft:
    """Spends the least accuracy that brings flash, SRAM and cycles within the budget."""
    job, can_change = planning.job, draft.is_calibrated
    best, found = BudgetSearch(
        draft.recipe,
        planning.trials,
        planning.conversion.verifier,
        planning.meter,
        WeightPaths(job, planning.statistics) if can_change else None,
        _goal_search(planning, draft) if can_change and job.has_goal else None,
        draft.before_goal or draft.plan,
    ).run(draft.plan)
    limit = draft.goal_limit if best.plan is draft.plan else "The budget sets the limit."
    return replace(draft, plan=best.plan, goal_limit=limit, budget=found)


def diagnose(planning: Planning, draft: Draft) -> Draft:
    """Measures each layer's share of the output error, for the report."""
    return replace(draft, findings=diagnosis.diagnose(planning.trials, draft.plan))


def choose_plan(driver: Driver, conversion: Conversion, fits_budget: bool = False) -> Draft | None:
    """Leaves the plan's graph with the driver. The scheme float32 has no plan.

    Fitting a budget runs the model and Vela, which an inspection must not do.
    """
    job = conversion.job
    if not job.is_integer:
        for each in driver.take(PLANNED):
            idle = replace(each, relevant=lambda _: False) if isinstance(each, PlanPass) else each
            driver.run(idle, conversion, comparison(conversion))
        return None
    rules = [rule.model_dump(exclude_none=True) for rule in job.options.rules]
    dtype = "int16" if job.options.scheme == "int16x8" else conversion.source.dtype or "int8"
    policy = Policy(
        dtype, resolve_rules(driver.graph, rules), job.target.capabilities, job.options.weight_bits
    )
    model, seconds = FloatModel(driver.graph), EFFORTS[job.options.effort].seconds_of_statistics
    statistics = Statistics(
        model, conversion.as_prepared(conversion.splits.fit), job.workers, seconds
    )
    lower = partial(lower_for_a_trial, driver.pipeline, conversion)
    planning = Planning(conversion, statistics, lower, fits_budget)
    is_calibrated = statistics.is_measured
    draft = Draft(Plan(policy), _first_recipe(job, is_calibrated), is_calibrated)
    return _run_passes(driver, planning, draft)


def _run_passes(driver: Driver, planning: Planning, draft: Draft) -> Draft:
    model, revised = planning.statistics.model, draft
    planned = {value.name for group in model.groups for value in group}
    compare = comparison(planning.conversion, planned)
    edits: list[Pass[Any]] = []  # users' own passes, which each new graph must get again

    def step(each: PlanPass, graph: Graph, planning: Planning) -> Counter[str]:
        nonlocal revised
        revised = each.revise(planning, draft)
        if (changes := revised.plan.changes_from(draft.plan)) or each.name == "calibrate":
            graph.restore(materialize(model, revised.plan))
            for edit in edits:
                edit.run(graph, planning)
        if each.name in METHODS and each.name not in revised.recipe:
            changes["declined_on_held_out_samples"] = 1
        return changes

    for each in driver.take(PLANNED):
        revised = draft
        runnable = replace(each, run=partial(step, each)) if isinstance(each, PlanPass) else each
        record = driver.run(runnable, planning, compare)
        if record and record.state == "ran":
            draft = revised
            edits += [each] if record.diff and runnable is each else []
        else:
            draft = _without(draft, each.name)
    return draft
