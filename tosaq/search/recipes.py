"""Chooses among the accuracy methods by what they do to the real artifact."""

from collections.abc import Iterator
from dataclasses import replace

from quant.measure.samples import Subset
from quant.measure.scores import Scores
from quant.methods.method import Demands, Method
from tosaq.compile.candidate import Candidate
from tosaq.search.judge import Judge

_NOTICEABLE_DB = 0.2  # another draw of the samples moves a figure by more
# A few samples often lack the rare one that a bolder range saturates. Leads of two and three
# standard errors, on 25 and 8 samples, turned into losses of 3 and 4 dB on unseen ones.
_FEW_SAMPLES, _ERRORS_ON_FEW_SAMPLES = 32, 4


def _is_better(scores: Scores, than: Scores, errors: float = 1) -> bool:
    """By more than the samples' luck."""
    gain, error = scores.gain_over(than)
    return gain > max(errors * error, _NOTICEABLE_DB)


def rehearse(candidate: Candidate, demands: Demands, judge: Judge, select: Subset) -> Candidate:
    """Learns from the fit samples alone, and keeps the settings that win on the select ones."""
    learning = replace(candidate.learning, sees_select=False)

    def score(tried: Candidate) -> Scores:
        quick = tuple(method for method in tried.recipe if not method.is_slow)
        return judge.soft_scores(replace(tried, recipe=quick, learning=learning), select)

    best = score(candidate)
    errors = _ERRORS_ON_FEW_SAMPLES if best.count < _FEW_SAMPLES else 1
    for method in candidate.recipe:
        for other in method.alternatives():
            if other is None and method.is_insisted_on(demands):
                continue
            if _is_better(
                scores := score(tried := candidate.with_method(method, other)), best, errors
            ):
                candidate, best = tried, scores
    return candidate


def drop_what_hurts(
    candidate: Candidate, demands: Demands, judge: Judge, samples: Subset
) -> Iterator[tuple[Candidate, Method, float]]:
    """While it is worse than plain min/max, leaves out the method that costs the most.

    Yields each new candidate with the method left out, and what that gained in decibels.
    """
    kept = tuple(method for method in candidate.recipe if method.is_insisted_on(demands))
    plain = judge.soft_scores(replace(candidate, recipe=kept), samples)
    scores = judge.soft_scores(candidate, samples)
    while _is_better(plain, scores) and (left := [m for m in candidate.recipe if m not in kept]):
        found = {m: judge.soft_scores(candidate.with_method(m, None), samples) for m in left}
        worst = max(left, key=lambda method: found[method].worst_db)
        gain, scores = found[worst].worst_db - scores.worst_db, found[worst]
        candidate = candidate.with_method(worst, None)
        yield candidate, worst, gain
