"""The pass `diagnose`: each layer's share of the error, and what widening it would gain."""

from typing import Any

import numpy as np

from ir import ops
from ir.types import TensorType
from quant.measure.diagnosis import blame
from quant.measure.statistics import Histogram
from quant.plan.layers import Finding
from quant.plan.plan import Plan
from tosaq.search.trials import Trials
from tosaq.search.widening import widened

_SHOWN_BINS = 64
_WORTH_A_TRIAL_DB = 2  # a smaller promise misleads nobody by much
_MOST_TRIALS = 3  # seldom do more layers promise that much


def diagnose(trials: Trials, plan: Plan) -> dict[str, Finding]:
    """By the name of the first value of each group.

    The estimates are of first order, which misses what a comparison or a clamp does. So every
    large gain is tried on the real artifact and the lesser figure counts. Beyond a few trials,
    none is promised.
    """
    found, values = blame(trials.statistics, plan), trials.model.values
    shares = (found.from_rounding + found.from_weights) / found.total
    gains = -10 * np.log10((1 - found.from_rounding / found.total).clip(1e-4))
    can_gain = np.array([g.dtype == "int8" and g.elements > 0 for g in plan.groups], bool)
    promising = np.flatnonzero(can_gain & (gains > _WORTH_A_TRIAL_DB))
    for place, index in enumerate(sorted(promising, key=lambda index: -gains[index])):
        if place < _MOST_TRIALS and plan.groups[index].can_widen:
            gains[index] = np.clip(trials.gain(widened(plan, {index}), plan), 0, gains[index])
        else:
            gains[index] = _WORTH_A_TRIAL_DB
    histograms, findings = trials.statistics.under(plan.factors).histograms, {}
    for index, group in enumerate(plan.groups):
        seen = [histograms[name] for name in group.watched if name in histograms]
        if group.elements:
            name = next(n for n in group.names if not isinstance(values[n].op, ops.Const))
            findings[name] = Finding(
                round(float(shares[index]), 5),
                round(float(gains[index]), 2) + 0.0 if can_gain[index] else None,
                _saturation(seen, group.type) if seen else None,
                _coarse(seen[0]) if seen else None,
            )
    return findings


def _saturation(seen: list[Histogram], type: TensorType) -> float:
    """The share of values that lie beyond the type's range."""
    low, high = np.add(type.real_range, (-type.scale / 2, type.scale / 2))
    beyond = sum(h.counts[(h.centres < low) | (h.centres > high)].sum() for h in seen)
    return round(float(beyond / max(sum(h.counts.sum() + h.zeros for h in seen), 1)), 6)


def _coarse(fine: Histogram) -> dict[str, Any]:
    counts = fine.counts.reshape(_SHOWN_BINS, -1).sum(1).tolist()
    return {"low": fine.low, "high": fine.high, "counts": counts}
