"""The report's `goal`: whether it is met, and what to tell the user if it is not."""

import math
from dataclasses import replace
from typing import Any

from quant.measure.scores import Scores
from tosaq.compile.job import Job
from tosaq.runtime.artifact import Artifact
from tosaq.search.goal import Goal

_NONE_UNSEEN = (
    "The goal could not be judged, as no sample was left unseen. Send evaluation data, or more "
    "calibration samples."
)


def goal_section(
    job: Job, goal: Goal, artifact: Artifact, scores: Scores, are_unseen: bool, limit: str
) -> dict[str, Any]:
    """Met only on samples that had no part in any choice, and by a margin for how few they are."""
    detail = None
    if goal.has_figures:
        whole = replace(goal, covers_parts=False)
        detail = _shortfall(whole, scores, limit) if are_unseen else _NONE_UNSEEN
    if detail is None and not goal.accepts(artifact, job):
        detail = f"The goal is not met: your function refuses the most accurate model. {limit}"
    if detail:
        job.warn("goal_not_met", detail := " ".join(detail.split()))
    return {
        "met": detail is None,
        "worst_sqnr_db": round(scores.worst_db, 2),
        "detail": detail or _as_met(goal, scores),
    }


def _as_met(goal: Goal, scores: Scores) -> str:
    place = int((spare := goal.spare_db(scores, 0)).argmin())
    if spare[place] >= 0:
        return "The goal is met."
    found = f"{scores.columns[place]} has only {scores.sqnr_db[place]:.1f} dB"
    return f"The goal is met by each output as a whole, but {found}."


def _shortfall(goal: Goal, scores: Scores, limit: str) -> str | None:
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
    offer = f" A goal of {math.floor(assured)} dB would be met there." if assured >= 1 else ""
    return (
        f"{start} {scores.columns[place]} has {found:.1f} dB, or {assured:.1f} with its margin. "
        f"{limit}{offer}"
    )
