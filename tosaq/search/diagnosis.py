"""The pass `diagnose`: each layer's share of the error, and what widening it might gain."""

from typing import Any

import numpy as np

from ir import ops
from ir.types import TensorType
from quant.measure.diagnosis import blame
from quant.measure.histograms import Histogram
from quant.measure.statistics import Statistics
from quant.plan.layers import Finding
from quant.plan.plan import Plan

_SHOWN_BINS = 64


def diagnose(statistics: Statistics, plan: Plan) -> dict[str, Finding]:
    """By the name of the first value of each group. The gains are estimates of first order."""
    found, values = blame(statistics, plan, is_for_display=True), statistics.model.values
    shares = (found.from_rounding + found.from_weights) / found.total
    gains = -10 * np.log10((1 - found.from_rounding / found.total).clip(1e-4))
    histograms, findings = statistics.under(plan.factors).histograms, {}
    for group, share, gain in zip(plan.groups, shares, gains, strict=True):
        seen = [histograms[name] for name in group.watched if name in histograms]
        if group.elements:
            name = next(n for n in group.names if not isinstance(values[n].op, ops.Const))
            findings[name] = Finding(
                round(float(share), 5),
                round(float(gain), 2) + 0.0 if group.dtype == "int8" else None,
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
