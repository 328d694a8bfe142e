"""Reductions, running sums and the search for extremes."""

from collections.abc import Callable

import numpy as np

from ir import ops
from ir.builder import normal_axis
from ir.graph import Value
from ir.importers.decompositions import arithmetic, indexing, linear, ranking
from ir.importers.savedmodel.converters.context import ConversionContext, Table

_OVER_NOTHING = {ops.ReduceSum: 0, ops.ReduceProduct: 1, ops.ReduceAny: 0, ops.ReduceAll: 1}


def _reduce(kind: type[ops.Reduction]) -> Callable[..., Value]:
    def convert(b: ConversionContext, x: Value, axes: Value) -> Value:
        along = {normal_axis(axis, x.rank) for axis in b.integers(axes, "axis")}
        if not x.type.size and kind in _OVER_NOTHING:  # tensordot takes the product of no sizes
            shape = [1 if axis in along else n for axis, n in enumerate(x.shape)]
            x = b.full(shape, _OVER_NOTHING[kind], x.type.dtype)
        return b.reduce(kind, x, along, b.attrs["keep_dims"])

    return convert


def _mean(b: ConversionContext, x: Value, axes: Value) -> Value:
    return arithmetic.mean(b, x, list(b.integers(axes, "axis")), b.attrs["keep_dims"])


def _euclidean_norm(b: ConversionContext, x: Value, axes: Value) -> Value:
    return b.emit(ops.Sqrt(), _reduce(ops.ReduceSum)(b, b.mul(x, x), axes))


def _extreme(kind: type[ops.ArgReduction]) -> Callable[..., Value]:
    def convert(b: ConversionContext, x: Value, axis: Value) -> Value:
        x = b.cast(x, "int32") if x.type.dtype == "bool" else x
        return b.reduce(kind, x, [b.integer(axis, "axis")], keep_axes=False)

    return convert


def _segment_sum(b: ConversionContext, x: Value, segments: Value, count: Value) -> Value:
    zeros = b.full((b.integer(count, "count"), *x.shape[segments.rank :]), 0, x.type.real.dtype)
    return indexing.scatter_nd(b, zeros, b.reshape(segments, (-1, 1)), x, "add")


def _bucketize(b: ConversionContext, x: Value) -> Value:
    column = indexing.stack(b, [b.cast(x, "float32")], -1)
    passed = b.apply(ops.GreaterEqual(), column, np.array(b.attrs["boundaries"]))
    return b.reduce(ops.ReduceSum, b.cast(passed, "int32"), [-1], keep_axes=False)


REDUCTIONS: Table = {
    "All": _reduce(ops.ReduceAll),
    "Any": _reduce(ops.ReduceAny),
    "ArgMax": _extreme(ops.ArgMax),
    "ArgMin": _extreme(ops.ArgMin),
    "Bucketize": _bucketize,
    "Cumsum": lambda b, x, axis: linear.cumulative_sum(
        b, x, b.integer(axis, "axis"), b.attrs["exclusive"], b.attrs["reverse"]
    ),
    "EuclideanNorm": _euclidean_norm,
    "L2Loss": lambda b, x: b.mul(b.reduce(ops.ReduceSum, b.mul(x, x), range(x.rank), False), 0.5),
    "Max": _reduce(ops.ReduceMax),
    "Mean": _mean,
    "Min": _reduce(ops.ReduceMin),
    "Prod": _reduce(ops.ReduceProduct),
    "Sum": _reduce(ops.ReduceSum),
    "TopKV2": lambda b, x, k: ranking.top_k(b, x, b.integer(k, "k")),
    "UnsortedSegmentSum": _segment_sum,
}
