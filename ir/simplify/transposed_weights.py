"""Transposes that a dense layer's weights can take in."""

import math

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Value
from ir.rewrite import before_reshape, producer, rewrites, sole_producer
from ir.simplify.movement import is_plain
from ir.simplify.orders import long_axes, moves_elements
from ir.types import Array


def _within_rows(transpose: ops.Transpose, width: int) -> Array | None:
    """If it only reorders each row of `width` elements: the old place of each new element."""
    shape, order = transpose.operands[0].shape, transpose.order
    first = next((a for a in range(len(shape)) if math.prod(shape[a:]) == width), None)
    if first is None or not is_plain(transpose) or not moves_elements(shape, order):
        return None
    outer = long_axes(shape, tuple(range(first)))
    if long_axes(shape, order)[: len(outer)] != outer:
        return None
    return np.arange(width).reshape((1,) * first + shape[first:]).transpose(order).ravel()


@rewrites(ops.Dense)
def reorder_weight_columns(dense: ops.Dense, b: Builder) -> Value | None:
    """flatten(T x) * W  ->  flatten(x) * W', as after a channels-first convolution."""
    transpose = producer(before_reshape(dense.x), ops.Transpose)
    weights = producer(dense.weights, ops.Const)
    places = _within_rows(transpose, dense.x.shape[-1]) if transpose and weights else None
    if transpose is None or weights is None or places is None:
        return None
    columns = b.const(weights.data[:, np.argsort(places)], dense.weights.type, dense.weights.name)
    flat = b.emit(ops.Reshape(dense.x.shape), transpose.operands[0], like=dense.x.type)
    return b.emit(dense.detached(), flat, columns, dense.bias, like=dense.result.type)


@rewrites(ops.Transpose)
def reorder_weight_rows(transpose: ops.Transpose, b: Builder) -> Value | None:
    """T reshape(x * W)  ->  reshape(x * W'), as at the start of a channels-first decoder."""
    reshape = sole_producer(transpose.operands[0], ops.Reshape)
    dense = sole_producer(reshape.operands[0], ops.Dense) if reshape else None
    places = _within_rows(transpose, dense.result.shape[-1]) if dense else None
    if dense is None or places is None or dense.weights.type.quant:
        return None
    weights, bias = ops.constant(dense.weights), ops.constant(dense.bias)
    if weights is None or bias is None:
        return None
    b.layer, rows = dense.layer, b.const(weights[places], hint=dense.weights.name)
    result = b.emit(dense.detached(), dense.x, rows, b.const(bias[places], hint=dense.bias.name))
    return b.reshape(result, transpose.result.shape)


RULES = (reorder_weight_columns, reorder_weight_rows)
