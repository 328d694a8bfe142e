"""The largest values of each row or window, although TOSA cannot sort."""

import math

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import arithmetic, indexing
from ir.ops.base import require
from ir.ops.windows import windows

_MOST_ROUNDS, _MOST_IN_PAIRS = 128, 4096


def top_k(b: Builder, x: Value, count: int) -> list[Value]:
    """The values and their indices along the last axis. Of equal values, the first comes first."""
    require(x.rank and 0 < count <= x.shape[-1], f"it cannot take the top {count}")
    rows, size = b.reshape(x, (-1, x.shape[-1])), x.shape[-1]
    if count == 1:
        best = b.reduce(ops.ArgMax, rows, [1])
    elif count <= _MOST_ROUNDS and size > 8 * count:
        best = _one_by_one(b, rows, count)
    elif size <= _MOST_IN_PAIRS:
        best = _by_pairs(b, rows, count)
    else:
        raise Unsupported(f"TOSA cannot sort, so it takes at most {_MOST_ROUNDS} of {size} values")
    results = indexing.gather(b, rows, best, 1, 1), best
    return [b.reshape(result, (*x.shape[:-1], count)) for result in results]


def largest_pixels(b: Builder, pool: ops.MaxPool, x: Value) -> Value:
    """For each result of a pool, the first pixel that holds it, as row * width + column."""
    batch, height, width, channels = x.shape
    # Padding repeats the nearest pixel, since a code of any fill could tie with real ones.
    numbers = np.pad(np.arange(height * width).reshape(height, width), pool.padding, "edge")
    taps = windows(numbers[None, :, :, None], pool.kernel, pool.stride, (1, 1))
    pixels = taps.reshape(-1, math.prod(pool.kernel))  # a row for each window
    seen = b.emit(ops.Gather(1), b.reshape(x, (batch, -1, channels)), b.const(pixels))
    best = b.reduce(ops.ArgMax, seen, [2], keep_axes=False)
    places = b.add(best, np.arange(0, pixels.size, pixels.shape[1])[:, None])
    found = b.emit(ops.Gather(0), b.const(pixels.ravel()), places)
    return b.reshape(found, (batch, *taps.shape[1:3], channels))


def _one_by_one(b: Builder, rows: Value, count: int) -> Value:
    """Each place goes to the first maximum of what is left."""
    size, lowest = rows.shape[1], b.reduce(ops.ReduceMin, rows, [1])
    left, positions, places = b.broadcast_to(b.const(True), rows.shape), b.const(range(size)), []
    for _ in range(count):
        rest = b.select(left, rows, lowest)  # it shares its maximum's type, so that ties stay ties
        best = b.reduce(ops.ReduceMax, rest, [1])
        ties = b.emit(ops.And(), left, b.emit(ops.GreaterEqual(), rest, best))
        places.append(b.reduce(ops.ReduceMin, b.select(ties, positions, size - 1), [1]))
        left = b.emit(ops.And(), left, arithmetic.not_equal(b, positions, places[-1]))
    return b.concat(places, 1)


def _by_pairs(b: Builder, rows: Value, count: int) -> Value:
    """Each element's place is the number of those that beat it."""
    size = rows.shape[1]
    own, other = b.reshape(rows, (-1, size, 1)), b.reshape(rows, (-1, 1, size))
    places = np.arange(size)
    earlier = b.greater(b.const(places[:, None]), places)
    beaten = b.select(earlier, b.emit(ops.GreaterEqual(), other, own), b.greater(other, own))
    ranks = b.reshape(b.reduce(ops.ReduceSum, b.cast(beaten, "int32"), [2]), (-1, 1, size))
    found = b.select(b.apply(ops.Equal(), ranks, places[:count, None]), b.const(places), 0)
    return b.reduce(ops.ReduceMax, found, [2], keep_axes=False)
