"""Ops that pick or place elements by indices in a tensor."""

import numpy as np

from ir import ops
from ir.builder import normal_axis
from ir.graph import Value
from ir.importers.decompositions import indexing, ranking
from ir.importers.tflite.node import Converter, Node
from ir.ops.base import require


def _indices(n: Node, index: int, *bounds: int) -> Value:
    """Checked against the sizes that they index, where they are known."""
    known = n.known(index)
    inside = known is None or ((known >= 0) & (known < np.array(bounds).squeeze())).all()
    require(inside and n.input(index).type.dtype != "float32", "an index is outside its tensor")
    return n.b.cast(n.input(index), "int32")


def _gather(n: Node) -> Value:
    x, options = n.input(0), n.options("Gather")
    indices = _indices(n, 1, x.shape[normal_axis(options.axis, x.rank)])
    return indexing.gather(n.b, x, indices, options.axis, options.batchDims)


def _gather_nd(n: Node) -> Value:
    x, depth = n.input(0), n.input(1).shape[-1]
    return indexing.gather_nd(n.b, x, _indices(n, 1, *x.shape[:depth]))


def _embedding_lookup(n: Node) -> Value:
    in_float = n.result_type.quant is None
    table = n.weights(1, *range(len(n.tensor(1).shape))) if in_float else n.input(1)
    return indexing.gather(n.b, table, _indices(n, 0, table.shape[0]), 0)


def _scatter_nd(n: Node) -> Value:
    updates, shape, depth = n.input(1), n.integers(2), n.input(0).shape[-1]
    n.check_size(*shape)
    indices = _indices(n, 0, *shape[:depth])
    require(updates.shape == (*indices.shape[:-1], *shape[depth:]), "its updates do not fit")
    zeros = n.b.broadcast_to(n.b.scalar(0, updates), shape)
    adds = indexing.may_repeat(indices, n.conversion.known)
    return indexing.scatter_nd(n.b, zeros, indices, updates, "add" if adds else "replace")


def _sparse_to_dense(n: Node) -> Value:
    shape, b = n.integers(1), n.b
    n.check_size(*shape)
    indices = b.reshape(_indices(n, 0, *shape), (-1, len(shape)))
    values = b.broadcast_to(n.input(2), indices.shape[:1])
    return indexing.scatter_nd(b, b.broadcast_to(n.input(3), shape), indices, values, "replace")


def _one_hot(n: Node) -> Value:
    indices, depth = n.input(0), n.integer(1)
    n.check_size(max(indices.type.size, 1), depth)
    on, off = (n.b.reshape(n.input(index), ()) for index in (2, 3))
    return indexing.one_hot(n.b, indices, depth, on, off, n.options("OneHot").axis)


def _reverse_sequence(n: Node) -> Value:
    x, options = n.input(0), n.options("ReverseSequence")
    lengths = _indices(n, 1, x.shape[normal_axis(options.seqDim, x.rank)] + 1)
    return indexing.reverse_sequences(n.b, x, lengths, options.batchDim, options.seqDim)


def _segments(n: Node, kind: type[ops.Reduction], count: int, sign: int | None = None) -> Value:
    """An empty segment holds 0, 1 for a product, or the type's extreme of that `sign`."""
    x, ids, b = n.input(0), n.input(1), n.b
    require(x.shape[: ids.rank] == ids.shape, "its segment ids do not suit its input")
    n.check_size(count, max(x.type.size, 1))
    neutral: float = kind is ops.ReduceProduct
    if sign:
        limits = np.finfo("float32") if x.type.is_real else np.iinfo("int32")
        neutral = float(limits.max if sign > 0 else limits.min)
    hits = b.apply(ops.Equal(), b.reshape(ids, (1, -1, 1)), np.arange(count)[:, None, None])
    spread = b.select(hits, b.reshape(x, (1, ids.type.size, -1)), neutral)
    return b.reshape(b.reduce(kind, spread, [1]), (count, *x.shape[ids.rank :]))


def _unsorted_segments(kind: type[ops.Reduction], sign: int | None = None) -> Converter:
    return lambda n: _segments(n, kind, n.integer(2), sign)


CONVERTERS: dict[str, Converter] = {
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "ONE_HOT": _one_hot,
    "REVERSE_SEQUENCE": _reverse_sequence,
    "SCATTER_ND": _scatter_nd,
    "SEGMENT_SUM": lambda n: _segments(n, ops.ReduceSum, int(n.array(1).max()) + 1),
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "TOPK_V2": lambda n: ranking.top_k(n.b, n.input(0), n.integer(1)),
    "UNSORTED_SEGMENT_MAX": _unsorted_segments(ops.ReduceMax, -1),
    "UNSORTED_SEGMENT_MIN": _unsorted_segments(ops.ReduceMin, 1),
    "UNSORTED_SEGMENT_PROD": _unsorted_segments(ops.ReduceProduct),
    "UNSORTED_SEGMENT_SUM": _unsorted_segments(ops.ReduceSum),
}
