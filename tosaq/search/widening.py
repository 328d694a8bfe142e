"""Plans that differ in how many of their tensors are int16."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from quant.effort import Recipe, follow
from quant.measure.diagnosis import blame
from quant.measure.statistics import Statistics
from quant.plan.plan import EVERYTHING, Plan

_REDONE = ("clip-to-consumers", "correct-biases")


def widened(plan: Plan, places: Collection[int], dtype: str = "int16") -> Plan:
    groups = (replace(g, dtype=dtype) if i in places else g for i, g in enumerate(plan.groups))
    return replace(plan, groups=tuple(groups))


def refitted(plan: Plan, recipe: Recipe, statistics: Statistics) -> Plan:
    """Applies again the quick methods whose results depend on the tensors' types."""
    if "clip-to-consumers" in recipe:
        plan = plan.with_groups(lambda group: replace(group, visible=EVERYTHING))
    return follow({name: recipe[name] for name in _REDONE if name in recipe}, statistics, plan)


def ranking(plan: Plan, statistics: Statistics) -> list[int]:
    """The places of the groups that can be widened, by the error removed for each byte added."""
    noise = blame(statistics, plan).from_rounding
    sizes = np.array([max(group.elements, 1) for group in plan.groups])
    open_places = [i for i, g in enumerate(plan.groups) if g.dtype == "int8" and g.can_widen]
    return sorted(open_places, key=lambda place: -noise[place] / sizes[place])
