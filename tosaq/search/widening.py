"""Meets an objective by widening tensors to int16, at as little cost as it can."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

from ir import ops
from ir.graph import Op
from quant.measure.diagnosis import blame
from quant.plan.plan import Plan, ScaleGroup
from tosaq.backends.costs import CYCLES
from tosaq.compile.candidate import Candidate
from tosaq.compile.compiler import Compiler
from tosaq.search.bisection import Path, first_enough

# Those of an Ethos-U55-128 and its 64-bit bus. For another chip only their ratio matters.
_MULTIPLIES_A_CYCLE, _BYTES_A_CYCLE = 128, 8
_NOT_WORTH_IT_DB = 0.3  # a twentieth of a bit
# A ranking that needs more than this share has missed the cause, such as a range that rare samples
# pass. Its last tensors are then no safer than the others, so all are widened.
_RANKED = 0.75
_STEPS = 16  # the bisection stops at this share of the ranking


class Objective(Protocol):
    def holds(self, candidate: Candidate) -> bool: ...

    def closeness(self, candidate: Candidate) -> float:
        """In decibels, for comparing candidates that all miss it."""


@dataclass(frozen=True)
class Widened:
    """`widest` is as far as widening goes, which says what limits a missed objective."""

    candidate: Candidate
    widest: Candidate


def widen_until(
    objective: Objective, start: Candidate, compiler: Compiler, settles: bool = True
) -> Widened:
    """Out of reach, it `settles` for all but a trifle of the most, or else gives the start."""
    if objective.holds(start) or not (order := _ranking(start, compiler)):
        return Widened(start, start)
    # What helps int8 tensors costs the weights bits, so the last resort is made for int16.
    for_int16 = start.with_widths(made_for_int16=frozenset(order))
    paths = [_path(base, order) for base in ([start, for_int16] if settles else [start])]
    if path := next((each for each in paths if objective.holds(each.at(each.length))), None):
        count = _first(path, objective.holds)
    elif not settles:
        return Widened(start, start)
    else:
        path = max(paths, key=lambda each: objective.closeness(each.at(each.length)))
        least = objective.closeness(path.at(path.length)) - _NOT_WORTH_IT_DB
        count = _first(path, lambda candidate: objective.closeness(candidate) >= least)
    return Widened(path.at(count), path.at(path.length))


def _first(path: Path, is_enough: Callable[[Candidate], bool]) -> int:
    misses = cache(lambda count: not is_enough(path.at(count)))
    found = first_enough([0, math.ceil(_RANKED * path.length)], misses, path.length // _STEPS)
    return path.length if found is None else found


def _path(base: Candidate, order: Sequence[str]) -> Path:
    def at(count: int) -> Candidate:
        if base.widths.made_for_int16:
            return retyped(base, order[count:], "int8")
        return retyped(base, order[:count], "int16")

    return Path(len(order), len(order), at)


def retyped(candidate: Candidate, groups: Iterable[str], dtype: str) -> Candidate:
    dtypes = dict(candidate.retyped) | dict.fromkeys(groups, dtype)
    return replace(candidate, retyped=frozenset(dtypes.items()))


def not_widened(candidate: Candidate) -> Candidate:
    return replace(candidate, retyped=frozenset()).with_widths(made_for_int16=frozenset())


def widenable(plan: Plan) -> list[ScaleGroup]:
    return [group for group in plan.groups if group.dtype == "int8" and group.can_widen]


def narrowable(plan: Plan) -> list[str]:
    """The tensors that are wider than the scheme and that no rule sets, the largest first."""
    groups = plan.groups if plan.policy.dtype == "int8" else ()
    wide = [g for g in groups if g.dtype == "int16" and g.can_widen and g.elements]
    return [group.names[0] for group in sorted(wide, key=lambda group: -group.elements)]


def _ranking(candidate: Candidate, compiler: Compiler) -> list[str]:
    """The groups that can be widened, by the error removed for the cost added.

    That cost is the back end's cycles where it knows them, and else the work and the bytes.
    """
    plan, statistics = compiler.plan(candidate), compiler.statistics(candidate)
    model, cycles = statistics.model, dict[str, int]()
    noise = dict(zip(plan.groups, blame(statistics, plan).from_rounding, strict=True))
    op_counts = Counter(op.layer for op in model.graph.walk() if op.operands and op.results)
    if CYCLES in candidate.backend.measures:
        cycles = {each["name"]: each["cycles"] for each in compiler.costs(candidate).layers}

    def time_of(op: Op) -> float:
        if cycles:
            return cycles.get(op.layer, 0) / max(op_counts[op.layer], 1)
        return ops.multiply_adds(op) / _MULTIPLIES_A_CYCLE

    def cost(group: ScaleGroup) -> float:
        """An op on int16 takes about twice as long. A layer's time follows its input alone."""
        makers = [op for name in group.names if (op := model.values[name].op) and op.operands]
        slowed = [*model.users(group.names), *(op for op in makers if not op.accumulates)]
        return sum(map(time_of, dict.fromkeys(slowed))) + max(group.elements, 1) / _BYTES_A_CYCLE

    return [g.names[0] for g in sorted(widenable(plan), key=lambda g: -noise[g] / cost(g))]


def limit_of(candidate: Candidate, compiler: Compiler) -> str:
    """What most of its error comes from."""
    plan = compiler.plan(candidate)
    found = blame(compiler.statistics(candidate), plan)
    weights = found.from_weights.sum() >= found.from_rounding.sum()
    group = plan.groups[int((found.from_weights if weights else found.from_rounding).argmax())]
    layer = group.layers[0] if group.layers else group.names[0]
    if weights:
        return f"The int8 weights set the limit, most of all those of {layer!r}."
    if group.dtype == "int8":
        return f"{layer!r} sets the limit, as a rule or the target keeps it at int8."
    return f"{layer!r} sets the limit, although it is {group.dtype}: check its range for outliers."
