"""TFLite's tensors and operators before they are numbered, and the builder that makes them.

Operators are given at most four axes where they can be, since many kernels take no more.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir.graph import Op
from ir.ops.base import broadcast
from ir.types import Array, Shape, TensorType

MOST_AXES = 4
_MOST_JOINED = 10  # TFLite Micro's CONCATENATION takes no more


@dataclass(eq=False)
class Tensor:
    type: TensorType
    name: str = ""
    data: Array | None = None  # what a constant stores
    axis: int = 0  # of scales for each channel
    reshapes: "Tensor | None" = None
    is_variable: bool = False

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def dtype(self) -> str:
        return self.type.dtype


@dataclass(eq=False)
class Operator:
    kind: str  # a member of the schema's BuiltinOperator
    layer: str
    inputs: Sequence[Tensor | None]  # None for an optional one that is absent
    outputs: Sequence[Tensor]
    options: Any = None
    subgraphs: Sequence["Subgraph"] = ()
    intermediates: Sequence[Tensor] = ()  # they hold no data, only types


@dataclass(eq=False)
class Subgraph:
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)


Tensors = Sequence[Tensor]
Conversion = Callable[["LiteBuilder", Any, Tensors, TensorType], Tensor]


def constant(data: Any, like: TensorType | None = None, name: str = "") -> Tensor:
    """`data` is what it stores: int32, unless `like` says otherwise."""
    stored = np.asarray(data, like.dtype if like else np.int32)
    return Tensor((like or TensorType((), "int32")).with_shape(stored.shape), name, stored)


def split_at(shape: Shape, axis: int) -> Shape:
    """The same elements in three axes, of which `axis` is the middle one."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


class LiteBuilder:
    """Appends to one subgraph. Its helpers make no operator where that would do nothing.

    `for_npu` and `keeps_codes` are as in `write_tflite`.
    """

    def __init__(self, convert: Conversion, for_npu: bool, keeps_codes: bool) -> None:
        self.subgraph, self.layer = Subgraph(), ""
        self.for_npu, self.keeps_codes = for_npu, keeps_codes
        self.requantized: dict[tuple[Tensor, TensorType], Tensor] = {}
        self._convert = convert

    def nested(self) -> "LiteBuilder":
        """For a subgraph of the operator that is being made."""
        inner = LiteBuilder(self._convert, self.for_npu, self.keeps_codes)
        inner.layer = self.layer
        return inner

    def emit(self, op: Op, *operands: Tensor, like: TensorType) -> Tensor:
        """Converts an op of the IR, whose result's elements are stored as in `like`."""
        inferred = op.infer(*(x.type for x in operands))
        assert inferred is not None
        return self._convert(self, op, operands, like.with_shape(inferred.shape))

    def call(self, kind: str, inputs: Tensors, out: TensorType, options: Any = None) -> Tensor:
        result = Tensor(out, f"{self.layer}/{kind.lower()}")
        self.subgraph.operators.append(Operator(kind, self.layer, inputs, [result], options))
        return result

    def elementwise(self, kind: str, xs: Tensors, like: TensorType, options: Any = None) -> Tensor:
        shape = broadcast(*(x.shape for x in xs))
        if len(shape) <= MOST_AXES:
            return self.call(kind, xs, like.with_shape(shape), options)
        shapes = _merged([(1,) * (len(shape) - x.rank) + x.shape for x in xs])
        if len(shapes[0]) > MOST_AXES:
            xs, shapes = [self.spread(x, shape) for x in xs], [(math.prod(shape),)] * len(xs)
        merged = list(map(self.reshape, xs, shapes))
        return self.reshape(self.elementwise(kind, merged, like, options), shape)

    def copy(self, x: Tensor, shape: Shape) -> Tensor:
        """Always a new tensor."""
        x = x.reshapes or x
        out = x.type.with_shape(shape)
        if shape:
            options = schema.ReshapeOptionsT(list(shape))
            result = self.call("RESHAPE", [x, constant(shape)], out, options)
        else:  # a scalar's shape is an empty constant, for which Vela rejects the whole file
            result = self.call("SQUEEZE", [x], out, schema.SqueezeOptionsT([]))
        result.reshapes = x
        return result

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if x.data is not None:
            return constant(x.data.reshape(shape), x.type, x.name)
        fitting = (t for t in (x, x.reshapes) if t and t.shape == shape)
        return next(fitting, None) or self.copy(x, shape)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape = tuple(x.shape[axis] for axis in order)
        if x.data is not None:
            return constant(x.data.transpose(order), x.type, x.name)
        sizes, fewer = _merged_for_transpose(x.shape, order)
        if len(fewer) < 2:
            return self.reshape(x, shape)
        if x.rank <= MOST_AXES:
            return self.call("TRANSPOSE", [x, constant(order)], x.type.with_shape(shape))
        x = self.reshape(x, sizes)
        if x.rank <= MOST_AXES:
            return self.reshape(self.transpose(x, fewer), shape)
        places = list(range(x.rank))
        for place, axis in enumerate(fewer):  # one axis at a time, which merges into four
            step = list(range(x.rank))
            step.insert(place, step.pop(places.index(axis)))
            x, places = self.transpose(x, step), [places[each] for each in step]
        return self.reshape(x, shape)

    def slice(self, x: Tensor, start: Sequence[int], size: Shape) -> Tensor:
        if size == x.shape:
            return x
        if x.rank <= MOST_AXES:
            return self.call("SLICE", [x, constant(start), constant(size)], x.type.with_shape(size))
        for axis, span in enumerate(zip(start, size, strict=True)):
            x = self.narrow(x, axis, *span)
        return x

    def narrow(self, x: Tensor, axis: int, start: int, size: int, step: int = 1) -> Tensor:
        """`size` elements along one axis."""
        shape = resized(x.shape, axis, size)
        if shape == x.shape:
            return x
        if x.rank > MOST_AXES:
            rows = self.reshape(x, split_at(x.shape, axis))
            return self.reshape(self.narrow(rows, 1, start, size, step), shape)
        begin = resized((0,) * x.rank, axis, start)
        if step == 1 or size == 1:
            return self.slice(x, begin, shape)
        end = resized(x.shape, axis, start + (size - 1) * step + 1)
        spans = map(constant, (begin, end, resized((1,) * x.rank, axis, step)))
        options = schema.StridedSliceOptionsT()
        return self.call("STRIDED_SLICE", [x, *spans], x.type.with_shape(shape), options)

    def pad(self, x: Tensor, padding: Sequence[tuple[int, int]], fill: float = 0) -> Tensor:
        """`fill` is a real value."""
        shape = tuple(n + sum(pair) for n, pair in zip(x.shape, padding, strict=True))
        if shape == x.shape:
            return x
        if x.rank > MOST_AXES:
            for axis, pair in enumerate(padding):
                rows = self.reshape(x, split_at(x.shape, axis))
                rows = self.pad(rows, [(0, 0), pair, (0, 0)], fill)
                x = self.reshape(rows, resized(x.shape, axis, shape[axis]))
            return x
        inputs, code = [x, constant(padding)], x.type.encode(np.array([fill]))
        if code == x.type.zero_point:
            return self.call("PAD", inputs, x.type.with_shape(shape))
        return self.call("PADV2", [*inputs, constant(code, x.type)], x.type.with_shape(shape))

    def concat(self, parts: Tensors, axis: int) -> Tensor:
        """The parts have one type."""
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MOST_JOINED:
            starts = range(0, len(parts), _MOST_JOINED)
            return self.concat([self.concat(parts[i:][:_MOST_JOINED], axis) for i in starts], axis)
        shape = resized(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
        if len(shape) > MOST_AXES:
            rows = [self.reshape(x, split_at(x.shape, axis)) for x in parts]
            return self.reshape(self.concat(rows, 1), shape)
        out = parts[0].type.with_shape(shape)
        return self.call("CONCATENATION", parts, out, schema.ConcatenationOptionsT(axis))

    def repeat(self, x: Tensor, axis: int, times: int) -> Tensor:
        """TFLite Micro has no TILE, and XNNPACK and Vela prefer a concatenation to a broadcast."""
        if times <= _MOST_JOINED:
            return self.concat([x] * times, axis)
        outer, size, inner = split_at(x.shape, axis)
        shape = (outer, times, size * inner)
        inputs = [self.reshape(x, resized(shape, 1, 1)), constant(shape)]
        spread = self.call("BROADCAST_TO", inputs, x.type.with_shape(shape))
        return self.reshape(spread, resized(x.shape, axis, size * times))

    def spread(self, x: Tensor, shape: Shape) -> Tensor:
        x = self.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
        for axis, size in enumerate(shape):
            x = self.repeat(x, axis, size // x.shape[axis])
        return x

    def cast(self, x: Tensor, like: TensorType) -> Tensor:
        """The same stored numbers in another type, whatever the scales say."""
        out = like.with_shape(x.shape)
        if x.data is not None:
            return constant(x.data.astype(out.dtype), out, x.name)
        return x if x.type == out else self.call("CAST", [x], out)


def _merged(shapes: list[Shape]) -> list[Shape]:
    """Shapes of one rank, with neighbouring axes joined where they broadcast alike."""
    columns: list[tuple[int, ...]] = []
    for column in (column for column in zip(*shapes, strict=True) if max(column) > 1):
        if columns and [n == 1 for n in column] == [n == 1 for n in columns[-1]]:
            column = tuple(n * m for n, m in zip(column, columns.pop(), strict=True))
        columns.append(column)
    return list(zip(*columns, strict=True)) or [(1,)] * len(shapes)


def _merged_for_transpose(shape: Shape, order: Sequence[int]) -> tuple[Shape, list[int]]:
    """The same transposition without axes of size 1, and with axes joined that stay together."""
    kept = [axis for axis, size in enumerate(shape) if size > 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in kept):
        if runs and kept.index(runs[-1][-1]) + 1 == kept.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    stored = sorted(runs)
    sizes = tuple(math.prod(shape[axis] for axis in run) for run in stored)
    return sizes, [stored.index(run) for run in runs]
