"""Finds norms, PReLU and softmax, however a framework spelled them.

A candidate formula is run on probe values and must match the whole op, so that one rule covers
every order in which the same terms can be written.
"""

import math

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.evaluator import evaluate_op
from ir.graph import Op, Value
from ir.rewrite import erase_dead, producer, rewrites, sole_producer
from ir.types import Array
from quant.prepare.masks import recognize_masked_softmax
from quant.prepare.matching import cluster, cone, is_sealed, probe, scalar_constant

_LARGEST_EPSILON = 1e-2  # a larger term keeps the root away from zero, where squares lose it
_NORM_PARTS = (
    ops.Arithmetic | ops.Div | ops.Negate | ops.Reciprocal | ops.Sqrt | ops.Rsqrt | ops.Clamp
) | (ops.Reshape | ops.Tile | ops.ReduceMean | ops.ReduceSum)


@rewrites(ops.Pointwise)
def recognize_norm(root: ops.Pointwise, b: Builder) -> Value | None:
    """A formula around a root of summed squares that equals gain * norm(x) + shift."""
    found = _norm_under(root) if isinstance(root, ops.Sqrt | ops.Rsqrt) else None
    if found is None:
        return None
    x, norm = found
    parts = cluster(x, lambda op: isinstance(op, _NORM_PARTS) and not op.result.type.quant)
    for end in parts:
        formula = cone(end, parts)
        if root in formula and end.result.shape == x.shape and (fit := _fit(formula, x, norm)):
            at = Builder(b.graph, end, end.layer)
            result, (gain, shift) = at.emit(norm, x), fit
            result = result if np.allclose(gain, 1, 1e-7, 0) else at.mul(result, gain)
            result = result if np.allclose(shift, 0, 0, 1e-9) else at.add(result, shift)
            result.name, end.result.name = end.result.name, result.name
            end.result.replace_with(result)
            erase_dead([end])
            return root.result
    return None


def _norm_under(root: Op) -> tuple[Value, Op] | None:
    value, epsilon, floor = root.operands[0], 0.0, 0.0
    while not isinstance(op := value.op, ops.ReduceMean | ops.ReduceSum):
        if isinstance(op, ops.Add) and (number := scalar_constant(op.rhs)) is not None:
            epsilon += number
        elif isinstance(op, ops.Clamp):
            floor = op.low
        elif not isinstance(op, ops.Reshape):
            return None
        value = op.operands[0]
    square = producer(op.operands[0], ops.Mul)
    if square is None or square.lhs is not square.rhs or min(epsilon, floor) < 0:
        return None
    x, centred = square.lhs, producer(square.lhs, ops.Sub)
    count = math.prod(x.shape[axis] for axis in op.axes) if isinstance(op, ops.ReduceMean) else 1
    mean = centred.rhs.op if centred else None
    while isinstance(mean, ops.Reshape | ops.Tile):
        mean = mean.operands[0].op
    if centred and isinstance(mean, ops.ReduceMean) and mean.operands[0] is centred.lhs:
        return centred.lhs, ops.LayerNorm(op.axes, epsilon)
    return x, ops.L2Norm(op.axes, floor * count, epsilon * count)


def _fit(formula: list[Op], x: Value, norm: Op) -> tuple[Array, Array] | None:
    noise = np.random.default_rng(0).normal(0.5, 1, (2, *x.shape))
    inputs = [noise[0], -noise[0], noise[1] * 30, noise[1] / 300]
    wanted = [evaluate_op(norm, [real]) for real in inputs]
    found = [probe(formula, x, real) for real in inputs]
    with np.errstate(all="ignore"):
        gain = _compact((found[0] - found[1]) / (2 * wanted[0]))
        shift = _compact((found[0] + found[1]) / 2)
    pairs = zip(wanted[2:], found[2:], strict=True)
    holds = all(np.allclose(gain * plain + shift, got, 1e-5, 1e-6) for plain, got in pairs)
    return (gain, shift) if holds else None


def _compact(values: Array) -> Array:
    """With size 1 along every axis where it does not vary."""
    for axis in range(values.ndim):
        middle = np.median(values, axis, keepdims=True)
        values = middle if np.allclose(values, middle, 1e-6, 1e-9) else values
    return values


def _is_homogeneous(op: Op) -> bool:
    """Whether op(s x) = s op(x) for all s > 0."""
    constants = sum(isinstance(value.op, ops.Const) for value in op.operands)
    bounds = op.bounds or ()
    if op.result.type.dtype != "float32" or any(0 < abs(bound) < math.inf for bound in bounds):
        return False
    if isinstance(op, ops.Add | ops.Sub | ops.Maximum | ops.Minimum | ops.Mul):
        return constants == isinstance(op, ops.Mul)
    return isinstance(op, ops.Abs | ops.Negate | ops.Clamp)


@rewrites(ops.Binary)
def recognize_prelu(end: ops.Binary, b: Builder) -> Value | None:
    """A formula of x that is x above zero, and a multiple of x below."""
    if not isinstance(end, ops.Add | ops.Sub | ops.Maximum) or not _is_homogeneous(end):
        return None
    x = end.lhs
    while x.op and len(x.uses) == 1 and _is_homogeneous(x.op):
        x = x.op.operands[0]
    formula = cone(end, cluster(x, _is_homogeneous))
    if end not in formula or not is_sealed(formula) or end.result.shape != x.shape:
        return None
    above, below = (probe(formula, x, np.full([1] * x.rank, sign)) for sign in (1.0, -1.0))
    return b.apply(ops.Prelu(), x, -below) if np.allclose(above, 1) else None


@rewrites(ops.Div)
def recognize_softmax(div: ops.Div, b: Builder) -> Value | None:
    """exp(x - max x) / sum exp(x - max x), over the last axis."""
    powers, total = producer(div.lhs, ops.Exp), _reduction_of(div.rhs, div.lhs, ops.ReduceSum)
    if powers is None or not total:
        return None
    x, shift = powers.operands[0], producer(powers.operands[0], ops.Sub)
    if shift and _reduction_of(shift.rhs, shift.lhs, ops.ReduceMax):
        x = shift.lhs
    return b.emit(ops.Softmax(), x, like=div.result.type)


def _reduction_of(value: Value, x: Value, kind: type[ops.Reduction]) -> bool:
    op = producer(value, kind)
    return op is not None and op.operands[0] is x and op.axes == (x.rank - 1,)


@rewrites(ops.Softmax)
def drop_softmax_shift(softmax: ops.Softmax, b: Builder) -> Value | None:
    """One number added to every logit changes nothing, but would hide a mask before it."""
    add = sole_producer(softmax.operands[0], ops.Add)
    if add is None or add.clamp or add.lhs.shape != add.result.shape:
        return None
    if scalar_constant(add.rhs) is None:
        return None
    return b.emit(softmax.detached(), add.lhs, *softmax.operands[1:], like=softmax.result.type)


@rewrites(ops.Sqrt)
def recognize_magnitude(root: ops.Sqrt, b: Builder) -> Value | None:
    """sqrt(sum x²)  ->  sum(x * x / |x|), which stores no square: those need twice the bits.

    A standard deviation is a multiple of it, and an epsilon is the square of one more element.
    """
    value, gain, epsilon = root.operands[0], 1.0, 0.0
    while isinstance(op := sole_producer(value, Op), ops.Reshape | ops.Mul | ops.Add):
        if not isinstance(op, ops.Reshape):
            number = scalar_constant(op.rhs)
            if number is None or number <= 0 or op.clamp or op.result.type.size != op.lhs.type.size:
                return None
            if isinstance(op, ops.Mul):
                gain *= number
            else:
                epsilon += gain * number
        value = op.operands[0]
    if not isinstance(op, ops.ReduceSum | ops.ReduceMean) or root.result.type.quant:
        return None
    if epsilon > _LARGEST_EPSILON:
        return None
    square = sole_producer(op.operands[0], ops.Mul)
    if square is None or square.clamp or square.lhs is not square.rhs:
        return None
    x, count = square.lhs, square.lhs.type.size // op.result.type.size
    gain /= count if isinstance(op, ops.ReduceMean) else 1
    if epsilon:
        padding = [(0, axis == op.axes[0]) for axis in range(x.rank)]
        x = b.pad(x, padding, math.sqrt(epsilon / gain / (count // x.shape[op.axes[0]])))
    found = _magnitude(b, x, op.axes)
    return b.reshape(found if gain == 1 else b.mul(found, math.sqrt(gain)), root.result.shape)


@rewrites(ops.Sqrt)
def recognize_modulus(root: ops.Sqrt, b: Builder) -> Value | None:
    """sqrt(re² + im² + ε), as of a spectrum, is the magnitude of (re, im, sqrt ε)."""
    total, epsilon = sole_producer(root.operands[0], ops.Add), 0.0
    if total and not total.clamp and (number := scalar_constant(total.rhs)) is not None:
        total, epsilon = sole_producer(total.lhs, ops.Add), number
    if total is None or total.clamp or epsilon < 0 or root.result.type.quant:
        return None
    parts = []
    for square in (sole_producer(term, ops.Mul) for term in total.operands):
        if square is None or square.clamp or square.lhs is not square.rhs:
            return None
        if square.result.shape != root.result.shape:
            return None
        parts.append(b.reshape(square.lhs, (-1, *root.result.shape[-1:], 1)))
    x = b.concat(parts, -1)
    if epsilon:
        x = b.pad(x, [*[(0, 0)] * (x.rank - 1), (0, 1)], math.sqrt(epsilon))
    return b.reshape(_magnitude(b, x, (x.rank - 1,)), root.result.shape)


def _magnitude(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    return b.emit(ops.ReduceSum(axes), b.mul(x, b.emit(ops.L2Norm(axes, floor=1e-30), x)))


RULES = (
    recognize_norm,
    recognize_magnitude,
    recognize_modulus,
    recognize_prelu,
    recognize_softmax,
    drop_softmax_shift,
    recognize_masked_softmax,
)
