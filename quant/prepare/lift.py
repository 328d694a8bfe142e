"""Lifting: makes every pattern one unit, with one rounding at its end."""

from collections import Counter

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.expansions import expand
from ir.graph import Graph, Op, Value
from ir.rewrite import apply_rules, erase_dead, producer, rewrites, sole_producer
from quant.measure.extremes import SENTINEL
from quant.plan.exactness import compares_with_nonzero, jumps, rounds, values_to_round
from quant.plan.groups import activations, share_types
from quant.plan.regions import cycle, state_ports
from quant.prepare import recognize
from quant.prepare.fusion import merge_scales_and_shifts
from quant.prepare.masks import recognize_masked_maximum, recognize_masked_power
from quant.prepare.matching import cluster, cone, is_sealed, per_channel_constant, scalar_constant
from quant.prepare.prepare_lifting import as_product, fold_constant
from quant.prepare.trained import absorb_quantize, drop_dequantize
from quant.prepare.whole_numbers import (
    copy_for_other_readers,
    give_copy,
    leads_to_weights,
    stay_in_integers,
)


def _is_chainable(op: Op) -> bool:
    if isinstance(op, ops.Chain | ops.Requantize):
        return False
    if not isinstance(op, ops.Pointwise | ops.Binary | ops.Select | ops.Cast):
        return False
    constants = [value for value in op.operands if isinstance(value.op, ops.Const)]
    shapes = {value.shape for value in op.operands if value not in constants}
    return shapes == {op.result.shape} and None not in map(scalar_constant, constants)


def lift_chains(graph: Graph, narrow: bool = True) -> Counter[str]:
    """Pointwise ops on one tensor, such as swish and GELU, become one function for one TABLE.

    A table of int16 codes interpolates, which blurs a step and moves a whole number by a code. So
    those stay ops of their own wherever they may read int16.
    """
    rounded = values_to_round(graph)

    def admits(op: Op) -> bool:
        if not _is_chainable(op):
            return False
        if x.type.dtype == "int8":
            return True
        if rounds(op) or op.result in rounded:
            return False
        if isinstance(op, ops.Equal) and compares_with_nonzero(op):
            return False  # its constant may stand for a code, as a sentinel does
        return not jumps(op) or (narrow and x not in rounded)

    count = 0
    pending = list(activations(graph))[::-1]
    while pending:
        x = pending.pop()
        parts = cluster(x, admits) if x.uses else []
        for end in reversed(parts):
            formula = cone(end, parts)
            lone = len(formula) == 1 and not isinstance(end, ops.Pow | ops.Div)
            if not lone and end.result.type.is_real and is_sealed(formula):
                pending += [_chain(graph, x, formula), x]
                count += 1
                break
    return Counter(pointwise_chain=count)


def _chain(graph: Graph, x: Value, formula: list[Op]) -> Value:
    def fill(b: Builder, args: list[Value] | tuple[Value, ...]) -> list[Value]:
        twins = {x: args[0]}
        args[0].type = x.type.real
        for op in formula:
            for value in op.operands:
                if value not in twins:
                    twins[value] = b.scalar(scalar_constant(value) or 0, value)
            b.copy(op, twins)
            twins[op.result].type = op.result.type.real
        return [twins[formula[-1].result]]

    end = formula[-1]
    b = Builder(graph, end, end.layer)
    (result,) = b.insert(ops.Chain(), [x], [end.result.type], [b.region([x], fill)])  # type: ignore[arg-type]
    result.name, end.result.name = end.result.name, result.name
    end.result.replace_with(result)
    for gone in erase_dead([end]):
        if gone.layer != end.layer and gone in formula:
            graph.merged_layers.setdefault(gone.layer, end.layer)
    return result


@rewrites(ops.Expandable)
def expand_formula(op: ops.Expandable, b: Builder) -> Value | None:
    """Integer TOSA has no product or log-softmax, so their insides get ranges of their own."""
    if not isinstance(op, ops.LogSoftmax | ops.ReduceProduct) or not op.result.type.is_real:
        return None
    return b.emit(ops.Requantize(), expand(op, b, *op.operands), like=op.result.type)


@rewrites(ops.Remainder)
def expand_remainder(op: ops.Remainder, b: Builder) -> Value:
    """x - floor(x / y) y. Codes are too coarse to gain by the exact expansion for floats."""
    multiple = b.mul(b.emit(ops.Floor(), b.div(op.lhs, op.rhs)), op.rhs)
    return b.emit(ops.Sub(), op.lhs, multiple, like=op.result.type)


@rewrites(ops.Pow)
def expand_power(op: ops.Pow, b: Builder) -> Value | None:
    """x ** y  ->  exp(y log x), where y is more than one number."""
    if _is_in_chain(op):
        return None
    exponent = b.mul(b.emit(ops.Log(), b.clamp(op.lhs, 1e-6)), op.rhs)
    return b.emit(ops.Exp(), exponent, like=op.result.type)


@rewrites(ops.Div)
def multiply_by_reciprocal(op: ops.Div, b: Builder) -> Value | None:
    """The quotients that `prepare-lifting` kept: on codes, a product rounds to the whole number."""
    return as_product(op, b)


@rewrites(ops.Comparison)
def settle_comparison_with_infinity(op: ops.Comparison, b: Builder) -> Value | None:
    """No code reaches a constant that stands for infinity, and no type could store it."""
    numbers = [scalar_constant(value) or 0 for value in op.operands]
    if max(map(abs, numbers)) < SENTINEL:
        return None
    return b.broadcast_to(b.const(op.evaluate(*map(np.asarray, numbers))), op.result.shape)


@rewrites(ops.Add)
def lift_scale_and_shift(add: ops.Add, b: Builder) -> Value | None:
    """A batch norm with no layer before it is a 1x1 depthwise convolution: one op, one rounding."""
    mul = sole_producer(add.lhs, ops.Mul)
    if mul is None or mul.clamp or mul.lhs.rank != 4 or _is_normalized(mul.lhs):
        return None
    if _is_in_chain(add):
        return None
    gain, shift = per_channel_constant(mul.rhs, mul.lhs), per_channel_constant(add.rhs, add.lhs)
    if gain is None or shift is None or not add.result.type.is_real:
        return None
    layer = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), len(gain), clamp=add.clamp)
    weights = b.const(np.reshape(gain, (-1, 1, 1, 1)))
    return b.emit(layer, mul.lhs, weights, b.const(shift), like=add.result.type)


def _is_in_chain(op: Op) -> bool:
    return op.parent is not None and isinstance(op.parent.owner, ops.Chain)


def _is_normalized(value: Value) -> bool:
    """Whether it is a norm's result, perhaps after its gain and shift."""
    while isinstance(op := value.op, ops.Reshape) or (
        isinstance(op, ops.Add | ops.Mul) and producer(op.rhs, ops.Const)
    ):
        value = op.operands[0]
    return isinstance(op, ops.LayerNorm | ops.L2Norm)


def narrow_before_weights(graph: Graph) -> Counter[str]:
    """A recurrent state or a norm's result stays wide for arithmetic; layers read an int8 copy."""
    carried = {
        arg for op in graph.walk() if isinstance(op, ops.While) for arg in op.regions[1].args
    }
    count = 0
    for value in list(graph.values()):
        if value.type.dtype != "float32" or not (value in carried or _is_normalized(value)):
            continue
        readers = [user for user in value.uses if leads_to_weights(user)]
        if readers and any(isinstance(user, ops.Arithmetic) for user in value.uses):
            give_copy(graph, value, readers)
            count += 1
    for value in _read_from_cells(graph):
        if readers := [user for user in value.uses if user.accumulates]:
            give_copy(graph, value, readers)
            count += 1
    return Counter(narrow_before_weights=count)


def _read_from_cells(graph: Graph) -> list[Value]:
    """What shares its type with a state that arithmetic updates, and so may have to be wide."""
    cells = [
        ends
        for ends in state_ports(graph)
        if any(isinstance(value.op, ops.Arithmetic) for value in cycle(*ends))
    ]
    groups = share_types(graph) if cells else []
    shared = [value for group in groups if any(t in group for t, _ in cells) for value in group]
    return [value for value in shared if value.type.dtype == "float32"]


@rewrites(Op)
def own_constants(op: Op, b: Builder) -> list[Value] | None:
    """Each reader stores a shared constant in the type that suits it."""
    if isinstance(op, ops.Weighted) or _is_in_chain(op):
        return None
    for index, value in enumerate(op.operands):
        source = producer(value, ops.Const)
        if source and value.type.dtype == "float32" and sum(value.uses.values()) > 1:
            op.set_operand(index, b.const(source.data, hint=value.name))
    return op.results if b.made else None


def lift(graph: Graph, narrow: bool) -> Counter[str]:
    """`narrow` says that weighted layers are to read int8."""
    edges = [drop_dequantize, absorb_quantize]
    counts = apply_rules(graph, [fold_constant, *recognize.RULES, merge_scales_and_shifts])
    counts += apply_rules(graph, [*edges, expand_formula, settle_comparison_with_infinity])
    counts += apply_rules(
        graph, [expand_remainder, recognize_masked_maximum, recognize_masked_power]
    )
    counts += apply_rules(graph, [stay_in_integers, multiply_by_reciprocal])
    counts += lift_chains(graph, narrow)
    if expanded := apply_rules(graph, [fold_constant, expand_power, lift_scale_and_shift]):
        counts += expanded + lift_chains(graph, narrow)
    if narrow:
        counts += narrow_before_weights(graph)
    counts += copy_for_other_readers(graph, narrow)
    return counts + apply_rules(graph, [own_constants])
