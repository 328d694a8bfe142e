"""Numbers the converted tensors and operators, and writes them as a .tflite."""

import hashlib
from collections import Counter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir.graph import Graph
from ir.tflite_writer import ModelWriter, pack
from lowering.tflite.builder import Operator, Subgraph, Tensor
from lowering.tflite.convert import convert_graph
from lowering.tflite.versions import version_of

SIGNATURE = "serving_default"


def write_tflite(graph: Graph, for_npu: bool = False, keeps_codes: bool = False) -> bytes:
    """A file that is integer throughout, for a quantized graph, which stays as it is.

    Where there is a choice, it has operators that TFLite Micro runs; `for_npu`, those that Vela
    puts on an Ethos-U. `keeps_codes` is for a model that came quantized: a faster operator is then
    not worth rounding it otherwise. Raises TosaqError with every layer that cannot be written.
    """
    return write_tflite_with_layers(graph, for_npu, keeps_codes)[0]


def write_tflite_with_layers(
    graph: Graph, for_npu: bool = False, keeps_codes: bool = False
) -> tuple[bytes, dict[str, str]]:
    """Also, by the name of each tensor that an operator writes, the layer that it is part of."""
    main = convert_graph(graph, for_npu, keeps_codes)
    writer = _FileWriter([*main.inputs, *main.outputs])
    writer.subgraph(main, "main")
    model = writer.file.model
    inputs, outputs = (
        [schema.TensorMapT(name, index) for name, index in zip(names, indices, strict=True)]
        for names, indices in (
            (graph.input_names, model.subgraphs[0].inputs),
            (graph.output_names, model.subgraphs[0].outputs),
        )
    )
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, SIGNATURE)]
    model.description = "tosaq"
    return pack(model), writer.layers


def _needed(subgraph: Subgraph) -> list[Operator]:
    wanted, kept = set(subgraph.outputs), []
    for operator in reversed(subgraph.operators):
        if not wanted.isdisjoint(operator.outputs):
            kept.append(operator)
            wanted.update(filter(None, operator.inputs))
    return kept[::-1]


class _FileWriter:
    """Stores equal constants once, and gives no two tensors one name, unless both are ports."""

    def __init__(self, ports: list[Tensor]) -> None:
        self.file, self._ports = ModelWriter(), set(ports)
        self._names = Counter(port.name for port in ports)
        self.layers: dict[str, str] = {}
        self._buffers: dict[bytes, int] = {}

    def subgraph(self, source: Subgraph, name: str) -> int:
        writer = self.file.subgraph(name)
        places: dict[object, int] = {}

        def place(x: Tensor | None) -> int:
            if x is None:
                return -1
            buffer = self._buffer(x)
            key = (buffer, x.type, x.axis) if buffer else x
            if key not in places:
                stem = f"{x.name}/constant".lstrip("/") if buffer else x.name
                name = stem if x in self._ports else self._unique(stem)
                places[key] = writer.tensor(x.shape, x.dtype, name, x.type.quant, x.axis, buffer)
                writer.graph.tensors[-1].isVariable = x.is_variable
            return places[key]

        writer.graph.inputs = [*map(place, source.inputs)]
        for operator in _needed(source):
            options = operator.options
            if operator.subgraphs:  # the options are then a class that takes their indices
                options = options(*(self.subgraph(s, operator.layer) for s in operator.subgraphs))
            inputs, outputs = [*map(place, operator.inputs)], [*map(place, operator.outputs)]
            self.layers.update((writer.graph.tensors[i].name, operator.layer) for i in outputs)
            builtin = getattr(schema.BuiltinOperator, operator.kind)
            inner = [*map(place, operator.intermediates)]
            writer.operator(builtin, inputs, outputs, options, version_of(operator), inner)
        writer.graph.outputs = [*map(place, source.outputs)]
        return writer.index

    def _buffer(self, x: Tensor) -> int:
        if x.data is None:
            return 0
        stored = np.ascontiguousarray(x.data)
        digest = hashlib.sha256(stored.data).digest()
        if digest not in self._buffers:
            self._buffers[digest] = self.file.buffer(stored)
        return self._buffers[digest]

    def _unique(self, stem: str) -> str:
        name = stem
        while self._names[name]:
            name = f"{stem}_{self._names[stem]}"
            self._names[stem] += 1
        self._names[name] = 1
        return name
