"""The figures in the report's `verification`, and the warnings that follow from them."""

from dataclasses import asdict, dataclass
from typing import Any

from ir.graph import Graph
from quant.float_model import classifies, results_of
from quant.measure.fidelity import Fidelity, Measure
from quant.measure.scores import LEAST_FOR_A_SHARE, Scores, wilson_interval
from tosaq.compile.job import Job

LOW_DB = 10  # the error is then a third of the signal


@dataclass(frozen=True)
class Judgement:
    scores: Scores
    fidelity: Fidelity


def figures(job: Job, graph: Graph, judgement: Judgement | None) -> dict[str, Any]:
    found: dict[str, Any] = {"sqnr_db": {}, "sqnr_interval_db": {}, "parts": {}, "identical": []}
    found |= {"column_sqnr_db": {}, "typical_sqnr_db": {}, "unraised": [], "padding_mask": None}
    found |= {"worst": None, "weakest": None, "agreement": None, "top1": None}
    if judgement is None:
        return found
    scores = judgement.scores
    decibels, intervals = scores.sqnr_db.round(2).tolist(), scores.interval_db().round(2).tolist()
    for place, column in enumerate(scores.columns):
        figure = {"sqnr_db": decibels[place]}
        if column.part:
            part = {key: value for key, value in asdict(column.part).items() if key != "output"}
            found["parts"].setdefault(column.output, []).append(part | figure)
        else:
            found["sqnr_db"][column.output] = decibels[place]
            found["sqnr_interval_db"][column.output] = intervals[place]
            if not scores.noise[:, place].any():
                found["identical"].append(column.output)
        if place == scores.worst:
            part_name = column.part.name if column.part else None
            found["worst"] = {"output": column.output, "part": part_name} | figure
    if scores.right is not None or classifies(graph):
        found |= _class_figures(job, graph, scores)
    return found | _fidelity_figures(job, judgement.fidelity)


def _fidelity_figures(job: Job, fidelity: Fidelity) -> dict[str, Any]:
    def by_output(measure: Measure) -> dict[str, float]:
        found = sorted(fidelity.figures, key=lambda each: -each.sqnr_db)  # the lowest stays
        return {f.column.output: round(f.sqnr_db, 2) for f in found if f.measure == measure}

    # Any figure under the lower limit decides, whatever its measure's upper one.
    weakest = fidelity.lowest if fidelity.lowest.sqnr_db < LOW_DB else fidelity.weakest
    if weakest.sqnr_db < LOW_DB:
        job.warn("low_accuracy", f"Against the source model, {weakest}.", weakest.column.output)
    return {
        "column_sqnr_db": by_output("column"),
        "typical_sqnr_db": by_output("typical"),
        "unraised": [*map(str, fidelity.unraised)],
        "padding_mask": fidelity.gauge.mask,
        "weakest": {
            "output": weakest.column.output,
            "part": weakest.column.part.name if weakest.column.part else None,
            "measure": weakest.measure,
            "column": weakest.index,
            "sqnr_db": round(weakest.sqnr_db, 2),
        },
    }


def _class_figures(job: Job, graph: Graph, scores: Scores) -> dict[str, Any]:
    def interval(hits: int) -> list[float]:
        return [round(end, 2) + 0.0 for end in wilson_interval(hits, scores.count)]

    if scores.count < LEAST_FOR_A_SHARE:
        if scores.right is not None:
            detail = f"{scores.count} labelled samples give no top-1: send {LEAST_FOR_A_SHARE}"
            job.warn("too_few_for_top1", f"{detail} or more, and better some hundreds.")
        return {}
    percent = round(100 * scores.agreeing / scores.count, 2)
    found: dict[str, Any] = {
        "agreement": {"percent": percent, "interval": interval(scores.agreeing)}
    }
    if scores.right is None:
        return found
    (before, after), hits = scores.top1, scores.right.sum(0).tolist()
    found["top1"] = {"float": round(before, 2), "quantized": round(after, 2)}
    found["top1"]["interval"] = interval(hits[1])
    (output,) = results_of(graph).values()
    chance = 100 / max(output.type.size, 2)
    if output.type.is_real and interval(hits[0])[0] < min(2 * chance, chance + 5):
        detail = (
            f"The source model itself has a top-1 of {before:.1f}%, where guessing has "
            f"{chance:.1f}%. Check the labels' numbering and the samples' preprocessing."
        )
        job.warn("source_near_chance", detail)
    return found
