"""How often a rounding or a comparison gives another answer on codes than on the reals."""

from collections import Counter, defaultdict

import numpy as np

from ir import ops
from ir.graph import Graph, Op, Value
from ir.importers.request import Warn
from ir.refusals import Refusals
from ir.rewrite import producer
from ir.types import Array
from quant.measure.statistics import Statistics
from quant.plan import exactness
from quant.plan.plan import Plan, ScaleGroup, peak
from quant.prepare.matching import cone, probe

_MOST_WRONG = 0.01  # int8 alone puts about 0.4% of evenly spread reals on any one code
_FLOAT_ERROR = 1e-6  # a real this near its code is one that float32 itself has just missed
_LARGEST_QUOTIENT = 2**10  # int16 then has 32 codes from one multiple to the next


def warn_about_decisions(statistics: Statistics, plan: Plan, whole: set[Value], warn: Warn) -> None:
    """It counts only what the last rounding does, and so is silent on noise from earlier layers."""
    model = statistics.model
    deciders: defaultdict[str, list[Op]] = defaultdict(list)
    inputs = {value.name for value in model.graph.body.args}
    for op in filter(exactness.decides, model.graph.walk()):
        computed = [value for value in op.operands if not isinstance(value.op, ops.Const)]
        if len(computed) != 1 or (group := plan.group_of.get((x := computed[0]).name)) is None:
            continue
        if _interpolates(op):
            continue
        is_strict = exactness.rounds(op) or isinstance(op, ops.Equal) or x in whole
        if is_strict or not inputs.isdisjoint(group.names):
            deciders[x.name].append(op)

    def summarize(name: str, x: Array) -> list[tuple[int, int]]:
        value = model.values[name]
        steps = x.reshape(-1, *value.shape)  # a loop's steps come joined
        return [_wrong_answers(op, value, steps, plan) for op in deciders[name]]

    wrong, total = Counter[Op](), Counter[Op]()
    for name, counts in (
        statistics.observe(deciders, summarize, statistics.samples) if deciders else ()
    ):
        for op, (bad, count) in zip(deciders[name], counts, strict=True):
            wrong[op], total[op] = wrong[op] + bad, total[op] + count
    for name, each in deciders.items():
        group = plan.group_of[name]
        for op in each:
            if isinstance(op, ops.Chain) and group.dtype == "int16":
                detail = (
                    f"The layer {op.layer!r} has a step, which a table of int16 codes blurs. "
                    "Leave its input at int8, or set the scheme int16x8, which keeps steps."
                )
                warn("exactness_lost", detail, op.layer)
            elif wrong[op] > (0 if model.values[name] in whole else _MOST_WRONG * total[op]):
                warn("exactness_lost", _describe(op, group, wrong[op] / total[op]), op.layer)


def _interpolates(op: Op) -> bool:
    """A floor that picks neighbours, and whose rest weighs them, has no step in its effect."""
    users = op.result.uses if isinstance(op, ops.Floor) else {}
    has_a_rest = any(isinstance(user, ops.Sub) and user.lhs is op.operands[0] for user in users)
    return has_a_rest and any(map(exactness.makes_integers, users))


def refuse_lost_remainders(graph: Graph, plan: Plan, whole: set[Value]) -> None:
    """x - floor(x / y) y has only the bits of x that the quotient leaves."""
    refusals = Refusals()
    for op in graph.walk():
        multiple = producer(op.rhs, ops.Mul) if isinstance(op, ops.Sub) else None
        floor = producer(multiple.lhs, ops.Floor) if multiple else None
        quotient = plan.group_of.get(floor.operands[0].name) if floor else None
        if quotient is None or peak(quotient.observed) <= _LARGEST_QUOTIENT:
            continue
        dividend = plan.group_of.get(op.operands[0].name)
        if not (dividend and dividend.fixed and op.result in whole):
            reason = (
                f"its dividend reaches {peak(quotient.observed):.3g} times its divisor, which "
                "leaves sixteen bits too few for the rest"
            )
            refusals.add(op.layer, "the remainder", reason)
    refusals.raise_any("Take it before the model or on integers, or set the scheme float32.")


def _wrong_answers(op: Op, x: Value, steps: Array, plan: Plan) -> tuple[int, int]:
    """(those that differ, all)."""
    type, formula = plan.group_of[x.name].type, [op]
    if isinstance(op, ops.Chain):
        (body,) = op.regions
        x, formula = body.args[0], cone(next(filter(exactness.decides, body.ops)), body.ops)
    # A step that is masked only if all its features are equal is seldom masked by chance.
    while isinstance(user := formula[-1].result.sole_user, ops.Not | ops.ReduceAny | ops.ReduceAll):
        formula.append(user)
    coded = type.snap(steps)
    coded = np.where(np.isclose(coded, steps, _FLOAT_ERROR, 0), steps, coded)
    constant = exactness.compared_constant(op)
    if constant and plan.group_of.get(constant.name) is plan.group_of.get(x.name):
        for number in np.unique(np.asarray(ops.constant(constant))):  # it stands for its code
            coded = np.where(type.encode(steps) == type.encode(number), number, coded)
    pairs = zip(steps, coded, strict=True)
    differs = np.array([probe(formula, x, a) != probe(formula, x, b) for a, b in pairs])
    return int(differs.sum()), differs.size


def _describe(op: Op, group: ScaleGroup, share: float) -> str:
    source = group.layers[0] if group.layers else group.names[0]
    way_out = (
        f"Give {source!r} int16 with a rule, or set the scheme int16x8."
        if group.dtype == "int8" and not isinstance(op, ops.Chain)
        else "Set the scheme int16x8."
        if group.dtype == "int8"
        else "Compute it on integers in the model, or set the scheme float32."
    )
    return (
        f"The layer {op.layer!r} decides on {group.dtype} codes in steps of "
        f"{group.type.scale:.3g}, which changes {100 * share:.2g}% of its answers on the "
        f"calibration samples. {way_out}"
    )
