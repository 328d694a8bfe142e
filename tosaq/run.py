"""Runs one job from the upload to the artifacts."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ir.garbage import collecting_seldom, free_dead_graphs
from ir.graph import Graph
from ir.limits import Limits
from ir.passes import PassManager
from lowering.targets.vela import estimate
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.mlir import write_mlir
from quant.layers import describe_layers, int16_share
from quant.measure.cost import Cost
from quant.plan import Plan
from tosaq import pipeline, report
from tosaq.checks import compare_graphs
from tosaq.events import Event
from tosaq.job import Job
from tosaq.options import Options, parse_options
from tosaq.result import Result
from tosaq.threads import available_cores, limit_threads
from tosaq.uploads.models import locate_model
from tosaq.uploads.samples import Data, SampleSource
from tosaq.verification import verify


def quantize(
    model: str | os.PathLike[str] | bytes,
    calibration: Data | None = None,
    options: Options | Mapping[str, Any] | None = None,
    on_event: Callable[[Event], None] | None = None,
    *,
    evaluation: Data | None = None,
    limits: Limits | None = None,
    threads: int | Callable[[], int] | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Result:
    """Converts a .tflite or a SavedModel (a folder or an archive) to TOSA 1.0.

    `threads` bounds the cores used, and changes no result. `scratch` is where temporary files go.
    Raises TosaqError for whatever is refused.
    """
    chosen, bounds = parse_options(options), limits or Limits()
    pipeline.registry().check_states(chosen.passes)
    count = threads if isinstance(threads, int) else available_cores()
    # BLAS gives other bits on other thread counts, so it gets one, and samples run side by side.
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        limit_threads("blas", 1),
        collecting_seldom(),
    ):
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
            emit=on_event or (lambda event: None),
        )
        return _Run(job).finish()


class _Run:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.pending = pipeline.passes_for(job)
        compare = partial(compare_graphs, job) if job.options.check_passes else None
        self.manager = PassManager(job.graph, job, job.options.passes, job.warn, compare)
        self.records: list[dict[str, Any]] = []
        self.artifacts: dict[str, bytes] = {}
        self.has_changed = False

    def run_until(self, priority: float) -> Graph:
        while self.pending and self.pending[0].priority <= priority:
            if record := self.manager.run(self.pending.pop(0)):
                data = {k: v for k, v in vars(record).items() if k != "text" and v is not None}
                self.records.append({key: data[key] for key in ("name", "state", "seconds")})
                self.has_changed |= bool(record.diff)
                self.job.emit(Event("pass", data, record.text.encode()))
        return self.job.graph

    def publish(self, name: str, content: bytes) -> None:
        self.artifacts[name] = content
        data = {"name": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        self.job.emit(Event("artifact", data, content))

    def finish(self) -> Result:
        job = self.job
        job.imported = self.run_until(pipeline.IMPORTED).clone()
        graph = self.run_until(pipeline.QUANTIZED)
        _warn_about_idle_options(job)
        ports, layers, share = report.interface(graph), describe_layers(graph), int16_share(graph)
        cost = Plan.of(graph).float_model.cost if job.is_calibrated else Cost.of(graph, {})
        graph.notes.clear()  # they hold the float weights, whose memory verification needs
        free_dead_graphs(graph)

        tosa = self.run_until(pipeline.IN_TOSA)
        self.publish("model.tosa", flatbuffer := write_flatbuffer(tosa))
        # Before the text, which is twice the weights' size, so that their memory does not add up.
        verification, scores = verify(job, flatbuffer, ports, cost)
        self.publish("model.tosa.mlir", text := write_mlir(tosa))
        self.has_changed = False
        scf = self.run_until(float("inf"))
        self.publish("model.scf.mlir", write_mlir(scf) if self.has_changed else text)

        files = job.model.rglob("*") if job.is_saved_model else [job.model]
        summary = {
            "format_version": report.FORMAT_VERSION,
            "tools": report.tool_versions(),
            "options": job.options.model_dump(mode="json"),
            "model": {
                "source_bytes": sum(file.stat().st_size for file in files if file.is_file()),
                "tosa_bytes": len(flatbuffer),
                "int16_share": share,
            },
            **ports,
            "verification": verification,
            "goal": report.goal_verdict(job, scores, share),
            "vela": None if job.options.target == "tosa" else estimate(flatbuffer, job.target),
            "layers": layers,
            "warnings": job.warnings,
            "passes": self.records,
        }
        self.publish("report.json", json.dumps(summary, allow_nan=False).encode())
        return Result(self.artifacts, summary)


def _warn_about_idle_options(job: Job) -> None:
    own_scheme = {"int8": "int8", "int16": "int16x8"}.get(job.source_dtype or "")
    uncalibrated = "the model has ranges of its own" if job.is_integer else "float32 only lowers"
    sent = [source for source in (job.calibration, job.evaluation) if source]
    reasons = {
        "effort": not job.is_calibrated and uncalibrated,
        "rules": not job.is_calibrated and uncalibrated,
        "rounding": not (job.is_integer or own_scheme) and uncalibrated,
        "scheme": own_scheme not in (None, job.options.scheme) and "the file keeps its own codes",
        "tags": not job.is_saved_model and "a .tflite has none",
        "stateful": not job.graph.states and "the model has no fused recurrent layer",
        "preprocess": not any(source.holds_images for source in sent) and "no images were sent",
    }
    for name in job.options.model_dump(exclude_defaults=True):
        if reason := reasons.get(name):
            job.warn("option_ignored", f"The option {name} has no effect, as {reason}.")
