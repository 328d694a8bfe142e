"""Runs one job from the upload to the artifacts."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ir.garbage import collecting_seldom, free_dead_graphs
from ir.limits import Limits
from lowering.tosa.mlir import write_mlir
from quant.measure.fidelity import Gauge
from tosaq.backends.backend import Package, Shipping
from tosaq.backends.costs import Costs
from tosaq.compile.candidate import Candidate
from tosaq.compile.compiler import Built
from tosaq.compile.context import END, IN_TOSA
from tosaq.compile.job import Job, OwnGoal
from tosaq.data.samples import Data, SampleSource
from tosaq.data.splits import random_samples
from tosaq.events import Event
from tosaq.events.reporter import Reporter
from tosaq.formats import open_model
from tosaq.formats.locate import locate_model
from tosaq.options import Options, check_goal, parse_options
from tosaq.pipeline import registry
from tosaq.report.budget import Curve
from tosaq.report.idle_options import warn_about_idle_options
from tosaq.report.sections import assess, write_report
from tosaq.report.verification import Verifier
from tosaq.result import Result
from tosaq.runtime import litert_notice  # noqa: F401
from tosaq.runtime.threads import available_cores, one_blas_thread
from tosaq.search.goal import Goal
from tosaq.search.passes import Planning
from tosaq.search.planning import choose
from tosaq.stages import Stages


def quantize(
    model: str | os.PathLike[str] | bytes,
    calibration: Data | None = None,
    options: Options | Mapping[str, Any] | None = None,
    on_event: Callable[[Event], None] | None = None,
    *,
    evaluation: Data | None = None,
    goal: OwnGoal | None = None,
    limits: Limits | None = None,
    threads: int | Callable[[], int] | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Result:
    """Converts a model, given as a file, a folder or an archive, to TOSA 1.0.

    `goal` is given each candidate, as `load` would give it, and says whether it is good enough.
    `threads` bounds the cores used, and changes no result. `scratch` is where temporary files go.
    Raises TosaqError for whatever is refused.
    """
    chosen, bounds = parse_options(options), limits or Limits()
    registry().check_states(chosen.passes)
    check_goal(chosen, has_own_goal=goal is not None)
    count = threads if isinstance(threads, int) else available_cores()
    with tempfile.TemporaryDirectory(dir=scratch) as folder, one_blas_thread, collecting_seldom:
        source = partial(SampleSource, options=chosen, scratch=Path(folder), limits=bounds)
        job = Job(
            options=chosen,
            calibration=None if calibration is None else source(calibration, "calibration"),
            evaluation=None if evaluation is None else source(evaluation, "evaluation"),
            limits=bounds,
            threads=threads if callable(threads) else lambda: count,
            own_goal=goal,
            reporter=Reporter(on_event),
        )
        path = locate_model(model, Path(folder), bounds, job.warn)
        return _run(Stages(job, open_model(path, job.request, Path(folder))))


def _run(stages: Stages) -> Result:
    job, compiler = stages.job, stages.read()
    source, goal = compiler.source, Goal.of(job, compiler.source.graph)
    gauge = Gauge(source.graph, compiler.prepared(Candidate.asked_by(job), stages.runner))
    if goal:
        goal.require_labels(compiler.samples.splits.labels)
    verifier = Verifier(compiler.samples, gauge)
    curve = Curve(verifier) if job.options.has_budget else None
    choice = choose(
        Planning(compiler, job, goal, curve.add if curve else None), stages.pipeline, stages.runner
    )
    built = compiler.build(choice.candidate, stages.runner)
    warn_about_idle_options(built.context, choice.is_measured)
    compiler.forget()
    free_dead_graphs(source.graph)  # verification needs the memory of the float weights
    for artifact in dict.fromkeys(filter(None, [built.tosa.front_end, built.tosa, built.model])):
        job.reporter.publish(artifact.name, artifact.content)

    # Before the text, which is twice the weights' size, so that their memory does not add up.
    assessment = assess(built, choice, goal, verifier, stages.pipeline)
    _publish_mlir(built, stages)
    costs, package = _ship(built)
    report = write_report(built, choice, assessment, costs, package, curve, stages.records)
    job.reporter.publish("report.json", json.dumps(report, allow_nan=False).encode())
    return Result(job.reporter.artifacts, report)


def _publish_mlir(built: Built, stages: Stages) -> None:
    publish, changes = stages.job.reporter.publish, stages.changes
    publish("model.tosa.mlir", text := write_mlir(built.lowered, built.ports))
    built.run_passes(built.lowered, IN_TOSA, END)
    if stages.changes > changes:
        text = write_mlir(built.lowered, built.ports)
    publish("model.scf.mlir", text)


def _ship(built: Built) -> tuple[Costs, Package]:
    """Compiles the model for its target, and publishes the target's files."""
    context, samples = built.context, built.context.samples
    job, splits = samples.job, samples.splits
    job.reporter.progress("compile", 0, 1)
    product = context.candidate.backend.compile(built.model)
    tested = splits.verdict or splits.fit or random_samples(context.source.graph)
    package = product.package(Shipping(job.options, context.source, tested, job.warn))
    for name, content in package.files.items():
        job.reporter.publish(name, content)
    return product.costs, package
