"""Says, for a plan, which tensors and weights its error comes from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ir import ops
from ir.graph import Op
from ir.types import Array
from quant.measure.derivatives import before_clamp
from quant.measure.gradients import Step, operands_of
from quant.measure.runner import Runner, conv_runner
from quant.measure.scores import energy
from quant.measure.sensitivity import channel_sums
from quant.measure.statistics import Statistics
from quant.plan.plan import Plan


@dataclass(frozen=True)
class Blame:
    """For each group of the plan, the outputs' error as a share of their signal."""

    from_rounding: Array
    from_weights: Array  # of the layers that make it

    @property
    def total(self) -> float:
        return max(float(self.from_rounding.sum() + self.from_weights.sum()), 1e-60)


def blame(statistics: Statistics, plan: Plan, is_for_display: bool = False) -> Blame:
    """To first order, from each tensor's real error, and so with its clipping and its patterns.

    Figures that are only displayed make do with fewer samples, if those are costly.
    """
    scaled = statistics.under(plan.factors)
    projection = scaled.projection
    # A group is rounded once, where its values are made; what only moves them adds nothing.
    rounded = {
        name
        for name in plan.group_of
        if not (op := statistics.model.values[name].op)
        or not (op.passed_on or isinstance(op, ops.ControlFlow))
        or any(plan.group_of.get(v.name) is not plan.group_of[name] for v in op.passed_on)
    }
    means = projection.survey.input_means if plan.bias_shifts else {}
    convolutions: dict[Op, Runner] = {}

    def weight_noise(layer: ops.Weighted, x: Array, weights: Array) -> Array:
        if layer in convolutions:
            return convolutions[layer].run([x])[0]
        chosen = plan.weights[layer.result.name]
        error = (chosen.codes.T * chosen.scales.astype(np.float32)).T - weights
        if isinstance(layer, ops.Conv) and not layer.is_dense_for(weights.shape[1:-1]):
            convolutions[layer] = conv_runner(replace(layer, clamp=None), x.shape, error)
            return convolutions[layer].run([x])[0]
        return layer.compute(x, error, np.zeros(len(error), np.float32))

    def rounding_error(step: Step) -> Array:
        group, op = plan.group_of[step.value.name], step.value.op
        if op is None or not op.passed_on:
            return np.asarray(group.type.snap(step.result) - step.result)
        taken_in = [
            group.type.snap(x) if value in op.passed_on and value.name not in group.names else x
            for value, x in zip(op.operands, operands_of(step), strict=True)
        ]
        return np.asarray(op.evaluate(*taken_in) - step.result)

    def measure(step: Step, gradient: Array) -> Iterator[tuple[str, Array]]:
        name, layer = step.value.name, step.value.op
        if name in rounded and not step.is_carried:
            yield f"r{name}", (channel_sums(gradient * rounding_error(step)) ** 2).sum()
        if name in plan.weights and isinstance(layer, ops.Weighted):
            x, weights, _ = operands_of(step)
            noise = weight_noise(layer, x - means.get(layer.x.name, 0), weights)
            effect = channel_sums(before_clamp(layer, gradient, step.result) * noise)
            yield f"w{name}", (effect**2).sum()

    few = scaled.cost.samples_in(scaled.seconds / 6, least=2)  # a third of the projection's
    found = projection.mean_of(measure, "diagnose", few if is_for_display else None)
    rounding, weights = (
        np.array([sum(found.get(kind + name, 0.0) for name in g.names) for g in plan.groups], float)
        for kind in "rw"
    )
    for value, importance, shares in projection.softmax_outputs():
        if group := plan.group_of.get(value.name):
            errors = [energy((group.type.snap(x) - x) * importance) for x in shares]
            rounding[plan.groups.index(group)] += np.mean(errors)
    return Blame(rounding, weights)
