"""Makes ops at one place in a graph, with their types inferred and their layer noted."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ir import ops
from ir.errors import InvalidOp
from ir.graph import Graph, Op, Region, Value
from ir.ops.base import broadcast, require
from ir.types import Array, TensorType

Operand = Value | Array | float
Block = Callable[["Builder", Sequence[Value]], Sequence[Value]]

_STORED_AS = {"float64": "float32", "float16": "float32", "int64": "int32"}


def ints(numbers: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(int, numbers))


def normal_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank


class Builder:
    """Inserts before the op `before`, or at the end of the graph.

    The helpers take negative axes and plain numbers, and make no op where it would do nothing.
    """

    def __init__(self, graph: Graph, before: Op | None = None, layer: str = "") -> None:
        self.graph, self.before, self.layer = graph, before or graph.body.end, layer
        self.made: list[Op] = []

    def insert(
        self,
        op: Op,
        operands: Iterable[Value],
        types: Iterable[TensorType],
        regions: Iterable[Region] = (),
        hint: str = "",
    ) -> list[Value]:
        """Adds an op whose result types are given."""
        op.layer, op.regions = self.layer, list(regions)
        for region in op.regions:
            region.owner = op
        op.set_operands(operands)
        hint = hint or self.layer or op.name
        op.results = [Value(self.graph.fresh_name(hint), t, op) for t in types]
        assert self.before.parent is not None
        self.before.parent.insert(op, self.before)
        self.made.append(op)
        return op.results

    def emit(self, op: Op, *operands: Value, like: TensorType | None = None) -> Value:
        """Adds an op with one result, whose elements are stored as in `like`, if that is given."""
        inferred = op.infer(*(value.type for value in operands))
        assert inferred is not None
        return self.insert(op, operands, [like.with_shape(inferred.shape) if like else inferred])[0]

    def const(self, data: Any, type: TensorType | None = None, hint: str = "") -> Value:
        """With a type, `data` is what it stores. Without, floats are float32 and int64 is int32."""
        array = np.asarray(data)
        if type is None:
            type = TensorType(array.shape, _STORED_AS.get(array.dtype.name, array.dtype.name))
            if array.dtype == np.int64:  # saturate: the extremes of int64 stand for "no bound"
                array = np.asarray(array.clip(-(2**31), 2**31 - 1))
        array = array.astype(type.dtype, copy=False).reshape(type.shape)
        array.flags.writeable = False
        return self.insert(ops.Const(array), (), [type], hint=hint)[0]

    def scalar(self, number: Array | float, beside: Value) -> Value:
        return self.const(np.asarray(number, beside.type.real.dtype))

    def _values(self, *operands: Operand) -> list[Value]:
        beside = next((v for v in operands if isinstance(v, Value)), None)
        return [
            v if isinstance(v, Value) else self.scalar(v, beside) if beside else self.const(v)
            for v in operands
        ]

    def apply(self, op: Op, *operands: Operand) -> Value:
        """`emit`, with numbers and arrays made constants of the other operands' type."""
        return self.emit(op, *self._values(*operands))

    def add(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply(ops.Add(), lhs, rhs)

    def sub(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply(ops.Sub(), lhs, rhs)

    def mul(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply(ops.Mul(), lhs, rhs)

    def div(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply(ops.Div(), lhs, rhs)

    def greater(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply(ops.Greater(), lhs, rhs)

    def select(self, condition: Value, chosen: Operand, other: Operand) -> Value:
        return self.emit(ops.Select(), condition, *self._values(chosen, other))

    def clamp(self, x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
        return self.emit(ops.Clamp(float(low), float(high)), x)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.type.real.dtype == dtype else self.emit(ops.Cast(dtype), x)

    def reduce(
        self, kind: type[ops.Reduction], x: Value, axes: Iterable[int], keep_axes: bool = True
    ) -> Value:
        normal = tuple(sorted({normal_axis(axis, x.rank) for axis in axes}))
        reduced = self.emit(kind(normal), x) if normal else x
        kept = [n for axis, n in enumerate(x.shape) if axis not in normal]
        return reduced if keep_axes else self.reshape(reduced, kept)

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        """One size may be -1."""
        sizes = ints(shape)
        if sizes.count(-1) == 1:
            rest = x.type.size // max(-math.prod(sizes), 1)
            sizes = tuple(rest if n == -1 else n for n in sizes)
        return x if sizes == x.shape else self.emit(ops.Reshape(sizes), x)

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        axes = tuple(normal_axis(axis, x.rank) for axis in order)
        return x if axes == tuple(range(x.rank)) else self.emit(ops.Transpose(axes), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(normal_axis(destination, x.rank), order.pop(normal_axis(source, x.rank)))
        return self.transpose(x, order)

    def slice(self, x: Value, start: Iterable[int], size: Iterable[int]) -> Value:
        op = ops.Slice(ints(start), ints(size))
        return x if op.size == x.shape and not any(op.start) else self.emit(op, x)

    def narrow(self, x: Value, axis: int, start: int, size: int) -> Value:
        """A slice along one axis."""
        starts, sizes = [0] * x.rank, list(x.shape)
        starts[normal_axis(axis, x.rank)], sizes[axis] = start, size
        return self.slice(x, starts, sizes)

    def pad(self, x: Value, padding: Iterable[Iterable[int]], fill: float = 0) -> Value:
        pairs = tuple((int(before), int(after)) for before, after in padding)
        return self.emit(ops.Pad(pairs, fill), x) if any(map(any, pairs)) else x

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        require(parts, "it has nothing to join")
        axis = normal_axis(axis, parts[0].rank)
        filled = [part for part in parts if part.type.size] or parts
        return filled[0] if len(filled) == 1 else self.emit(ops.Concat(axis), *filled)

    def broadcast_to(self, x: Value, shape: Iterable[int]) -> Value:
        sizes = ints(shape)
        require(broadcast(x.shape, sizes) == sizes, f"{list(x.shape)} cannot spread to {sizes}")
        x = self.reshape(x, (1,) * (len(sizes) - x.rank) + x.shape)
        multiples = tuple(1 if n == m else m for n, m in zip(x.shape, sizes, strict=True))
        return x if sizes == x.shape else self.emit(ops.Tile(multiples), x)

    def region(self, like: Sequence[Value], fill: Block) -> Region:
        """A region with arguments like those values, and the ops and outputs that `fill` makes."""
        region = Region(Value(self.graph.fresh_name(v.name), v.type) for v in like)
        inner = Builder(self.graph, region.end, self.layer)
        inner.made = self.made
        region.end.set_operands(fill(inner, region.args))
        return region

    def branch(self, condition: Value, then: Block, otherwise: Block) -> list[Value]:
        condition, op = self.reshape(condition, ()), ops.If()
        regions = [self.region((), then), self.region((), otherwise)]
        self.insert(op, [condition], [v.type for v in regions[0].outputs], regions)
        op.infer()
        return op.results

    def loop(self, first: Sequence[Value], condition: Block, body: Block) -> list[Value]:
        op, regions = ops.While(), [self.region(first, condition), self.region(first, body)]
        self.insert(op, first, [value.type for value in first], regions)
        op.infer()
        return op.results

    def inline(self, region: Region, args: Sequence[Value]) -> list[Value]:
        """Copies a region's ops here, with `args` for its arguments. Gives its outputs."""
        if len(args) != len(region.args):
            raise InvalidOp(f"it passes {len(args)} values to a function of {len(region.args)}")
        return self._copy(region, dict(zip(region.args, args, strict=True)))

    def copy(self, op: Op, twins: dict[Value, Value]) -> None:
        """Copies an op here, reading the `twins` of its operands, and notes its results' twins."""

        def copier(inner: Region) -> Block:
            def fill(b: Builder, args: Sequence[Value]) -> list[Value]:
                twins.update(zip(inner.args, args, strict=True))
                return b._copy(inner, twins)

            return fill

        regions = [self.region(inner.args, copier(inner)) for inner in op.regions]
        operands, copy = [twins.get(v, v) for v in op.operands], op.detached()
        hint = op.results[0].name if op.results else ""
        self.insert(copy, operands, [v.type for v in op.results], regions, hint)
        copy.layer = op.layer
        twins.update(zip(op.results, copy.results, strict=True))

    def _copy(self, region: Region, twins: dict[Value, Value]) -> list[Value]:
        for op in region.ops:
            self.copy(op, twins)
        return [twins.get(value, value) for value in region.outputs]
