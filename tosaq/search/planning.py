"""Runs the passes that choose a job's candidate, and shows each as a change to the graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from ir.graph import Graph
from ir.passes import Pass, PassRunner, Step
from quant.effort import METHODS
from quant.measure import warnings
from quant.plan.plan import Plan
from tosaq.compile.checks import comparison
from tosaq.compile.context import PLANNED, PREPARED
from tosaq.search.passes import Choice, Planning, PlanPass


def choose(planning: Planning, pipeline: Sequence[Step[Any]], runner: PassRunner) -> Choice:
    compiler = planning.compiler
    graph, shown = compiler.prepared(planning.first, runner).clone(), None
    choice = Choice(planning.first, planning.is_measured)
    revised: tuple[Choice, Plan | None]

    def revise(each: PlanPass, graph: Graph, planning: Planning) -> Counter[str]:
        nonlocal revised
        found = each.revise(planning, choice)
        plan = compiler.plan(so_far := found.candidate.until(each.priority))
        changes = plan.changes_from(shown or Plan(plan.policy))
        if changes or shown is None:
            graph.restore(compiler.planned_graph(so_far, each.priority))
        if each.name in _METHODS and each.name not in so_far.method_names:
            changes["declined_on_held_out_samples"] = 1
        compiler.keep_only(so_far)
        revised = found, plan
        return changes

    def compare(name: str, before: Graph, after: Graph) -> float | None:
        check = comparison(compiler.samples, shown)
        return check(name, before, after) if check else None

    checks = compare if planning.job.options.check_passes else None
    for each in (step for step in pipeline if PREPARED < step.priority <= PLANNED):
        if not isinstance(each, PlanPass):
            assert isinstance(each, Pass)
            runner.run(each, graph, compiler.context(choice.candidate, runner), checks)
            continue
        traits = {field.name: getattr(each, field.name) for field in fields(Step)}
        outcome = runner.run(Pass(**traits, run=partial(revise, each)), graph, planning, checks)
        if outcome and outcome.state == "ran":
            choice, shown = revised
        else:
            choice = choice.without(each.name)
    if choice.candidate.is_integer:
        compiler.samples.warn_if_constant(choice.candidate.preparation.wide_inputs)
        _warn_about_calibration(planning, choice)
    return choice


_METHODS = {kind.name for kind in METHODS}


def _warn_about_calibration(planning: Planning, choice: Choice) -> None:
    """Only of the final candidate, as a search may have cured what the first one showed."""
    compiler, warn = planning.compiler, planning.job.warn
    _, notes = compiler.calibration(choice.candidate)
    if planning.is_measured:
        warnings.about_samples(compiler.statistics(choice.candidate), warn)
    for note in notes:
        warn(*note)
