"""Chooses the layers to store as int4, for a consumer that keeps weights at their full width."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ir import ops
from quant.methods.coarse_weights import CoarseWeights
from quant.methods.error_feedback import Grid
from quant.plan.plan import Plan
from quant.plan.weights import INT4_BITS, largest_code, planned_type, weight_scales


@dataclass(frozen=True, eq=False)
class Int4Weights:
    coder: CoarseWeights
    plan: Plan

    def saving(self, share: float) -> dict[str, Grid]:
        """The layers that hold that share of the weights which could be int4, at a small error."""
        sizes = {name: self.plan.weights[name].codes.size for name in self._ranked}
        chosen, missing = list[str](), share * sum(sizes.values())
        for name, size in sizes.items():
            if missing > 0:
                chosen.append(name)
                missing -= size
        for name in chosen[::-1]:  # a large layer at the end may leave earlier ones needless
            if missing + sizes[name] <= 0:
                chosen.remove(name)
                missing += sizes[name]
        return {name: self._ranked[name] for name in chosen}

    @cached_property
    def _ranked(self) -> dict[str, Grid]:
        """By the error for each weight. TOSA multiplies int4 only with int8."""
        plan = self.plan
        layers = {
            name: layer
            for name, layer in self.coder.open_layers(plan).items()
            if planned_type(layer.op.x, plan).dtype == "int8"
            and np.abs(plan.weights[name].codes).max() > largest_code(layer.op, plan, INT4_BITS)
        }
        grids = {name: _int4_grid(layer.op, plan) for name, layer in layers.items()}
        errors = {k: layers[k].error(grids[k].scales) / plan.weights[k].codes.size for k in grids}
        return {name: grids[name] for name in sorted(errors, key=errors.__getitem__)}


def _int4_grid(layer: ops.Weighted, plan: Plan) -> Grid:
    return Grid(weight_scales(layer, plan, INT4_BITS), largest_code(layer, plan, INT4_BITS))
