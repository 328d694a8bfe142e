"""Gets a .tflite whose ports hold truth values past Vela, for an Ethos-U55 or U65.

Vela converts each such port of each subgraph with an NPU op that only the U85 has, and then fails.
So it is shown int8 ports behind casts, which the CPU runs. The bytes, 0 and 1, are the same.
"""

import copy
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ir.tflite_writer import pack
from lowering.firmware.model_file import indices, read_model

Place = tuple[int, str, int]
"""A subgraph, its side, and a position there."""

_CAST_OF_INT8 = 3  # the operator's version


def hide_truth_values(content: bytes) -> tuple[bytes, list[Place]]:
    model = read_model(content)
    places = [
        (number, side, position)
        for number, graph in enumerate(model.subgraphs)
        for side in ("inputs", "outputs")
        for position, index in enumerate(indices(getattr(graph, side)))
        if graph.tensors[index].type == schema.TensorType.BOOL
    ]
    if not places:
        return content, []
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
    code.version = _CAST_OF_INT8
    model.operatorCodes.append(code)
    for number, side, position in places:
        _add_cast(model.subgraphs[number], side, position, len(model.operatorCodes) - 1)
    model.signatureDefs = None  # they point at the old ports
    return pack(model), places


def _add_cast(graph: Any, side: str, position: int, cast: int) -> None:
    ports = indices(getattr(graph, side))
    inner, ports[position] = ports[position], len(graph.tensors)
    port = copy.copy(graph.tensors[inner])
    port.type, port.name = schema.TensorType.INT8, port.name + b"/bytes"
    graph.tensors.append(port)
    setattr(graph, side, ports)
    operators = graph.operators or []
    if side == "inputs":
        graph.operators = [schema.OperatorT(cast, [ports[position]], [inner]), *operators]
    else:
        graph.operators = [*operators, schema.OperatorT(cast, [inner], [ports[position]])]


def restore_truth_values(compiled: bytes, places: list[Place]) -> bytes:
    """The casts stay, as copies."""
    if not places:
        return compiled
    model = read_model(compiled)
    for number, side, position in places:
        graph = model.subgraphs[number]
        graph.tensors[getattr(graph, side)[position]].type = schema.TensorType.BOOL
    return pack(model)
