"""Meets an accuracy goal by widening tensors to int16, at as little cost as it can."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from quant.effort import Recipe, follow
from quant.measure.diagnosis import blame
from quant.measure.scores import ONE_SIDED, Scores
from quant.methods.min_max import min_max
from quant.plan.plan import Plan
from tosaq.search.costs import Meter
from tosaq.search.goal import Goal
from tosaq.search.trials import Trials
from tosaq.search.widening import ranking, refitted, widened
from tosaq.verify.artifact import Artifact
from tosaq.verify.verification import Judgement, Verifier

# The search's samples are seen ones, and the check's are others, so it leaves room for both.
_SEARCH_ERRORS = ONE_SIDED + 1
_NOT_WORTH_IT_DB = 0.3  # a twentieth of a bit
_STEPS = 32  # the bisection stops at this share of the ranking


class _Path:
    """The plans from one with no more int16 than the policy's, to one with all that can be."""

    def __init__(self, base: Plan, order: Sequence[int], recipe: Recipe, trials: Trials) -> None:
        self.length = len(order)

        def plan(count: int) -> Plan:
            chosen = widened(widened(base, set(order), "int8"), set(order[:count]))
            return base if chosen == base else refitted(chosen, recipe, trials.statistics)

        self.plan = lru_cache(4)(plan)
        self.scores: Callable[[int], Scores] = cache(lambda count: trials.scores(self.plan(count)))

    def first(self, suffices: Callable[[int], bool], fails: int) -> int:
        """The least count above `fails` that suffices, or else the last."""
        enough = self.length
        while enough - fails > max(self.length // _STEPS, 1):
            middle = (fails + enough) // 2
            fails, enough = (fails, middle) if suffices(middle) else (middle, enough)
        return enough


@dataclass(frozen=True)
class GoalSearch:
    """Searches on `trials`, checks its find as verification will, and goes on if that misses."""

    goal: Goal
    recipe: Recipe
    trials: Trials
    verifier: Verifier
    meter: Meter

    def run(self, plan: Plan) -> tuple[Plan, str]:
        """The plan, and what limits it if it misses the goal."""
        if self.has_room(plan) and self._checks_out(plan):
            return plan, ""
        order = ranking(plan, self.trials.statistics, self.meter.cycles_by_layer(plan))
        if not order:
            return plan, self._limit(plan)
        paths = [_Path(plan, order, self.recipe, self.trials)]
        if not self._checks_out(paths[0].plan(len(order))):
            paths.append(_Path(self._made_for_int16(plan, order), order, self.recipe, self.trials))
            if not self._checks_out(paths[1].plan(len(order))):
                return self._nearest(paths)
        return self._least_that_meets(paths[-1]), ""

    def has_room(self, plan: Plan) -> bool:
        """Whether the search's own samples vouch for it too, or luck in the check would choose."""
        return self._looks_met(lambda: self.trials.scores(plan))

    def _looks_met(self, scores: Callable[[], Scores]) -> bool:
        return not self.goal.has_figures or self.goal.holds_on(scores(), _SEARCH_ERRORS)

    def _checks_out(self, plan: Plan) -> bool:
        artifact = self.trials.artifact(plan)
        return self.holds(
            artifact, self.verifier.judge(artifact) if self.goal.has_figures else None
        )

    def holds(self, artifact: Artifact, judgement: Judgement | None) -> bool:
        if judgement and not self.goal.holds_on(judgement.unseen or judgement.scores):
            return False
        return self.goal.accepts(artifact, self.verifier.job)

    def _least_that_meets(self, path: _Path) -> Plan:
        """The path's last plan is known to check out."""
        count = 0
        if self.goal.has_figures and not self._looks_met(lambda: path.scores(0)):
            count = path.first(lambda n: self._is_enough(path, n), 0)
        if count < path.length and not self._checks_out(path.plan(count)):
            count = path.first(lambda n: self._checks_out(path.plan(n)), count)
        return path.plan(count)

    def _is_enough(self, path: _Path, count: int) -> bool:
        """For the goal, or else for all but a trifle of what widening can give."""
        if self._looks_met(lambda: path.scores(count)):
            return True
        most = self.goal.closeness(path.scores(path.length))
        return self.goal.closeness(path.scores(count)) >= most - _NOT_WORTH_IT_DB

    def _made_for_int16(self, plan: Plan, order: Sequence[int]) -> Plan:
        """As the scheme int16x8 would make it. What helps int8 tensors costs the weights bits."""
        statistics = self.trials.statistics
        first = widened(min_max(statistics.model, statistics, plan), set(order))
        return follow(
            self.recipe, statistics, replace(first, policy=replace(plan.policy, dtype="int16"))
        )

    def _nearest(self, paths: Sequence[_Path]) -> tuple[Plan, str]:
        path = max(paths, key=lambda each: self.goal.closeness(each.scores(each.length)))
        most = self.goal.closeness(path.scores(path.length))

        def is_near(count: int) -> bool:
            return self.goal.closeness(path.scores(count)) >= most - _NOT_WORTH_IT_DB

        plan = path.plan(0 if is_near(0) else path.first(is_near, 0))
        return plan, self._limit(path.plan(path.length))

    def _limit(self, plan: Plan) -> str:
        found = blame(self.trials.statistics, plan)
        weights = found.from_weights.sum() >= found.from_rounding.sum()
        group = plan.groups[int((found.from_weights if weights else found.from_rounding).argmax())]
        layer = group.layers[0] if group.layers else group.names[0]
        if weights:
            return f"The int8 weights set the limit, most of all those of {layer!r}."
        if group.dtype == "int8":
            return f"{layer!r} sets the limit, as a rule or the target keeps it at int8."
        return f"{layer!r} sets the limit, although it is int16: check its range for outliers."
