"""Plans that differ in how many of their tensors are int16."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from ir import ops
from ir.graph import Op
from quant.effort import Recipe, follow
from quant.measure.diagnosis import blame
from quant.measure.statistics import Statistics
from quant.plan.plan import EVERYTHING, Plan, ScaleGroup

_REDONE = ("clip-to-consumers", "correct-biases")
# Those of an Ethos-U55-128 and its 64-bit bus. For another chip only their ratio matters.
_MULTIPLIES_A_CYCLE, _BYTES_A_CYCLE = 128, 8


def widened(plan: Plan, places: Collection[int], dtype: str = "int16") -> Plan:
    groups = (replace(g, dtype=dtype) if i in places else g for i, g in enumerate(plan.groups))
    return replace(plan, groups=tuple(groups))


def refitted(plan: Plan, recipe: Recipe, statistics: Statistics) -> Plan:
    """Applies again the quick methods whose results depend on the tensors' types."""
    if "clip-to-consumers" in recipe:
        plan = plan.with_groups(lambda group: replace(group, visible=EVERYTHING))
    return follow({name: recipe[name] for name in _REDONE if name in recipe}, statistics, plan)


def ranking(plan: Plan, statistics: Statistics, cycles: Mapping[str, float]) -> list[int]:
    """The places of the groups that can be widened, by the error removed for the cost added.

    `cycles` are an NPU's, by layer. Without them, the cost is the work and the bytes.
    """
    noise, model = blame(statistics, plan).from_rounding, statistics.model
    op_counts = Counter(op.layer for op in model.graph.walk() if op.operands and op.results)

    def time_of(op: Op) -> float:
        if cycles:
            return cycles.get(op.layer, 0) / max(op_counts[op.layer], 1)
        return ops.multiply_adds(op) / _MULTIPLIES_A_CYCLE

    def cost(group: ScaleGroup) -> float:
        """An op on int16 takes about twice as long. A layer's time follows its input alone."""
        makers = [op for name in group.names if (op := model.values[name].op) and op.operands]
        slowed = [*model.users(group.names), *(op for op in makers if not op.accumulates)]
        return sum(map(time_of, dict.fromkeys(slowed))) + max(group.elements, 1) / _BYTES_A_CYCLE

    open_places = [i for i, g in enumerate(plan.groups) if g.dtype == "int8" and g.can_widen]
    return sorted(open_places, key=lambda place: -noise[place] / cost(plan.groups[place]))


def narrowable(plan: Plan) -> list[int]:
    """The places of the tensors that are wider than the scheme and no rule sets, largest first."""
    groups = plan.groups if plan.policy.dtype == "int8" else ()
    wide = [i for i, g in enumerate(groups) if g.dtype == "int16" and g.can_widen and g.elements]
    return sorted(wide, key=lambda place: -groups[place].elements)
