"""Compares model.tosa, on Arm's reference model, with the model that the user sent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ir import ops
from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.graph import Graph
from ir.importers.tflite.litert import LiteRtModel
from ir.types import Array
from quant.measure.cost import Cost
from quant.measure.samples import Sample, initial_states, with_states
from quant.measure.scores import Comparison, Scores
from tosaq.job import Job
from tosaq.threads import limit_threads
from tosaq.verify.artifact import Artifact

_AUTO_SECONDS, _GOAL_SECONDS, _MOST_AUTO_SAMPLES = 0.5, 30, 1000
_SLOWER_CALLS, _SLOWER_ARITHMETIC = 25, 25  # the reference model, against our own simulation
_LOW_DB, _LOW_FLOAT_DB = 10, 15


def verify(
    job: Job, flatbuffer: bytes, ports: Mapping[str, Any], cost: Cost
) -> tuple[dict[str, Any], Scores | None]:
    """The report's `verification`, and the scores behind it."""
    splits, graph = job.samples, job.imported
    samples = splits.judged.first(_sample_count(job, cost))
    section: dict[str, Any] = {
        "reference": "imported_graph" if job.is_saved_model else "litert",
        "data": splits.judged_kind,
        "samples": len(samples),
        "sqnr_db": {},
        "top1": None,
    }
    if not samples:
        return section, None
    inputs = [k for k in graph.input_names if k not in {state.input for state in graph.states}]
    outputs = [k for k in graph.output_names if k not in {state.output for state in graph.states}]
    if not job.is_saved_model and any(isinstance(op, ops.While) for op in graph.walk()):
        bounded = _imported_graph(graph, outputs)  # only our evaluator leaves an endless loop
        for row in samples.rows:
            bounded(samples.source[row])
    truth = None if job.is_saved_model else _litert(job, samples.source[samples.rows[0]])
    if truth is None:
        truth, section["reference"] = _imported_graph(graph, outputs), "imported_graph"
    artifact = Artifact(flatbuffer, ports)

    def compare(done: int, row: int) -> Comparison:
        job.progress("verify", done, len(samples))
        sample = samples.source[row]
        expected = truth(sample)
        for name in (k for k, x in zip(outputs, expected, strict=True) if not np.isfinite(x).all()):
            detail = f"The source model gives NaN or infinity in {name!r} for some samples."
            job.warn(
                "non_finite_output", f"{detail} Codes cannot hold those; check the data.", name
            )
        with limit_threads("openmp", job.threads()):
            (found,) = artifact.run([dict(zip(inputs, sample, strict=True))])
        return Comparison.of(expected, [found[name] for name in outputs])

    labels = None if splits.labels is None else splits.labels[list(samples.rows)]
    scores = Scores((compare(*each) for each in enumerate(samples.rows)), labels)
    section["sqnr_db"] = dict(zip(outputs, scores.sqnr_db.round(2).tolist(), strict=True))
    if labels is not None:
        section["top1"] = dict(
            zip(("float", "quantized"), (round(x, 2) for x in scores.top1), strict=True)
        )
    _warn_if_low(job, section["sqnr_db"])
    return section, scores


def _sample_count(job: Job, cost: Cost) -> int:
    """By a model of the cost and not by the clock, so that reports repeat."""
    seconds = _SLOWER_CALLS * cost.calls + _SLOWER_ARITHMETIC * cost.arithmetic + 1e-3
    asked = job.options.verify_samples
    if asked != "auto":
        return asked
    return min(
        max(round((_GOAL_SECONDS if job.goal else _AUTO_SECONDS) / seconds), 1), _MOST_AUTO_SAMPLES
    )


Truth = Callable[[Sample], Sequence[Array]]


def _litert(job: Job, sample: Sample) -> Truth | None:
    """None for a file that we can convert and LiteRT cannot run."""
    try:
        model = LiteRtModel(job.lite_plan, job.imported)
        model.run(sample)
    except TosaqError as error:
        job.warn("litert_unavailable", f"{error} The result is compared with the imported graph.")
        return None
    return model.run


def _imported_graph(graph: Graph, outputs: list[str]) -> Truth:
    evaluator, states = Evaluator(graph), initial_states(graph)

    def run(sample: Sample) -> list[Array]:
        found = evaluator.run(with_states(sample, states))
        return [found[graph.output_names.index(name)] for name in outputs]

    return run


def _warn_if_low(job: Job, sqnr_db: dict[str, float]) -> None:
    way_out = "Try the effort best or a goal in min_sqnr_db, and see the report's layers."
    for name, found in sqnr_db.items():
        if found < (_LOW_DB if job.is_integer else _LOW_FLOAT_DB):
            detail = f"The output {name!r} is only {found:.1f} dB from the source model's. "
            job.warn("low_accuracy", detail + way_out * job.is_calibrated, name)
