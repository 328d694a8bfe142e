"""Chooses among the accuracy methods by what they do to the real artifact."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from quant.effort import PLAIN, Recipe, Settings, follow
from quant.measure.scores import Scores
from quant.methods.min_max import min_max
from quant.plan.plan import Plan
from tosaq.search.trials import Trials

_LEAST_TO_HOLD_OUT = 12  # so that three are left to judge on
_NOTICEABLE_DB = 0.2  # another draw of the samples moves a figure by more
# A few samples often lack the rare one that a bolder range saturates. Leads of two and three
# standard errors, on 25 and 8 samples, turned into losses of 3 and 4 dB on unseen ones.
_FEW_SAMPLES, _ERRORS_ON_FEW_SAMPLES = 32, 4
_SLOW = ("round-with-feedback", "refit-weights")  # and they hardly change which ranges are best


def _with(recipe: Recipe, name: str, settings: Settings | None) -> Recipe:
    others = {key: each for key, each in recipe.items() if key != name}
    return others if settings is None else others | {name: settings}


def _is_better(scores: Scores, than: Scores, errors: float = 1) -> bool:
    """By more than the samples' luck."""
    gain, error = scores.gain_over(than)
    return gain > max(errors * error, _NOTICEABLE_DB)


def rehearse(
    recipe: Recipe,
    alternatives: Mapping[str, Sequence[Settings | None]],
    plan: Plan,
    trials: Trials,
) -> Recipe:
    """Learns from three quarters of the samples, and keeps the settings that win on the rest."""
    fit = trials.statistics.fit
    if len(fit) < _LEAST_TO_HOLD_OUT:
        return recipe
    learning, held_out = fit.split(len(fit) - len(fit) // 4)
    statistics = replace(trials.statistics, fit=learning)
    trials = replace(trials, statistics=statistics, candidates=held_out, softens=True)
    first = min_max(statistics.model, statistics, plan)

    def score(candidate: Recipe) -> Scores:
        quick = {name: each for name, each in candidate.items() if name not in _SLOW}
        return trials.scores(follow(quick, statistics, first))

    best = score(recipe)
    errors = _ERRORS_ON_FEW_SAMPLES if best.count < _FEW_SAMPLES else 1
    for name, options in alternatives.items():
        for settings in options if name in recipe else ():
            if _is_better(scores := score(_with(recipe, name, settings)), best, errors):
                recipe, best = _with(recipe, name, settings), scores
    return recipe


def drop_what_hurts(
    plan: Plan, recipe: Recipe, droppable: Sequence[str], trials: Trials
) -> Iterator[tuple[Plan, Recipe, str, float]]:
    """While the plan is worse than plain min/max, leaves out the method that costs the most.

    Yields each new plan with its recipe, the method left out, and what that gained in decibels.
    """
    statistics, trials = trials.statistics, trials.softening()
    first = min_max(statistics.model, statistics, plan)
    ruled = {name: each for name, each in recipe.items() if name not in droppable}
    plain, scores = (
        trials.scores(follow({**PLAIN, **ruled}, statistics, first)),
        trials.scores(plan),
    )
    while _is_better(plain, scores) and (left := [name for name in droppable if name in recipe]):
        plans = {name: follow(_with(recipe, name, None), statistics, first) for name in left}
        found = {name: trials.scores(each) for name, each in plans.items()}
        worst = max(left, key=lambda name: found[name].worst_db)
        gain, scores = found[worst].worst_db - scores.worst_db, found[worst]
        recipe = _with(recipe, worst, None)
        yield plans[worst], recipe, worst, gain
