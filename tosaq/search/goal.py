"""An accuracy goal: whether a result meets it, and what to tell the user if it does not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import Array
from quant.float_model import results_of
from quant.measure.scores import ONE_SIDED, Scores
from tosaq.job import Job, OwnGoal
from tosaq.model import Model
from tosaq.verify.artifact import Artifact
from tosaq.verify.verification import Judgement


@dataclass(frozen=True)
class Goal:
    """A search holds an output's parts to its decibels too. Being met takes only the outputs."""

    least_db: Mapping[str, float]
    max_top1_drop: float | None
    own: OwnGoal | None
    covers_parts: bool = True

    @classmethod
    def of(cls, job: Job, graph: Graph) -> "Goal | None":
        if not job.has_goal:
            return None
        given, outputs = job.options.min_sqnr_db, list(results_of(graph))
        least = given if isinstance(given, dict) else dict.fromkeys(outputs, given) if given else {}
        for name in least.keys() - outputs:
            detail = f"min_sqnr_db names {name!r}, but the outputs are {outputs}."
            raise TosaqError("invalid_options", detail)
        return cls(least, job.options.max_top1_drop, job.own_goal)

    @property
    def has_figures(self) -> bool:
        return bool(self.least_db) or self.max_top1_drop is not None

    def spare_db(self, scores: Scores, errors: float = ONE_SIDED) -> Array:
        """For each column, what it has beyond its goal, after a margin of standard errors."""
        wanted = [self.least_db.get(column.output, -math.inf) for column in scores.columns]
        counts = [self.covers_parts or column.part is None for column in scores.columns]
        return np.where(counts, scores.assured_db(errors) - wanted, math.inf)

    def holds_on(self, scores: Scores, errors: float = ONE_SIDED) -> bool:
        keeps_top1 = self.max_top1_drop is None or scores.assured_drop(errors) <= self.max_top1_drop
        return keeps_top1 and bool(self.spare_db(scores, errors).min() >= 0)

    def closeness(self, scores: Scores) -> float:
        """In decibels, for comparing plans that all miss it."""
        return float(self.spare_db(scores, 0).min()) if self.least_db else scores.worst_db

    def accepts(self, artifact: Artifact, job: Job) -> bool:
        """What the user's own function says."""
        answer = self.own is None or self.own(Model(artifact, job.workers))
        if not isinstance(answer, bool | np.bool_):
            detail = f"goal: the function gave {answer!r:.40}. It must say True or False."
            raise TosaqError("invalid_options", detail)
        return bool(answer)


def goal_section(
    job: Job, goal: Goal, artifact: Artifact, judgement: Judgement, limit: str, int16_share: float
) -> dict[str, Any]:
    """Met only on samples that had no part in the plan, and by a margin for how few they are."""
    scores = judgement.unseen or judgement.scores
    detail = (
        _shortfall(replace(goal, covers_parts=False), judgement, limit)
        if goal.has_figures
        else None
    )
    if detail is None and not goal.accepts(artifact, job):
        detail = f"The goal is not met: your function refuses the most accurate model. {limit}"
    if detail:
        job.warn("goal_not_met", detail.strip())
    whole = [column.part is None for column in scores.columns]
    return {
        "met": detail is None,
        "sqnr_db": round(float(scores.sqnr_db[whole].mean()), 2),
        "worst_sqnr_db": round(scores.worst_db, 2),
        "int16_share": int16_share,
        "detail": (detail or _as_met(goal, scores)).strip(),
    }


def _as_met(goal: Goal, scores: Scores) -> str:
    place = int((spare := goal.spare_db(scores, 0)).argmin())
    if spare[place] >= 0:
        return "The goal is met."
    found = f"{scores.columns[place]} has only {scores.sqnr_db[place]:.1f} dB"
    return f"The goal is met by each output as a whole, but {found}."


def _shortfall(goal: Goal, judgement: Judgement, limit: str) -> str | None:
    if (scores := judgement.unseen) is None:
        return (
            "The goal could not be judged, as no sample was left unseen. Send evaluation data, or "
            "more calibration samples."
        )
    if goal.holds_on(scores):
        return None
    spare, start = goal.spare_db(scores), f"The goal is not met: on {scores.count} unseen samples"
    if goal.holds_on(scores, errors=0):
        limit = "Only the margin for so few samples is missing: send more evaluation data."
    if spare.min() >= 0:
        assured, drop = scores.assured_drop(), scores.assured_drop(0)
        return (
            f"{start} top-1 drops by {drop:.1f} points, or {assured:.1f} with its margin. {limit} "
            f"A max_top1_drop of {math.ceil(assured * 10) / 10} would be met."
        )
    place = int(spare.argmin())
    found, assured = scores.sqnr_db[place], scores.assured_db()[place]
    offer = f" A goal of {math.floor(assured)} dB would be met there." * bool(assured >= 1)
    return (
        f"{start} {scores.columns[place]} has {found:.1f} dB, or {assured:.1f} with its margin. "
        f"{limit}{offer}"
    )
