"""prepare-lifting: decomposes batch norm, folds constants, and fuses layers with what follows."""

import functools
import math
from collections import Counter

import numpy as np

from ir import ops, simplify
from ir.builder import Builder
from ir.evaluator import evaluate_op
from ir.expansions import expand
from ir.graph import Graph, Op, Value
from ir.rewrite import apply_rules, drop_dead_code, producer, rewrites
from quant.plan.exactness import rounds
from quant.prepare import fusion
from quant.prepare.matching import scalar_constant

_FREE_GROWTH = 1 << 14  # elements


@rewrites(Op)
def fold_constant(op: Op, b: Builder) -> Value | None:
    """Unless the result outgrows what it is made of, as a broadcast does."""
    if not op.operands or not op.results or op.regions:
        return None
    sources = [source for value in op.operands if (source := producer(value, ops.Const))]
    if len(sources) < len(op.operands):
        return None
    type = op.result.type
    room = 2 * sum(source.data.size for source in sources) + _FREE_GROWTH
    if type.size > room and not isinstance(op, ops.Weighted):
        return None
    if isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Reverse):
        stored = op.operands[0].type
        if stored.quant and len(stored.quant.scales) == 1 and type.quant in (None, stored.quant):
            return b.const(op.evaluate(sources[0].data), stored.with_shape(type.shape))
    return b.const(type.encode(evaluate_op(op, [source.evaluate() for source in sources])), type)


@rewrites(ops.BatchNorm)
def decompose_batch_norm(op: ops.BatchNorm, b: Builder) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta  ->  x * gain + shift."""
    return _typed_like(op, expand(op, b, *op.operands), b)


@rewrites(ops.Composite)
def expand_batch_blocks(op: ops.Composite, b: Builder) -> Value | None:
    if not isinstance(op, ops.SpaceToBatch | ops.BatchToSpace):
        return None
    return _typed_like(op, expand(op, b, *op.operands), b)


@rewrites(ops.Rfft)
def expand_rfft(op: ops.Rfft, b: Builder) -> Value:
    """For one that no front end takes: integer TOSA has no FFT. It is not among the `RULES`."""
    return _typed_like(op, expand(op, b, *op.operands), b)


def _typed_like(op: Op, value: Value, b: Builder) -> Value:
    wanted = op.result.type
    return (
        b.emit(ops.Requantize(), value, like=wanted)
        if wanted.quant and wanted != value.type
        else value
    )


@rewrites(ops.Binary)
def put_constant_last(op: ops.Binary, b: Builder) -> Value | None:
    commutes = isinstance(op, ops.Add | ops.Mul | ops.Maximum | ops.Minimum)
    if not commutes or op.result.type.quant or isinstance(op.rhs.op, ops.Const):
        return None
    return b.emit(op.detached(), op.rhs, op.lhs) if isinstance(op.lhs.op, ops.Const) else None


@rewrites(ops.Binary)
def simplify_constant_operand(op: ops.Binary, b: Builder) -> Value | None:
    """x - c, x / c, max(x, c) and x ** c as the ops that fusion and lifting know."""
    known = ops.constant(op.rhs) if op.result.type.dtype == "float32" else None
    if known is None:
        return None
    if isinstance(op, ops.Sub):
        return b.apply(ops.Add(clamp=op.clamp), op.lhs, -known)
    if isinstance(op, ops.Div):  # 41 * (1 / 41) falls short of 1, which a floor would show
        return None if any(map(rounds, op.result.uses)) else as_product(op, b)
    number = scalar_constant(op.rhs)
    if number is None or op.result.shape != op.lhs.shape:
        return None
    if isinstance(op, ops.Maximum | ops.Minimum):
        return b.clamp(op.lhs, *((number,) if isinstance(op, ops.Maximum) else (-math.inf, number)))
    if isinstance(op, ops.Pow) and number in (2, 0.5, -0.5):
        root = ops.Sqrt() if number > 0 else ops.Rsqrt()
        return b.mul(op.lhs, op.lhs) if number == 2 else b.emit(root, op.lhs)
    idle = isinstance(op, ops.Add | ops.Mul) and number == isinstance(op, ops.Mul) and not op.clamp
    return op.lhs if idle else None


def as_product(op: ops.Div, b: Builder) -> Value | None:
    known = ops.constant(op.rhs) if op.result.type.dtype == "float32" else None
    return b.mul(op.lhs, 1 / known) if known is not None and np.abs(known).min() > 1e-30 else None


@rewrites(ops.Matmul)
def matmul_to_dense(op: ops.Matmul, b: Builder) -> Value | None:
    lhs, rhs = op.operands
    if lhs.shape[0] != 1 or op.result.type.quant:
        return None
    flipped = not isinstance(rhs.op, ops.Const)
    if flipped and not isinstance(lhs.op, ops.Const):
        return None
    x, weights = (b.move_axis(rhs, 1, 2), lhs) if flipped else (lhs, b.move_axis(rhs, 1, 2))
    bias = b.const(np.zeros(weights.shape[1]), hint=f"{op.result.name}.bias")
    result = b.emit(ops.Dense(), x, b.reshape(weights, weights.shape[1:]), bias)
    return b.move_axis(result, 1, 2) if flipped else result


@rewrites(ops.Weighted)
def split_off_computed_bias(layer: ops.Weighted, b: Builder) -> Value | None:
    """Only a constant can be stored at the accumulator's scale."""
    if isinstance(layer.bias.op, ops.Const):
        return None
    plain = b.emit(
        layer.detached(clamp=None), layer.x, layer.weights, b.const(np.zeros(layer.bias.shape))
    )
    return b.emit(ops.Add(clamp=layer.clamp), plain, layer.bias, like=layer.result.type)


@rewrites(ops.Dense)
def split_recurrent_dense(dense: ops.Dense, b: Builder) -> Value | None:
    """[x, h] * W  ->  x * U + h * V in a loop: a cell's input and state have unlike ranges."""
    reshape = producer(dense.x, ops.Reshape)
    joined = producer(reshape.operands[0] if reshape else dense.x, ops.Concat)
    in_loop = dense.parent is not None and isinstance(dense.parent.owner, ops.While)
    if joined is None or not in_loop or dense.result.type.quant or dense.x.type.quant:
        return None
    if joined.axis != joined.result.rank - 1 or joined.result.shape[-1] != dense.x.shape[-1]:
        return None
    terms, start = [], 0
    for part in joined.operands:
        width = part.shape[-1]
        bias = b.const(np.zeros(dense.bias.shape)) if start else dense.bias
        x = b.reshape(part, (*dense.x.shape[:-1], width))
        terms.append(b.emit(ops.Dense(), x, b.narrow(dense.weights, 1, start, width), bias))
        start += width
    total = functools.reduce(b.add, terms)
    return b.clamp(total, *dense.clamp) if dense.clamp else total


RULES = (
    fold_constant,
    *simplify.RULES,
    decompose_batch_norm,
    put_constant_last,
    simplify_constant_operand,
    matmul_to_dense,
    split_recurrent_dense,
    *fusion.RULES,
)


def prepare_lifting(graph: Graph) -> Counter[str]:
    """Decomposes batch norm, folds constants, and fuses scales, biases and activations."""
    counts = simplify.apply_with_layouts(graph, RULES)
    if leftovers := apply_rules(graph, [expand_batch_blocks, split_off_computed_bias]):
        counts += leftovers + simplify.apply_with_layouts(graph, RULES)
    return counts + drop_dead_code(graph)
