"""Meets an accuracy goal by widening as few activation bytes as it can to int16."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ir.garbage import free_dead_graphs
from ir.graph import Graph
from ir.types import Array
from quant.measure.samples import Subset
from quant.measure.scores import CONFIDENCE, Scores
from quant.methods.biases import correct_biases
from quant.plan import Plan, revise
from quant.sensitivity import measure_sensitivity
from quant.trial import simulate

_SPARE_ERRORS = 3
_NOT_WORTH_IT_DB = 0.3
_SECONDS_TO_RANK, _SECONDS_A_TRIAL = 5, 1


@dataclass(frozen=True)
class Goal:
    min_sqnr_db: float | None
    max_top1_drop: float | None

    def is_met(self, scores: Scores, errors: float = CONFIDENCE, count: int = 0) -> bool:
        least, most = self.min_sqnr_db, self.max_top1_drop
        return (least is None or scores.assured_db(errors, count) >= least) and (
            most is None or scores.assured_drop(errors, count) <= most
        )


def widen_to_goal(
    graph: Graph, goal: Goal, samples: Subset, labels: Array | None, judges: int
) -> Counter[str]:
    """Bisects a ranking of the tensors. A goal out of reach gets all that makes a difference.

    The verdict will come from `judges` other samples, so the search leaves room for their luck.
    """
    plan = Plan.of(graph)
    samples = samples.first(plan.float_model.cost.samples_in(_SECONDS_A_TRIAL, 16))

    def will_do(scores: Scores) -> bool:
        return goal.is_met(scores, CONFIDENCE + _SPARE_ERRORS, judges)

    if will_do(narrow := simulate(graph, samples, labels)):
        return Counter()
    ranking = _rank(graph)

    def attempt(count: int) -> tuple[Graph, Scores]:
        free_dead_graphs(graph)
        wide, candidate = set(ranking[:count]), graph.clone()
        types = [replace(t, dtype="int16") if i in wide else t for i, t in enumerate(plan.tensors)]
        revise(candidate, types, "")
        if plan.has_corrected_biases:
            correct_biases(candidate)
        return candidate, simulate(candidate, samples, labels)

    best, widest = attempt(len(ranking))

    def is_enough(scores: Scores) -> bool:
        if will_do(widest):
            return will_do(scores)
        return scores.mean_db >= widest.mean_db - _NOT_WORTH_IT_DB

    if is_enough(narrow):
        return Counter()
    fails, suffices = 0, len(ranking)
    while suffices - fails > max(len(ranking) // 32, 1):
        middle = (fails + suffices) // 2
        candidate, scores = attempt(middle)
        if is_enough(scores):
            best, suffices = candidate, middle
        else:
            fails = middle
    graph.restore(best)
    return Counter(widen_to_int16=suffices)


def _rank(graph: Graph) -> list[int]:
    """Greedily, by the decibels that a tensor's widening gains for each byte that it adds."""
    tensors, found = Plan.of(graph).tensors, measure_sensitivity(graph, _SECONDS_TO_RANK)
    left = [i for i, t in enumerate(tensors) if t.dtype == "int8" and t.can_widen and t.elements]
    sizes = np.array([tensor.elements for tensor in tensors])
    noise = found.from_rounding
    floor = 0.01 * noise.sum(0) + 0.3 * found.from_weights.sum(0) + 1e-60
    ranking = []
    while left:
        shares = (noise[left] / (noise[left].sum(0) + floor)).sum(1)
        ranking.append(left.pop(int((shares / sizes[left]).argmax())))
    return ranking
