"""Refits each layer to the inputs that the quantized layers before it really give, and rounds it.

Part of the error that reaches a layer follows from its inputs, so its weights can take that part
out. A plain least-squares fit learns the samples by heart; this one is a ridge regression toward
the float weights, trusted as far as two halves of the samples agree.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ir import ops
from ir.evaluator import snap_to_type
from ir.graph import Value
from ir.types import Array
from quant.float_model import FloatModel
from quant.measure.runner import Runner
from quant.measure.samples import Subset
from quant.measure.statistics import Statistics
from quant.methods.bias_correction import CorrectBiases, correctable_layers
from quant.methods.error_feedback import Feedback, Grid, round_with_feedback
from quant.methods.gptq import RoundWithFeedback, for_each_hessian
from quant.methods.input_rows import RowPicker
from quant.methods.layer_walk import walk_layers
from quant.methods.method import Demands, Method
from quant.plan.materialize import materialize, set_constant, shift_bias
from quant.plan.plan import Plan, RoundedWeights
from quant.plan.weights import is_per_tensor, largest_code, weight_scales, weight_type

_MOST_SAMPLES = 128  # a bound on its time, as each runs through two graphs
_RIDGE = 6  # times the taps for each row; 4 and 16 did alike, and 1 lost up to 0.5 dB
_DAMPING = 0.01  # of the mean diagonal, as in GPTQ


class RefitWeights(Method):
    """Fits each layer to the inputs that the quantized ones before it give."""

    name, priority = "refit-weights", 505
    least_effort = "best"
    is_slow = True

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return refit(statistics.model, statistics, plan)

    @classmethod
    def is_wanted(cls, demands: Demands) -> bool:
        """It learns errors that a goal's widening changes, and a budget refits at each point.

        It also does the work of two other methods, so it goes where the user turns one of them off.
        """
        is_ruled_out = any(kind.is_disabled(demands) for kind in (RoundWithFeedback, CorrectBiases))
        return super().is_wanted(demands) and not (demands.plan_is_revised or is_ruled_out)


def refit(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    """At the plan's own widths. Like bias correction, it fits the typical value."""
    scaled, wanted = statistics.under(plan.factors), correctable_layers(statistics, plan)
    hessians = for_each_hessian(scaled, lambda _, taps: taps, "measure")
    hessians = {name: each for name, each in hessians.items() if name in wanted}
    return Refit(scaled, hessians, clips=True).of(plan, {})


@dataclass(frozen=True, eq=False)
class Refit:
    """It serves any plan with the factors that `statistics` are under."""

    statistics: Statistics
    hessians: Mapping[str, Feedback]
    clips: bool = False  # narrower steps cost flash and time, which a budget cannot spare

    @cached_property
    def layers(self) -> dict[str, ops.Weighted]:
        """One in a loop has no single input, and halves need two samples."""
        body, enough = self.statistics.graph.body, len(self._samples) > 1
        found = {name: self.statistics.layers[name] for name in self.hessians if enough}
        return {
            name: op
            for name, op in found.items()
            if op.parent is body and not isinstance(op.x.op, ops.Const)
        }

    def of(self, plan: Plan, grids: Mapping[str, Grid]) -> Plan:
        """A layer without a grid keeps the plan's width."""
        graph = materialize(self.statistics.model, replace(plan, bias_shifts={}))
        weights, shifts = dict(plan.weights), dict[str, Array]()
        walk = walk_layers(graph, self.layers, self._samples, self.statistics, "refit-weights")
        for layer, inputs in walk:
            name = layer.result.name
            rows = [self._picker.pick(layer, x, place) for place, x in enumerate(inputs)]
            rounded, shift = self._solve(name, np.concatenate(rows, 1), plan, grids.get(name))
            weights[name], shifts[name] = rounded, shift
            set_constant(graph, layer, 1, rounded.codes, weight_type(rounded.codes, rounded.scales))
            shift_bias(graph, layer, shift)  # or later layers would learn an error that goes
        return replace(plan, weights=weights, bias_shifts=shifts)

    def _solve(
        self, name: str, rows: Array, plan: Plan, grid: Grid | None
    ) -> tuple[RoundedWeights, Array]:
        """The weights, and the shift of the bias that goes with them."""
        layer, sums = self.layers[name], self._float_sums[name]
        weights, varies = _by_group(layer, len(rows)), not is_per_tensor(layer, plan)
        aims = weights + _correction(rows, sums - rows @ weights.transpose(0, 2, 1))
        grid = grid or Grid(weight_scales(layer, plan), largest_code(layer, plan))
        if varies and grid.largest == 127:  # narrower codes clip on purpose
            grid = Grid(np.maximum(grid.scales, np.abs(aims).max(2).ravel() / 127), 127)
        rounded = round_with_feedback(
            aims.reshape(layer.weights.shape), grid, self.hessians[name], varies, self.clips
        )
        found = (rounded.codes.reshape(weights.shape) @ rows.mean(1)[..., None]).ravel()
        return rounded, np.nan_to_num(sums.mean(1).ravel() - found * rounded.scales)

    @cached_property
    def _samples(self) -> Subset:
        return self.statistics.samples.first(_MOST_SAMPLES)

    @cached_property
    def _picker(self) -> RowPicker:
        return RowPicker.of(list(self.layers.values()), len(self._samples))

    @cached_property
    def _float_sums(self) -> dict[str, Array]:
        """By layer, [group, row, filter]: what the float model gives before the bias."""
        statistics, reading = self.statistics, defaultdict[Value, list[ops.Weighted]](list)
        for layer in self.layers.values():
            reading[layer.x].append(layer)
        runner = Runner(statistics.graph, set(reading))

        def run(place: int) -> dict[str, Array]:
            found = {}

            def hook(value: Value, x: Array) -> Array:
                x = snap_to_type(value, x)
                for layer in reading.get(value, ()):
                    rows = self._picker.pick(layer, x, place)
                    found[layer.result.name] = rows @ _by_group(layer, len(rows)).transpose(0, 2, 1)
                return x

            runner.run(self._samples.read(self._samples.rows[place]), hook)
            return found

        places = range(len(self._samples))
        parts = list(statistics.workers.map("measure", run, places, statistics.cost.is_parallel))
        return {name: np.concatenate([each.pop(name) for each in parts], 1) for name in self.layers}


def _by_group(layer: ops.Weighted, groups: int) -> Array:
    """The weights as [group, filter, tap]."""
    weights = np.asarray(ops.constant(layer.weights))
    return weights.reshape(groups, len(weights) // groups, -1)


def _correction(rows: Array, errors: Array) -> Array | float:
    """[group, filter, tap], which predicts errors [group, row, filter] from [group, row, tap]."""
    if not (np.isfinite(errors).all() and errors.any()):
        return 0
    (_, count, taps), size = rows.shape, np.abs(rows).max().clip(1e-30)
    rows, errors = (
        np.ascontiguousarray((x - x.mean(1, keepdims=True)) / size) for x in (rows, errors)
    )
    across, half = rows.transpose(0, 2, 1), count // 2
    hessian = across @ rows
    damped = hessian.astype(np.float64)
    diagonal = np.einsum("gii->gi", damped)
    mean = diagonal.mean(1, keepdims=True)
    diagonal += _RIDGE * taps / count * (diagonal + mean) / 2 + _DAMPING * mean + 1e-12
    halves = [across[..., part] @ errors[:, part] for part in (slice(half), slice(half, None))]
    solved = np.linalg.solve(damped, np.concatenate(halves, 2)).astype(np.float32)
    (first, second), effects = np.split(solved, 2, 2), np.split(hessian @ solved, 2, 2)
    agreed = 4 * float((first * effects[1]).sum(dtype=float))
    whole = float(((first + second) * (effects[0] + effects[1])).sum(dtype=float))
    return np.asarray((first + second).transpose(0, 2, 1) * (agreed / whole)) if agreed > 0 else 0
