"""Finds the parts that an output joins, such as a detector's boxes and scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.graph import Graph, Op, Value
from ir.types import Array
from quant.float_model import results_of

_MOST_PARTS = 16  # more are steps of a sequence, and alike


@dataclass(frozen=True)
class Part:
    """A slab of an output along one axis, named after the layer that makes it."""

    output: str
    name: str
    axis: int
    start: int
    stop: int

    def of(self, x: Array) -> Array:
        return x[(slice(None),) * self.axis + (slice(self.start, self.stop),)]


def parts_of(graph: Graph) -> list[Part]:
    return [part for name, value in results_of(graph).items() for part in _parts(name, value)]


def made_by(output: Value, is_wanted: Callable[[Op | None], bool]) -> Array:
    """For each element, whether such an op makes it."""
    sources: list[Value] = []
    labels = _label(output, sources)
    return np.asarray(np.array([is_wanted(source.op) for source in sources])[labels])


def _parts(output: str, value: Value) -> Iterator[Part]:
    sources: list[Value] = []
    labels = _label(value, sources)
    if not 1 < len(sources) <= _MOST_PARTS:
        return
    for axis in range(labels.ndim):
        rows = np.moveaxis(labels, axis, 0).reshape(labels.shape[axis], -1)
        starts = [0, *(np.flatnonzero((rows[1:] != rows[:-1]).any(1)) + 1).tolist()]
        if 1 < len(starts) <= _MOST_PARTS:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                source = sources[rows[start, 0]]
                yield Part(output, source.op.layer if source.op else source.name, axis, start, stop)


def _label(value: Value, sources: list[Value]) -> Array:
    """For each element, the number of the source that it comes from."""
    op = value.op
    moves = isinstance(op, ops.Reshape | ops.Transpose | ops.Concat | ops.Requantize)
    if op is not None and moves and len(sources) + len(op.operands) <= 2 * _MOST_PARTS:
        return op.evaluate(*(_label(operand, sources) for operand in op.operands))
    sources.append(value)
    return np.broadcast_to(np.int32(len(sources) - 1), value.shape)
