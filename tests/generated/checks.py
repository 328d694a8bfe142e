"""Converts a case, and says what is wrong with the results."""

from dataclasses import replace

import numpy as np

import tosaq
from tests.lowering.tflite.bench import run_on_micro
from tests.tensorflow_models import sqnr_db
from tosaq.runtime.artifact import Artifact

_FLOAT_DB = 80
_UNDER_PLAIN_DB = 6  # one bit, for what we round and the yardstick does not, such as loops' insides
_ENOUGH_DB = {"int8": 30, "int16x8": 40}  # a yardstick above this has had luck
_EFFORT_SLACK_DB = 1.5
_LOWER_EFFORT = {"balanced": "fast", "best": "balanced"}
_U55_LACKS = {"truth values", "gather", "branches", "volumes"}
_LACKS = {
    ("ethos-u55", "int8"): _U55_LACKS,
    ("ethos-u55", "int16x8"): _U55_LACKS | {"products", "argmax"},
}


def faults(case):
    """A sentence for each. Any exception but a refusal is a fault too, and is left to rise.

    The way out that a refusal suggests must work.
    """
    try:
        result = _convert(case, evaluation=case.unseen)
    except tosaq.TosaqError as refusal:
        if not (refusal.suggestion and _is_true_limit(case, refusal)):
            return [f"{refusal.code}: {refusal}"]
        return faults(replace(case, options=case.options | refusal.suggestion))
    shipped = result.report["verification"]["artifact"]
    got = _run(case, result, shipped)
    found = list(_inaccuracies(case, got))
    if case.form != "int8_tflite":  # whose report compares with the file, not with TensorFlow
        found += _misreports(case, got, result.report)
    if shipped == "model.tflite":
        others = {
            "model.tosa": _run(case, result, "model.tosa"),
            "reference kernels": _run(case, result, shipped, kernels="reference"),
        }
        if not result.report["tflite"]["micro_lacks"]:
            others["Micro"] = _run_on_micro(case, result)
        for label, other in others.items():
            found += [f"{label}: {each}" for each in _inaccuracies(case, other)]
    return found + list(_wasted_effort(case, got, shipped))


def _convert(case, evaluation=None, **changes):
    calibration = None if case.options["scheme"] == "float32" else case.calibration
    options = case.options | changes
    return tosaq.quantize(case.path, calibration, options, evaluation=evaluation, threads=1)


def _run(case, result, name, **kernels):
    artifact = Artifact(result.artifacts[name], result.report, **kernels)
    return artifact.step(case.unseen, {})[0]


def _run_on_micro(case, result):
    artifact = Artifact(result.artifacts["model.tflite"], result.report)
    samples, count = zip(*artifact.encode(case.unseen, {}), strict=True), len(artifact.outputs)
    columns = zip(*(run_on_micro(artifact.content, x, count) for x in samples), strict=True)
    pairs = zip(artifact.outputs.items(), columns, strict=True)
    return {name: type.decode(np.stack(column)) for (name, type), column in pairs}


def _is_true_limit(case, refusal):
    """Of these graphs, only an Ethos-U55 on its own may refuse any."""
    options = case.options
    if options.get("cpu_fallback") or refusal.code != "unsupported_on_target":
        return False
    lacks = _LACKS.get((options["target"], options["scheme"]), set())
    return bool(lacks & case.net.needs) and "at '" in refusal.detail


def _score(case, name, outputs):
    """Where a rounding can tip a choice, a few samples hold all the error: take the typical one."""
    if not case.net.has_steps:
        return sqnr_db(case.truth[name], outputs[name])
    return float(np.median([*map(sqnr_db, case.truth[name], outputs[name])]))


def _inaccuracies(case, got):
    scheme = case.options["scheme"]
    for name, truth in case.truth.items():
        if truth.dtype.kind == "f":
            floor = _FLOAT_DB
            if scheme != "float32":
                floor = min(_score(case, name, case.plain) - _UNDER_PLAIN_DB, _ENOUGH_DB[scheme])
            if (score := _score(case, name, got)) < floor:
                yield f"{name} has {score:.1f} dB, under its floor of {floor:.1f}"
            continue
        wrong = np.sum(got[name] != truth)
        # Twice the yardstick's wrong choices, and three deviations of such a count.
        expected = 2 * np.sum(case.plain[name] != truth) + truth.size / 100
        allowed = truth.size / 1000 if scheme == "float32" else expected + 3 * np.sqrt(expected)
        if wrong > (0 if name in case.net.exact else allowed):
            yield f"{name} is wrong in {wrong} of {truth.size} places"


def _misreports(case, got, report):
    for name, truth in case.truth.items():
        measured, stated = sqnr_db(truth, got[name]), report["verification"]["sqnr_db"][name]
        if abs(min(measured, _FLOAT_DB) - min(stated, _FLOAT_DB)) > 0.1:
            yield f"{name} has {measured:.1f} dB, but the report says {stated:.1f}"
        if report["verdict"]["grade"] == "good" and measured < 19.9:
            yield f"{name} has {measured:.1f} dB, but is graded good"
    for warning in report["warnings"]:
        if "please report" in warning["detail"]:
            yield f"it warns: {warning['detail']}"


def _wasted_effort(case, got, shipped):
    effort = case.options["effort"]
    reals = [name for name, truth in case.truth.items() if truth.dtype.kind == "f"]
    is_calibrated = case.options["scheme"] != "float32" and case.form != "int8_tflite"
    if effort == "fast" or not (is_calibrated and reals):
        return
    quick = {"verify_samples": 0, "passes": {"diagnose": "disabled"}}
    lower = _convert(case, effort=_LOWER_EFFORT[effort], **quick)
    before, after = (
        min(_score(case, name, outputs) for name in reals)
        for outputs in (_run(case, lower, shipped), got)
    )
    if after < before - _EFFORT_SLACK_DB:
        yield f"{effort} has {after:.1f} dB, and {_LOWER_EFFORT[effort]} {before:.1f}"
