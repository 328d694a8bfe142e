"""The `import` pass: refuses what cannot be converted, then builds the graph with its ports."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ir.builder import Builder
from ir.errors import InvalidOp, TosaqError, Unsupported
from ir.graph import Graph, Value
from ir.importers import cuts, fixed_inputs
from ir.importers.constants import Constant
from ir.importers.onnx import file
from ir.importers.onnx.converters import convert, why_refused
from ir.importers.onnx.file import Body, Model, Operator
from ir.importers.onnx.node import as_tensor
from ir.importers.onnx.scope import Conversion, Invalid, Problem, Refused, Scope
from ir.importers.onnx.selection import Selection
from ir.importers.onnx.tensors import FLOATS, Port, Tensor, Weights
from ir.importers.request import ImportRequest
from ir.refusals import Refusals
from ir.rewrite import drop_dead_code
from ir.types import Shape, TensorType, quantized


def select(path: Path, request: ImportRequest, has_folder: bool = False) -> Selection:
    """Parses the file, and takes the part that the request's cuts leave.

    `has_folder` says that the user gave the whole folder that the file lies in.
    """
    return Selection(file.parse(path, request.limits), Weights(path, has_folder), request)


def read(selection: Selection, graph: Graph, request: ImportRequest) -> Counter[str]:
    """Fills an empty graph, and counts the operators that were converted, by kind."""
    conversion = Conversion(selection, graph, request, convert)
    scope = Scope(conversion, selection.model.main, graph.body.end, selection.model.opset)
    try:
        _refuse_unknown(selection)
        _add_inputs(scope)
        scope.convert(selection.operators)
        _add_outputs(scope)
    except Refused as refused:
        _refuse(conversion, refused)
    except Invalid as error:
        is_open = any(p.shape is None or None in p.shape for p in selection.ports.values())
        check = "Check the inputs' shapes (option input_shapes), or export" if is_open else "Export"
        raise TosaqError("invalid_model", f"{error}. {check} the model again.") from error
    if conversion.has_drafts:
        graph.restore(graph.clone())
    drop_dead_code(graph)
    refusals = Refusals()
    conversion.wide.refuse_unsettled(graph, refusals)
    refusals.raise_any(cuts.advice(None))
    return conversion.counts


def _refuse(conversion: Conversion, refused: Refused) -> None:
    refusals = Refusals()
    for problem in refused.problems:
        refusals.add(problem.layer, problem.kind, str(problem.error))
    errors = [problem.error for problem in refused.problems]
    fixed_inputs.raise_if_curable(refusals, errors, conversion.graph, conversion.request)
    cut = conversion.selection.best_cut(set(refused.operators))
    refusals.raise_any(cuts.advice(cut), suggestion=cut)


def _refuse_unknown(selection: Selection) -> None:
    """Before any shape is asked of the user, for a model that could not convert anyway."""
    problems = [
        Problem(name, "the input", Unsupported(port.problem))
        for name, port in selection.ports.items()
        if port.problem
    ]
    operators, seen = [], dict[Body, bool]()
    for op in selection.operators:
        if _is_unknown(selection.model, op, seen, problems):
            operators.append(op)
    if problems:
        raise Refused(problems, operators)


def _is_unknown(model: Model, op: Operator, seen: dict[Body, bool], found: list[Problem]) -> bool:
    """Branches are left for later, since one that is never taken may hold anything."""
    if reason := why_refused(model, op):
        found.append(Problem(op.layer, op.kind, Unsupported(reason)))
        return True
    callees = [] if op.kind == "If" else model.callees(op)
    for body in callees:
        if body not in seen:
            unknown = [inner for inner in body.steps if _is_unknown(model, inner, seen, found)]
            seen[body] = bool(unknown)
    return any(seen[body] for body in callees)


def _add_inputs(scope: Scope) -> None:
    conversion = scope.conversion
    selection, request = conversion.selection, conversion.request
    declared = {name: (port.dtype, port.shape) for name, port in selection.ports.items()}
    selection.fixed = fixed_inputs.fixed_values(request, declared)
    ports = {name: port for name, port in selection.ports.items() if name not in selection.fixed}
    for name, data in selection.fixed.items():
        scope.entries[selection.inputs[name]] = Tensor(Constant(name, data), data.dtype.name)
    for name, shape in _shapes(ports, request):
        dtype = "float32" if ports[name].dtype in FLOATS else ports[name].dtype
        is_raw = dtype == "uint8"  # pixels, which count as reals with a step of 1
        stored = "int32" if dtype in ("int64", "uint16") else dtype
        type = quantized(shape, dtype, 1) if is_raw else TensorType(shape, stored)
        request.check_size(name, type)
        value = conversion.graph.add_input(name, type)
        scope.entries[selection.inputs[name]] = Tensor(value, dtype, (1, 0) if is_raw else None)


def _shapes(ports: dict[str, Port], request: ImportRequest) -> Iterator[tuple[str, Shape]]:
    """A state has no samples to show its open sizes, but the file may name them after others'."""
    states = [name for name in request.state_inputs if name in ports]
    fed = {name: port.shape for name, port in ports.items() if name not in states}
    given = {k: v for k, v in request.input_shapes.items() if k not in states}
    for name in fed:
        if name not in given and ports[name].starts_with_time:
            given[name] = request.shape_from_samples(name, fed[name], list(fed))
    shapes = replace(request, input_shapes=given).settle_shapes(fed)
    sizes = {
        symbol: size
        for name, shape in shapes.items()
        for symbol, size in zip(ports[name].symbols, shape, strict=False)
        if symbol
    }
    for name in states:
        if name in request.input_shapes or ports[name].shape is None:
            declared = ports[name].shape
        else:
            axes = zip(ports[name].shape or (), ports[name].symbols, strict=True)
            declared = tuple(size or sizes.get(symbol) for size, symbol in axes)
        shapes[name] = request.settle_shape(name, declared, list(fed))
    return ((name, shapes[name]) for name in ports)


def _add_outputs(scope: Scope) -> None:
    graph, problems = scope.conversion.graph, list[Problem]()
    for name, source in scope.conversion.selection.outputs.items():
        b = Builder(graph, layer=name)
        try:
            graph.add_output(name, _output(scope, b, as_tensor(scope.entry(source))))
        except Unsupported as error:
            problems.append(Problem(name, "the output", error))
        except InvalidOp as error:
            raise Invalid(f"The output {name!r} is invalid: {error}") from None
    if problems:
        raise Refused(problems)


def _output(scope: Scope, b: Builder, tensor: Tensor) -> Value:
    if 0 in tensor.shape:
        raise Unsupported("it is empty, and TOSA has no empty tensors")
    if tensor.grid and (value := scope.stored(b, tensor)).type.quant:
        return value
    value = scope.value(b, tensor)
    return b.cast(value, tensor.dtype) if tensor.dtype in ("int8", "int16") else value
