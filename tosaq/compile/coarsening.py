"""Weights on coarser grids than their plan's, which a budget asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from quant.measure.statistics import Statistics
from quant.methods.bias_correction import CorrectBiases
from quant.methods.coarse_weights import CoarseWeights, Steps
from quant.methods.error_feedback import Grid
from quant.methods.gptq import RoundWithFeedback
from quant.methods.int4_weights import Int4Weights
from quant.methods.method import Demands
from quant.methods.refit import RefitWeights
from quant.plan.plan import UNSCALED, Plan

_SECONDS = 1.5  # of statistics; a large model then gets some twenty gradients for its steps


@dataclass(frozen=True)
class Coarsening:
    """`amount` is the share of the weights that become int4, or else the mean bits saved.

    Those count from `after` bits on, and `worths` weigh them by layer.
    """

    to_int4: bool
    amount: float
    after: float = 0
    worths: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True, eq=False)
class Coarsener:
    """Measures and factors the Hessians once, for all the plans with the same channel factors."""

    given: Statistics
    demands: Demands
    _made: dict[object, Plan] = field(default_factory=dict)

    def apply(self, coarsening: Coarsening, plan: Plan) -> Plan:
        """Coarse weights need these methods at any effort, unless the user disabled them."""
        if not (grids := self._grids(coarsening, plan)):
            return plan
        # Many amounts choose the same int4 layers.
        key = id(plan), tuple((name, grid.scales.tobytes()) for name, grid in grids.items())
        if key not in self._made:
            coarse = self._coder.round(grids, plan)
            if not CorrectBiases.is_disabled(self.demands):
                coarse = CorrectBiases().apply(self._statistics, coarse)
            self._made[key] = coarse
        return self._made[key]

    def steps(self, coarsening: Coarsening, plan: Plan) -> Steps:
        return self._coder.steps(plan, dict(coarsening.worths) or None, coarsening.after)

    def _grids(self, coarsening: Coarsening, plan: Plan) -> Mapping[str, Grid]:
        if coarsening.to_int4:
            return Int4Weights(self._coder, plan).saving(coarsening.amount)
        return self.steps(coarsening, plan).saving(coarsening.amount)

    @cached_property
    def _statistics(self) -> Statistics:
        if not self.demands.reaches("balanced"):
            return self.given
        return replace(self.given.under(UNSCALED), seconds=_SECONDS).under(self.given.factors)

    @cached_property
    def _coder(self) -> CoarseWeights:
        feeds_back = not RoundWithFeedback.is_disabled(self.demands)
        refits = self.demands.reaches("balanced") and not RefitWeights.is_disabled(self.demands)
        return CoarseWeights(self._statistics, feeds_back, refits)
