"""Loops, branches, calls and resource variables."""

from collections.abc import Mapping, Sequence
from typing import TypeGuard

from ir import ops
from ir.builder import Block, Builder
from ir.errors import InvalidOp, Unsupported
from ir.graph import Value
from ir.importers.decompositions.fourier import Complex
from ir.importers.fixed_inputs import KnownTooLate
from ir.importers.tflite.file import Operator, Subgraph, Tensor
from ir.importers.tflite.node import Converter, Entry, Node
from ir.importers.tflite.selection import Selection, Variable, variable_of
from ir.ops.base import require
from ir.types import TensorType


def written_variables(
    selection: Selection, operators: Sequence[Operator], handles: Mapping[Tensor, Entry]
) -> dict[Variable, Tensor]:
    """The variables that those ops assign to, each with one of the tensors that it is given."""
    handles, found = dict(handles), {}
    for op in operators:
        given = [handles.get(tensor) for tensor in op.reads]
        if op.name == "VAR_HANDLE":
            handles |= dict.fromkeys(op.outputs, variable_of(op))
        elif op.name == "ASSIGN_VARIABLE" and len(given) == 2 and _is_handle(first := given[0]):
            found[first] = op.reads[1]
        elif op.name == "WHILE":
            handles |= {t: h for t, h in zip(op.outputs, given, strict=False) if h}
        for graph in selection.callees(op) if op.name != "CALL_ONCE" else ():
            pairs = zip(graph.inputs[::-1], given[::-1], strict=False)  # a branch's index is first
            found |= written_variables(
                selection, selection.ops[graph], {t: h for t, h in pairs if h}
            )
    return found


def _written_inside(n: Node) -> list[Variable]:
    handles = {tensor: n.scope.entry(tensor) for tensor in n.op.reads if tensor.dtype == "resource"}
    written = list(written_variables(n.conversion.selection, [n.op], handles))
    if not n.conversion.state_types.keys() >= set(written):
        raise Unsupported("it sets a variable's first value in a loop or a branch")
    return written


def callees(n: Node, table: str) -> list[Subgraph]:
    require(n.options(table) is n.own_options and n.op.calls, "it names no subgraph")
    return n.conversion.selection.callees(n.op)


def _run(
    n: Node,
    graph: Subgraph,
    b: Builder,
    args: Sequence[Entry],
    variables: Mapping[Variable, Entry],
    wanted: Sequence[int],
) -> list[Value]:
    """Fills a region. Gives the `wanted` outputs, then the last values of those `variables`."""
    outside = n.conversion.variables
    n.conversion.variables = inside = {**outside, **variables}
    try:
        scope, outputs = n.call(graph, b, args)
    finally:
        n.conversion.variables = outside
    results = [*(outputs[index] for index in wanted), *(inside[key] for key in variables)]
    return [scope.value(entry, n.op.layer) for entry in results]


def _alike(
    b: Builder,
    values: Sequence[Value],
    types: Sequence[TensorType],
    conditions: Sequence[Value] = (),
) -> list[Value]:
    """A value that passes from region to region has one type. A branch gives its `conditions`."""
    if any(v.shape != t.shape for v, t in zip(values, types, strict=True)):
        reason = "a shape changes between its steps or branches, and TOSA needs one"
        raise KnownTooLate(reason, *conditions) if conditions else Unsupported(reason)
    return [
        v if v.type == t else b.emit(ops.Requantize(), v, like=t)
        for v, t in zip(values, types, strict=True)
    ]


def _while(n: Node) -> list[Entry]:
    """What the body hands on untouched is not carried, so that weights stay constants."""
    (condition, body), entries, written = callees(n, "While"), n.entries(), _written_inside(n)
    require(len(entries) == len(body.inputs) == len(body.outputs), "its body takes other operands")
    require(len(condition.outputs) == 1, "its condition is not one truth value")
    carried = [i for i, tensor in enumerate(body.inputs) if body.outputs[i] is not tensor]
    start = [*(entries[i] for i in carried), *(n.conversion.variables[key] for key in written)]
    first = [n.value(entry) for entry in start]
    require(first, "it never changes anything")

    def unpack(values: Sequence[Value]) -> tuple[list[Entry], dict[Variable, Entry]]:
        current = dict(zip(carried, values, strict=False))
        args = [current.get(index, entry) for index, entry in enumerate(entries)]
        return args, dict(zip(written, values[len(carried) :], strict=True))

    def goes_on(b: Builder, values: Sequence[Value]) -> list[Value]:
        if any(map(n.conversion.selection.writes_variables, n.conversion.selection.ops[condition])):
            raise Unsupported("its condition writes a variable")
        return [b.reshape(_run(n, condition, b, *unpack(values), [0])[0], ())]

    def step(b: Builder, values: Sequence[Value]) -> list[Value]:
        return _alike(b, _run(n, body, b, *unpack(values), carried), [v.type for v in first])

    results, variables = unpack(n.b.loop(first, goes_on, step))
    n.conversion.variables.update(variables)
    return results


def _choose(n: Node, graphs: Sequence[Subgraph], conditions: Sequence[Value]) -> list[Entry]:
    """Runs the first graph whose condition holds, or else the last."""
    args, count = n.entries(1), len(n.op.outputs)
    require(all(len(graph.outputs) == count for graph in graphs), "its branches' results differ")
    require(len(graphs) <= n.conversion.request.limits.nesting, "it has too many branches")
    known = [n.conversion.known.of(condition) for condition in conditions]
    if all(holds is not None for holds in known):  # the other branch may not even suit the shapes
        return n.call(graphs[[*map(bool, known), True].index(True)], n.b, args)[1]
    variables = {key: n.conversion.variables[key] for key in _written_inside(n)}
    types: list[TensorType] = []

    def branch(index: int) -> Block:
        def fill(b: Builder, _: Sequence[Value]) -> list[Value]:
            values = _run(n, graphs[index], b, args, variables, range(count))
            types[:] = types or [value.type for value in values]
            return _alike(b, values, types, conditions)

        return fill

    def branches_from(index: int) -> Block:
        if index == len(conditions):
            return branch(index)
        return lambda b, _: b.branch(conditions[index], branch(index), branches_from(index + 1))

    results = branches_from(0)(n.b, ())
    n.conversion.variables.update(zip(variables, results[count:], strict=True))
    return list(results[:count])


def _if(n: Node) -> list[Entry]:
    condition = n.b.reshape(n.value(n.entry(0)), ())
    require(condition.type.dtype == "bool", "its condition is not one truth value")
    return _choose(n, callees(n, "If"), [condition])


def _case(n: Node) -> list[Entry]:
    graphs, index = callees(n, "StablehloCase"), n.b.reshape(n.value(n.entry(0)), ())
    return _choose(n, graphs, [n.b.apply(ops.Equal(), index, i) for i in range(len(graphs) - 1)])


def _composite(n: Node) -> list[Entry]:
    return n.call(callees(n, "StableHLOComposite")[0], n.b, n.entries())[1]


def _call_once(n: Node) -> list[Entry]:
    if n.conversion.has_started:
        raise Unsupported("it sets up variables inside a loop or a branch")
    return n.call(callees(n, "CallOnce")[0], n.b, n.entries())[1]


def _is_handle(entry: Entry | None) -> TypeGuard[Variable]:
    return isinstance(entry, tuple) and not isinstance(entry, Complex)


def _handle(n: Node) -> Variable:
    handle = n.entry(0)
    if not _is_handle(handle):
        raise InvalidOp("its first operand is no variable")
    return handle


def _read_variable(n: Node) -> Entry:
    if _handle(n) not in n.conversion.variables:
        raise Unsupported("its variable is given a value only by another signature, or never")
    return n.conversion.variables[_handle(n)]


def _assign_variable(n: Node) -> list[Entry]:
    handle, entry = _handle(n), n.entry(1)
    if n.conversion.has_started:
        type = n.conversion.state_types.get(handle)
        if type is None or n.value(entry).type.real != type.real:
            raise Unsupported("it changes its variable's shape or type")
        entry = n.retyped(n.value(entry), type)
    n.conversion.variables[handle] = entry
    return []


CONVERTERS: dict[str, Converter] = {
    "ASSIGN_VARIABLE": _assign_variable,
    "CALL_ONCE": _call_once,
    "IF": _if,
    "READ_VARIABLE": _read_variable,
    "STABLEHLO_CASE": _case,
    "STABLEHLO_COMPOSITE": _composite,
    "VAR_HANDLE": lambda n: variable_of(n.op),
    "WHILE": _while,
}
