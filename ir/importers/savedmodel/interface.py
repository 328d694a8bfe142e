"""Turns the signature, and the user's cuts, into the graph's inputs and outputs."""

import difflib
from collections import Counter
from dataclasses import replace

from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import Graph, Value
from ir.importers.fixed_inputs import fixed_values
from ir.importers.request import ImportRequest, unread_start
from ir.importers.savedmodel.scopes import layer_result
from ir.importers.savedmodel.source import STORED_AS, DeclaredType, Provenance
from ir.importers.savedmodel.support import refuse_unsupported
from ir.types import UNKNOWN, TensorType, quantized


def select_outputs(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Cuts the graph at the tensors or layers that the options `inputs` and `outputs` name."""
    ends = list(dict.fromkeys(request.outputs))
    ends = [] if ends == graph.metadata["outputs"] else ends
    starts = [n for n in dict.fromkeys(request.inputs) if n not in graph.metadata["inputs"]]
    if not ends and not starts:
        return Counter()
    named: dict[str, Value] = {}
    for op in graph.body.ops:
        named.update((f"{op.layer}:{index}", value) for index, value in enumerate(op.results))
    results = {op.layer: op.result for op in graph.body.ops if op.results}
    signature = dict(zip(graph.metadata["outputs"], graph.body.outputs, strict=True))
    named = results | named | signature
    for option, names in (("inputs", starts), ("outputs", ends)):
        for name in names:
            value = named.get(name) or layer_result(graph, option, name)
            if not name or value is None:
                raise _unknown(graph, option, name, [*signature, *results])
            named[name] = value
    if ends:
        graph.body.end.set_operands(named[name] for name in ends)
        graph.metadata["outputs"] = ends
    for name in starts:
        _start_at(graph, name, named[name])
    graph.metadata["cut"] = True
    return +Counter(select_input=len(starts), select_output=len(ends))


def _start_at(graph: Graph, name: str, value: Value) -> None:
    trace = Provenance.of(graph)
    port = trace.port(value)
    if port is None or port.dtype not in STORED_AS:
        held = f"holds {port.dtype}" if port else "is of no declared type"
        detail = f"inputs names {name!r}, which {held}. Name a later layer."
        raise TosaqError("invalid_options", detail)
    graph.body.args.append(Value(graph.fresh_name(name), UNKNOWN))
    value.replace_with(graph.body.args[-1])
    graph.metadata["inputs"] = graph.metadata["inputs"] | {name: port}
    trace.starts[name] = trace.tensors[value.name]


def _unknown(graph: Graph, option: str, name: str, offered: list[str]) -> TosaqError:
    if any(op.layer == name and op.results for op in graph.body.walk()):
        problem = "which is inside a loop or branch. Name a layer outside it."
    else:
        near = difflib.get_close_matches(name, offered, 3, cutoff=0)
        problem = f"which is no layer, tensor or output of the model. The nearest are {near}."
    return TosaqError("invalid_options", f"{option} names {name!r}, {problem}")


def bind_interface(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Checks that every op and type is supported, and gives the inputs names and static types."""
    ports: dict[str, DeclaredType] = graph.metadata["inputs"]
    args = dict(zip(ports, graph.body.args, strict=True))
    if request.outputs or request.inputs:  # inputs that only the rest of the model read go with it
        idle = {name for name, arg in args.items() if not arg.uses}
        for name in sorted(idle.intersection(request.inputs)):
            raise unread_start(name)
        args = {name: arg for name, arg in args.items() if name not in idle}
        given = {name: shape for name, shape in request.input_shapes.items() if name not in idle}
        request = replace(request, input_shapes=given)
        graph.body.args = list(args.values())
        graph.metadata["inputs"] = ports = {name: ports[name] for name in args}
    refuse_unsupported(graph, request)
    for name, data in fixed_values(request, ports).items():
        b, stored = Builder(graph, graph.body.first, name), STORED_AS[ports[name].dtype]
        args.pop(name).replace_with(b.const(data.astype(stored), hint=name))
    graph.body.args = list(args.values())
    shapes = request.settle_shapes({name: ports[name].shape for name in args})
    for name, arg in args.items():
        shape, dtype = shapes[name], ports[name].dtype
        if dtype == "uint8":
            arg.type = quantized(shape, "int8", 1.0, -128)
        else:
            arg.type = TensorType(shape, STORED_AS[dtype])
        request.check_size(name, arg.type)
        if not arg.type.size:
            detail = (
                f"The input {name!r} has the empty shape {list(shape)}, which TOSA cannot hold."
            )
            raise TosaqError("unsupported_ops", f"{detail} Export the model without it.")
    graph.input_names, graph.output_names = list(args), graph.metadata["outputs"]
    graph.metadata = {}
    return Counter(bind_input=len(args), bind_output=len(graph.output_names))
