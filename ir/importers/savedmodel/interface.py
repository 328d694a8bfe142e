"""Turns the signature, and the user's `outputs`, into the graph's inputs and outputs."""

import difflib
from collections import Counter
from dataclasses import replace

from ir.errors import TosaqError
from ir.graph import Graph, Value
from ir.importers.request import ImportRequest
from ir.importers.savedmodel.source import STORED_AS, Port
from ir.importers.savedmodel.support import refuse_unsupported
from ir.types import TensorType, quantized


def select_outputs(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Ends the graph at the tensors or layers that the option `outputs` names."""
    wanted = list(dict.fromkeys(request.outputs))
    if not wanted or wanted == graph.metadata["outputs"]:
        return Counter()
    named: dict[str, Value] = {}
    for op in graph.body.ops:
        named.update((f"{op.layer}:{index}", value) for index, value in enumerate(op.results))
    results = {op.layer: op.result for op in graph.body.ops if op.results}
    # A Keras layer is a scope of ops, and its output is that of the last one.
    scopes = {layer.rpartition("/")[0]: value for layer, value in results.items()}
    short = {scope.rpartition("/")[2]: value for scope, value in scopes.items()}
    signature = dict(zip(graph.metadata["outputs"], graph.body.outputs, strict=True))
    named = short | scopes | results | named | signature
    for name in wanted:
        if not name or name not in named:
            raise _unknown_output(graph, name, [*signature, *results])
    graph.body.end.set_operands(named[name] for name in wanted)
    graph.metadata |= {"outputs": wanted, "cut": True}
    return Counter(select_output=len(wanted))


def _unknown_output(graph: Graph, name: str, offered: list[str]) -> TosaqError:
    if any(op.layer == name and op.results for op in graph.body.walk()):
        problem = "which is inside a loop or branch. Name a layer outside it."
    else:
        near = difflib.get_close_matches(name, offered, 3, cutoff=0)
        problem = f"which is no layer, tensor or output of the model. The nearest are {near}."
    return TosaqError("invalid_options", f"outputs names {name!r}, {problem}")


def bind_interface(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Checks that every op and type is supported, and gives the inputs names and static types."""
    ports: dict[str, Port] = graph.metadata["inputs"]
    args = dict(zip(ports, graph.body.args, strict=True))
    if request.outputs:  # inputs that only the rest of the model read go with it
        idle = {name for name, arg in args.items() if not arg.uses}
        args = {name: arg for name, arg in args.items() if name not in idle}
        given = {name: shape for name, shape in request.input_shapes.items() if name not in idle}
        request = replace(request, input_shapes=given)
        graph.body.args = list(args.values())
        graph.metadata["inputs"] = ports = {name: ports[name] for name in args}
    refuse_unsupported(graph)
    shapes = request.settle_shapes({name: port.shape for name, port in ports.items()})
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
    del graph.notes["provenance"]  # it holds the whole file
    return Counter(bind_input=len(args), bind_output=len(graph.output_names))
