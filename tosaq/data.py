"""Divides the user's samples between learning, choosing and judging."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.importers.request import Warn
from ir.types import Array, TensorType
from quant.measure.samples import Subset, initial_states, streamed_states
from quant.trial import results_of
from tosaq.options import Options
from tosaq.uploads.samples import Samples

_LEAST_TO_SPLIT = 6
_MOST_HELD_OUT = 200
_RANDOM_SAMPLES, _RANDOM_BYTES = 16, 1 << 24


@dataclass(frozen=True)
class Splits:
    """`search` guides a goal, and `judged` goes to verification; `labels` are for those two."""

    fit: Subset
    held_out: Subset
    search: Subset
    judged: Subset
    judged_kind: Literal["evaluation", "held_out", "calibration", "random"]
    labels: Array | None


def split_samples(
    graph: Graph,
    calibration: Samples | None,
    evaluation: Samples | None,
    options: Options,
    warn: Warn,
) -> Splits:
    labels = evaluation.labels if evaluation else None
    if labels is not None and not _is_classifier(graph):
        detail = "Top-1 needs one output with one row of scores. Choose it with the option outputs."
        warn("labels_ignored", detail, None)
        labels = None
    by_top1 = options.max_top1_drop is not None
    if by_top1 and (labels is None or len(labels) < 2):
        raise TosaqError(
            "invalid_options",
            "max_top1_drop needs a model with one row of scores as its output, and evaluation "
            "data with an array 'labels' of class ids.",
        )
    fit, held_out, reserved = Subset(), Subset(), Subset()
    if calibration:
        fit = Subset.shuffled(calibration, streamed_states(graph, calibration))
    has_goal = options.min_sqnr_db is not None or by_top1
    chooses = options.scheme != "float32" and (has_goal or options.effort == "best")
    if chooses and len(fit) >= _LEAST_TO_SPLIT:
        share = min(max(len(fit) // 5, 2), _MOST_HELD_OUT)
        held_out, fit = fit.split(share)
        reserved, fit = fit.split(share if has_goal and not evaluation else 0)

    search = replace(fit, rows=held_out.rows + fit.rows)
    if evaluation:
        judged = Subset.shuffled(evaluation, streamed_states(graph, evaluation))
        search, judged = judged.split(len(judged) // 2) if by_top1 else (search, judged)
        return Splits(fit, held_out, search, judged, "evaluation", labels)
    if unseen := reserved or held_out:
        return Splits(fit, held_out, search, unseen, "held_out", None)
    if fit:
        return Splits(fit, held_out, search, fit, "calibration", None)
    return Splits(fit, held_out, search, random_samples(graph), "random", None)


def _is_classifier(graph: Graph) -> bool:
    scores, *others = results_of(graph)
    return not others and sum(size > 1 for size in scores.shape) < 2


def random_samples(graph: Graph) -> Subset:
    """For comparing two models, and never for calibration."""
    rng, states = np.random.default_rng(0), initial_states(graph)
    types = [value.type for index, value in enumerate(graph.body.args) if index not in states]
    count = min(max(_RANDOM_BYTES // max(sum(t.real.nbytes for t in types), 1), 1), _RANDOM_SAMPLES)

    def draw(type: TensorType) -> Array:
        if not type.is_real:  # 0 and 1 are valid as ids, masks and counts
            return rng.integers(0, 2, type.shape).astype(type.dtype)
        low, high = type.real_range if type.quant else (-1, 1)
        return type.decode(type.encode(rng.uniform(low, high, type.shape)))

    return Subset.shuffled([[*map(draw, types)] for _ in range(count)], [states] * count)
