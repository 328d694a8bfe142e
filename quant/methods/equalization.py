"""Cross-layer equalization: small channels are scaled up into their tensor's range, and back after.

A factor s divides a channel's rounding noise by s, and multiplies by s the noise from the weights
that read it. Where those weights are their filters' largest, it also makes the filters' steps
finer. All are weighed by what they do to the outputs, and each class takes the s with the least
sum, as far as its headroom allows. See Nagel et al., "Data-Free Quantization Through Weight
Equalization and Bias Correction" (2019). Behind a transformer's norms this moves the outliers into
the weights, as SmoothQuant does (Xiao et al., 2022).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, Bounds
from quant.float_model import FloatModel
from quant.measure.extremes import Extremes
from quant.measure.sensitivity import Importance
from quant.measure.statistics import Statistics
from quant.methods.channel_classes import FIXED, ChannelClasses
from quant.methods.method import Demands, Method
from quant.methods.refit import RefitWeights
from quant.plan.materialize import by_input_channel
from quant.plan.plan import ChannelFactors, Plan, ScaleGroup
from quant.plan.weights import is_per_tensor, planned_type

_LARGEST_FACTOR = 32  # five bits; a channel that small is more likely one that no sample woke
# If a channel's tail is exponential, its extreme grows with the logarithm of the values seen. From
# about this many on, what unseen values lose past that extreme is less than int8's rounding.
_ENOUGH_VALUES = 15_000
# Samples. Fewer say too little of a channel's size: on photographs, 8 beat 4 by half a decibel.
_LEAST_AWAKE = 8
# A filter's largest weight sets its step. A norm of this power stands in for it, as it is smooth.
_POWER = 8
_ROUNDS = 10  # each leaves at most 0.6 of the way, so the factors end within 2%
_SHORT_SIDES = (0, 1 / 32, 1 / 12, 1 / 6, 1 / 3, 2 / 3, 1)  # as shares of the long side
_REACH = 0.85
# Of the weights' rounding error. On five classifiers a quarter beat both all of it and a tenth.
_LEFT_BY_REFIT = 0.25


@dataclass(frozen=True)
class EqualizeChannels(Method):
    """Scales small channels up into their tensor's range, and back in the next weights."""

    name, priority = "equalize-channels", 420
    keeps_meaning = True

    reach: float = _REACH
    weight_noise: float = 1  # the share of the weights' rounding error that later methods leave

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return equalization(statistics.model, statistics, plan, self.reach, self.weight_noise)

    def alternatives(self) -> list[Method]:
        return [replace(self, reach=1), replace(self, reach=0.5)]

    @classmethod
    def with_settings_for(cls, demands: Demands) -> Self:
        is_refitted = RefitWeights.is_wanted(demands) and not RefitWeights.is_disabled(demands)
        has_room = is_refitted and not demands.weights_limit_accuracy
        return cls(weight_noise=_LEFT_BY_REFIT if has_room else 1)


def equalization(
    model: FloatModel,
    statistics: Statistics,
    plan: Plan,
    reach: float = _REACH,
    weight_noise: float = 1,
) -> Plan:
    """A channel takes at most its headroom to the power `reach`; the rest is for unseen samples.

    On the benchmark's models 0.75 to 1 all came within a decibel, and the middle was the steadiest.
    """
    free = {
        name for name, group in plan.group_of.items() if not (group.is_interface or group.fixed)
    }
    adjustable = {name for name, op in model.layers.items() if not is_per_tensor(op, plan)}
    classes = ChannelClasses(model.graph, free, adjustable)
    extremes = dict(statistics.extremes)
    for lookup in (op for op in classes.sources if isinstance(op, ops.Gather)):
        extremes[lookup.result.name] = Extremes.of(np.asarray(ops.constant(lookup.operands[0])))
    most = _headroom(classes, plan, extremes, statistics, reach) ** reach
    factors = _balance(
        classes, plan, statistics.importance, most.clip(1, _LARGEST_FACTOR), weight_noise
    )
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
    classes: ChannelClasses,
    plan: Plan,
    extremes: Mapping[str, Extremes],
    statistics: Statistics,
    reach: float,
) -> Array:
    """The factor with which a class would just reach the end of a range, or a clamp."""
    room = np.full(classes.count, np.inf)
    span_of = cache(lambda group: _span(group, extremes, statistics.importance, reach))
    for value, each in classes.of.items():
        group, seen = plan.group_of[value.name], extremes.get(value.name)
        if seen and group.dtype == plan.policy.dtype:
            np.minimum.at(room, each, _safe_room(span_of(group), seen, value, statistics))
    bounded = np.isfinite(room)
    for value, each in classes.of.items():
        if (bounds := value.op and value.op.bounds) and any(0 < abs(x) < np.inf for x in bounds):
            seen = _extremes_of(value, classes, plan, extremes)
            np.minimum.at(room, each, _safe_room(bounds, seen, value, statistics))
    room[FIXED] = 1
    return np.where(bounded, room, 1)


def _span(
    group: ScaleGroup, extremes: Mapping[str, Extremes], importance: Importance, reach: float
) -> Bounds:
    """The range to fill. Its short side grows if the channels gain more by that than it costs.

    One outlier makes a range lopsided, and so does swish. The short side then stops every channel.
    """
    low, high = group.observed
    seen = [
        (extremes[name], importance.of_channels[name])
        for name in group.watched
        if name in extremes and name in importance.of_channels
    ]

    def noise(span: Bounds) -> float:
        factors = [(_room_within(span, each) ** reach).clip(1, _LARGEST_FACTOR) for each, _ in seen]
        total = sum((weight / f**2).sum() for (_, weight), f in zip(seen, factors, strict=True))
        return float((span[1] - span[0]) ** 2 * total)

    return min(((min(low, -high * x), max(high, -low * x)) for x in _SHORT_SIDES), key=noise)


def _safe_room(bounds: Bounds, seen: Extremes, value: Value, statistics: Statistics) -> Array:
    """Unseen values pass a channel's extremes the further, the fewer of its values were seen.

    A rectified channel that seldom fires is not small, only asleep: its zeros do not count.
    """
    samples = len(statistics.fit)
    count = np.full(value.shape[-1], value.type.size // value.shape[-1] * samples, float)
    clamp, awake = value.op and value.op.bounds, statistics.min_max.awake.get(value.name)
    with np.errstate(all="ignore"):
        if clamp and clamp[0] == 0 and awake is not None:
            # If it fires at random, k times a sample, it sleeps through a share of exp(-k) of them.
            count = np.minimum(count, -samples * np.log1p(-awake))
            count[awake * samples < min(_LEAST_AWAKE, samples / 2)] = 0
        margin = np.maximum(math.log(_ENOUGH_VALUES) / np.log1p(count), 1)
        return np.where(count > 0, _room_within(bounds, seen) / margin, 1)


def _room_within(bounds: Bounds, seen: Extremes) -> Array:
    with np.errstate(all="ignore"):
        above = np.where(seen.high > 0, bounds[1] / seen.high, np.inf)
        below = np.where(seen.low < 0, bounds[0] / seen.low, np.inf)
    return np.asarray(np.minimum(above, below))


def _extremes_of(
    value: Value, classes: ChannelClasses, plan: Plan, extremes: Mapping[str, Extremes]
) -> Extremes:
    """A value that only flows into others of its group was not watched, so theirs stand in."""
    if value.name in extremes:
        return extremes[value.name]
    low, high = np.full(classes.count, np.nan), np.full(classes.count, np.nan)
    for name in plan.group_of[value.name].watched:
        if name in extremes and (each := classes.by_name.get(name)) is not None:
            np.fmin.at(low, each, extremes[name].low)
            np.fmax.at(high, each, extremes[name].high)
    own = classes.of[value]
    return Extremes(np.nan_to_num(low[own], nan=-np.inf), np.nan_to_num(high[own], nan=np.inf))


def _balance(
    classes: ChannelClasses, plan: Plan, importance: Importance, most: Array, weight_noise: float
) -> Array:
    """The output error is a / s² + b s², which is least where s is the fourth root of a / b.

    The readers' steps move with the factors, so a and b do, and each round goes part of the way.
    """
    from_rounding = np.zeros(classes.count)
    for value, each in classes.of.items():
        if value.name in importance.of_channels and not (value.op and value.op.passed_on):
            step = planned_type(value, plan).scale
            np.add.at(from_rounding, each, importance.of_channels[value.name] * step**2)
    readers = [
        (classes.of[layer.x], _Reader(layer, importance))
        for layer in classes.sinks
        # A depthwise filter's own scale takes the factor at no cost.
        if layer.x in classes.of
        and layer.weights.shape[-1] > 1
        and layer.result.name in importance.of_inputs
    ]
    factors = np.ones(classes.count)
    for _ in range(_ROUNDS):
        falling, rising = from_rounding / weight_noise, np.zeros(classes.count)
        for inputs, reader in readers:
            by_steps, by_inputs = reader.errors(factors[inputs])
            np.add.at(falling, inputs, by_steps)
            np.add.at(rising, inputs, by_inputs)
        wanted = (falling / rising.clip(1e-60)) ** 0.25
        factors = np.clip(factors * (wanted / factors) ** (4 / (2 + _POWER)), 1, most)
    return factors


class _Reader:
    """What the rounding of a layer's weights does to the outputs, as its inputs are scaled."""

    def __init__(self, layer: ops.Weighted, importance: Importance) -> None:
        weights = np.abs(by_input_channel(layer)).max(2)
        largest = weights.max(2, keepdims=True).clip(1e-30)
        # Smaller weights cannot become the largest, and their powers would underflow.
        self._powers = (weights / largest).clip(0.5 / _LARGEST_FACTOR) ** _POWER
        self._sums = self._powers.sum(2, keepdims=True)
        filters = importance.of_filters[layer.result.name].reshape(largest.shape)
        self._noise = (largest.astype(float) / 127) ** 2 * filters / max(filters.sum(), 1e-60)
        self._inputs = importance.of_inputs[layer.result.name]

    def errors(self, factors: Array) -> tuple[Array, Array]:
        """Each input channel's a and b. A channel whose weights set a filter's step has an a."""
        shrunk = (factors**-_POWER).astype(np.float32).reshape(len(self._powers), -1, 1)
        sums = self._powers @ shrunk
        noise = self._noise * (sums / self._sums) ** (2 / _POWER)
        total = max(noise.sum(), 1e-60)
        shares = (noise / total / sums).astype(np.float32).swapaxes(1, 2) @ self._powers
        error = total * (self._inputs * factors**2).sum()
        return error * shares.ravel() * factors ** (2 - _POWER), self._inputs * total
