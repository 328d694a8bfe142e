"""Ops that move numbers. Most give a new view of the same buffer, and cost nothing."""

from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from ir.types import Array, Shape
from lowering.c.builder import StepBuilder
from lowering.c.elementwise import call
from lowering.c.expressions import Expression, Load, constant, load
from lowering.c.views import Lookup, View
from lowering.tosa.executor.reader import Operator
from lowering.tosa.flatbuffer import ENUMS


def reshape(b: StepBuilder, op: Operator, x: View, *_: View) -> View:
    return b.reshape(x, op.result.shape)


def transpose(b: StepBuilder, op: Operator, x: View) -> View:
    return x.transposed(op.attributes.integers(0))


def reverse(b: StepBuilder, op: Operator, x: View) -> View:
    return x.flipped(op.attributes.number(0))


def slice_(b: StepBuilder, op: Operator, x: View, *_: View) -> View:
    return x.sliced(op.inputs[1].values.tolist(), op.result.shape)


def pad(b: StepBuilder, op: Operator, x: View, *_: View) -> View:
    padding = [(before, after) for before, after in op.inputs[1].values.reshape(-1, 2).tolist()]
    return b.pad(x, padding, op.inputs[2].values.item())


def tile(b: StepBuilder, op: Operator, x: View, _: View) -> View:
    pairs = list(zip(op.inputs[1].values.tolist(), x.shape, strict=True))
    spaced = x.reshaped(tuple(n for _, size in pairs for n in (1, size)))
    return b.reshape(spaced.broadcast(tuple(n for pair in pairs for n in pair)), op.result.shape)


def concat(b: StepBuilder, op: Operator, *parts: View) -> View:
    result, axis, start = View.new(op.result.dtype, op.result.shape), op.attributes.number(0), 0
    for part in parts:
        b.store(result.narrowed(axis, start, part.shape[axis]), load(part))
        start += part.shape[axis]
    return result


def indexed(x: View, shape: Shape, indices: dict[int, View]) -> View:
    """x with the position along some axes taken from indices, which broadcast to `shape`."""
    lookups = []
    for axis, index in indices.items():
        known, size = index.values, x.shape[axis]
        is_safe = known is not None and known.min() >= 0 and known.max() < size
        lookups.append(Lookup(index.broadcast(shape), x.strides[axis], None if is_safe else size))
    strides = tuple(0 if axis in indices else stride for axis, stride in enumerate(x.strides))
    return replace(x, shape=shape, strides=strides, lookups=tuple(lookups))


def _narrowest(indices: Array) -> View:
    fits_int16 = np.abs(indices.astype(np.int64)).max() < 2**15
    return View.constant(indices.astype(np.int16 if fits_int16 else np.int32))


def _rows(x: View, indices: View) -> View:
    if indices.values is not None:
        indices = _narrowest(indices.values)
    return indexed(x, (*indices.shape, x.shape[2]), {1: indices.reshaped((*indices.shape, 1))})


def gather(b: StepBuilder, op: Operator, x: View, indices: View) -> View:
    return b.copy(_rows(x, indices))


def scatter(b: StepBuilder, op: Operator, x: View, indices: View, rows: View) -> View:
    result = b.copy(x)
    b.store(_rows(result, indices), load(rows))
    return result


def resize(b: StepBuilder, op: Operator, x: View, *_: View) -> View:
    shape, dtype = op.result.shape, op.result.dtype
    scale, offset = (each.values.tolist() for each in op.inputs[1:3])
    is_nearest = op.attributes.number(0) == ENUMS["NEAREST"]

    def neighbours(axis: int) -> list[tuple[View, Expression]]:
        """The positions that each result reads along an axis, with their weights."""
        unit, step = scale[2 * axis - 2 : 2 * axis]
        places = np.arange(shape[axis]).reshape(-1, *[1] * (3 - axis)) * step + offset[axis - 1]
        below, rest = np.divmod(places, unit)
        if is_nearest:
            pairs = [(below + (2 * rest >= unit), rest)]
        elif dtype == "float32":
            share = rest.astype(dtype) / np.float32(unit)
            pairs = [(below, 1 - share), (below + 1, share)]
        else:
            pairs = [(below, unit - rest), (below + 1, rest)]
        weight_type = "float32" if dtype == "float32" else "int16"
        return [
            (_narrowest(at.clip(0, x.shape[axis] - 1)), constant(weight, weight_type, shape))
            for at, weight in pairs
        ]

    terms: list[Expression] = []
    for (row, down), (column, across) in product(neighbours(1), neighbours(2)):
        corner = Load(indexed(x, shape, {1: row, 2: column}))
        weighted = call("mul", dtype, call("mul", dtype, corner, down), across)
        terms.append(corner if is_nearest else weighted)
    return b.compute(dtype, shape, reduce(lambda a, term: call("add", dtype, a, term), terms))
