"""Checks the invariants that every pass must keep."""

from ir.errors import InvalidOp
from ir.graph import GenericOp, Graph, Op, Region, Value


class BrokenGraph(Exception):
    """A pass left invalid IR: our fault, or that of a pass that the user registered."""


def verify(graph: Graph) -> None:
    for region in (graph.body, *graph.functions.values()):
        visible: set[Value] = set()
        if graph.kind == "tf1":  # its loops are cycles, until they are raised
            visible.update(
                v for op in region.walk() if isinstance(op, GenericOp) for v in op.results
            )
        _verify_region(region, visible, set())
    if graph.output_names and len(graph.output_names) != len(graph.body.outputs):
        raise BrokenGraph("the outputs and their names differ in number")


def _verify_region(region: Region, visible: set[Value], names: set[str]) -> None:
    defined: list[Value] = []

    def define(values: list[Value]) -> None:
        for value in values:
            if value.name in names:
                raise BrokenGraph(f"%{value.name} is defined twice")
            names.add(value.name)
        visible.update(values)
        defined.extend(values)

    define(region.args)
    for op in [*region.ops, region.end]:
        for value in op.operands:
            if value not in visible or op not in value.uses:
                raise BrokenGraph(f"{op} reads %{value.name}, which is not defined there")
        for inner in op.regions:
            _verify_region(inner, visible, names)
        _verify_types(op)
        define(op.results)
    visible.difference_update(defined)


def _verify_types(op: Op) -> None:
    try:
        inferred = op.infer(*[value.type for value in op.operands])
    except InvalidOp as error:
        raise BrokenGraph(f"{op}: {error}") from None
    if inferred is not None and inferred.real != op.result.type.real:
        raise BrokenGraph(f"{op} should give {inferred}")
