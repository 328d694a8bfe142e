"""Ops on tensors above TOSA's rank, as ops on views of them with fewer axes.

Each result is reshaped back. Its readers take views of their own, so that reshape goes unread.
"""

import itertools
import math
from collections.abc import Hashable, Sequence

from ir import ops
from ir.graph import Op, Value
from ir.types import Shape, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.movement import around, merged, moved_together
from lowering.tosa.fixed_point import requantize
from lowering.tosa.limits import MAX_RANK


def runs(shape: Shape, roles: Sequence[Hashable]) -> list[list[int]]:
    """Neighbouring axes with the same role. Those of size 1 are left out."""
    axes = [axis for axis, size in enumerate(shape) if size > 1] or [0]
    return [list(run) for _, run in itertools.groupby(axes, roles.__getitem__)]


def collapse(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value | None:
    """None for an op that makes its own views."""
    match op:
        case ops.Pointwise() | ops.Cast() | ops.Binary() | ops.Select():
            result = _elementwise(b, op, xs, out)
        case ops.Reduction() | ops.LayerNorm() | ops.L2Norm():
            result = _along_axes(b, op, xs[0], out)
        case ops.Transpose():
            result = _transpose(b, op, xs[0])
        case ops.Slice() | ops.Pad() | ops.Tile() | ops.Reverse():
            result = _axis_by_axis(b, op, xs[0], out)
        case ops.Concat():
            views = [b.reshape(x, around(x.shape, op.axis)) for x in xs]
            result = b.emit(ops.Concat(1), *views, like=out)
        case _:
            return None
    return b.emit(ops.Reshape(out.shape), result, like=out)


def _elementwise(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    shapes = [(1,) * (out.rank - x.rank) + x.shape for x in xs]
    groups = runs(out.shape, [tuple(n > 1 for n in sizes) for sizes in zip(*shapes, strict=True)])
    if len(groups) > MAX_RANK:
        views = [b.reshape(b.broadcast_to(x, out.shape), [-1]) for x in xs]
        return b.convert(b, op, views, out.with_shape((out.size,)))
    views = [b.reshape(x, merged(shape, groups)) for x, shape in zip(xs, shapes, strict=True)]
    return b.convert(b, op, views, out.with_shape(merged(out.shape, groups)))


def _along_axes(
    b: TosaBuilder, op: ops.Reduction | ops.LayerNorm | ops.L2Norm, x: Value, out: TensorType
) -> Value:
    order = sorted(range(x.rank), key=op.axes.__contains__)
    count = math.prod(x.shape[axis] for axis in op.axes)
    rows = b.reshape(b.transpose(x, order), (-1, count))
    result = b.emit(op.detached(axes=(1,)), rows, like=out)
    if isinstance(op, ops.Reduction):
        return result
    result = b.reshape(result, [x.shape[axis] for axis in order])
    return b.transpose(result, map(order.index, range(x.rank)))


def _transpose(b: TosaBuilder, op: ops.Transpose, x: Value) -> Value:
    wanted = moved_together(x.shape, op.order)
    current, shape = sorted(wanted), x.shape
    if len(wanted) <= MAX_RANK:
        return b.transpose(b.reshape(x, merged(shape, current)), map(current.index, wanted))
    for done, group in enumerate(wanted):  # brings one group forward at a time
        sizes, at = merged(shape, current), current.index(group)
        if at > done:
            outer, size, inner = around(sizes, at)
            before = math.prod(sizes[:done])
            x = b.transpose(b.reshape(x, (before, outer // before, size, inner)), (0, 2, 1, 3))
            current.insert(done, current.pop(at))
    return x


def _axis_by_axis(b: TosaBuilder, op: ops.Movement, x: Value, out: TensorType) -> Value:
    shape = x.shape
    x = requantize(b, b.reshape(x, [-1]), out)
    for axis, size in enumerate(shape):
        x = b.reshape(x, around((*out.shape[:axis], *shape[axis:]), axis))
        match op:
            case ops.Slice():
                x = b.narrow(x, 1, op.start[axis], op.size[axis])
            case ops.Pad():
                x = b.pad(x, [(0, 0), op.padding[axis], (0, 0)], op.fill)
            case ops.Tile():
                x = b.emit(ops.Tile((1, op.multiples[axis], 1)), x)
            case ops.Reverse() if axis == op.axis and size > 1:
                x = b.emit(ops.Reverse(1), x)
    return x
