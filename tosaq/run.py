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
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.mlir import write_mlir
from quant.plan.layers import describe_layers, int16_share
from tosaq import litert_notice, report  # noqa: F401
from tosaq.data.models import locate_model
from tosaq.data.samples import Data, SampleSource
from tosaq.events import Event
from tosaq.idle_options import warn_about_idle_options
from tosaq.job import Job, OwnGoal
from tosaq.options import Options, parse_options
from tosaq.reporter import Reporter
from tosaq.result import Result
from tosaq.search.budget import Found, budget_section, stored_weights
from tosaq.search.costs import Costs
from tosaq.search.goal import Goal, goal_section
from tosaq.stages import pipeline
from tosaq.stages.board import LiteModel, ship, with_cycles
from tosaq.stages.checks import comparison
from tosaq.stages.conversion import Conversion
from tosaq.stages.driver import END, IN_TOSA, QUANTIZED, Driver
from tosaq.stages.lowering import Lowering
from tosaq.stages.planning import choose_plan
from tosaq.stages.preparing import prepare
from tosaq.stages.source import ModelFile, read_source
from tosaq.threads import available_cores, one_blas_thread
from tosaq.verify.artifact import Artifact
from tosaq.verify.verdict import verdict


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
    """Converts a .tflite or a SavedModel (a folder or an archive) to TOSA 1.0.

    `goal` is given each candidate, as `load` would give it, and says whether it is good enough.
    `threads` bounds the cores used, and changes no result. `scratch` is where temporary files go.
    Raises TosaqError for whatever is refused.
    """
    chosen, bounds = parse_options(options), limits or Limits()
    pipeline.registry().check_states(chosen.passes)
    if goal and chosen.verify_samples == 0:
        detail = "A goal is judged by verification, so verify_samples cannot be 0."
        raise TosaqError("invalid_options", detail)
    if chosen.minimize and not (goal or chosen.has_goal):
        detail = "minimize needs a goal to stop at: set min_sqnr_db or max_top1_drop."
        raise TosaqError("invalid_options", detail)
    count = threads if isinstance(threads, int) else available_cores()
    with tempfile.TemporaryDirectory(dir=scratch) as folder, one_blas_thread, collecting_seldom:
        source = partial(
            SampleSource, preprocess=chosen.preprocess, scratch=Path(folder), limits=bounds
        )
        job = Job(
            model=locate_model(model, Path(folder), bounds),
            options=chosen,
            calibration=None if calibration is None else source(calibration, "calibration"),
            evaluation=None if evaluation is None else source(evaluation, "evaluation"),
            limits=bounds,
            threads=threads if callable(threads) else lambda: count,
            own_goal=goal,
            reporter=Reporter(on_event),
        )
        return _run(job)


def _run(job: Job) -> Result:
    driver, publish = Driver(job, pipeline.passes_for(job)), job.reporter.publish
    graph, source = driver.graph, read_source(driver, ModelFile.open(job.model, job.request), job)
    conversion, goal = Conversion(job, source), Goal.of(job, source.graph)
    prepare(driver, conversion)
    draft = choose_plan(driver, conversion, fits_budget=job.options.has_budget)
    free_dead_graphs(graph)  # verification needs the memory of the float weights

    lowering = Lowering(conversion, draft.plan if draft else None)
    driver.run_until(QUANTIZED, lowering, comparison(conversion))
    warn_about_idle_options(
        conversion,
        is_calibrated=bool(draft and draft.is_calibrated),
        rounds_weights=bool(draft and draft.plan.weights),
    )
    ports, share = report.interface(graph, conversion.channel_scales), int16_share(graph)
    layers = describe_layers(graph, draft.findings if draft else {})
    weights = stored_weights(graph)
    lite = LiteModel.of(graph, ports, for_npu=bool(job.npu)) if job.gives_tflite else None
    driver.run_until(IN_TOSA, lowering)
    tosa = Artifact(write_flatbuffer(graph), ports, job.limits.loop_steps)
    publish("model.tosa", tosa.content)
    if lite:
        publish("model.tflite", lite.artifact.content)

    # Before the text, which is twice the weights' size, so that their memory does not add up.
    verification, judgement = conversion.verifier.verify(tosa, lite.artifact if lite else None)
    reached = None
    if goal and judgement:
        limit = draft.goal_limit if draft else ""
        reached = goal_section(job, goal, lite.artifact if lite else tosa, judgement, limit, share)
    publish("model.tosa.mlir", text := write_mlir(graph))
    publish("model.scf.mlir", write_mlir(graph) if driver.run_until(END, lowering) else text)
    found = (draft and draft.budget) or Found(job.vela_settings)
    compiled, tflite = ship(conversion, tosa, lite, found.settings)
    costs = Costs.of(lite.artifact if lite else tosa, compiled, found.settings)
    budget = budget_section(job, found, costs, weights) if job.options.has_budget else None

    files = job.model.rglob("*") if job.is_saved_model else [job.model]
    summary = {
        "format_version": report.FORMAT_VERSION,
        "tools": report.tool_versions(),
        "options": job.options.model_dump(mode="json"),
        "model": {
            "source_bytes": sum(file.stat().st_size for file in files if file.is_file()),
            "weight_bytes": source.weight_bytes,
            "tosa_bytes": len(tosa.content),
            "int16_share": share,
        },
        **ports,
        "verification": verification,
        "goal": reached,
        "budget": budget,
        "vela": compiled.figures() if compiled else None,
        "tflite": tflite,
        "layers": with_cycles(layers, compiled),
        "warnings": job.reporter.warnings,
        "passes": driver.records,
    }
    summary["verdict"] = verdict(summary)
    publish("report.json", json.dumps(summary, allow_nan=False).encode())
    return Result(job.reporter.artifacts, summary)
