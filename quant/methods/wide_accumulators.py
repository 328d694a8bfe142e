"""Wide accumulators: a layer's sum that one op without weights reads is not rounded to int8."""

from dataclasses import replace

from quant.float_model import FloatModel
from quant.measure.statistics import Statistics
from quant.methods.method import Method
from quant.plan.plan import Plan, ScaleGroup


class CarryAccumulators(Method):
    """Keeps a layer's sum wide where only one elementwise op, mean or softmax reads it."""

    name, priority = "carry-accumulators", 410

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return wide_accumulators(statistics.model, statistics, plan)


def wide_accumulators(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    allowed = plan.policy.capabilities

    def widened(group: ScaleGroup) -> ScaleGroup:
        if not group.is_accumulator or group.elements > allowed.most_wide_sum_elements:
            return group
        is_cheap = all(isinstance(op, allowed.wide_sum_readers) for op in model.users(group.names))
        return replace(group, dtype="int16") if is_cheap else group

    return plan.with_groups(widened)
