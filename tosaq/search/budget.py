"""Finds the most accurate candidate within a budget, or the cheapest that meets a goal."""

import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from quant.measure.samples import Subset
from quant.plan.plan import Plan
from tosaq.backends import Backend
from tosaq.backends.costs import CYCLES, FLASH, SRAM, Costs
from tosaq.compile.candidate import Candidate
from tosaq.compile.compiler import Compiler
from tosaq.runtime.artifact import Artifact
from tosaq.search import weight_paths
from tosaq.search.bisection import Path, first_enough
from tosaq.search.judge import Judge
from tosaq.search.widening import Objective, narrowable, retyped, widenable

_NEAR = 1.01  # of the least cost that was reached: the last percent is not worth its decibels
_WORTH_ALL_INT16 = 0.95  # it about doubles cycles and SRAM, so it must save 5% of the flash
_SECONDS_OF_A_TRIAL = 0.6  # by the cost model


@dataclass(frozen=True, eq=False)
class Point:
    """A candidate, and what its real artifact costs. A limit on `led_by` leads a job to it."""

    candidate: Candidate
    plan: Plan
    costs: Costs
    led_by: str


Watch = Callable[[Point, Artifact], None]


@dataclass(frozen=True, eq=False)
class BudgetSearch:
    """`narrower` are the candidates without a goal's or remedies' widening, the widest first."""

    judge: Judge
    goal: Objective | None
    narrower: Sequence[Candidate]
    can_change: bool  # a file with codes of its own keeps them
    watch: Watch
    _points: list[Point] = field(default_factory=list)

    @property
    def compiler(self) -> Compiler:
        return self.judge.compiler

    @cached_property
    def limits(self) -> dict[str, float]:
        return self.compiler.job.backend.limits(self.compiler.job.options)

    def run(self, candidate: Candidate) -> Point:
        start = self._within_sram(candidate)
        best = self._from(start)
        for other in self._other_starts(start, best):
            best = min(best, self._from(self._visit(other)), key=self._rank)
            if self._meets_goal(best) and not best.costs.exceeding(self.limits):
                break
        return self._nearest() if best.costs.exceeding(self.limits) else best

    @property
    def _minimized(self) -> str | None:
        job = self.compiler.job
        kind = {"flash": FLASH, "cycles": CYCLES}.get(job.options.minimize or "")
        return kind if kind in job.backend.measures else None

    def _meets_goal(self, point: Point) -> bool:
        return self.goal is None or self.goal.holds(point.candidate)

    @cached_property
    def _samples(self) -> Subset:
        return self.judge.samples(_SECONDS_OF_A_TRIAL)

    def _decibels(self, point: Point) -> float:
        if not self.can_change:
            return 0
        samples = self._samples.without(point.candidate.preparation.glitches)
        return self.judge.fidelity(point.candidate, samples).lowest.sqnr_db

    def _other_starts(self, start: Point, best: Point) -> Iterator[Candidate]:
        """A goal can trade the other way too: int16 leaves all the error to the weights."""
        if not self.can_change:
            return
        had_goal = self.goal is not None and self._meets_goal(start)
        has_lost_goal = had_goal and not self._meets_goal(best)
        wants_flash = self._minimized == FLASH or (has_lost_goal and FLASH in self.limits)
        if had_goal and wants_flash and (groups := widenable(start.plan)):
            yield retyped(start.candidate, (group.names[0] for group in groups), "int16")
        has_lost_bits = self.goal is None and best is not start
        if best.costs.exceeding(self.limits) or has_lost_goal or has_lost_bits:
            yield from (each for each in self.narrower if self.compiler.plan(each) != start.plan)

    def _excess(self, point: Point) -> float:
        totals, limits = point.costs.totals, self.limits
        return sum(max(math.log(totals[k] / most), 0) for k, most in limits.items() if totals[k])

    def _rank(self, point: Point) -> tuple[float, ...]:
        """The budget comes first, as a model that does not fit is of no use."""
        meets_goal = self._meets_goal(point)
        if meets_goal and (kind := self._minimized):
            cost = point.costs.totals[kind] / (1 if widenable(point.plan) else _WORTH_ALL_INT16)
            return self._excess(point), 0, cost
        return self._excess(point), not meets_goal, -self._decibels(point)

    def _nearest(self) -> Point:
        """The most accurate of those that are about as near to the budget as any."""
        least = min(map(self._excess, self._points))
        most = least + math.log(_NEAR) if least else 0
        return max((p for p in self._points if self._excess(p) <= most), key=self._decibels)

    def _within_sram(self, candidate: Candidate) -> Point:
        """A back end's settings cost only speed, so they go before any tensor is narrowed."""
        first = self._visit(candidate)
        order = narrowable(first.plan) if self.can_change else []
        if SRAM not in first.costs.exceeding(self.limits) or not order:
            return first
        path = Path(len(order), len(order), lambda n: retyped(candidate, order[:n], "int8"))
        return self._finest(path, first, {SRAM: self.limits[SRAM]})[1]

    def _from(self, start: Point) -> Point:
        if not self.can_change:
            return start
        limits, best, fewer_bits = self.limits, start, 0
        by_flash = weight_paths.for_flash(start.candidate, self.compiler)
        if FLASH in best.costs.exceeding(limits):
            fewer_bits, best = self._finest(by_flash, start, {FLASH: limits[FLASH]})
        if CYCLES in best.costs.exceeding(limits) or self._minimized == CYCLES:
            # Which layers wait for their weights shows when all of them have fewer bits.
            probe = min(fewer_bits + 2 * by_flash.stride, by_flash.length)
            coarse, origin = self._walker(by_flash, start, FLASH)(probe), best
            path = weight_paths.for_cycles(best.candidate, best.costs, coarse.costs, self.compiler)
            if CYCLES in limits:
                best = self._finest(path, origin, {k: limits[k] for k in limits.keys() - {SRAM}})[1]
            if self._minimized == CYCLES and self._meets_goal(best):
                return self._cheapest(path, origin, best, CYCLES)
        if self._minimized == FLASH and self._meets_goal(best):
            return self._cheapest(by_flash, start, best, FLASH)
        return best

    def _finest(self, path: Path, start: Point, limits: Mapping[str, float]) -> tuple[int, Point]:
        """The first point within the limits, or else the first that is about as near as any."""
        at = self._walker(path, start, CYCLES if CYCLES in limits else next(iter(limits)))

        def first_within(most: Mapping[str, float]) -> int | None:
            return first_enough(
                path.stops, lambda n: max(at(n).costs.totals[k] / most[k] - 1 for k in most)
            )

        if (count := first_within(limits)) is None:
            least = {k: min(at(n).costs.totals[k] for n in path.stops) for k in limits}
            near = {k: most if least[k] <= most else least[k] * _NEAR for k, most in limits.items()}
            count = first_within(near)
        count = path.length if count is None else count
        return count, at(count)

    def _cheapest(self, path: Path, start: Point, known: Point, kind: str) -> Point:
        """`known` meets the goal already."""
        at, meeting = self._walker(path, start, kind), [known]

        @cache
        def meets(count: int) -> bool:
            if is_met := self._meets_goal(at(count)):
                meeting.append(at(count))
            return is_met

        first_enough(path.stops, meets, tolerance=path.stride // 8)
        return min(meeting, key=self._rank)

    @cached_property
    def _backends(self) -> list[Backend]:
        """From the user's own settings, to those that give up the most speed for SRAM."""
        own = self.compiler.job.backend
        return [own, *(own.saving_sram(self.limits[SRAM]) if SRAM in self.limits else ())]

    def _walker(self, path: Path, start: Point, kind: str) -> Callable[[int], Point]:
        """Settings that were too loose for the start are not tried again, unless tensors shrink."""
        choices = self._backends
        if kind != SRAM:
            place = choices.index(start.candidate.backend)
            is_lost = SRAM in start.costs.exceeding(self.limits)
            choices = choices[place : place + 1 if is_lost else None]
        return cache(lambda n: self._visit(path.at(n), kind, choices) if n else start)

    def _visit(
        self, candidate: Candidate, led_by: str = FLASH, choices: Sequence[Backend] = ()
    ) -> Point:
        """With the first of the settings that keeps to the SRAM budget, or else the nearest."""
        plan, tried = self.compiler.plan(candidate), list[Point]()
        if known := next((point for point in self._points if point.plan == plan), None):
            return known
        if self.compiler.statistics(candidate).cost.is_parallel:
            gc.collect()  # a large model's dead graphs hold interpreters
        model = self.compiler.build(candidate).model
        for backend in (choices := choices or self._backends):
            self.compiler.job.reporter.progress("cost", len(tried), len(choices))
            costs = backend.compile(model).costs
            tried.append(Point(replace(candidate, backend=backend), plan, costs, led_by))
            if SRAM not in costs.exceeding(self.limits):
                break
        self._points.append(min(tried, key=lambda point: point.costs.totals.get(SRAM, 0)))
        self.watch(self._points[-1], model)
        return self._points[-1]
