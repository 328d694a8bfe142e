"""Registers the passes, in the order in which they run."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial, wraps
from typing import Any

from ir.graph import Graph
from ir.importers import savedmodel, tflite
from ir.passes import GraphKind, Pass, Registry
from ir.simplify import canonicalize
from lowering.tosa.scf import convert_to_scf
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.trained import keep_trained_ranges
from tosaq.job import Job
from tosaq.stages import lowering, planning, preparing, source
from tosaq.stages.planning import Planning, PlanPass, Revise

FROM_TENSORFLOW, FROM_TFLITE = "tf-to-tosa", "tfl-to-tosa"

Step = Callable[[Graph, Any], Mapping[str, int] | None]
"""Changes the graph. Its second argument is what its stage gives every pass."""

_METHODS = {
    "carry-accumulators": (
        410,
        "Keeps a layer's sum wide where only one elementwise op, mean or softmax reads it.",
    ),
    "equalize-channels": (
        420,
        "Scales small channels up into their tensor's range, and back in the next weights.",
    ),
    "clip-to-consumers": (430, "Cuts a range where the functions that read it flatten out."),
    "least-error-ranges": (
        440,
        "Clips rare extremes where that saves more rounding error than it costs.",
    ),
    "round-with-feedback": (
        450,
        "Rounds weights so that their errors cancel on the inputs that they really see.",
    ),
    "round-weights": (
        500,
        "Rounds the remaining weights to int8, with a scale for each output channel.",
    ),
    "refit-weights": (505, "Fits each layer to the inputs that the quantized ones before it give."),
    "correct-biases": (510, "Gives each channel, layer by layer, the mean that it has in float."),
}


def _on_graph(function: Callable[[Graph], Any]) -> Step:
    return wraps(function)(lambda graph, context: function(graph))


def _with_request(function: Callable[[Graph, Any], Any]) -> Step:
    return wraps(function)(lambda graph, file: function(graph, file.request))


def _summary(function: Callable[..., Any]) -> str:
    return (function.__doc__ or "").strip().partition("\n")[0]


def _pass(priority: int, name: str, run: Step, **traits: Any) -> Pass[Any]:
    return Pass(name, priority, run, _summary(run), **traits)


def _preparing() -> list[Pass[Any]]:
    exact: dict[str, Any] = {"required": True, "keeps_meaning": True}
    integer = exact | {"relevant": lambda conversion: conversion.job.is_integer}
    return [
        _pass(
            201,
            "shape-interface",
            preparing.shape_interface,
            required=True,
            relevant=lambda conversion: conversion.job.options.shapes_the_interface,
            shares_priority=True,
        ),
        _pass(210, "canonicalize", _on_graph(canonicalize), keeps_meaning=True),
        _pass(220, "keep-trained-ranges", _on_graph(keep_trained_ranges), **integer),
        _pass(300, "prepare-lifting", _on_graph(prepare_lifting), **exact),
        _pass(310, "fit-target", preparing.fit_target, **exact),
        _pass(350, "lift", preparing.lift_units, **integer),
    ]


def _planning() -> list[Pass[Any]]:
    def plan(
        priority: int, name: str, revise: Revise, summary: str = "", **traits: Any
    ) -> PlanPass:
        if not traits.get("required"):
            traits.setdefault("relevant", lambda given: given.statistics.is_measured)
        summary = summary or _summary(revise)
        return PlanPass(name, priority, lambda *_: None, summary, revise=revise, **traits)

    def method(name: str, priority: int, summary: str) -> PlanPass:
        return plan(
            priority,
            name,
            partial(planning.apply_method, name),
            summary,
            required=name == "round-weights",
            keeps_meaning=name == "equalize-channels",
            shares_priority=name == "refit-weights",
            wanted=lambda given: planning.wants_method(given.job, name),
        )

    def is_beyond_fast(given: Planning) -> bool:
        return given.job.options.effort != "fast"

    def tries_alternatives(given: Planning) -> bool:
        return bool(given.effort.alternatives)

    def has_goal(given: Planning) -> bool:
        return given.statistics.is_measured and given.job.has_goal

    def has_budget(given: Planning) -> bool:
        return given.fits_budget

    new: dict[str, Any] = {"shares_priority": True}
    return [
        plan(400, "calibrate", planning.calibrate, required=True),
        plan(405, "choose-methods", planning.choose_methods, wanted=tries_alternatives, **new),
        *(method(name, *entry) for name, entry in _METHODS.items()),
        plan(515, "drop-what-hurts", planning.drop_what_hurts, wanted=is_beyond_fast, **new),
        plan(520, "widen-to-goal", planning.widen_to_goal, relevant=has_goal),
        plan(525, "fit-budget", planning.fit_budget, relevant=has_budget, **new),
        plan(530, "diagnose", planning.diagnose, wanted=is_beyond_fast),
    ]


def _lowering() -> list[Pass[Any]]:
    def has_plan(given: lowering.Lowering) -> bool:
        return given.plan is not None

    return [
        _pass(590, "quantize", lowering.quantize, required=True, relevant=has_plan),
        _pass(610, "legalize-to-tosa", lowering.legalize_to_tosa, required=True),
        _pass(620, "clean-up-tosa", lowering.clean_up_tosa),
        _pass(710, "tosa-to-scf", _on_graph(convert_to_scf), required=True),
    ]


@cache
def registry() -> Registry[Any]:
    passes = Registry[Any]([FROM_TENSORFLOW, FROM_TFLITE])
    passes.register(_pass(100, "import", source.import_model, required=True))
    for index, (name, run, kind) in enumerate(savedmodel.CLEANUP):
        clean_up = _pass(110 + 10 * index, name, _with_request(run), required=True, applies_to=kind)
        passes.register(clean_up, [FROM_TENSORFLOW])
    to_int8 = _on_graph(tflite.convert_uint8_to_int8)
    passes.register(_pass(190, "convert-uint8-to-int8", to_int8, required=True), [FROM_TFLITE])
    for each in (*_preparing(), *_planning(), *_lowering()):
        passes.register(each)
    return passes


def passes_for(job: Job) -> list[Pass[Any]]:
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
