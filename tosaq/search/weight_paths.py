"""Sequences of plans whose weights cost less and less, and the search along one."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from quant.effort import Recipe, follow
from quant.measure.statistics import Statistics
from quant.methods.coarse_weights import CoarseWeights
from quant.methods.error_feedback import Grid
from quant.methods.int4_weights import Int4Weights
from quant.plan.plan import Plan
from tosaq.job import Job
from tosaq.search.budget import stores_int4
from tosaq.search.costs import Costs

_COUNTS_A_BIT = 32  # one count is then 0.2 dB of the weights' error, and 0.4% of their 8-bit size
_INT4_COUNTS, _INT4_STRIDE = 128, 32
_SECONDS = 1.5  # of statistics; a large model then gets some twenty gradients for its steps
_GUESSES = 3  # by interpolation; a cost that is so far from a line is bisected instead
# Of the best layer's cycles for a bit. It keeps the others 3 bits finer, as Vela's figures by layer
# are not the whole truth: a layer's weights may be fetched while the layer before it runs.
_LEAST_WORTH = 1 / 64


@dataclass(frozen=True)
class Path:
    """The plan for each count from 1 to `length`. Count 0 is the one that it starts from."""

    length: int
    stride: int
    plan: Callable[[int], Plan]

    @property
    def stops(self) -> list[int]:
        """Those that a search walks through first, which are the curve that the user sees."""
        return [*range(0, self.length, self.stride), self.length]


def crossing(path: Path, excess: Callable[[int], float], tolerance: int = 1) -> int | None:
    """The first count at which a falling excess is no longer positive, if there is one."""
    low = 0
    for high in path.stops:
        if excess(high) <= 0:
            break
        low = high
    else:
        return None
    guesses = _GUESSES
    while high - low > max(tolerance, 1):
        share = excess(low) / (excess(low) - excess(high)) if guesses > 0 else 0.5
        middle = min(max(low + math.ceil(share * (high - low)), low + 1), high - 1)
        low, high = (low, middle) if excess(middle) <= 0 else (middle, high)
        guesses -= 1
    return high


@dataclass(frozen=True, eq=False)
class WeightPaths:
    """An Ethos-U entropy-codes weights, so any step saves bytes. Elsewhere only int4 does."""

    job: Job
    statistics: Statistics

    def for_flash(self, plan: Plan) -> Path:
        if self.job.npu:
            return self._coarser(plan, None, 0)
        if not stores_int4(self.job):
            return Path(0, 1, lambda count: plan)
        layers = Int4Weights(self._coder(plan), plan)
        return self._path(
            plan, _INT4_COUNTS, _INT4_STRIDE, lambda n: layers.saving(n / _INT4_COUNTS)
        )

    def for_cycles(self, plan: Plan, count: int, fine: Costs, coarse: Costs) -> Path:
        """From that count of `for_flash` on. The two costs show where bytes saved are cycles."""
        cycles, size = Counter[str](), Counter[str]()
        for sign, costs in ((1, fine), (-1, coarse)):
            for each in costs.layers:
                cycles[each["name"]] += sign * each["cycles"]
                size[each["name"]] += sign * each["weight_bytes"]
        gaining = (+cycles).keys() & (+size).keys()
        if not gaining:
            return self._coarser(plan, None, count)
        # By the cycles at stake, so that a small layer's accident does not set the scale.
        usual = sum(cycles[k] ** 2 / size[k] for k in sorted(gaining))
        usual /= sum(cycles[k] for k in gaining)
        worths = {
            name: min(max(cycles[op.layer] / max(size[op.layer], 1) / usual, _LEAST_WORTH), 1)
            for name, op in self.statistics.model.layers.items()
        }
        return self._coarser(plan, worths, count)

    def _coarser(self, plan: Plan, worths: dict[str, float] | None, count: int) -> Path:
        steps = self._coder(plan).steps(plan, worths, count / _COUNTS_A_BIT)
        length = int(steps.most_saved * _COUNTS_A_BIT)
        return self._path(plan, length, _COUNTS_A_BIT, lambda n: steps.saving(n / _COUNTS_A_BIT))

    def _path(
        self, plan: Plan, length: int, stride: int, grids: Callable[[int], Mapping[str, Grid]]
    ) -> Path:
        made = {(): plan}  # many counts may choose the same int4 layers

        def at(count: int) -> Plan:
            chosen = grids(count)
            key: Any = tuple((name, grid.scales.tobytes()) for name, grid in chosen.items())
            if key not in made:
                coarse = self._coder(plan).round(chosen, plan)
                made[key] = follow(self._correction, self._statistics, coarse)
            return made[key]

        return Path(length, stride, at)

    @cached_property
    def _statistics(self) -> Statistics:
        is_fast = self.job.options.effort == "fast"
        return self.statistics if is_fast else replace(self.statistics, seconds=_SECONDS)

    def _allows(self, method: str) -> bool:
        """Coarse weights need it at any effort, so only the option `passes` leaves it out."""
        return self.job.options.passes.get(method) != "disabled"

    @property
    def _correction(self) -> Recipe:
        return {"correct-biases": {}} if self._allows("correct-biases") else {}

    def _coder(self, plan: Plan) -> CoarseWeights:
        return self._coders(plan.factors)

    @cached_property
    def _coders(self) -> Callable[..., CoarseWeights]:
        """Hessians are measured and factored once, for all the plans with the same factors."""
        feeds_back = self._allows("round-with-feedback")
        refits = self.job.options.effort != "fast" and self._allows("refit-weights")
        return lru_cache(1)(lambda k: CoarseWeights(self._statistics.under(k), feeds_back, refits))
