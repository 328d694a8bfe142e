"""Sinks the transposes that an NCHW graph leaves around its layers, until they cancel."""

from ir import ops
from ir.builder import Builder
from ir.evaluator import ConstantValues
from ir.graph import Op, Value
from ir.rewrite import producer, rewrites
from ir.simplify.movement import is_plain


def _to_channels_first(value: Value) -> ops.Transpose | None:
    op = producer(value, ops.Transpose)
    if op is None or value.rank < 4 or not is_plain(op):
        return None
    return op if op.order == (0, value.rank - 1, *range(1, value.rank - 1)) else None


def _in_channels_last(op: Op, order: tuple[int, ...]) -> Op | None:
    back = [order.index(axis) for axis in range(len(order))]
    if isinstance(op, ops.Concat):
        return ops.Concat(order[op.axis])
    if isinstance(op, ops.Pad):
        return ops.Pad(tuple(op.padding[axis] for axis in back), op.fill)
    if isinstance(op, ops.Reduction):
        return op.detached(axes=tuple(sorted(order[axis] for axis in op.axes)))
    elementwise = isinstance(op, ops.Pointwise | ops.Binary)
    return op.detached() if elementwise and not isinstance(op, ops.FakeQuant | ops.Chain) else None


@rewrites(Op)
def sink_transpose(op: Op, b: Builder) -> Value | None:
    """f(T x, T y, c)  ->  T f(x, y, T⁻¹ c)."""
    first = next(filter(None, map(_to_channels_first, op.operands)), None)
    moved = first and _in_channels_last(op, first.order)
    if first is None or moved is None or op.result.rank != len(first.order):
        return None
    operands, rank = [], len(first.order)
    for value in op.operands:
        if transpose := _to_channels_first(value):
            operands.append(transpose.operands[0])
        elif _is_cheap_to_move(value):
            whole = b.reshape(value, (1,) * (rank - value.rank) + value.shape)
            operands.append(b.move_axis(whole, 1, -1))
        else:
            return None
    if any(value.rank != rank for value in operands):
        return None
    return b.transpose(b.emit(moved, *operands, like=op.result.type), first.order)


def _is_cheap_to_move(value: Value) -> bool:
    return sum(n > 1 for n in value.shape) < 2 or ConstantValues().of(value) is not None


RULES = (sink_transpose,)
