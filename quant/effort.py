"""The accuracy methods that a job applies, and how long each effort may measure."""

from dataclasses import dataclass

from quant.methods.bias_correction import CorrectBiases
from quant.methods.consumer_clipping import ClipToConsumers
from quant.methods.equalization import EqualizeChannels
from quant.methods.gptq import RoundWithFeedback
from quant.methods.method import Demands, EffortName, Method
from quant.methods.mse_ranges import LeastErrorRanges
from quant.methods.nearest_rounding import RoundWeights
from quant.methods.refit import RefitWeights
from quant.methods.wide_accumulators import CarryAccumulators

METHODS: tuple[type[Method], ...] = (
    CarryAccumulators,
    EqualizeChannels,
    ClipToConsumers,
    LeastErrorRanges,
    RoundWithFeedback,
    RoundWeights,
    RefitWeights,
    CorrectBiases,
)

Recipe = tuple[Method, ...]
"""Methods with their settings, in the order of their priorities."""


@dataclass(frozen=True)
class Effort:
    """Seconds are those of the cost model, for one run of the float model on the samples."""

    seconds_of_statistics: float = 0.08
    seconds_of_a_trial: float = 0.1


EFFORTS: dict[EffortName, Effort] = {
    "fast": Effort(),
    "balanced": Effort(),
    "best": Effort(seconds_of_statistics=1.5, seconds_of_a_trial=0.6),
}


def recipe_for(demands: Demands) -> Recipe:
    def runs(kind: type[Method]) -> bool:
        is_asked_for = kind.name in demands.passes or kind.is_wanted(demands)
        return is_asked_for and not kind.is_disabled(demands)

    return tuple(kind.with_settings_for(demands) for kind in METHODS if runs(kind))
