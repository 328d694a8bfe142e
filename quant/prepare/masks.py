"""Finds masks that are spelled as huge negative numbers, and gives them to the ops they are for."""

import math
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Op, Value
from ir.ops.composite import MASKED
from ir.rewrite import before_reshape, producer, rewrites
from quant.measure.extremes import SENTINEL
from quant.plan.exactness import closure, is_whole
from quant.prepare.matching import scalar_constant

_MASKING_AMONG_BIASES = -1e8  # a bias of some thousands may only offset logits as large
_MOST_JOINED_MASKS = 4
_DEEPEST_MASK = 6  # ops between it and its reader
_LEAST_SCALE = 1 / 32  # a mask that is scaled by less might no longer mask


@dataclass(frozen=True)
class _Masking:
    """The numbers at and below which a term is taken for a mask."""

    by_choice: float  # where truth values or integers say which elements get it
    otherwise: float


_OF_LOGITS = _Masking(-1e3, -1e3)  # exp() of this is 0 beside any logit that training produces
# Other ops also read raw readings, from which a model takes 1013 hPa or 16384 counts of gravity.
_OF_READINGS = _Masking(-1e4, _MASKING_AMONG_BIASES)


@rewrites(ops.Softmax)
def recognize_masked_softmax(softmax: ops.Softmax, b: Builder) -> Value | None:
    """The huge negative numbers of a mask would leave no codes for the logits."""
    logits, *kept = softmax.operands
    reshape = producer(logits, ops.Reshape)
    source = (reshape.operands[0] if reshape else logits).op
    found = _unmask(source, _OF_LOGITS, b) if source and not source.result.type.quant else None
    if found is None or softmax.beta <= 0:
        return None
    x, keep = found
    x = b.broadcast_to(x, np.broadcast_shapes(x.shape, keep.shape))
    if reshape:
        x, keep = (b.reshape(b.broadcast_to(v, x.shape), logits.shape) for v in (x, keep))
    for earlier in kept:
        keep = b.emit(ops.And(), keep, earlier)
    return b.emit(softmax.detached(), x, keep, like=softmax.result.type)


@rewrites(ops.Pointwise)
def recognize_masked_power(op: ops.Pointwise, b: Builder) -> Value | None:
    """An exponential or a sigmoid is zero where it is masked, as in a log-softmax or a gate."""
    found = _masked_operand(op, b) if isinstance(op, ops.Exp | ops.Sigmoid) else None
    if found is None:
        return None
    x, keep = found
    return b.select(keep, b.emit(op.detached(), b.select(keep, x, 0)), _masked_power(op, keep, b))


def _masked_power(op: Op, keep: Value, b: Builder) -> Value | float:
    """exp(x - max x) is one where a whole row is masked, and the model divides by their sum."""
    shifted = producer(op.operands[0], ops.Sub) if isinstance(op, ops.Exp) else None
    top = producer(before_reshape(shifted.rhs), ops.ReduceMax) if shifted else None
    if top is None or top.operands[0].shape != op.result.shape:
        return 0
    kept = b.reshape(keep, (1,) * (op.result.rank - keep.rank) + keep.shape)
    return b.sub(1, b.reduce(ops.ReduceMax, b.cast(kept, "float32"), top.axes))


@rewrites(ops.Reduction)
def recognize_masked_maximum(op: ops.Reduction, b: Builder) -> Value | None:
    """What stands for minus infinity sets no range, and saturates to the lowest code."""
    choice = producer(op.operands[0], ops.Select)
    if choice and any((scalar_constant(v) or 0) <= -SENTINEL for v in choice.operands[1:]):
        return None
    found = _masked_operand(op, b) if isinstance(op, ops.ReduceMax | ops.ArgMax) else None
    if found is None:
        return None
    x, keep = found
    return b.emit(op.detached(), b.select(keep, x, MASKED))


def _masked_operand(op: Op, b: Builder) -> tuple[Value, Value] | None:
    (x,) = op.operands
    is_float = x.type.dtype == "float32" and not op.result.type.quant
    found = _unmask(x.op, _OF_READINGS, b) if is_float and x.op else None
    return found and (b.broadcast_to(found[0], x.shape), found[1])


def _unmask(op: Op, masking: _Masking, b: Builder, depth: int = 0) -> tuple[Value, Value] | None:
    """(logits, where they count)."""
    if isinstance(op, ops.Select):
        condition, chosen, other = op.operands
        if (scalar_constant(other) or 0) <= masking.by_choice:
            return chosen, condition
        if (scalar_constant(chosen) or 0) <= masking.by_choice:
            return other, b.emit(ops.Not(), condition)
    if isinstance(op, ops.Add | ops.Sub) and not op.clamp:
        sign = -1 if isinstance(op, ops.Sub) else 1
        for x, mask in [(op.lhs, op.rhs), (op.rhs, op.lhs)][: 1 + (sign > 0)]:
            if keep := _where_zero(mask, sign, masking, b):
                return x, keep
    return _unmask_inside(op, masking, b, depth + 1) if depth < _DEEPEST_MASK else None


def _unmask_inside(op: Op, masking: _Masking, b: Builder, depth: int) -> tuple[Value, Value] | None:
    """A mask may be joined with a bias of positions first, as in T5, or be scaled afterwards."""
    has_a_floor = op.bounds is not None and op.bounds[0] > -math.inf
    if has_a_floor or len(op.results) != 1 or op.result.type.dtype != "float32":
        return None
    if isinstance(op, ops.Const):
        kept = op.data > _MASKING_AMONG_BIASES
        is_mask = kept.any() and not kept.all()
        return (b.const(np.where(kept, op.data, 0)), b.const(kept)) if is_mask else None
    is_moved = isinstance(op, ops.Reshape | ops.Tile | ops.Transpose | ops.Slice)
    is_scaled = isinstance(op, ops.Mul) and (scalar_constant(op.rhs) or 0) >= _LEAST_SCALE
    keeps_the_first = is_moved or is_scaled or isinstance(op, ops.Sub | ops.Requantize)
    places = range(2 if isinstance(op, ops.Add) else int(keeps_the_first))
    for place, source in ((place, op.operands[place]) for place in places):
        if source.op and (found := _unmask(source.op, masking, b, depth)):
            x, keep = (b.broadcast_to(each, source.shape) for each in found)
            x = b.emit(op.detached(), *op.operands[:place], x, *op.operands[place + 1 :])
            return x, b.emit(op.detached(), keep) if is_moved else keep
    return None


def _where_zero(
    mask: Value, sign: int, masking: _Masking, b: Builder, joins: int = 0
) -> Value | None:
    """For a term that is either zero or masking. `joins` counts the masks that it is part of."""
    op = mask.op
    if isinstance(op, ops.Reshape | ops.Tile | ops.Transpose | ops.Slice):
        keep = _where_zero(op.operands[0], sign, masking, b, joins)
        return keep and b.emit(op.detached(), keep)
    if isinstance(op, ops.Const):
        known = op.evaluate() * sign
        is_mixed = known.any() and not known.all()  # a term that keeps nothing is an offset
        is_mask = (joins or is_mixed) and ((known == 0) | (known <= masking.otherwise)).all()
        return b.const(known == 0) if is_mask else None
    if isinstance(op, ops.Mul) and not op.clamp:
        factor, less_one = sign * (scalar_constant(op.rhs) or 0), producer(op.lhs, ops.Add)
        if -abs(factor) > masking.by_choice or _is_a_measure(
            op.lhs, -abs(factor) > masking.otherwise
        ):
            return None
        if factor < 0:
            return b.broadcast_to(b.apply(ops.GreaterEqual(), 0, op.lhs), mask.shape)
        if less_one and scalar_constant(less_one.rhs) == -1:  # (mask - 1) * 1e9
            return b.broadcast_to(b.greater(less_one.lhs, 0.5), mask.shape)
    if isinstance(op, ops.Select):
        condition, numbers = op.operands[0], [scalar_constant(v) for v in op.operands[1:]]
        for keeps in (True, False):
            if numbers[not keeps] == 0 and sign * (numbers[keeps] or 0) <= masking.by_choice:
                keep = condition if keeps else b.emit(ops.Not(), condition)
                return b.broadcast_to(keep, mask.shape)
    # A causal mask and one for padding are added, or one is written over the other.
    if isinstance(op, ops.Add | ops.Select) and not op.bounds and joins < _MOST_JOINED_MASKS:
        *choice, lhs, rhs = op.operands
        first = _where_zero(lhs, sign, masking, b, joins + 1)
        if first and (second := _where_zero(rhs, sign, masking, b, joins + 1)):
            return b.emit(ops.Select() if choice else ops.And(), *choice, first, second)
    return None


def _is_a_measure(value: Value, if_fed: bool) -> bool:
    """Such as a distance, which a model may weigh as heavily as a mask.

    `if_fed` is the answer for reals that come from a port, which may hold either.
    """

    def reals_behind(each: Value) -> list[Value]:
        op = each.op
        return (
            [v for v in op.operands if v.type.is_real] if op and not op.gives_whole_numbers else []
        )

    def makes_fractions(op: Op | None) -> bool:
        if op is None:
            return if_fed
        if isinstance(op, ops.Const):
            return not is_whole(op.evaluate())
        if isinstance(op, ops.Mul):
            return op.lhs is op.rhs
        is_plain = isinstance(op, ops.Abs | ops.Negate | ops.Clamp | ops.Requantize)
        is_curved = isinstance(op, ops.Pointwise) and not (is_plain or op.gives_whole_numbers)
        return is_curved or isinstance(op, ops.Div | ops.Composite)

    return any(makes_fractions(each.op) for each in closure([value], reals_behind))
