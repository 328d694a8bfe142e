"""Gives attention's small probabilities codes of their own."""

import math

from ir import ops
from ir.builder import Builder
from ir.graph import Op, Value
from ir.rewrite import rewrites

_LONGEST_PLAIN_ROW = 64  # a uniform probability then still has four of int8's steps
_SMALL = 1 / 16  # such probabilities get twelve bits, and a row has at most sixteen larger ones


@rewrites(ops.Matmul)
def split_probabilities(product: ops.Matmul, b: Builder) -> Value | None:
    """p v  ->  min(p, t) v + max(p - t, 0) v, for a softmax p over a long row.

    In one int8 tensor most of such a row rounds to zero, and its share of the sum is lost. Two
    products keep it, where int16 probabilities would need sums in int48.
    """
    shares, values = product.operands
    source: Op | None = shares.op
    while isinstance(source, ops.Reshape):
        source = source.operands[0].op
    is_float = not (shares.type.quant or product.result.type.quant)
    if not (isinstance(source, ops.Softmax) and is_float and shares.shape[-1] > _LONGEST_PLAIN_ROW):
        return None
    small = b.clamp(shares, high=_SMALL)
    large = b.apply(ops.Add(clamp=(0.0, math.inf)), shares, -_SMALL)
    return b.add(b.emit(ops.Matmul(), small, values), b.emit(ops.Matmul(), large, values))
