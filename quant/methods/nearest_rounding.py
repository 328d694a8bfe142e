"""Rounds each weight that no other method has rounded to its nearest code."""

from dataclasses import replace

import numpy as np

from ir import ops
from quant.float_model import FloatModel
from quant.measure.statistics import Statistics
from quant.methods.method import Method
from quant.plan.plan import Plan, RoundedWeights
from quant.plan.weights import largest_code, nearest_codes, weight_scales


class RoundWeights(Method):
    """Rounds the remaining weights to int8, with a scale for each output channel."""

    name, priority = "round-weights", 500
    least_effort = "fast"
    is_required = True

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return nearest_rounding(statistics.model, statistics, plan)


def nearest_rounding(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    weights = dict(plan.weights)
    for name, layer in statistics.under(plan.factors).layers.items():
        if name not in weights:
            scales, largest = weight_scales(layer, plan), largest_code(layer, plan)
            codes = nearest_codes(np.asarray(ops.constant(layer.weights)), scales, largest)
            weights[name] = RoundedWeights(codes, scales)
    return replace(plan, weights=weights)
