"""Matrix products and convolutions in all their source forms."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ir import ops
from ir.builder import Builder, ints, normal_axis
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import layout
from ir.ops.base import broadcast, require


def zero_bias(b: Builder, weights: Value) -> Value:
    return b.const(np.zeros(weights.shape[:1], np.float32), hint=f"{b.layer}.bias")


def matmul(b: Builder, lhs: Value, rhs: Value) -> Value:
    """Batches broadcast. prepare-lifting makes it a dense layer if an operand is constant."""
    require(min(lhs.rank, rhs.rank) >= 2, "its operands need two axes or more")
    batch = broadcast(lhs.shape[:-2], rhs.shape[:-2])
    shape = (*batch, lhs.shape[-2], rhs.shape[-1])
    if not lhs.type.is_real:  # TOSA multiplies no int32 matrices
        columns = b.reshape(rhs, (*rhs.shape[:-2], 1, *rhs.shape[-2:]))
        products = b.mul(b.reshape(lhs, (*lhs.shape, 1)), columns)
        return b.reshape(b.reduce(ops.ReduceSum, products, [-2]), shape)
    if math.prod(rhs.shape[:-2]) == 1:
        pair = [b.reshape(x, (1, -1, x.shape[-1])) for x in (lhs, rhs)]
    else:
        spread = [b.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (lhs, rhs)]
        pair = [b.reshape(x, (-1, *x.shape[-2:])) for x in spread]
    return b.reshape(b.emit(ops.Matmul(), *pair), shape)


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    terms, wanted = _einsum_labels(equation, operands)
    x, labels = operands[0], terms[0]
    for index in range(1, len(operands)):
        needed = {*wanted, *(label for term in terms[index + 1 :] for label in term)}
        x, labels = _contract(b, x, labels, operands[index], terms[index], needed)
    x, labels = _sum_out(b, x, labels, set(wanted))
    require(sorted(labels) == sorted(wanted), f"the equation {equation!r} names unknown axes")
    return b.transpose(x, map(labels.index, wanted))


def _einsum_labels(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """One character an axis: digits stand for the axes of an ellipsis."""
    inputs, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    sound = all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", t) for t in (*terms, wanted))
    require(arrow and sound and len(terms) == len(operands), f"a bad equation {equation!r}")
    extra = [x.rank - len(t.replace("...", "")) for t, x in zip(terms, operands, strict=True)]
    dots = "9876543210"
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, extra, strict=True)]
    require([*map(len, terms)] == [x.rank for x in operands], f"{equation!r} misses some axes")
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported(f"the equation {equation!r} takes a diagonal")
    return terms, wanted.replace("...", dots[len(dots) - max(extra) :])


def _sum_out(b: Builder, x: Value, labels: str, needed: set[str]) -> tuple[Value, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return b.reduce(ops.ReduceSum, x, axes, False), "".join(c for c in labels if c in needed)


def _contract(
    b: Builder, lhs: Value, left: str, rhs: Value, right: str, needed: set[str]
) -> tuple[Value, str]:
    lhs, left = _sum_out(b, lhs, left, needed | set(right))
    rhs, right = _sum_out(b, rhs, right, needed | set(left))
    sizes = dict(zip(left, lhs.shape, strict=True))
    sizes |= {c: max(n, sizes.get(c, 1)) for c, n in zip(right, rhs.shape, strict=True)}
    batch = [c for c in left if c in right and c in needed]
    inner = [c for c in left if c in right and c not in needed]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def arrange(x: Value, labels: str, *groups: list[str]) -> Value:
        x = b.broadcast_to(x, [sizes[c] for c in labels])
        x = b.transpose(x, [labels.index(c) for group in groups for c in group])
        return b.reshape(x, [math.prod(sizes[c] for c in group) for group in groups])

    lhs, rhs = arrange(lhs, left, batch, rows, inner), arrange(rhs, right, batch, inner, columns)
    labels = "".join(batch + rows + columns)
    return b.reshape(matmul(b, lhs, rhs), [sizes[c] for c in labels]), labels


def cumulative_sum(b: Builder, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    """By doubling: log2(n) shifted additions."""
    axis = normal_axis(axis, x.rank)
    size = x.shape[axis]

    def shifted(x: Value, by: int) -> Value:
        edge = (0, by) if reverse else (by, 0)
        wide = b.pad(x, [edge if a == axis else (0, 0) for a in range(x.rank)])
        return b.narrow(wide, axis, edge[1], size)

    x = shifted(x, 1) if exclusive else x
    for level in range((size - 1).bit_length()):
        x = b.add(x, shifted(x, 1 << level))
    return x


def transposed_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    sizes: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: ops.Padding,
) -> Value:
    """Over two or three axes, to the spatial `sizes`, undoing a convolution with `padding`."""
    ranks = {x.rank - 2, weights.rank - 2, *map(len, (sizes, stride, dilation, padding))}
    require(len(ranks) == 1, "its window has another rank than its input")
    weights = layout.dilate(b, weights, (1, *dilation, 1))
    kernel = weights.shape[1:-1]
    axes = zip(x.shape[1:-1], kernel, stride, sizes, padding, strict=True)
    crop = tuple((pad[0], int((n - 1) * s + k - pad[0] - size)) for n, k, s, size, pad in axes)
    if x.rank == 4:
        return b.emit(ops.TransposeConv(ints(stride), crop), x, weights, bias)
    weights = layout.reverse(b, weights, range(1, x.rank - 1))
    edges = tuple((k - 1 - c[0], k - 1 - c[1]) for k, c in zip(kernel, crop, strict=True))
    ones = (1,) * len(kernel)
    return b.emit(ops.Conv(ones, ones, edges), layout.dilate(b, x, (1, *stride, 1)), weights, bias)


def pool(
    b: Builder,
    kind: type[ops.Pool],
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: ops.Padding,
) -> Value:
    """Over two axes, or over three as two pools."""
    if x.rank != 5:
        return b.emit(kind(ints(kernel), ints(stride), padding), x)
    batch, depth = x.shape[:2]
    planes = pool(b, kind, b.reshape(x, (-1, *x.shape[2:])), kernel[1:], stride[1:], padding[1:])
    columns = b.reshape(planes, (batch, depth, -1, x.shape[-1]))
    pooled = pool(b, kind, columns, (kernel[0], 1), (stride[0], 1), (padding[0], (0, 0)))
    return b.reshape(pooled, (batch, -1, *planes.shape[1:]))
