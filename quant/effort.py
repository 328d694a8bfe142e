"""What each effort does: its methods, their settings, and how long it may measure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from quant.measure.statistics import Statistics
from quant.methods.bias_correction import bias_correction
from quant.methods.consumer_clipping import consumer_clipping
from quant.methods.equalization import equalization
from quant.methods.gptq import gptq
from quant.methods.mse_ranges import mse_ranges
from quant.methods.nearest_rounding import nearest_rounding
from quant.methods.refit import refit
from quant.methods.wide_accumulators import wide_accumulators
from quant.plan.plan import Plan

Settings = Mapping[str, Any]
Recipe = Mapping[str, Settings]
"""The methods to apply, by the names of their passes, with their keyword arguments."""

# In the order in which they apply.
METHODS: dict[str, Callable[..., Plan]] = {
    "carry-accumulators": wide_accumulators,
    "equalize-channels": equalization,
    "clip-to-consumers": consumer_clipping,
    "least-error-ranges": mse_ranges,
    "round-with-feedback": gptq,
    "round-weights": nearest_rounding,
    "refit-weights": refit,
    "correct-biases": bias_correction,
}
PLAIN: Recipe = {"round-weights": {}}


@dataclass(frozen=True)
class Effort:
    """Seconds are those of the cost model, for one run of the float model on the samples."""

    methods: Sequence[str]
    # GPTQ costs seconds, and gains most where weights are the main error: beside int16.
    methods_beside_int16: Sequence[str] = ()
    # Other settings that are tried on held-out samples. None stands for leaving the method out.
    alternatives: Mapping[str, Sequence[Settings | None]] = field(default_factory=dict)
    seconds_of_statistics: float = 0.08
    seconds_of_a_trial: float = 0.1


_RANGES = ("carry-accumulators", "equalize-channels", "clip-to-consumers", "least-error-ranges")

EFFORTS = {
    "fast": Effort(["round-weights"]),
    "balanced": Effort([*_RANGES, "round-weights", "correct-biases"], ["round-with-feedback"]),
    "best": Effort(
        list(METHODS),
        alternatives={
            "equalize-channels": [{"reach": 1}, {"reach": 0.5}],
            "least-error-ranges": [{"clip_weight": 1}, None],
            "correct-biases": [None],
        },
        seconds_of_statistics=0.5,
        seconds_of_a_trial=0.6,
    ),
}


def follow(recipe: Recipe, statistics: Statistics, plan: Plan) -> Plan:
    """Applies a recipe's methods to a min/max plan."""
    for name, method in METHODS.items():
        if name in recipe:
            plan = method(statistics.model, statistics, plan, **recipe[name])
    return plan
