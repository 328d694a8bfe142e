"""Meets an accuracy goal by widening as few activation bytes as it can to int16."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ir.graph import Graph
from ir.types import Array
from quant.methods.biases import correct_biases
from quant.plan import Plan, revise
from quant.samples import Subset
from quant.scores import Scores
from quant.sensitivity import measure_sensitivity
from quant.trial import simulate

_SPARE_DB = 1.0  # the verdict comes from other samples, so the search aims a little higher
_SPARE_DROP = 0.8
_NOT_WORTH_IT_DB = 0.3
_SECONDS_TO_RANK, _SECONDS_A_TRIAL = 20, 4


@dataclass(frozen=True)
class Goal:
    min_sqnr_db: float | None
    max_top1_drop: float | None

    def is_met(self, scores: Scores) -> bool:
        loud = self.min_sqnr_db is None or scores.assured_db >= self.min_sqnr_db
        return loud and (self.max_top1_drop is None or scores.assured_drop <= self.max_top1_drop)

    def raised(self) -> "Goal":
        return Goal(
            self.min_sqnr_db and self.min_sqnr_db + _SPARE_DB,
            self.max_top1_drop and self.max_top1_drop * _SPARE_DROP,
        )


def widen_to_goal(
    graph: Graph, goal: Goal, samples: Subset, labels: Array | None, corrected: bool
) -> Counter[str]:
    """Bisects a ranking of the tensors. A goal out of reach gets all that makes a difference."""
    plan, aim = Plan.of(graph), goal.raised()
    samples = samples.first(plan.float_model.cost.samples_in(_SECONDS_A_TRIAL, 16))
    if aim.is_met(narrow := simulate(graph, samples, labels)):
        return Counter()
    ranking, tried = _rank(graph), {0: (graph.clone(), narrow)}

    def attempt(count: int) -> Scores:
        wide, candidate = set(ranking[:count]), graph.clone()
        tensors = [
            replace(t, dtype="int16") if i in wide else t for i, t in enumerate(plan.tensors)
        ]
        revise(candidate, tensors, "")
        if corrected:
            correct_biases(candidate)
        tried[count] = candidate, simulate(candidate, samples, labels)
        return tried[count][1]

    fails, suffices = 0, len(ranking)
    widest = attempt(suffices) if ranking else narrow
    if not aim.is_met(widest):
        aim = Goal(widest.assured_db - _NOT_WORTH_IT_DB, None)
        suffices = 0 if aim.is_met(narrow) else suffices
    while suffices - fails > max(len(ranking) // 128, 1):
        middle = (fails + suffices) // 2
        fails, suffices = (fails, middle) if aim.is_met(attempt(middle)) else (middle, suffices)
    graph.restore(tried[suffices][0])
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
