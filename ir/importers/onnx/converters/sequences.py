"""Sequences of a known length, which exist only during the import."""

from collections.abc import Sequence

from ir.builder import normal_axis
from ir.errors import InvalidOp
from ir.graph import Value
from ir.importers.decompositions import indexing
from ir.importers.onnx.converters.shapes import joined_parts
from ir.importers.onnx.node import Node, Table, as_tensor
from ir.importers.onnx.tensors import Entry, Tensor
from ir.ops.base import require


def _sequence(n: Node) -> tuple[Tensor, ...]:
    if not isinstance(found := n.operands[0], tuple):
        raise InvalidOp("its operand is no sequence")
    return found


def _position(n: Node, index: int) -> int:
    return normal_axis(n.number(index, "position") if n.has(index) else -1, len(_sequence(n)))


def _insert(n: Node) -> Entry:
    items = _sequence(n)
    at = n.number(2, "position") if n.has(2) else len(items)
    require(abs(at) <= len(items), f"position {at} is outside its sequence")
    return (*items[:at], n.tensor(1), *items[at:])


def _erase(n: Node) -> Entry:
    items, at = _sequence(n), _position(n, 1)
    return items[:at] + items[at + 1 :]


def _split(n: Node) -> Entry:
    x, axis = n.moved(), n.axis(0)
    whole, sizes = x.shape[axis], n.integers(1, "split") if n.has(1) else (1,)
    if not n.has(1) or not n.shape(1):  # one size for all parts
        require(sizes[0] > 0, "its parts are empty")
        n.scope.conversion.count_ops(whole // sizes[0])
        sizes = tuple(min(sizes[0], whole - start) for start in range(0, whole, sizes[0]))
    parts: Sequence[Value]
    if n.has(1) or n.get("keepdims", 1):
        parts = indexing.split(n.b, x, axis, sizes)
    else:
        parts = indexing.unstack(n.b, x, axis)
    return tuple(as_tensor(n.typed(part, n.tensor(0))) for part in parts)


def _join(n: Node) -> Entry:
    items, axis = _sequence(n), n.get("axis")
    parts = joined_parts(n.on(*items))
    joined = indexing.stack(n.b, parts, axis) if n.get("new_axis") else n.b.concat(parts, axis)
    return n.typed(joined, items[0])


CONVERTERS: Table = {
    "ConcatFromSequence": _join,
    "SequenceAt": lambda n: _sequence(n)[_position(n, 1)],
    "SequenceConstruct": lambda n: tuple(map(as_tensor, n.operands)),
    "SequenceEmpty": lambda n: (),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda n: n.constant(len(_sequence(n))),
    "SplitToSequence": _split,
}
