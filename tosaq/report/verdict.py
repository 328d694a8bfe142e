"""Grades a result, by the rules that docs/verdict.md states, from its report alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from tosaq.report.figures import LOW_DB

Report = Mapping[str, Any]

_GOOD_DB = 20  # the error is then a tenth of the signal
_BAD_DROP, _DOUBTFUL_DROP = 5, 2  # points of top-1
_BAD_AGREEMENT, _DOUBTFUL_AGREEMENT = 75, 90  # percent
_LEAST_SAMPLES = 8  # from fewer, one odd sample decides the figure
_EXACT_DB = 60  # no number of samples would bring this down to a doubt
_SAMPLES = {"held_out": "held-out calibration"}


def verdict(report: Report) -> dict[str, str]:
    found = report["verification"]
    if not found["samples"]:
        detail = "Nothing was verified, as verify_samples is 0: leave it at auto."
        return {"grade": "unknown", "detail": detail}
    grade, cause, way_out = next(_findings(report), ("good", "", ""))
    data = _SAMPLES.get(found["data"], found["data"])
    basis = f"{found['samples']} {data} sample{'s' * (found['samples'] > 1)}"
    facts = f"{_headline(found)} on {basis}{' as a stream' * found['streamed']}"
    if found["reference"] == "imported_graph" and not found["import_check"]:
        facts += ", against our own import of the model, which no framework has checked"
    sentence = facts[0].upper() + facts[1:] + (f", but {cause}." if cause else ".")
    if any(warning["code"] == "state_not_carried" for warning in report["warnings"]):
        way_out += " Each call starts afresh: for a stream, set the option stateful."
    return {"grade": grade, "detail": " ".join([sentence, *way_out.split()])}


def _headline(found: Report) -> str:
    if len(found["identical"]) == len(found["sqnr_db"]):
        return "all outputs are identical to the source's"
    worst = found["worst"]
    output, part = worst["output"], worst["part"]
    name = f"part {part!r} of {output!r}" if part else f"output {output!r}"
    many = len(found["sqnr_db"]) > 1 or found["parts"]
    text = f"the {'worst ' * bool(many)}{name} has {worst['sqnr_db']:.1f} dB"
    if top1 := found["top1"]:
        return f"{text} and top-1 goes from {top1['float']:.1f}% to {top1['quantized']:.1f}%"
    if agreement := found["agreement"]:
        return f"{text} and {agreement['percent']:.1f}% of the classes agree"
    return text


def _findings(report: Report) -> Iterator[tuple[str, str, str]]:
    """(grade, cause, way out), the gravest first."""
    found, way_out = report["verification"], _way_out(report)
    decibels, top1 = found["worst"]["sqnr_db"], found["top1"]
    drop = top1["float"] - top1["quantized"] if top1 else 0
    agreement = found["agreement"]["percent"] if found["agreement"] and not top1 else 100
    if decibels < LOW_DB:
        yield "bad", f"under {LOW_DB} dB little of it is left", way_out
    if drop > _BAD_DROP:
        yield "bad", f"that loses over {_BAD_DROP} points", way_out
    if agreement < _BAD_AGREEMENT:
        yield "bad", f"that is under {_BAD_AGREEMENT}%", way_out
    if _gravest(report):
        yield "doubtful", "a grave warning stands against it", way_out
    if found["samples"] < _LEAST_SAMPLES and decibels < _EXACT_DB:
        yield "unknown", "so few say little", "Send evaluation data, or raise verify_samples."
    if found["data"] == "random" and decibels < _GOOD_DB:
        yield "unknown", "random inputs are not typical ones", "Send evaluation data."
    if drop > _DOUBTFUL_DROP:
        yield "doubtful", f"that loses over {_DOUBTFUL_DROP} points", way_out
    if agreement < _DOUBTFUL_AGREEMENT:
        yield "doubtful", f"that is under {_DOUBTFUL_AGREEMENT}%", way_out
    if decibels < _GOOD_DB and not (top1 and found["data"] == "evaluation"):
        yield "doubtful", f"under {_GOOD_DB} dB many tasks suffer", way_out


def _gravest(report: Report) -> str | None:
    grave = (w for w in report["warnings"] if w["severity"] == "high")
    return next((w["detail"] for w in grave if w["code"] != "low_accuracy"), None)


def _way_out(report: Report) -> str:
    options, warnings = report["options"], {w["code"]: w["detail"] for w in report["warnings"]}
    causes = ("outlier_samples", "few_samples", "unlike_ranges_joined")
    if detail := _gravest(report) or next((warnings[c] for c in causes if c in warnings), None):
        return detail
    if not any(
        each["name"] == "round-weights" and each["state"] == "ran" for each in report["passes"]
    ):
        return "Only the lowering can be at fault here: please report it."
    if not any(each["name"] == "correct-biases" for each in report["passes"]):
        return "The file's own codes are kept, so try the float model that it came from."
    if options["scheme"] == "int8" and report["states"]:
        return "Errors build up in the state: try the scheme int16x8."
    if options["scheme"] == "int8" and not report["goal"]:
        effort = "the effort best, " * (options["effort"] != "best")
        return f"Try {effort}a goal such as min_sqnr_db {_GOOD_DB + 10}, or the scheme int16x8."
    return "Send more calibration samples, or see which layers the report blames."
