"""Grades a result, by the rules that docs/verdict.md states, from its report alone."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from quant.measure.fidelity import GOOD_DB, GOOD_DB_BY_MEASURE, describe
from quant.measure.scores import GOOD_AGREEMENT
from tosaq.data.splits import LEAST_FOR_A_GRADE
from tosaq.formats.reference import IMPORTED_GRAPH
from tosaq.report.figures import LOW_DB

Report = Mapping[str, Any]

_BAD_DROP, _DOUBTFUL_DROP = 5, 2  # points of top-1
_BAD_AGREEMENT = 75  # percent
_EXACT_DB = 60  # no number of samples would bring this down to a doubt
_SOUND_IMPORT_DB = 30  # under this, the import's own error is a large part of a poor figure
_SAMPLES = {"held_out": "held-out calibration"}
_SEND_MORE = "Send about 100 calibration samples, or evaluation data."


def verdict(report: Report, advice: Sequence[Report]) -> dict[str, Any]:
    found = report["verification"]
    if not found["samples"]:
        detail = "Nothing was verified, as verify_samples is 0: leave it at auto."
        return {"grade": "unknown", "detail": detail, "advice": []}
    grade, cause, way_out = grade_of(found, report["warnings"])
    data = _SAMPLES.get(found["data"], found["data"])
    facts = f"{_headline(found)} on {found['samples']} {data} "
    facts += "samples" if found["samples"] > 1 else "sample"
    if found["streamed"]:
        facts += " as a stream"
    if found["reference"] == IMPORTED_GRAPH and not found["import_check"]:
        facts += ", against our own import of the model, which no framework has checked"
    sentences = [facts[0].upper() + facts[1:] + (f", but {cause}." if cause else ".")]
    if grade != "good":
        sentences.append(way_out or _way_out(report, advice))
    if found["unraised"]:
        sentences.append(
            f"No sample raises {', '.join(found['unraised'])}. Its range reaches 1, but only "
            "evaluation data with real events can show that it finds them."
        )
    if any(warning["code"] == "state_not_carried" for warning in report["warnings"]):
        sentences.append("Each call starts afresh: for a stream, set the option stateful.")
    return {"grade": grade, "detail": " ".join(sentences), "advice": list(advice)}


def grade_of(found: Report, warnings: Sequence[Report]) -> tuple[str, str, str]:
    """(grade, cause, way out). The last is empty where the model itself is too coarse."""
    return next(_findings(found, _gravest(warnings)), ("good", "", ""))


def _headline(found: Report) -> str:
    if len(found["identical"]) == len(found["sqnr_db"]):
        return "all outputs are identical to the source's"
    worst, weakest = found["worst"], found["weakest"]
    if weakest["sqnr_db"] < GOOD_DB_BY_MEASURE[weakest["measure"]] or found["unraised"]:
        worst = weakest
    output, part = worst["output"], worst["part"]
    name = f"part {part!r} of {output!r}" if part else f"output {output!r}"
    name = f"the worst {name}" if len(found["sqnr_db"]) > 1 or found["parts"] else f"the {name}"
    text = describe(name, worst["sqnr_db"], worst.get("measure", "total"), worst.get("column"))
    if top1 := found["top1"]:
        return f"{text} and top-1 goes from {top1['float']:.1f}% to {top1['quantized']:.1f}%"
    if agreement := found["agreement"]:
        return f"{text} and {agreement['percent']:.1f}% of the classes agree"
    return text


def _findings(found: Report, warning: str) -> Iterator[tuple[str, str, str]]:
    """The gravest first."""
    weakest, top1 = found["weakest"], found["top1"]
    decibels, good_db = weakest["sqnr_db"], GOOD_DB_BY_MEASURE[weakest["measure"]]
    drop = top1["float"] - top1["quantized"] if top1 else 0
    agreement = found["agreement"]["percent"] if found["agreement"] and not top1 else 100
    if decibels < LOW_DB:
        yield "bad", f"under {LOW_DB} dB little of it is left", warning
    if drop > _BAD_DROP:
        yield "bad", f"that loses over {_BAD_DROP} points", warning
    if agreement < _BAD_AGREEMENT:
        yield "bad", f"that is under {_BAD_AGREEMENT}%", warning
    if warning:
        yield "doubtful", "a grave warning stands against it", warning
    if found["data"] == "calibration" and decibels < _EXACT_DB:
        yield "unknown", "they are too few to split, so the model has learned from them", _SEND_MORE
    if found["samples"] < LEAST_FOR_A_GRADE and decibels < _EXACT_DB:
        yield "unknown", "so few say little", _SEND_MORE
    if found["data"] == "random" and decibels < good_db:
        yield "unknown", "random inputs are not typical ones", "Send evaluation data."
    if drop > _DOUBTFUL_DROP:
        yield "doubtful", f"that loses over {_DOUBTFUL_DROP} points", ""
    if agreement < GOOD_AGREEMENT:
        yield "doubtful", f"that is under {GOOD_AGREEMENT}%", ""
    if decibels < good_db and not top1:
        yield "doubtful", f"under {good_db} dB many tasks suffer", ""


def _gravest(warnings: Sequence[Report]) -> str:
    grave = (each for each in warnings if each["severity"] == "high")
    return next((each["detail"] for each in grave if each["code"] != "low_accuracy"), "")


def _way_out(report: Report, advice: Sequence[Report]) -> str:
    checked, ran = report["verification"]["import_check"], {p["name"] for p in report["passes"]}
    if checked and checked["sqnr_db"] < _SOUND_IMPORT_DB:
        return (
            "Even before it is quantized, our reading of the model is only "
            f"{checked['sqnr_db']:.1f} dB from its own runtime's results. If the file holds only "
            "floats, please report it."
        )
    if advice:
        best = advice[0]
        return (
            f"The options {json.dumps(best['options'])} were tried: they give "
            f"{best['sqnr_db']:.1f} dB and the grade {best['grade']}."
        )
    if report["options"]["scheme"] == "float32":
        return "Only the lowering can be at fault here: please report it."
    if "correct-biases" not in ran:
        return "The file's own codes are kept, so try the float model that it came from."
    if report["budget"]:
        return "The budget's curve shows what a larger one gives."
    if report["options"]["scheme"] != "auto":
        return "This scheme applies no remedies, as the scheme auto would."
    details = {warning["code"]: warning["detail"] for warning in report["warnings"]}
    cause = next((details[c] for c in ("outlier_samples", "few_samples") if c in details), None)
    found = report["verification"]
    total = found["sqnr_db"][found["weakest"]["output"]]
    if not cause and found["weakest"]["measure"] == "typical" and total >= GOOD_DB:
        return (
            f"All the samples together have {total:.1f} dB, so it is the quiet ones that lose, "
            "such as a recording's pauses. If those matter, try the scheme int16x8."
        )
    if not cause and report["options"]["effort"] == "fast":
        return "The effort fast tries fewer methods and options than the default does."
    return cause or "Send more calibration samples, or see which layers the report blames."
