"""Losing logits: those far under every winner all give 0, so they saturate and set no step."""

import math
from dataclasses import replace

from ir import ops
from quant.float_model import FloatModel
from quant.measure.statistics import Statistics
from quant.plan.plan import Plan, ScaleGroup

# A probability this near 0 or 1 rounds to its end: at int8 for a logit of 6.2, at int16 for 12.5.
INT8_TAIL, INT16_TAIL = 2.0**-9, 2.0**-18
# Unseen winners may be weaker than any seen, by these shares of the winners' spread.
_INT8_MARGIN, _INT16_MARGIN = 0.25, 2


def losing_logits(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    winners = statistics.min_max.winners

    def floor(op: ops.Softmax, share: float, margin: float) -> float:
        """All the losers there together take that share from the weakest winner."""
        weakest, strongest = winners[op.operands[0].name]
        gap = math.log(op.result.shape[-1] / share) / op.beta
        return weakest - margin * (strongest - weakest) - gap

    def without_losers(group: ScaleGroup) -> ScaleGroup:
        if group.fixed or winners.keys().isdisjoint(group.names):
            return group
        users = model.users(group.names)
        softmaxes = [op for op in users if isinstance(op, ops.Softmax)]
        softmaxes = [op for op in softmaxes if op.operands[0].name in winners and op.beta > 0]
        softmaxes = [op for op in softmaxes if len(op.operands) == 1]  # a mask may hide the winner
        logits = [op.operands[0] for op in softmaxes]
        argmaxes = [op for op in users if isinstance(op, ops.ArgMax) and op.operands[0] in logits]
        argmaxes = [op for op in argmaxes if op.axes == (op.operands[0].rank - 1,)]
        if not softmaxes or len(softmaxes) + len(argmaxes) < len(users):
            return group
        return replace(
            group,
            clipped=(min(floor(op, INT8_TAIL, _INT8_MARGIN) for op in softmaxes), math.inf),
            limits=(min(floor(op, INT16_TAIL, _INT16_MARGIN) for op in softmaxes), math.inf),
        )

    return plan.with_groups(without_losers) if winners else plan
