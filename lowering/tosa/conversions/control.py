"""Branches and loops. TOSA's regions see nothing outside them, and carry a value in one type."""

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Region, Value
from ir.types import TensorType
from lowering.tosa.dialect import Tosa


def unify_carried_types(graph: Graph, op: ops.ControlFlow) -> None:
    """Requantizes wherever a value enters or leaves in another type than it is carried in."""

    def enter(reader: Op, types: list[TensorType]) -> None:
        b = Builder(graph, reader, op.layer)
        reader.set_operands(
            x if x.type == type else b.emit(ops.Requantize(), x, like=type)
            for x, type in zip(reader.operands, types, strict=True)
        )

    def leave(values: list[Value], types: list[TensorType], before: Op) -> None:
        for value, type in zip(values, types, strict=True):
            if value.type != type:
                (wanted,) = Builder(graph, before, op.layer).insert(
                    ops.Requantize(), (), [value.type]
                )
                value.replace_with(wanted)
                value.type = type
                assert wanted.op is not None
                wanted.op.set_operands([value])

    if isinstance(op, ops.If):
        for region in op.regions:
            enter(region.end, [value.type for value in op.results])
        return
    condition, body = op.regions
    carried = [value.type for value in body.args]
    enter(op, carried)
    enter(body.end, carried)
    assert op.next is not None
    leave(condition.args, carried, condition.first)
    leave(op.results, carried, op.next)


def _redirect(region: Region, twins: dict[Value, Value]) -> None:
    for op in [*region.ops, region.end]:  # those nested deeper are isolated already
        if any(value in twins for value in op.operands):
            op.set_operands(twins.get(value, value) for value in op.operands)


def isolate(graph: Graph, op: ops.ControlFlow) -> None:
    """Replaces the op with TOSA's, which is passed all that its regions read but constants."""
    captures = [region.captures() for region in op.regions]
    passed = list(
        dict.fromkeys(v for each in captures for v in each if not isinstance(v.op, ops.Const))
    )
    for region, captured in zip(op.regions, captures, strict=True):
        twins = {value: Value(graph.fresh_name(value.name), value.type) for value in passed}
        region.args += twins.values()
        top = Builder(graph, region.first)
        for value in captured:
            if isinstance(
                value.op, ops.Const
            ):  # an NPU's weights must be constants where they are read
                top.copy(value.op, twins)
        _redirect(region, twins)

    is_loop = isinstance(op, ops.While)
    types = [value.type for value in op.results]
    if is_loop:
        body = op.regions[1]
        body.end.set_operands([*body.outputs, *body.args[len(types) :]])
        types += [value.type for value in passed]
    regions, op.regions = op.regions, []
    new = Tosa("tosa.while_loop" if is_loop else "tosa.cond_if")
    Builder(graph, op, op.layer).insert(new, [*op.operands, *passed], types, regions)
    take_over(op, new.results)


def take_over(op: Op, values: list[Value]) -> None:
    """Erases an op, whose results' names and readers pass to new values."""
    for old, new in zip(op.results, values, strict=False):
        new.name = old.name
        old.replace_with(new)
    op.erase()
