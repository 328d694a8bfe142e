"""Slow states: one that moves by a few of int8's steps a call is held in int16.

Its rounding errors add up for as long as it remembers, and a change under half a step is lost.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ir import ops
from quant.float_model import FloatModel
from quant.measure.statistics import Statistics
from quant.plan.plan import Plan, ScaleGroup
from quant.plan.regions import cycle, state_ports

# Changes and errors add up alike, so the state keeps the ratio of one change to one error: 29 dB.
_LEAST_STEPS_A_CALL = 8


def slow_states(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    samples, slow = statistics.settled or statistics.fit, set[str]()
    for taken, given in state_ports(model.graph):
        group, values = plan.group_of.get(taken.name), cycle(taken, given)
        makers = [value.op for value in values if isinstance(value.op, ops.Arithmetic)]
        if not (group and makers and len(samples) > 1):
            continue
        position = model.graph.body.args.index(taken)
        states = [samples.states[row][position] for row in sorted(samples.rows)]
        change = np.sqrt(np.mean([np.mean((b - a) ** 2) for a, b in pairwise(states)]))
        if change < _LEAST_STEPS_A_CALL * replace(group, dtype="int8").type.scale:
            # A gate or a decay of 0.995 needs the bits as much as the state does.
            factors = [value for op in makers if isinstance(op, ops.Mul) for value in op.operands]
            slow |= {value.name for value in (*values, *factors)}

    def widened(group: ScaleGroup) -> ScaleGroup:
        if slow.isdisjoint(group.names) or group.is_interface or not group.can_widen:
            return group
        feeds_a_sum = any(op.accumulates for op in model.users(group.names))
        return group if feeds_a_sum else replace(group, dtype="int16")

    return plan.with_groups(widened) if slow else plan
