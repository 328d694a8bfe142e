"""Writes the file anew with only what the import converted, for a runtime to read."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from ir.importers.onnx.file import ZIP_MAP, Body, Operator
from ir.importers.onnx.selection import Selection

_FIRST_IR_VERSION = 4  # before it, weights had to be listed among the inputs
_WEIGHTS_FILE = "weights"
_PAGE_BYTES = 1 << 16  # a runtime maps the weights that start on a page, and need not copy them
_UNCHECKED_FIELDS = ("g", "graphs", "tensors", "sparse_tensor", "sparse_tensors")


def write_accepted(selection: Selection, folder: Path) -> Path:
    """Gives the model's path. It names no file but the one of large weights written beside it."""
    with (folder / _WEIGHTS_FILE).open("wb") as weights:
        model = _Writer(selection, weights).model()
    (folder / "accepted.onnx").write_bytes(model.SerializeToString())
    return folder / "accepted.onnx"


class _Writer:
    def __init__(self, selection: Selection, weights: BinaryIO) -> None:
        self._selection, self._weights = selection, weights

    def model(self) -> onnx.ModelProto:
        selection, source = self._selection, self._selection.model
        version = min(max(source.proto.ir_version, _FIRST_IR_VERSION), onnx.IR_VERSION)
        model = onnx.ModelProto(ir_version=version, graph=self._main())
        entered = (op for body in selection.accepted for op in body.steps)
        domains = {"", "ai.onnx", *(op.proto.domain for op in (*selection.operators, *entered))}
        model.opset_import.extend(o for o in source.proto.opset_import if o.domain in domains)
        for body in source.functions.values():
            if body in selection.accepted and isinstance(body.proto, onnx.FunctionProto):
                function = model.functions.add()
                function.CopyFrom(body.proto)
                function.ClearField("node")
                function.node.extend(map(self._node, body.steps))
                self._clean(function.attribute_proto)
        return model

    def _main(self) -> onnx.GraphProto:
        selection, make = self._selection, onnx.helper
        graph = self._graph(selection.model.main, selection.operators, selection.read)
        for name, tensor in selection.inputs.items():
            code = make.np_dtype_to_tensor_dtype(np.dtype(selection.ports[name].dtype))
            graph.input.append(make.make_tensor_value_info(tensor, code, None))
        outputs = dict.fromkeys(selection.outputs.values())
        graph.output.extend(map(make.make_empty_tensor_value_info, outputs))
        given = set(selection.inputs.values())
        for node in graph.node:  # where the graph is cut at one of a node's results
            node.output[:] = [f"{name}/unread" if name in given else name for name in node.output]
        return graph

    def _inner(self, body: Body) -> onnx.GraphProto:
        assert isinstance(body.proto, onnx.GraphProto)
        read = {*body.outputs, *(name for op in body.steps for name in op.reads)}
        graph = self._graph(body, body.steps, read)
        graph.input.extend(port for port in body.proto.input if port.name not in body.weights)
        graph.output.extend(body.proto.output)
        return graph

    def _graph(self, body: Body, operators: Sequence[Operator], read: set[str]) -> onnx.GraphProto:
        weights = (self._tensor(tensor) for name, tensor in body.weights.items() if name in read)
        return onnx.GraphProto(name="graph", node=map(self._node, operators), initializer=weights)

    def _node(self, op: Operator) -> onnx.NodeProto:
        """A branch that was never taken, and so never checked, gives way to its sibling."""
        if op.kind == ZIP_MAP:
            return onnx.helper.make_node("Identity", op.inputs, op.outputs)
        node = onnx.NodeProto()
        node.CopyFrom(op.proto)
        self._clean(node.attribute)
        entered = [body for body in op.bodies.values() if body in self._selection.accepted]
        for attribute in node.attribute:
            if body := op.bodies.get(attribute.name):
                attribute.g.CopyFrom(self._inner(body if body in entered else entered[0]))
        return node

    def _clean(self, attributes: Sequence[onnx.AttributeProto]) -> None:
        for attribute in attributes:
            for field in _UNCHECKED_FIELDS:
                attribute.ClearField(field)
            if attribute.t.data_location == onnx.TensorProto.EXTERNAL:
                attribute.t.CopyFrom(self._selection.weights.inlined(attribute.t))

    def _tensor(self, source: onnx.TensorProto) -> onnx.TensorProto:
        """Large ones go to a file, which spares memory and lifts protobuf's limit of 2 GB."""
        inlined = self._selection.weights.inlined(source)
        if len(data := inlined.raw_data) < _PAGE_BYTES:
            return inlined
        offset = self._weights.seek(-self._weights.tell() % _PAGE_BYTES, 1)
        self._weights.write(data)
        tensor = onnx.TensorProto(name=source.name, dims=source.dims, data_type=source.data_type)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", _WEIGHTS_FILE), ("offset", offset), ("length", len(data))):
            tensor.external_data.add(key=key, value=str(value))
        return tensor
