"""One operator as its converter sees it, and the file's types for what the converter gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from ir import ops
from ir.builder import Builder, ints, normal_axis
from ir.errors import InvalidOp, Unsupported
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.decompositions import arithmetic
from ir.importers.fixed_inputs import KnownTooLate
from ir.importers.onnx.file import Operator, text
from ir.importers.onnx.scope import Scope, dequantized
from ir.importers.onnx.signatures import signature
from ir.importers.onnx.tensors import SHORT_INTEGERS, Entry, Tensor
from ir.ops.base import require
from ir.types import Array, Shape, TensorType

Result = Value | Entry
Converter = Callable[["Node"], Result | list[Value] | list[Entry] | list[Result]]
"""Gives one result or a list of them. It may leave out trailing ones that have no TOSA form."""
Table = dict[str, Converter]

_WRAPPING = (ops.Arithmetic, ops.Negate, ops.Abs, ops.Not, ops.ShiftLeft, ops.ReduceSum)
_TAKING_BOUNDS = ("Clip", "Max", "Min")
_MOST_INDICES = 1 << 16


@dataclass(eq=False)
class Node:
    scope: Scope
    op: Operator
    b: Builder
    operands: Sequence[Entry | None]
    attributes: Mapping[str, Any]
    opset: int
    read: list[Value] = field(default_factory=list)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, *allowed: str) -> str:
        """The first is the default."""
        found: str = self.get(attribute, allowed[0])
        if found not in allowed:
            raise Unsupported(f"its {attribute} is {found!r}")
        return found

    def has(self, index: int) -> bool:
        return index < len(self.operands) and self.operands[index] is not None

    def tensor(self, index: int) -> Tensor:
        require(self.has(index), f"it lacks operand {index}")
        return as_tensor(self.operands[index])

    def shape(self, index: int) -> Shape:
        return self.tensor(index).shape

    def axis(self, default: int, index: int = 0) -> int:
        return normal_axis(self.get("axis", default), len(self.shape(index)))

    def input(self, index: int) -> Value:
        self.read.append(self.scope.value(self.b, self.tensor(index)))
        return self.read[-1]

    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.operands))]

    def moved(self, index: int = 0) -> Value:
        """For an op that only picks or rearranges elements, and so keeps codes as they are."""
        self.read.append(self.scope.stored(self.b, self.tensor(index)))
        return self.read[-1]

    def known(self, index: int) -> Array | None:
        return self.scope.known(self.b, self.tensor(index))

    def array(self, index: int, what: str) -> Array:
        found = self.known(index)
        if found is None:
            reason = f"its {what} is known only at run time, and TOSA needs it fixed"
            raise KnownTooLate(reason, self.input(index))
        return found

    def integers(self, index: int, what: str) -> tuple[int, ...]:
        found = self.array(index, what)
        require(found.size < _MOST_INDICES, f"its {what} has {found.size} elements")
        return ints(found.ravel())

    def number(self, index: int, what: str) -> Any:
        found = self.array(index, what)
        require(found.size == 1, f"its {what} is not one number")
        return found.item()

    def setting(self, attribute: str, index: int) -> tuple[int, ...] | None:
        """Integers that early opsets hold in an attribute, and later ones in an operand."""
        if attribute in self.attributes:
            return ints(self.attributes[attribute])
        return self.integers(index, f"operand {attribute!r}") if self.has(index) else None

    def weights(self, index: int, *order: int | None) -> Value:
        """With the file's axes in that order, and a new axis for None. Codes stay codes."""
        held = self.tensor(index).held
        axes = [axis for axis in order if axis is not None]
        new = [place for place, axis in enumerate(order) if axis is None]
        if isinstance(held, Value):
            x = self.b.transpose(self.input(index), axes)
            return self.b.reshape(x, [1 if axis is None else held.shape[axis] for axis in order])
        self.scope.conversion.count_weights(held.data.nbytes)
        held = held.transposed(axes)
        data = np.expand_dims(held.data, new)
        grid = (x if x is None else np.expand_dims(x, new) for x in (held.scales, held.zeros))
        return Constant(held.name, data, *grid).emit(self.b, per_channel=True)

    def constant(self, data: Any, dtype: str = "int64") -> Tensor:
        return Tensor(Constant(self.b.layer, np.asarray(data, dtype)), dtype)

    def check_size(self, *shape: int) -> None:
        """Before anything is allocated in a shape that the file dictates."""
        require(min(shape, default=0) >= 0, f"the shape {list(shape)} is negative")
        type = TensorType(tuple(n or 1 for n in shape))
        self.scope.conversion.request.check_size(self.b.layer, type)

    def on(self, *operands: Entry | None, **attributes: Any) -> "Node":
        """The same node with other operands, for a converter that builds on another."""
        return replace(self, operands=operands, attributes={**self.attributes, **attributes})

    def typed(self, result: Result, like: Entry | None) -> Entry:
        """`like` is the operand whose type the result shares. Other integers are int64."""
        if not isinstance(result, Value):
            return result
        like = like if isinstance(like, Tensor) else None
        if result.type.is_real and like and like.grid:
            return replace(like, held=result)
        if result.type.is_real:
            is_stored = isinstance(result.op, ops.Const)
            return Tensor(result if is_stored else dequantized(self.b, result))
        dtype = "bool" if result.type.dtype == "bool" else like.dtype if like else "int64"
        if dtype in SHORT_INTEGERS and any(isinstance(op, _WRAPPING) for op in self.b.made):
            result = arithmetic.wrapped(self.b, result, dtype)
        return self.settled(result, dtype)

    def settled(self, result: Value, dtype: str) -> Tensor:
        """Integers of the file's `dtype`, worked out in 64 bits where they are constants."""
        wide = self.scope.conversion.wide
        result = wide.settle(self.b, self.read, result, dtype, self.op.kind in _TAKING_BOUNDS)
        if dtype in ("uint32", "uint64") and wide.numbers(result) is None:
            raise Unsupported(f"TOSA has no {dtype} arithmetic; use int32 or float")
        return Tensor(result, dtype)


def as_tensor(entry: Entry | None) -> Tensor:
    if isinstance(entry, tuple):
        raise Unsupported("it takes a sequence, and TOSA has only tensors")
    if entry is None:
        raise InvalidOp("it lacks an operand")
    return entry


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [*map(text, value)]
    return text(value) if isinstance(value, bytes) else value


def run_converter(converter: Converter, scope: Scope, op: Operator) -> list[Entry]:
    attributes, typed_like = scope.attributes_of(op), list[int | None]([0])
    if "." not in op.kind:
        standard = signature(op.kind, scope.opset)
        standard.check(op, attributes)
        typed_like = list(standard.typed_like)
    b = Builder(scope.conversion.graph, scope.before, scope.layer_of(op))
    operands = [scope.entry(name) for name in op.inputs]
    n = Node(scope, op, b, operands, {k: _plain(v) for k, v in attributes.items()}, scope.opset)
    found = converter(n)
    results = []
    for place, result in enumerate(found if isinstance(found, list) else [found]):
        index = typed_like[min(place, len(typed_like) - 1)]
        like = operands[index] if index is not None and n.has(index) else None
        results.append(n.typed(result, like))
    scope.conversion.check_limits(b.made)
    return results
