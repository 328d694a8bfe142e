"""Cross-layer equalization: small channels are scaled up into their tensor's range, and back after.

A factor s divides a channel's rounding noise by s, and multiplies by s the noise from the weights
that read it. Each class takes the s with the least sum, as far as its headroom allows. See Nagel
et al., "Data-Free Quantization Through Weight Equalization and Bias Correction" (2019).
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ir import ops
from ir.types import Array
from quant.float_model import FloatModel
from quant.measure.extremes import Extremes
from quant.measure.statistics import Statistics
from quant.methods.channel_classes import FIXED, ChannelClasses
from quant.plan.materialize import by_input_channel
from quant.plan.plan import ChannelFactors, Plan, ScaleGroup
from quant.plan.weights import is_per_tensor, planned_type

_LARGEST_FACTOR = 32
_LEAST_VALUES = 64  # of a channel, for its extremes to say anything about unseen samples
_SPANS_A_DEVIATION = 8


def equalization(
    model: FloatModel, statistics: Statistics, plan: Plan, reach: float = 0.75
) -> Plan:
    """A channel takes at most its headroom to the power `reach`; the rest is for unseen samples."""
    free = {name for name, group in plan.group_of.items() if not group.is_interface}
    adjustable = {name for name, op in model.layers.items() if not is_per_tensor(op, plan)}
    classes = ChannelClasses(model.graph, free, adjustable)
    extremes = dict(statistics.extremes)
    for lookup in (op for op in classes.sources if isinstance(op, ops.Gather)):
        extremes[lookup.result.name] = Extremes.of(np.asarray(ops.constant(lookup.operands[0])))
    most = _headroom(classes, plan, extremes, len(statistics.fit)) ** reach
    factors = np.ones(classes.count)
    for _ in range(2):  # the weights' own scales move with the factors
        wanted = _balance(classes, plan, statistics.extremes, factors)
        factors = np.clip(wanted, 1, most.clip(1, _LARGEST_FACTOR))
    scaled = {value.name: factors[each].astype(np.float32) for value, each in classes.of.items()}
    scaled = {name: each for name, each in scaled.items() if (each > 1).any()}
    if not scaled:
        return plan
    sources = [op.result.name for op in classes.sources + classes.shifts]
    chosen = ChannelFactors(scaled, tuple(name for name in sources if name in scaled))
    return _with_factors(plan, statistics.under(chosen))


def _with_factors(plan: Plan, scaled: Statistics) -> Plan:
    values = {value.name: value for value in scaled.graph.values()}

    def observed_anew(group: ScaleGroup) -> ScaleGroup:
        stored = [ops.constant(values[name]) for name in group.watched]
        seen = [Extremes.of(x) for x in stored if x is not None]
        seen += [scaled.extremes[name] for name in group.watched if name in scaled.extremes]
        lows, highs = zip(group.observed, *(each.bounds for each in seen), strict=True)
        return replace(group, observed=(min(lows), max(highs)))

    return replace(plan.with_groups(observed_anew), factors=scaled.factors)


def _headroom(
    classes: ChannelClasses, plan: Plan, extremes: Mapping[str, Extremes], samples: int
) -> Array:
    room = np.full(classes.count, np.inf)
    for value, each in classes.of.items():
        group, seen = plan.group_of[value.name], extremes.get(value.name)
        is_clamped = value.op and value.op.bounds
        if seen is None or not (group.dtype == plan.policy.dtype or is_clamped):
            continue
        low, high = group.observed
        with np.errstate(all="ignore"):
            above = np.where(seen.high > 0, high / seen.high, np.inf)
            below = np.where(seen.low < 0, low / seen.low, np.inf)
        known = value.type.size // len(each) * samples >= _LEAST_VALUES
        np.minimum.at(room, each, np.minimum(above, below) if known else 1)
    room[FIXED] = 1
    return np.where(np.isfinite(room), room, 1)


def _balance(
    classes: ChannelClasses, plan: Plan, extremes: Mapping[str, Extremes], factors: Array
) -> Array:
    from_inputs, from_weights = np.zeros(classes.count), np.zeros(classes.count)
    for layer in classes.sinks:
        each, seen = classes.of.get(layer.x), extremes.get(layer.x.name)
        if each is None or seen is None or not each.any():
            continue
        weights, result = by_input_channel(layer), plan.group_of.get(layer.result.name)
        groups, _, positions, width = weights.shape
        importance = (
            1 / max(np.ptp(result.observed if result else layer.result.type.real_range), 1e-12) ** 2
        )
        gains = np.einsum("gfpc,gfpc->gc", weights, weights).ravel()
        np.add.at(from_inputs, each, importance * planned_type(layer.x, plan).scale ** 2 * gains)
        if width > 1:  # a depthwise filter's own scale takes the factor at no cost
            peaks = (np.abs(weights).max(2) / factors[each].reshape(groups, 1, width)).max(2)
            steps = np.repeat(((peaks / 127) ** 2).sum(1), width) * positions
            deviations = (seen.high - seen.low) / _SPANS_A_DEVIATION
            np.add.at(from_weights, each, importance * deviations**2 * steps)
    return np.asarray((from_inputs / from_weights.clip(1e-60)) ** 0.25)
