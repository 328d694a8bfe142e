"""Runs one job from the upload to the artifacts."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ir.errors import TosaqError
from ir.garbage import collecting_seldom, free_dead_graphs
from ir.limits import Limits
from lowering.tosa.mlir import write_mlir
from quant.measure.fidelity import Gauge
from quant.plan.layers import int16_share
from tosaq.backends import BACKENDS
from tosaq.backends.backend import Shipping
from tosaq.compile.candidate import Candidate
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
from tosaq.report.advice import Adviser
from tosaq.report.budget import Curve, budget_section
from tosaq.report.goal import goal_section
from tosaq.report.idle_options import warn_about_idle_options
from tosaq.report.layers import layers_section
from tosaq.report.remedies import remedies_section
from tosaq.report.tools import FORMAT_VERSION, tool_versions
from tosaq.report.verdict import verdict
from tosaq.report.verification import Verifier
from tosaq.result import Result
from tosaq.runtime import litert_notice  # noqa: F401
from tosaq.runtime.threads import available_cores, one_blas_thread
from tosaq.search.goal import NEEDS_LABELS, Goal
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
        path = locate_model(model, Path(folder), bounds)
        return _run(Stages(job, open_model(path, job.request, Path(folder))))


def _run(stages: Stages) -> Result:
    job, publish, compiler = stages.job, stages.job.reporter.publish, stages.read()
    source, samples, goal = compiler.source, compiler.samples, Goal.of(job, compiler.source.graph)
    prepared = compiler.prepared(Candidate.asked_by(job), stages.runner)
    verifier = Verifier(samples, Gauge(source.graph, prepared))
    curve = Curve(verifier) if job.options.has_budget else None
    planning = Planning(compiler, job, goal, curve.add if curve else None)
    labels = samples.splits.labels
    if job.options.max_top1_drop is not None and (labels is None or len(labels) < 2):
        raise TosaqError("invalid_options", NEEDS_LABELS)
    choice = choose(planning, stages.pipeline, stages.runner)

    built = compiler.build(choice.candidate, stages.runner)
    warn_about_idle_options(built.context, is_measured := planning.is_measured)
    del planning, prepared
    compiler.forget()
    free_dead_graphs(source.graph)  # verification needs the memory of the float weights
    for artifact in dict.fromkeys(filter(None, [built.tosa.front_end, built.tosa, built.model])):
        publish(artifact.name, artifact.content)

    # Before the text, which is twice the weights' size, so that their memory does not add up.
    verification, scores = verifier.verify(built)
    adviser = Adviser(verifier, stages.pipeline, verification)
    advice = adviser.advice() if is_measured else []
    findings = adviser.confirmed(choice.findings, bool(choice.remedies))
    share, reached = int16_share(built.quantized), None
    if goal and scores:
        are_unseen = bool(samples.splits.unseen)
        reached = goal_section(job, goal, built.model, scores, are_unseen, choice.goal_limit)
        reached["int16_share"] = share
    publish("model.tosa.mlir", text := write_mlir(built.lowered, built.ports))
    changes = stages.changes
    built.run_passes(built.lowered, IN_TOSA, END)
    publish(
        "model.scf.mlir",
        write_mlir(built.lowered, built.ports) if stages.changes > changes else text,
    )

    job.reporter.progress("compile", 0, 1)
    product = choice.candidate.backend.compile(built.model)
    tested = samples.splits.verdict or samples.splits.fit or random_samples(source.graph)
    package = product.package(Shipping(job.options, source, tested, job.warn))
    for name, content in package.files.items():
        publish(name, content)
    report = {
        "format_version": FORMAT_VERSION,
        "tools": tool_versions(),
        "options": job.options.model_dump(mode="json"),
        "model": {
            "source_bytes": source.file.size,
            "weight_bytes": source.file.weight_bytes(source.imported),
            "tosa_bytes": len(built.tosa.content),
            "int16_share": share,
        },
        **built.ports,
        "front_end": samples.front_end.section if samples.front_end else None,
        "verification": verification,
        "remedies": remedies_section(choice),
        "goal": reached,
        "budget": budget_section(curve, built, product.costs) if curve else None,
        **{name: package.sections.get(name) for kind in BACKENDS for name in kind.sections},
        "layers": layers_section(built.quantized, findings, product.costs),
        "warnings": job.reporter.warnings,
        "passes": stages.records,
        "artifacts": dict(job.reporter.digests),
    }
    report["verdict"] = verdict(report, advice)
    publish("report.json", json.dumps(report, allow_nan=False).encode())
    return Result(job.reporter.artifacts, report)
