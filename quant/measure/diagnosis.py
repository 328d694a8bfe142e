"""Says, for a plan, which tensors and weights its error comes from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.types import Array
from quant.measure.derivatives import before_clamp
from quant.measure.gradients import Step, operands_of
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


def blame(statistics: Statistics, plan: Plan) -> Blame:
    """To first order, from each tensor's real error, and so with its clipping and its patterns."""
    scaled = statistics.under(plan.factors)
    projection, at_outputs = scaled.projection, scaled.projection.output_weights()
    # A group is rounded once, where its values are made; what only moves them adds nothing.
    rounded = {
        name
        for name in plan.group_of
        if not (op := statistics.model.values[name].op)
        or not (op.passed_on or isinstance(op, ops.ControlFlow))
        or any(plan.group_of.get(v.name) is not plan.group_of[name] for v in op.passed_on)
    }
    halves = scaled.mean_inputs if plan.bias_shifts else {}
    means = {name: x.reshape(-1, x.shape[-1]).mean(0) for name, x in halves.items()}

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
            x, weights, bias = operands_of(step)
            chosen = plan.weights[name]
            error = (chosen.codes.T * chosen.scales.astype(np.float32)).T - weights
            noise = layer.compute(x - means.get(layer.x.name, 0), error, np.zeros_like(bias))
            effect = channel_sums(before_clamp(layer, gradient, step.result) * noise)
            yield f"w{name}", (effect**2).sum()

    found = projection.mean_of(measure, "diagnose", scaled.backward_samples)
    rounding, weights = (
        np.array([sum(found.get(kind + name, 0.0) for name in g.names) for g in plan.groups], float)
        for kind in "rw"
    )
    last = {value.name: each for value, each in at_outputs.items() if value.name in plan.group_of}

    def summarize(name: str, x: Array) -> float:
        error = (plan.group_of[name].type.snap(x) - x) * last[name]
        return float(np.vdot(error, error)) / len(scaled.samples)

    for name, noise in scaled.observe(last, summarize, scaled.samples) if last else ():
        rounding[plan.groups.index(plan.group_of[name])] += noise
    return Blame(rounding, weights)
