"""The figures in the report's `verification`, and the warnings that follow from them."""

from dataclasses import asdict
from typing import Any

from ir import ops
from ir.graph import Graph
from quant.float_model import results_of
from quant.measure.scores import Scores, wilson_interval
from tosaq.compile.job import Job

LOW_DB = 10  # the error is then a third of the signal
LEAST_FOR_A_SHARE = 30  # from fewer, a percentage's interval is over 30 points wide


def figures(job: Job, graph: Graph, scores: Scores | None) -> dict[str, Any]:
    found: dict[str, Any] = {"sqnr_db": {}, "sqnr_interval_db": {}, "parts": {}, "identical": []}
    found |= {"worst": None, "agreement": None, "top1": None}
    if scores is None:
        return found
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
        if decibels[place] < LOW_DB:
            detail = f"{column} is only {decibels[place]:.1f} dB from the source model's."
            job.warn("low_accuracy", detail[0].upper() + detail[1:], column.output)
    if scores.right is not None or _classifies(graph):
        found |= _class_figures(job, graph, scores)
    return found


def _classifies(graph: Graph) -> bool:
    """Whether its one output is a class id, or one row of probabilities or logits."""
    value, *others = results_of(graph).values()
    if others or sum(size > 1 for size in value.shape) > 1:
        return False
    while isinstance(op := value.op, ops.Reshape | ops.Requantize | ops.Cast | ops.Add):
        value = op.operands[0]
    if isinstance(op, ops.Weighted):  # an autoencoder's last layer gives as much as it was fed
        return not op.clamp and 1 < value.type.size < graph.body.args[0].type.size
    return isinstance(op, ops.Softmax | ops.LogSoftmax | ops.ArgMax)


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
