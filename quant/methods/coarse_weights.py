"""Wider steps for the weights, chosen for the least output error at a given number of bits.

A layer's error grows with the square of its step, and its bits fall with the logarithm. So the
best steps are those at which every weight adds the same error: the `price` of a bit.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ir import ops
from ir.types import Array
from quant.measure.statistics import Statistics
from quant.methods.error_feedback import Feedback, Grid, round_with_feedback
from quant.methods.gptq import for_each_hessian
from quant.methods.refit import Refit
from quant.plan.plan import Plan, RoundedWeights
from quant.plan.weights import is_per_tensor, largest_code, nearest_codes, ruled_bits, weight_scales

_UNSEEN = 0.1  # of a layer's mean importance, for a filter that no sample happened to wake
_LEAST_BITS = 1.5  # on average; nothing of a model is left below that


@dataclass(frozen=True, eq=False)
class Layer:
    """What rounding a layer needs, at any step."""

    op: ops.Weighted
    peaks: Array  # this and the next two are by filter
    sizes: Array  # the mean magnitude of its weights
    importance: Array  # the output error for rounding errors of variance 1
    taps: Feedback | None

    def error(self, scales: Array) -> float:
        return float(self.importance @ scales**2 / 12)

    def bits(self, scales: Array) -> float:
        """About what a Golomb code takes, which all the filters share."""
        return self.op.weights.type.size * math.log2(1 + 2 * math.e * np.mean(self.sizes / scales))

    def rounded(self, grid: Grid, varies: bool) -> RoundedWeights:
        weights = np.asarray(ops.constant(self.op.weights))
        if self.taps is None:
            return RoundedWeights(nearest_codes(weights, grid.scales, grid.largest), grid.scales)
        return round_with_feedback(weights, grid, self.taps, varies)


@dataclass(frozen=True, eq=False)
class CoarseWeights:
    """`statistics` are those under the factors of the plans that it is asked about."""

    statistics: Statistics
    feeds_back: bool = True
    refits: bool = True

    @cached_property
    def layers(self) -> dict[str, Layer]:
        statistics, found = self.statistics, self.statistics.importance.of_filters
        hessians = (
            for_each_hessian(statistics, lambda _, h: h, "measure") if self.feeds_back else {}
        )
        return {k: _layer(op, found.get(k), hessians.get(k)) for k, op in statistics.layers.items()}

    @cached_property
    def _refit(self) -> Refit:
        hessians = {k: each.taps for k, each in self.layers.items() if each.taps and self.refits}
        return Refit(self.statistics, hessians)

    def round(self, grids: Mapping[str, Grid], plan: Plan) -> Plan:
        """With those layers on those grids. Its biases are yet to be corrected."""

        def work(name: str) -> RoundedWeights:
            layer = self.layers[name]
            return layer.rounded(grids[name], not is_per_tensor(layer.op, plan))

        alone = [name for name in grids if name not in self._refit.layers]
        rounded = self.statistics.workers.map("round-weights", work, alone, False)
        weights = {**plan.weights, **dict(zip(alone, rounded, strict=True))}
        return replace(self._refit.of(replace(plan, weights=weights), grids), bias_shifts={})

    def open_layers(self, plan: Plan) -> dict[str, Layer]:
        """Those whose width no rule sets."""
        return {k: each for k, each in self.layers.items() if ruled_bits(each.op, plan) is None}

    def steps(self, plan: Plan, worths: Mapping[str, float] | None, after: float) -> "Steps":
        """From where `after` bits are saved on average. `worths` weigh each layer's bits."""
        finest = {k: weight_scales(each.op, plan) for k, each in self.open_layers(plan).items()}
        alike = Steps(self, plan, finest, finest, dict.fromkeys(finest, 1.0))
        start = alike.scales_saving(after) if after else finest
        return Steps(self, plan, finest, start, worths or alike.worths)


def _layer(op: ops.Weighted, own: Array | None, taps: Feedback | None) -> Layer:
    """Filters are compared in units of their peaks, as equalization may have scaled them."""
    magnitudes = np.abs(np.asarray(ops.constant(op.weights))).reshape(op.weights.shape[0], -1)
    peaks, sizes = (
        x.astype(np.float64).clip(1e-20) for x in (magnitudes.max(1), magnitudes.mean(1))
    )
    relative = np.zeros_like(peaks) if own is None else own * peaks**2
    if not relative.any():  # no gradient reaches it, so nothing says that its bits can be spared
        return Layer(op, peaks, sizes, 1 / peaks**2, taps)
    relative += _UNSEEN * relative.mean()
    return Layer(op, peaks, sizes, relative / peaks**2, taps)


@dataclass(frozen=True, eq=False)
class Steps:
    """The grids at each number of bits that is saved from `start` on, as a mean by `worths`."""

    coder: CoarseWeights
    plan: Plan
    finest: Mapping[str, Array]  # the plan's own scales
    start: Mapping[str, Array]
    worths: Mapping[str, float]

    @cached_property
    def most_saved(self) -> float:
        return max(self._bits(self.start) - max(self._bits(self._scales(1e6)), _LEAST_BITS), 0)

    def saving(self, bits: float) -> dict[str, Grid]:
        return {
            name: Grid(scales, largest_code(self.coder.layers[name].op, self.plan))
            for name, scales in self.scales_saving(bits).items()
            if (scales != self.finest[name]).any()
        }

    def scales_saving(self, bits: float) -> dict[str, Array]:
        wanted, low, high = self._bits(self.start) - bits, -100.0, 20.0  # as powers of two
        for _ in range(20):
            middle = (low + high) / 2
            is_enough = self._bits(self._scales(2**middle)) <= wanted
            low, high = (low, middle) if is_enough else (middle, high)
        return self._scales(2**high)

    def _bits(self, scales: Mapping[str, Array]) -> float:
        layers, worths = self.coder.layers, self.worths
        count = sum(worths[name] * layers[name].op.weights.type.size for name in scales)
        return sum(worths[k] * layers[k].bits(each) for k, each in scales.items()) / (count or 1)

    def _scales(self, price: float) -> dict[str, Array]:
        """No step passes its filter's peak, which leaves the codes -1, 0 and 1."""
        root = math.sqrt(price)
        return {
            name: np.maximum(np.minimum(unit * root, most), self.start[name])
            for name, (unit, most) in self._at_unit_price.items()
        }

    @cached_property
    def _at_unit_price(self) -> dict[str, tuple[Array, Array]]:
        """The scales, and their bounds.

        Filters share a code, whose length grows with a filter's codes and not with their logarithm.
        That gives the cube root.
        """
        found = {}
        for name in self.start:
            layer = self.coder.layers[name]
            shape, most = np.cbrt(layer.sizes / layer.importance), layer.peaks
            if is_per_tensor(layer.op, self.plan):
                shape, most = np.ones_like(shape), most.max(keepdims=True)
            error = self.worths[name] * layer.op.weights.type.size
            found[name] = shape * math.sqrt(error / layer.error(shape)), most
        return found
