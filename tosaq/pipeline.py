"""Registers the passes, in the order in which they run."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from typing import Any

from ir.graph import Graph
from ir.importers import savedmodel, tflite
from ir.passes import GraphKind, Pass, Registry
from ir.simplify import canonicalize
from lowering.tosa.scf import convert_to_scf
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.trained import keep_trained_ranges
from quant.weights import quantize_constants
from tosaq import steps
from tosaq.job import Job

FROM_TENSORFLOW, FROM_TFLITE = "tf-to-tosa", "tfl-to-tosa"

# Priorities at which the graph is complete in some form, so that the job can take a copy.
IMPORTED, QUANTIZED, IN_TOSA = 200, 600, 700

Step = Callable[[Graph, Job], Mapping[str, int] | None]


def _on_graph(function: Callable[[Graph], Any]) -> Step:
    return wraps(function)(lambda graph, job: function(graph))


def _with_request(function: Callable[[Graph, Any], Any]) -> Step:
    return wraps(function)(lambda graph, job: function(graph, job.request))


def _summary(function: Callable[..., Any]) -> str:
    return (function.__doc__ or "").strip().partition("\n")[0]


def _wants_least_error(job: Job) -> bool:
    by_rule = any(rule.range == "least_error" for rule in job.options.rules)
    return by_rule or steps.goes_beyond_min_max(job)


def _wants_feedback(job: Job) -> bool:
    """It costs seconds, and gains most where weights are the main error: at sixteen bits."""
    wide = job.options.scheme == "int16x8" or job.goal is not None
    return job.options.effort == "best" or (wide and steps.goes_beyond_min_max(job))


@cache
def registry() -> Registry[Job]:
    passes = Registry[Job]([FROM_TENSORFLOW, FROM_TFLITE])

    def add(priority: int, name: str, run: Step, only: str = "", **traits: Any) -> None:
        passes.register(
            Pass(name, priority, run, _summary(run), **traits), [only] if only else None
        )

    exact: dict[str, Any] = {"required": True, "keeps_meaning": True}
    integer: dict[str, Any] = {"required": True, "relevant": lambda job: job.is_integer}
    calibrated: dict[str, Any] = {"relevant": lambda job: job.is_calibrated}
    method: dict[str, Any] = calibrated | {"wanted": steps.goes_beyond_min_max}

    add(100, "import", steps.import_model, required=True)
    for index, (name, run, kind) in enumerate(savedmodel.CLEANUP):
        add(
            110 + 10 * index,
            name,
            _with_request(run),
            FROM_TENSORFLOW,
            required=True,
            applies_to=kind,
        )
    add(
        190,
        "convert-uint8-to-int8",
        _on_graph(tflite.convert_uint8_to_int8),
        FROM_TFLITE,
        required=True,
    )
    add(210, "canonicalize", _on_graph(canonicalize), keeps_meaning=True)
    add(220, "keep-trained-ranges", _on_graph(keep_trained_ranges), keeps_meaning=True, **integer)
    add(300, "prepare-lifting", _on_graph(prepare_lifting), **exact)
    add(310, "fit-target", steps.fit_target, **exact)
    add(350, "lift", steps.lift_units, keeps_meaning=True, **integer)
    add(400, "calibrate", steps.calibrate_ranges, **integer)
    add(410, "carry-accumulators", steps.carry_accumulators, **method)
    add(420, "equalize-channels", steps.equalize_channels, keeps_meaning=True, **method)
    add(430, "clip-to-consumers", steps.clip_to_consumers, **method)
    add(
        440, "least-error-ranges", steps.least_error_ranges, wanted=_wants_least_error, **calibrated
    )
    add(450, "round-with-feedback", steps.round_with_feedback, wanted=_wants_feedback, **calibrated)
    add(500, "round-weights", steps.round_weights, **integer)
    add(510, "correct-biases", steps.correct_biases, **method)
    add(
        520,
        "widen-to-goal",
        steps.widen_to_goal,
        relevant=lambda job: job.is_calibrated and job.goal,
    )
    add(530, "diagnose", steps.diagnose, **method)
    add(590, "quantize", _on_graph(quantize_constants), **integer)
    add(610, "legalize-to-tosa", steps.legalize_to_tosa, required=True)
    add(620, "clean-up-tosa", steps.clean_up_tosa)
    add(710, "tosa-to-scf", _on_graph(convert_to_scf), required=True)
    return passes


def passes_for(job: Job) -> list[Pass[Job]]:
    return registry().pipelines[FROM_TENSORFLOW if job.is_saved_model else FROM_TFLITE]


def register_pass(
    name: str,
    run: Callable[[Graph], Mapping[str, int] | None],
    *,
    priority: int,
    pipelines: Iterable[str] | None = None,
    applies_to: GraphKind = "all",
    keeps_meaning: bool = True,
) -> None:
    """Adds a pass of your own to this process's pipelines, or to the named ones.

    `run` changes the graph in place, and may return counts by rule. The graph's classes, in `ir`,
    are internal. Raises ValueError if the name or the priority is taken.
    """
    traits: dict[str, Any] = {"applies_to": applies_to, "keeps_meaning": keeps_meaning}
    registry().register(Pass(name, priority, _on_graph(run), _summary(run), **traits), pipelines)
