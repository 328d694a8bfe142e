"""MSE ranges: trades the error of clipping an int8 tensor's rare extremes against that of rounding.

See Nagel et al., "A White Paper on Neural Network Quantization" (2021), on range setting.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ir.types import Array, Bounds
from quant.float_model import FloatModel, logits_of
from quant.measure.histograms import Histogram
from quant.measure.statistics import Statistics
from quant.methods.method import Demands, Method
from quant.plan.plan import Plan, ScaleGroup

_SHARES = np.linspace(1, 0.2, 33)  # of each end of the range that are tried
# In standard deviations. A model with a layer that matters only so far from its mean looks for rare
# events, and the extremes are its signal: clipping cost a detector's scores 1 to 3 dB.
_RARE_EVENTS = 3
_CLIP_WEIGHT = 4


@dataclass(frozen=True)
class LeastErrorRanges(Method):
    """Clips rare extremes where that saves more rounding error than it costs."""

    name, priority = "least-error-ranges", 440

    clip_weight: float = _CLIP_WEIGHT
    everywhere: bool = True  # or only where a rule asks

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return mse_ranges(statistics.model, statistics, plan, self.clip_weight, self.everywhere)

    def alternatives(self) -> list[Method | None]:
        return [replace(self, clip_weight=1), None]

    @classmethod
    def is_wanted(cls, demands: Demands) -> bool:
        return demands.rules_ask_for_least_error or super().is_wanted(demands)

    @classmethod
    def is_insisted_on(cls, demands: Demands) -> bool:
        return demands.rules_ask_for_least_error or super().is_insisted_on(demands)

    @classmethod
    def with_settings_for(cls, demands: Demands) -> Self:
        return cls(everywhere=cls.name in demands.passes or demands.reaches(cls.least_effort))


def mse_ranges(
    model: FloatModel,
    statistics: Statistics,
    plan: Plan,
    clip_weight: float = _CLIP_WEIGHT,
    everywhere: bool = True,
) -> Plan:
    """Clipping hurts more than its energy says, as it is no random noise: hence `clip_weight`.

    Ports, logits and what `tail_ranges` has widened keep their extremes, unless a rule says
    otherwise. Without `everywhere`, only the layers that a rule names are clipped.
    """
    if everywhere and max(statistics.importance.atypical.values(), default=0) > _RARE_EVENTS:
        everywhere = False
    scaled = statistics.under(plan.factors)
    logits = {value.name for value in logits_of(model.graph).values()}

    def chosen(group: ScaleGroup) -> ScaleGroup:
        keeps_extremes = group.is_interface or any(group.reach) or logits.intersection(group.names)
        usual = everywhere and not keeps_extremes
        rule = plan.policy.overrides.of("range", group.layers, group.names)
        if group.dtype != "int8" or not (rule == "least_error" if rule else usual):
            return group
        found = [scaled.histograms.get(name) for name in group.watched]
        if None in found:
            return group
        return replace(group, clipped=_least_error(group, list(filter(None, found)), clip_weight))

    return plan.with_groups(chosen)


def _least_error(group: ScaleGroup, histograms: list[Histogram], clip_weight: float) -> Bounds:
    low, high = group.type.real_range
    centres = np.concatenate([each.centres for each in histograms]).clip(low, high)
    counts = np.concatenate([each.counts for each in histograms]).astype(float)
    lows, highs = low * _SHARES, high * _SHARES
    below, above = _beyond(-centres, counts, -lows), _beyond(centres, counts, highs)
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * counts.sum()
    error = rounding + clip_weight * (below[:, None] + above)
    # What most samples reach is no accident: a transformer works by a few such outliers.
    ends = np.concatenate([each.ends for each in histograms])
    usual_low, usual_high = np.median(ends, 0) if len(ends) else (low, high)
    error[1:][lows[1:] > usual_low] = np.inf
    error[:, 1:][:, highs[1:] < usual_high] = np.inf
    i, j = np.unravel_index(error.argmin(), error.shape)
    return float(lows[i]) if i else group.clipped[0], float(highs[j]) if j else group.clipped[1]


def _beyond(values: Array, counts: Array, limits: Array) -> Array:
    """For each limit, the sum of (value - limit)² over the values above it."""
    order = np.argsort(-values, kind="stable")
    values, counts = values[order], counts[order]
    terms = np.array([counts, counts * values, counts * values**2])
    sums = np.hstack([np.zeros((3, 1)), terms.cumsum(1)])
    count, first, second = sums[:, np.searchsorted(-values, -limits)]
    return np.asarray(second - 2 * limits * first + limits**2 * count)
