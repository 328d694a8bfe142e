"""Finds the most accurate plan within a budget, or the cheapest that meets a goal."""

import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from lowering.targets.vela import VelaSettings
from quant.effort import Recipe
from quant.plan.plan import Plan
from tosaq.events import Event
from tosaq.search.budget import Found, exceeded, limits_of, rounded_up
from tosaq.search.costs import CYCLES, FLASH, SRAM, Costs, Meter, settings_for_sram
from tosaq.search.goal_search import GoalSearch
from tosaq.search.trials import Trials
from tosaq.search.weight_paths import Path, WeightPaths, crossing
from tosaq.search.widening import narrowable, refitted, widened
from tosaq.verify.verification import Verifier

_NEAR = 1.01  # of the least cost that was reached: the last percent is not worth its decibels
_WORTH_ALL_INT16 = 0.95  # it about doubles cycles and SRAM, so it must save 5% of the flash


@dataclass(frozen=True, eq=False)
class Point:
    """A plan, and what its real artifact showed."""

    plan: Plan
    costs: Costs
    sqnr_db: float
    meets_goal: bool
    shown: dict[str, Any]


@dataclass(frozen=True, eq=False)
class BudgetSearch:
    """Under a budget alone, costs decide and the judged samples only tell of each point."""

    recipe: Recipe
    trials: Trials
    verifier: Verifier
    meter: Meter
    paths: WeightPaths | None  # None where the weights cannot be changed
    goal: GoalSearch | None
    before_goal: Plan
    _points: list[Point] = field(default_factory=list)

    @property
    def limits(self) -> dict[str, float]:
        return limits_of(self.meter.job)

    def run(self, plan: Plan) -> tuple[Point, Found]:
        start = self._within_sram(plan)
        best = self._from(start)
        for other in self._other_starts(start, best):
            best = min(best, self._from(self._visit(other)), key=self._rank)
            if best.meets_goal and not exceeded(self.limits, best.costs):
                break
        points = sorted(self._points, key=lambda point: -point.costs.totals[FLASH])
        shown = [point.shown | {"chosen": point is best} for point in points]
        narrowed = max(len(narrowable(self.before_goal)) - len(narrowable(best.plan)), 0)
        return best, Found(best.costs.settings, shown, narrowed)

    @property
    def _minimized(self) -> str | None:
        job = self.meter.job
        kinds = {"flash": FLASH, "cycles": CYCLES if job.npu else None}
        return kinds.get(job.options.minimize or "")

    def _other_starts(self, start: Point, best: Point) -> Iterator[Plan]:
        """A goal can trade the other way too: int16 leaves all the error to the weights."""
        if self.goal is None or self.paths is None:
            return
        is_over = bool(exceeded(self.limits, best.costs))
        has_lost_goal = start.meets_goal and not best.meets_goal
        if start.meets_goal and (
            self._minimized == FLASH or (has_lost_goal and FLASH in self.limits)
        ):
            places = {i for i, g in enumerate(start.plan.groups) if g.can_widen}
            if (widest := widened(start.plan, places)) != start.plan:
                yield refitted(widest, self.recipe, self.trials.statistics)
        if (is_over or has_lost_goal) and self.before_goal != start.plan:
            yield self.before_goal

    def _rank(self, point: Point) -> tuple[float, ...]:
        """The budget comes first, as a model that does not fit is of no use."""
        totals = point.costs.totals
        excess = sum(
            max(math.log(totals[k] / most), 0) for k, most in self.limits.items() if totals[k]
        )
        if point.meets_goal and (kind := self._minimized):
            is_widest = all(g.dtype == "int16" or not g.can_widen for g in point.plan.groups)
            return excess, 0, totals[kind] / (_WORTH_ALL_INT16 if is_widest else 1)
        return excess, not point.meets_goal, -point.sqnr_db

    def _within_sram(self, plan: Plan) -> Point:
        """Vela's settings cost only speed, so they are used up before any tensor is narrowed."""
        first = self._visit(plan)
        order = narrowable(plan) if self.paths else []
        if SRAM not in exceeded(self.limits, first.costs) or not order:
            return first

        def narrowed(count: int) -> Plan:
            chosen = widened(plan, set(order[:count]), "int8")
            return refitted(chosen, self.recipe, self.trials.statistics)

        path = Path(len(order), len(order), narrowed)
        return self._finest(path, first, {SRAM: self.limits[SRAM]})[1]

    def _from(self, start: Point) -> Point:
        if self.paths is None:
            return start
        limits, best, fewer_bits = self.limits, start, 0
        by_flash = self.paths.for_flash(start.plan)
        if FLASH in exceeded(limits, best.costs):
            fewer_bits, best = self._finest(by_flash, start, {FLASH: limits[FLASH]})
        if CYCLES in exceeded(limits, best.costs) or self._minimized == CYCLES:
            # Which layers wait for their weights shows when all of them have fewer bits.
            probe = min(fewer_bits + 2 * by_flash.stride, by_flash.length)
            coarse = self._walker(by_flash, start, FLASH)(probe)
            path = self.paths.for_cycles(start.plan, fewer_bits, best.costs, coarse.costs)
            origin = best
            if CYCLES in limits:
                best = self._finest(path, origin, {k: limits[k] for k in limits.keys() - {SRAM}})[1]
            if self._minimized == CYCLES and best.meets_goal:
                return self._cheapest(path, origin, best, CYCLES)
        if self._minimized == FLASH and best.meets_goal:
            return self._cheapest(by_flash, start, best, FLASH)
        return best

    def _finest(self, path: Path, start: Point, limits: Mapping[str, float]) -> tuple[int, Point]:
        """The first point within the limits, or else the first that is about as near as any."""
        at = self._walker(path, start, CYCLES if CYCLES in limits else next(iter(limits)))

        def first_within(most: Mapping[str, float]) -> int | None:
            return crossing(path, lambda n: max(at(n).costs.totals[k] / most[k] - 1 for k in most))

        if (count := first_within(limits)) is None:
            least = {k: min(at(n).costs.totals[k] for n in path.stops) for k in limits}
            near = {k: most if least[k] <= most else least[k] * _NEAR for k, most in limits.items()}
            count = first_within(near)
        count = path.length if count is None else count
        return count, at(count)

    def _cheapest(self, path: Path, start: Point, known: Point, kind: str) -> Point:
        """`known` meets the goal already."""
        at, meeting, goal = self._walker(path, start, kind), [known], self.goal
        assert goal is not None

        @cache
        def meets(count: int) -> float:
            if not (point := at(count)).meets_goal or not goal.has_room(point.plan):
                return -1
            meeting.append(point)
            return 1

        crossing(path, meets, tolerance=path.stride // 8)
        return min(meeting, key=self._rank)

    def _walker(self, path: Path, start: Point, kind: str) -> Callable[[int], Point]:
        """Settings that were too loose for the start are not tried again, unless tensors shrink."""
        choices = list(settings_for_sram(self.meter.job))
        if kind != SRAM:
            place = choices.index(start.costs.settings)
            is_lost = SRAM in exceeded(self.limits, start.costs)
            choices = choices[place : place + 1 if is_lost else None]
        seen = {0: start}

        def at(count: int) -> Point:
            if count not in seen:
                seen[count] = self._visit(path.plan(count), kind, choices)
            return seen[count]

        return at

    def _visit(self, plan: Plan, kind: str = FLASH, choices: Sequence[VelaSettings] = ()) -> Point:
        """`kind` is the cost whose limit would lead a job to this point."""
        if known := next((point for point in self._points if point.plan == plan), None):
            return known
        if self.trials.statistics.cost.is_parallel:  # a large model's dead graphs hold interpreters
            gc.collect()
        job = self.meter.job
        artifact, costs = self.meter.measure(plan, choices or list(settings_for_sram(job)))
        judgement = self.verifier.judge(artifact) if self.verifier.samples else None
        scores = judgement.scores if judgement else self.trials.scores(plan)
        meets = self.goal is None or self.goal.holds(artifact, judgement)
        shown = {
            "sqnr_db": round(scores.worst_db, 2),
            "top1": None if scores.right is None else round(scores.top1[1], 2),
            **costs.figures(),
            "options": self._options(plan, costs, kind),
        }
        job.reporter.emit(Event("point", shown))
        self._points.append(Point(plan, costs, scores.worst_db, meets, shown))
        return self._points[-1]

    def _options(self, plan: Plan, costs: Costs, kind: str) -> dict[str, Any]:
        """A goal stays only if this point's int16 tensors come from it."""
        options: dict[str, Any] = {"max_cycles": None, "minimize": None}
        if kind == SRAM:
            options["max_flash_kib"] = None
        if [g.dtype for g in plan.groups] == [g.dtype for g in self.before_goal.groups]:
            options |= {"min_sqnr_db": None, "max_top1_drop": None}
        return options | {f"max_{kind}": rounded_up(kind, costs.totals[kind])}
