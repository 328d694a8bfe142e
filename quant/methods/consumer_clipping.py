"""Consumer clipping: where every reader is a function that flattens out, the ends need no codes."""

import math
from dataclasses import replace

import numpy as np

from ir import ops
from ir.evaluator import evaluate_op
from ir.graph import Op
from ir.types import Array, Bounds, TensorType
from quant.float_model import FloatModel
from quant.measure.statistics import Statistics
from quant.methods.method import Method
from quant.plan.exactness import jumps
from quant.plan.plan import EVERYTHING, INT16_HEADROOM, Plan, ScaleGroup, hull
from quant.plan.weights import planned_type

_GRID = 4096  # points at which a reader is tried; sixteen to each of int8's steps


class ClipToConsumers(Method):
    """Cuts a range where the functions that read it flatten out."""

    name, priority = "clip-to-consumers", 430
    depends_on_widths = True

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        return consumer_clipping(statistics.model, statistics, plan)

    def apply_again(self, statistics: Statistics, plan: Plan) -> Plan:
        uncut = plan.with_groups(lambda group: replace(group, visible=EVERYTHING))
        return self.apply(statistics, uncut)


def consumer_clipping(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    def clipped(group: ScaleGroup) -> ScaleGroup:
        users = model.users(group.names)
        if not users or not all(isinstance(op, ops.Pointwise) for op in users):
            return group
        if any(op.result.name in plan.factors.sources for op in users):
            return group  # that copy has become a product
        if group.dtype != "int8" and any(map(jumps, users)):
            return group  # a table of int16 codes interpolates, so a step at its end would be lost
        grid = np.linspace(*hull(group.observed, group.reach), _GRID) * INT16_HEADROOM
        parts = [_varying_part(op, planned_type(op.result, plan), grid) for op in users]
        lows, highs = zip(*parts, strict=True)
        low, high = max(min(lows), group.visible[0]), min(max(highs), group.visible[1])
        return replace(group, visible=(low, high))

    return plan.with_groups(clipped)


def _varying_part(op: Op, stored: TensorType, grid: Array) -> Bounds:
    curve = evaluate_op(op, [grid])
    # A sixteen-bit reader keeps twelve bits: more would only coarsen its table.
    tolerance = stored.scale * (8 if stored.dtype == "int16" else 0.25)
    ends = []
    for direction, far in ((1, -math.inf), (-1, math.inf)):
        xs, ys = grid[::direction], curve[::direction]
        flat = int(np.argmin(np.isclose(ys, ys[0], rtol=0, atol=tolerance)))
        ends.append(float(xs[flat - 1]) if flat > _GRID // 32 else far)
    return (ends[0], ends[1]) if ends[0] < ends[1] else (-math.inf, math.inf)
