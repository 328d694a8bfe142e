"""Ops that move elements, of any type."""

import itertools
import math

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, Shape, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.plain import within
from lowering.tosa.dialect import made_by
from lowering.tosa.fixed_point import centered, requantize, rescale
from lowering.tosa.limits import MAX_LIST

_MOST_SLICES = 1024
_MOST_UNSTACKED = 8  # the largest block of depth_to_space in common use


def around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    """A shape as (all before an axis, the axis, all after it)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def rearrange(b: TosaBuilder, op: ops.Movement, xs: Operands, out: TensorType) -> Value:
    """Reshape, Transpose, Slice and Reverse."""
    (x,) = xs
    # Looking through reshapes also leaves those to ranks above TOSA's without a reader.
    if isinstance(op, ops.Reshape) and (earlier := made_by(x, "tosa.reshape")):
        (x,) = earlier.operands
    moved = x.type.with_shape(out.shape)
    if isinstance(x.op, ops.Const):
        return requantize(b, b.const(op.evaluate(x.op.data), moved, x.name), out)
    match op:
        case ops.Reshape() if x.shape != out.shape:
            x = b.tosa("reshape", [requantize(b, x, out)], out, shape=out.shape)
        case ops.Transpose() if x.rank > 1:
            x = _transpose(b, op, x, moved)
        case ops.Slice() if x.shape != out.shape:
            x = b.tosa("slice", [x], moved, start=op.start, size=op.size)
        case ops.Reverse() if op.axis == x.rank - 1 and not b.target.reverses_channels:
            turned = b.emit(ops.Reverse(1), b.reshape(x, around(x.shape, op.axis)))
            x = b.reshape(turned, x.shape)
        case ops.Reverse():
            x = b.tosa("reverse", [x], moved, axis=op.axis)
    return requantize(b, x, out)


def _transpose(b: TosaBuilder, op: ops.Transpose, x: Value, out: TensorType) -> Value:
    """One that is too large for the target gets fewer axes, or else is done in parts."""
    if b.target.takes_transpose(x.type, op.order):
        return b.tosa("transpose", [x], out, perms=op.order)
    wanted = moved_together(x.shape, op.order)
    if len(wanted) < x.rank:
        current = sorted(wanted)
        view = b.reshape(x, merged(x.shape, current))
        return b.reshape(b.transpose(view, map(current.index, wanted)), out.shape)
    for axis, size in enumerate(x.shape):
        others = [other for other in op.order if other != axis]
        if size <= _MOST_UNSTACKED and others == sorted(others):  # as in depth_to_space
            place, view = op.order.index(axis), b.reshape(x, around(x.shape, axis))
            outer, _, inner = around(out.shape, place)
            parts = [b.reshape(b.narrow(view, 1, i, 1), (outer, 1, inner)) for i in range(size)]
            return b.reshape(b.concat(parts, 1), out.shape)
    axis = int(np.argmax(x.shape))
    half = x.shape[axis] // 2
    halves = b.narrow(x, axis, 0, half), b.narrow(x, axis, half, x.shape[axis] - half)
    return b.concat([b.transpose(part, op.order) for part in halves], op.order.index(axis))


def moved_together(shape: Shape, order: Shape) -> list[list[int]]:
    """The runs of axes above size 1 that a transpose leaves side by side, in their new order."""
    kept = [axis for axis, size in enumerate(shape) if size > 1]
    places = [kept.index(axis) for axis in order if axis in kept]
    steady = itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    return [[kept[place] for _, place in run] for _, run in steady]


def merged(shape: Shape, groups: list[list[int]]) -> Shape:
    return tuple(math.prod(shape[axis] for axis in group) for group in groups)


def pad(b: TosaBuilder, op: ops.Pad, xs: Operands, out: TensorType) -> Value:
    x = requantize(b, xs[0], out)
    if x.shape == out.shape:
        return x
    padding = tuple(n for pair in op.padding for n in pair)
    fill = out.encode(float(op.fill)).item()
    return b.tosa("pad", [x], out, padding=padding, pad_const=fill)


def tile(b: TosaBuilder, op: ops.Tile, xs: Operands, out: TensorType) -> Value:
    x = requantize(b, xs[0], out)
    return x if x.shape == out.shape else b.tosa("tile", [x], out, multiples=op.multiples)


def concat(b: TosaBuilder, op: ops.Concat, xs: Operands, out: TensorType) -> Value:
    parts = [requantize(b, x, out) for x in xs]
    if out.dtype == "int16" and len(parts) > 1:  # Arm's validator of TOSA 1.0 refuses it on int16
        return rescale(b, b.concat([centered(b, x) for x in parts], op.axis), 1.0, out, 2**15)
    while len(parts) > MAX_LIST:
        parts = [b.concat(parts[i : i + MAX_LIST], op.axis) for i in range(0, len(parts), MAX_LIST)]
    return parts[0] if len(parts) == 1 else b.tosa("concat", parts, out, axis=op.axis)


def select(b: TosaBuilder, op: ops.Select, xs: Operands, out: TensorType) -> Value:
    chosen, other = (requantize(b, x, out) for x in xs[1:])
    known = ops.constant(xs[0])
    if known is None or b.target.accelerator is None or out.dtype in ("bool", "float32"):
        return b.elementwise("select", [xs[0], chosen, other], out)
    if known.all() or not known.any():
        result = chosen if known.all() else other
    elif b.target.has_truth_values:
        result = b.elementwise("select", [xs[0], chosen, other], out)
    else:
        result = b.emit(ops.Maximum(), masked(b, chosen, known), masked(b, other, ~known), like=out)
    return b.broadcast_to(result, out.shape)


def masked(b: TosaBuilder, x: Value, keep: Array, floor: int | None = None) -> Value:
    """x where a fixed mask keeps it, and elsewhere `floor`, which no code of x may lie below."""
    for axis in range(keep.ndim):  # a mask that repeats is stored once
        first = keep.take([0], axis)
        keep = first if (keep == first).all() else keep
    lowest, highest = x.type.code_range
    ceilings = np.where(keep, highest, lowest if floor is None else floor)
    return b.emit(ops.Minimum(), x, b.const(ceilings, x.type.with_shape(keep.shape)), like=x.type)


def _indexable(b: TosaBuilder, x: Value, shape: tuple[int, ...]) -> Value:
    """GATHER and SCATTER take rank 3, and no truth values."""
    return b.reshape(b.cast(x, "int8") if x.type.dtype == "bool" else x, shape)


def _restored(b: TosaBuilder, x: Value, out: TensorType) -> Value:
    x = b.cast(x, "bool") if out.dtype == "bool" else requantize(b, x, out)
    return b.reshape(x, out.shape)


def gather(b: TosaBuilder, op: ops.Gather, xs: Operands, out: TensorType) -> Value:
    """An index outside the axis reads its nearest end."""
    outer, size, inner = around(xs[0].shape, op.axis)
    if not b.target.has_gather and (known := ops.constant(xs[1])) is not None:
        places = known.ravel().clip(0, size - 1)
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        if len(runs) <= _MOST_SLICES:
            parts = [b.narrow(xs[0], op.axis, run[0], len(run)) for run in runs]
            return b.reshape(requantize(b, b.concat(parts, op.axis), out), out.shape)
    x, count = _indexable(b, xs[0], (outer, size, inner)), xs[1].type.size
    indices = b.broadcast_to(within(b, b.reshape(xs[1], (1, count)), 0, size - 1), (outer, count))
    return _restored(
        b, b.tosa("gather", [x, indices], x.type.with_shape((outer, count, inner))), out
    )


def scatter(b: TosaBuilder, op: ops.Scatter, xs: Operands, out: TensorType) -> Value:
    x, rows = (_indexable(b, requantize(b, v, out), around(v.shape, 0)) for v in xs[::2])
    indices = within(b, b.reshape(xs[1], (1, -1)), 0, x.shape[1] - 1)
    return _restored(b, b.tosa("scatter", [x, indices, rows], x.type), out)
