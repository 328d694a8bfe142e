"""Branches, loops and calls of functions, which are all converted in place."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ir import ops
from ir.builder import Block, Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import indexing, layout, loops
from ir.importers.fixed_inputs import KnownTooLate
from ir.importers.onnx.file import Body, opset_of
from ir.importers.onnx.node import Node, Table, as_tensor
from ir.importers.onnx.scope import Invalid, Refused, Scope, dequantized
from ir.importers.onnx.signatures import signature
from ir.importers.onnx.tensors import Entry, Tensor
from ir.ops.base import require

_MOST_UNROLLED_NODES = 20_000
_DEFINED_BY_THE_STANDARD = (
    *("AffineGrid", "Attention", "CenterCropPad", "MeanVarianceNormalization", "RotaryEmbedding"),
    *("BlackmanWindow", "HammingWindow", "HannWindow"),
)


def _inline(
    n: Node, body: Body, opset: int, defaults: Sequence[onnx.AttributeProto], is_standard: bool
) -> list[Entry]:
    given = {each.name: each for each in defaults if each.type} | n.scope.attributes_of(n.op)
    scope = Scope(n.scope.conversion, body, n.b.before, opset, None, given, n.b.layer, is_standard)
    scope.emitted = n.scope.emitted
    return scope.call([*n.operands, *[None] * (len(body.inputs) - len(n.operands))])


def call(n: Node) -> list[Entry]:
    """Of one of the file's own functions."""
    body = n.scope.conversion.selection.model.function_of(n.op)
    assert body and isinstance(body.proto, onnx.FunctionProto)
    return _inline(n, body, opset_of(body.proto) or n.opset, body.proto.attribute_proto, False)


def _by_definition(n: Node) -> list[Entry]:
    """The standard writes these with simpler operators, some according to their operands' types."""
    schema = signature(n.op.kind, n.opset).schema
    if schema.has_context_dependent_function:
        node = onnx.NodeProto(op_type=n.op.kind, input=n.op.inputs, output=n.op.outputs)
        node.attribute.extend(
            _renamed(each, name) for name, each in n.scope.attributes_of(n.op).items()
        )
        types = [_type_proto(entry).SerializeToString() for entry in n.operands]
        written = schema.get_context_dependent_function(node.SerializeToString(), types)
        function = onnx.FunctionProto.FromString(written)
    else:
        function = schema.function_body
    require(function.node, "its attributes do not suit its operands")
    names = [*function.output]
    wanted = [name for name, given in zip(names, n.op.outputs, strict=False) if given]
    function.output[:] = wanted
    defaults = [each.default_value for each in schema.attributes.values()]
    found = _inline(n, Body(function), opset_of(function) or n.opset, defaults, True)
    results = dict(zip(wanted, found, strict=True))
    return [results.get(name, ()) for name in names]


def _renamed(attribute: onnx.AttributeProto, name: str) -> onnx.AttributeProto:
    copy = onnx.AttributeProto()
    copy.CopyFrom(attribute)
    copy.name = name
    return copy


def _type_proto(entry: Entry | None) -> onnx.TypeProto:
    if entry is None:
        return onnx.TypeProto()
    tensor = as_tensor(entry)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return onnx.helper.make_tensor_type_proto(code, tensor.shape)


def _carried(scope: Scope, b: Builder, entries: Sequence[Entry | None]) -> list[Value]:
    """What passes into or out of a region, as plain values."""
    return [dequantized(b, scope.value(b, as_tensor(entry))) for entry in entries]


def _like(values: Sequence[Value], entries: Sequence[Entry | None]) -> list[Entry]:
    return [Tensor(x, as_tensor(entry).dtype) for x, entry in zip(values, entries, strict=True)]


def _if(n: Node) -> list[Entry]:
    """A branch that a constant condition rules out is never read: its shapes need not fit."""
    bodies, known = [n.op.bodies["then_branch"], n.op.bodies["else_branch"]], n.known(0)
    if known is not None:
        return n.scope.nested(bodies[0 if known.item() else 1], n.b).call([])
    condition, results = n.b.reshape(n.input(0), ()), list[list[Entry]]()

    def branch(body: Body) -> Block:
        def fill(b: Builder, args: Sequence[Value]) -> list[Value]:
            scope = n.scope.nested(body, b)
            try:
                results.append(scope.call([]))
            except Invalid as error:
                reason = f"one of its branches does not fit the inputs' shapes ({error})"
                raise KnownTooLate(reason, condition, wanted=bool(results)) from None
            if len({tuple(as_tensor(entry).shape for entry in each) for each in results}) > 1:
                reason = "its branches give unlike shapes, and TOSA needs one"
                raise KnownTooLate(reason, condition)
            return _carried(scope, b, results[-1])

        return fill

    return _like(n.b.branch(condition, *map(branch, bodies)), results[0])


class _Loop:
    """One conversion of a Loop's or a Scan's body for each way that it is tried."""

    def __init__(self, n: Node, first: Sequence[Entry | None]) -> None:
        self.n, self.first, self.body = n, first, n.op.bodies["body"]
        self.results: list[Entry] = []

    def start(self) -> list[Value]:
        return _carried(self.n.scope, self.n.b, self.first)

    def step(
        self, b: Builder, states: Sequence[Value], head: Sequence[Entry], tail: Sequence[Entry]
    ) -> tuple[list[Value], list[Value]]:
        """The next states, and the other results. `head` and `tail` go around the states."""
        scope = self.n.scope.nested(self.body, b)
        self.results = scope.call([*head, *_like(states, self.first), *tail])
        values = _carried(scope, b, self.results)
        following = []
        for old, new in zip(states, values, strict=False):
            # Exporters mix scalars with vectors of one element, above all for the condition.
            if old.type != new.type and not old.type.size == new.type.size == 1:
                raise Unsupported("a shape changes between its steps, and TOSA needs one")
            following.append(b.reshape(new, old.shape))
        return following, values[len(states) :]


def _loop(n: Node) -> list[Entry]:
    """A loop that grows a tensor or a sequence can only be unrolled."""
    try:
        return _rolled(n)
    except (Unsupported, Refused):
        n.scope.conversion.has_drafts = True
        if (results := _unrolled(n)) is None:
            raise
        return results


def _condition(n: Node) -> Entry:
    return n.tensor(1) if n.has(1) else n.constant(True, "bool")


def _rolled(n: Node) -> list[Entry]:
    """The condition counts as the first of the states."""
    b, loop = n.b, _Loop(n, [_condition(n), *n.operands[2:]])
    first = loop.start()
    first[0] = b.reshape(first[0], ())
    if len(loop.body.outputs) > len(first):
        return _collecting(n, loop, first[1:])
    most = b.reshape(n.input(0), ()) if n.has(0) and n.known(0) is None else None
    if n.has(0) and most is None:
        most = b.const(n.number(0, "length"))

    def goes_on(b: Builder, carried: Sequence[Value]) -> list[Value]:
        return [b.emit(ops.And(), b.greater(most, carried[0]), carried[1]) if most else carried[1]]

    def body(b: Builder, carried: Sequence[Value]) -> list[Value]:
        following, _ = loop.step(b, carried[1:], [Tensor(carried[0], "int64")], [])
        return [b.add(carried[0], 1), *following]

    return _like(b.loop([b.const(0), *first], goes_on, body)[2:], loop.results[1:])


def _collecting(n: Node, loop: _Loop, first: Sequence[Value]) -> list[Entry]:
    """Its results have a row for each step, so the number of steps must be fixed."""
    known = n.scope.conversion.known
    open_ended = Unsupported("it collects a row on each step, and may stop at any of them")
    if not n.has(0) or not n.on(_condition(n)).number(0, "condition"):
        raise open_ended
    length = n.number(0, "length")
    if not 0 < length <= n.scope.conversion.request.limits.loop_steps:
        raise open_ended

    def step(b: Builder, time: Value, states: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        following, rows = loop.step(b, [b.const(True), *states], [Tensor(time, "int64")], [])
        if not known.of(following[0]):
            raise open_ended
        return following[1:], rows

    last, rows = loops.scan(n.b, length, first, step)
    return _like([*last, *rows], loop.results[1:])


def _unrolled(n: Node) -> list[Entry] | None:
    """None unless constants settle how often it runs."""
    body, states = n.op.bodies["body"], [_condition(n), *n.operands[2:]]
    most = n.known(0) if n.has(0) else np.array(np.inf)
    rows: list[list[Entry]] = []
    while most is not None and len(rows) * max(len(body.steps), 1) < _MOST_UNROLLED_NODES:
        goes_on = n.on(states[0]).known(0) if len(rows) < most.item() else np.array(False)
        if goes_on is None:
            break
        if not goes_on.item():
            columns = [_carried(n.scope, n.b, column) for column in zip(*rows, strict=True)]
            stacked = [indexing.stack(n.b, column, 0) for column in columns]
            kept = [entry for entry in states[1:] if entry is not None]
            return [*kept, *_like(stacked, rows[0])] if rows else None
        results = n.scope.nested(body, n.b).call([n.constant(len(rows)), *states])
        states, row = [*results[: len(states)]], results[len(states) :]
        rows.append(row)
    return None


def _scan(n: Node) -> list[Entry]:
    b, count = n.b, len(n.operands) - n.get("num_scan_inputs")
    require(0 <= count < len(n.operands), "it scans too few or too many operands")
    loop, scanned = _Loop(n, n.operands[:count]), n.operands[count:]
    sequences = _carried(n.scope, b, scanned)
    for index, (axis, backward) in _ways(n, "input", len(sequences)).items():
        x = b.move_axis(sequences[index], axis, 0)
        sequences[index] = layout.reverse(b, x, [0]) if backward else x
    lengths = {x.shape[0] for x in sequences}
    require(len(lengths) == 1 and 0 not in lengths, "its sequences are empty or differ in length")

    def step(b: Builder, time: Value, states: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        now = [b.emit(ops.Gather(0), x, time) for x in sequences]
        return loop.step(b, states, [], _like(now, scanned))

    last, rows = loops.scan(b, lengths.pop(), loop.start(), step)
    for index, (axis, backward) in _ways(n, "output", len(rows)).items():
        rows[index] = b.move_axis(layout.reverse(b, rows[index], [0] if backward else []), 0, axis)
    return _like([*last, *rows], loop.results)


def _ways(n: Node, side: str, count: int) -> Mapping[int, tuple[int, int]]:
    """For each scanned operand or result, its axis and whether it runs backward."""
    axes, directions = (n.get(f"scan_{side}_{key}", [0] * count) for key in ("axes", "directions"))
    return dict(enumerate(zip(axes, directions, strict=True)))


CONVERTERS: Table = {
    **dict.fromkeys(_DEFINED_BY_THE_STANDARD, _by_definition),
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}
