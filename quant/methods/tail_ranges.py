"""Ranges for what a model is for, which its samples need not show.

A detector is calibrated on background, and an anomaly score on normal data. The graph says more: a
probability reaches 1, its logit matters wherever it still moves it, and a difference can be as
large as its operands. Interval arithmetic carries that along the tail to the outputs.

Other ops of the tail keep the samples' ranges. Their worst case, such as a mean of thousands of
values that are all at their peak, is one that no event brings about, and would cost several bits.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ir import ops
from ir.evaluator import evaluate_op
from ir.graph import Graph, Op, Value
from ir.rewrite import producer
from ir.types import Bounds
from quant.float_model import FloatModel, results_of
from quant.measure.extremes import MinMax
from quant.measure.intervals import bound_result
from quant.measure.statistics import Statistics
from quant.methods.losing_logits import INT8_TAIL, INT16_TAIL
from quant.plan.exactness import closure, compared_constant
from quant.plan.plan import EVERYTHING, Plan, ScaleGroup, hull, peak
from quant.plan.regions import ancestors, state_ports, tail
from quant.prepare.matching import scalar_constant

_SURE = -math.log(INT8_TAIL)
_FAR = np.geomspace(1e-3, 1e5, 2048)
_GRID = np.concatenate([-_FAR[::-1], _FAR])
_CANCELLING = 0.5  # a sum under this share of its smaller operand is what is left of a difference
_AVERAGING = ops.ReduceMean | ops.AvgPool | ops.Resize | ops.Requantize
_DIVIDING = ops.Div | ops.Rsqrt | ops.Reciprocal | ops.Composite


def tail_ranges(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    """Leaves alone the groups whose types are pinned."""
    smoothing = _smoothing_states(model.graph)
    found = _Reach(model, plan, statistics.min_max, smoothing)
    if any(peak(found.sure.get(given, EVERYTHING)) > 1.001 for _, given in smoothing):
        found = _Reach(model, plan, statistics.min_max, [])  # those are no averages after all
    return plan.with_groups(lambda group: group if group.fixed else found.applied_to(group))


def _smoothing_states(graph: Graph) -> list[tuple[Value, Value]]:
    """The states that only the tail reads, and that may hold an average of a probability."""
    states = state_ports(graph)
    unweighted = tail(graph, results_of(graph).values(), states) if states else set()

    def is_fed_a_probability(given: Value) -> bool:
        makers = [value.op for value in ancestors([given]) & unweighted if value.op]
        return any(isinstance(op, ops.Sigmoid | ops.Softmax) for m in makers for op in _formula(m))

    return [ends for ends in states if ends[0] in unweighted and is_fed_a_probability(ends[1])]


class _Reach:
    """`sure` bounds are covered at any cost, and `possible` ones as far as a dtype can afford."""

    def __init__(
        self, model: FloatModel, plan: Plan, seen: MinMax, smoothing: Sequence[tuple[Value, Value]]
    ) -> None:
        self.model, self.plan = model, plan
        self.extremes = seen.extremes
        self.tail = tail(model.graph, results_of(model.graph).values(), smoothing)
        self.images: dict[Value, Bounds] = {}  # all that a bounded function can give
        self.sure: dict[Value, Bounds] = {taken: (0, 1) for taken, _ in smoothing}
        self.possible: dict[Value, Bounds] = {}
        self.needed: dict[Value, Bounds] = {}  # by a reader, to give all that it can

        body = [op for op in model.graph.body.ops if op.operands and op.results]
        in_tail = [op for op in body if op.result in self.tail]
        self._summed = ancestors(op.result for op in in_tail if isinstance(op, ops.ReduceSum))
        self._normalized = ancestors(op.result for op in in_tail if _normalizes(op))
        for op in body:
            if isinstance(op, ops.ChannelAffine) and math.isfinite(peak(op.clamp or EVERYTHING)):
                self.images[op.result] = self.needed[op.result] = op.clamp or EVERYTHING
        for op in in_tail:
            self._look_forward(op)
        for op in reversed(in_tail):
            self._look_back(op)

    def _seen(self, value: Value) -> Bounds:
        if (stored := ops.constant(value)) is not None:
            return float(stored.min()), float(stored.max())
        if group := self.plan.group_of.get(value.name):
            return group.observed
        if value.type.dtype == "bool":
            return 0, 1
        return value.type.real_range if value.type.quant else EVERYTHING

    def _look_forward(self, op: Op) -> None:
        result, operands = op.result, op.operands
        if not result.type.is_real or result in self.images or op.accumulates:
            return
        if image := self._probability(op):
            self.images[result] = self.sure[result] = image
            return
        known = [self.sure.get(v) or self.possible.get(v) or self._seen(v) for v in operands]
        is_sure = [value in self.sure for value in _computed(op)]
        # A probability that meets other data in a sum, as in x - sigmoid(y), is no longer one.
        is_mixed = isinstance(op, ops.Add | ops.Sub) and any(is_sure) and not all(is_sure)
        if any(value in self.possible for value in operands):
            is_length = _is_part_of_a_length(op) and isinstance(op, ops.Mul)
            bounds = (0, peak(known[0])) if is_length else bound_result(op, known)
            kind = self.possible
        elif any(is_sure) and not is_mixed:
            if isinstance(op, ops.ReduceSum) or _divides(op):
                return  # probabilities that are summed are not all 1 at once
            bounds, kind = bound_result(op, known), self.sure
        elif result in self._normalized:
            return
        elif is_mixed or _sums_errors(op):
            bounds, kind = bound_result(op, known), self.possible
        elif size := self._cancelled(op):
            bounds, kind = _within((-size, size), op.bounds), self.possible
        else:
            return
        if math.isfinite(peak(bounds)):
            kind[result] = bounds

    def _probability(self, op: Op) -> Bounds | None:
        """The ends of a probability, or of a multiple of one. It notes what its logit needs."""
        x = op.operands[0]
        if isinstance(op, ops.Softmax):
            if op.result in self._summed:  # the weights of an average, such as a soft argmax
                return None
            if x.name in self.extremes and op.beta > 0:
                # Any class can win for sure, once the others are as low as the samples had them.
                self._need(x, (float(self.extremes[x.name].low.max()) + _SURE / op.beta,) * 2)
            return 0, 1
        if not isinstance(op, ops.Pointwise):
            return op.bounds if op.bounds == (0, 1) else None
        if (moving := _moving_part(op, INT8_TAIL)) is None:
            return None
        self._need(x, moving)
        curve = evaluate_op(op, [_GRID])
        return float(curve.min()), float(curve.max())

    def _cancelled(self, op: Op) -> float:
        """How large a difference can get, if the samples keep it far smaller. Otherwise 0."""
        if not isinstance(op, ops.Add | ops.Sub) or len(_computed(op)) < 2:
            return 0
        sizes = [min(peak(each), each[1] - each[0]) for each in map(self._seen, op.operands)]
        return max(sizes) if peak(self._seen(op.result)) < _CANCELLING * min(sizes) else 0

    def _need(self, value: Value, bounds: Bounds) -> None:
        bounds = _within(bounds, value.op.bounds if value.op else None)
        self.needed[value] = hull(bounds, self.needed.get(value, bounds))

    def _look_back(self, op: Op) -> None:
        """A logit that is a mean or a sum gets only as far as its operands' types let it."""
        constant = compared_constant(op)
        if constant and (threshold := scalar_constant(constant)) and not isinstance(op, ops.Equal):
            (x,) = _computed(op)
            if x.op and x.sole_user:  # an alarm's level, which may lie beyond every sample
                self._need(x, (threshold * 1.125,) * 2)
        if op.result in self.needed:
            for value, bounds in self._needs_of(op, self.needed[op.result]):
                if value in self.tail:
                    self._need(value, bounds)

    def _needs_of(self, op: Op, bounds: Bounds) -> Iterator[tuple[Value, Bounds]]:
        low, high = bounds
        if op.passed_on or isinstance(op, _AVERAGING):
            yield from ((value, bounds) for value in op.passed_on or op.operands)
        elif isinstance(op, ops.Add | ops.Sub) and len(_computed(op)) == 2:
            yield from zip(op.operands, [(-peak(bounds), peak(bounds))] * 2, strict=True)
        elif isinstance(op, ops.Add):
            least, most = self._seen(op.rhs)
            yield op.lhs, (low - most, high - least)
        elif isinstance(op, ops.Mul) and (factor := scalar_constant(op.rhs)):
            yield op.lhs, hull((low / factor,) * 2, (high / factor,) * 2)

    def applied_to(self, group: ScaleGroup) -> ScaleGroup:
        values = [self.model.values[name] for name in group.names]
        users = self.model.users(group.names)
        sure = [each[v] for each in (self.sure, self.needed) for v in values if v in each]
        possible = [self.possible[value] for value in values if value in self.possible]
        if group.elements and (sure or possible):
            group = replace(group, observed=hull(group.observed, *sure))
            group = replace(group, reach=hull(group.observed, *possible))
        made = [v for v in values if not (v.op and (v.op.passed_on or isinstance(v.op, ops.Const)))]
        if made and all(value in self.images for value in made):
            group = replace(group, limits=group.observed)
        if users and all(
            isinstance(op, ops.Pointwise) and op.result in self.images for op in users
        ):
            moving = [_moving_part(op, INT16_TAIL) or EVERYTHING for op in users]
            return replace(group, limits=_within(hull(*moving), group.limits))
        is_stretched = peak(group.reach) > 2 * peak(group.observed)
        is_inside = group.can_widen and not group.is_interface
        if is_stretched and is_inside and not any(op.accumulates for op in users):
            return replace(group, dtype="int16")
        return group


def _computed(op: Op) -> list[Value]:
    return [value for value in op.operands if not isinstance(value.op, ops.Const)]


def _within(bounds: Bounds, limits: Bounds | None) -> Bounds:
    low, high = np.clip(bounds, *(limits or EVERYTHING)).tolist()
    return low, high


def _formula(op: Op) -> Iterable[Op]:
    return op.regions[0].ops if isinstance(op, ops.Chain) else [op]


def _divides(op: Op) -> bool:
    return any(isinstance(inner, _DIVIDING) for inner in _formula(op))


def _normalizes(op: Op) -> bool:
    """Whether it may need the small values of its operands more than the large ones."""
    if _is_part_of_a_length(op):
        return False
    is_gate = isinstance(op, ops.Mul) and len(set(_computed(op))) > 1
    return is_gate or _divides(op) or isinstance(op, ops.ArgReduction)


def _is_part_of_a_length(op: Op) -> bool:
    """Lifting writes the length of x as the sum of x * l2_norm(x)."""
    mul = op.result.sole_user if isinstance(op, ops.L2Norm) else op
    norm = producer(mul.rhs, ops.L2Norm) if isinstance(mul, ops.Mul) else None
    return mul is not None and norm is not None and norm.operands[0] is mul.operands[0]


def _sums_errors(op: Op) -> bool:
    """A mean or a sum of squares or magnitudes: a score that an event raises everywhere at once."""
    if not isinstance(op, ops.ReduceMean | ops.ReduceSum):
        return False

    def scaled_from(value: Value) -> list[Value]:
        is_plain = isinstance(value.op, ops.Reshape | ops.Transpose | ops.Mul)
        return _computed(value.op) if value.op and is_plain else []

    makers = [value.op for value in closure(op.operands, scaled_from) if value.op]
    return any(
        isinstance(inner, ops.Abs)
        or (isinstance(inner, ops.Mul) and (inner.lhs is inner.rhs or _is_part_of_a_length(inner)))
        for maker in makers
        for inner in _formula(maker)
    )


def _moving_part(op: Op, share: float) -> Bounds | None:
    """Where a sigmoid or its like is more than a share from its ends. None for other functions."""
    curve = evaluate_op(op, [_GRID])
    ends, span = curve[[0, -1]], abs(curve[-1] - curve[0])
    has_sigmoid = any(isinstance(inner, ops.Sigmoid) for inner in _formula(op))
    is_flat_far_out = np.allclose(curve[[100, -101]], ends, 0, 1e-6 * span)
    if not (0 < span < math.inf and is_flat_far_out and (has_sigmoid or sorted(ends) == [0, 1])):
        return None
    first = np.argmax(abs(curve - ends[0]) > share * span)
    last = np.argmax(abs(curve[::-1] - ends[1]) > share * span)
    return float(_GRID[first - 1]), float(_GRID[-last])
