"""Runs the source file on ONNX Runtime, as the truth that results are verified against."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from ir.errors import TosaqError
from ir.graph import Graph
from ir.importers.onnx.file import Body, Operator
from ir.importers.onnx.selection import Selection
from ir.types import Array, TensorType, quantized

_FIRST_IR_VERSION = 4  # before it, weights had to be listed among the inputs
_FATAL_ONLY = 4


@contextmanager
def _or_failed() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        cause = " ".join(str(error).split())[:300].rstrip(".")
        detail = f"ONNX Runtime cannot run the model: {cause}."
        raise TosaqError("reference_failed", detail) from None


def load_runtime() -> Any:
    """Its wheels send usage data to their maker unless this is set before they are loaded."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller's program had loaded it already
    return onnxruntime


class RuntimeModel:
    """One session on one thread, which any number of threads may share."""

    def __init__(self, selection: Selection, graph: Graph) -> None:
        """`graph` is what `read` made of that part of the file. The runtime is shown no more."""
        self._selection = selection
        self._inputs = dict(zip(graph.input_names, (v.type for v in graph.body.args), strict=True))
        self._output_types = [value.type for value in graph.body.outputs]
        runtime = load_runtime()
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, _FATAL_ONLY
        if selection.is_quantized:  # fused integer kernels differ from one CPU to the next
            settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with _or_failed():
            self._session = runtime.InferenceSession(
                accepted_model(selection).SerializeToString(),
                settings,
                ["CPUExecutionProvider"],
                enable_fallback=False,
                read_config_from_model=False,
            )

    def run(self, inputs: Sequence[Array], fresh: bool = True) -> list[Array]:
        """Real values in the order of the graph's ports. ONNX has no variables: all are fresh."""
        selection, feed = self._selection, dict(self._selection.fixed)
        for (name, type), real in zip(self._inputs.items(), inputs, strict=True):
            feed[name] = _in_the_file(type, selection.ports[name].dtype).encode(real)
        names = list(selection.outputs.values())
        with _or_failed():
            typed = {
                selection.inputs[name]: np.asarray(x, selection.ports[name].dtype, order="C")
                for name, x in feed.items()
            }
            found = self._session.run(names, typed)
            return [
                _in_the_file(type, x.dtype.name)
                .decode(x)
                .astype(type.real.dtype)
                .reshape(type.shape)
                for type, x in zip(self._output_types, found, strict=True)
            ]


def _in_the_file(type: TensorType, dtype: str) -> TensorType:
    """A port's type with the file's own codes, which may be uint8 where ours are int8."""
    if type.quant is None or "int" not in dtype:
        return type.real
    shift = np.iinfo(dtype).min - type.code_range[0]
    return quantized(type.shape, dtype, type.scale, type.zero_point + shift)


def accepted_model(selection: Selection) -> onnx.ModelProto:
    """The file anew, with its weights inside, and with only the operators that were converted."""
    model, make = selection.model, onnx.helper
    graph = onnx.GraphProto(name="main")
    _fill(selection, graph, model.main, selection.operators, selection.read)
    for name, tensor in selection.inputs.items():
        code = make.np_dtype_to_tensor_dtype(np.dtype(selection.ports[name].dtype))
        graph.input.append(make.make_tensor_value_info(tensor, code, None))
    graph.output.extend(map(make.make_empty_tensor_value_info, {*selection.outputs.values()}))
    given = set(selection.inputs.values())
    for node in graph.node:  # where the graph is cut at one of a node's results
        node.output[:] = [f"{name}/unread" if name in given else name for name in node.output]
    version = min(max(model.proto.ir_version, _FIRST_IR_VERSION), onnx.IR_VERSION)
    result = onnx.ModelProto(ir_version=version, graph=graph)
    entered = (op for body in selection.accepted for op in body.steps)
    domains = {"", "ai.onnx", *(op.proto.domain for op in (*selection.operators, *entered))}
    result.opset_import.extend(o for o in model.proto.opset_import if o.domain in domains)
    for body in model.functions.values():
        if body in selection.accepted and isinstance(body.proto, onnx.FunctionProto):
            function = result.functions.add()
            function.CopyFrom(body.proto)
            del function.node[:]
            function.node.extend(_node(selection, op) for op in body.steps)
            _inline_data(selection, function.attribute_proto)
    return result


def _fill(
    selection: Selection,
    graph: onnx.GraphProto,
    body: Body,
    operators: Sequence[Operator],
    read: set[str],
) -> None:
    graph.node.extend(_node(selection, op) for op in operators)
    for name, tensor in body.weights.items():
        if name in read:
            graph.initializer.append(selection.weights.inlined(tensor))


def _node(selection: Selection, op: Operator) -> onnx.NodeProto:
    """A branch that was never taken, and so never checked, gives way to its sibling."""
    node = onnx.NodeProto()
    node.CopyFrom(op.proto)
    _inline_data(selection, node.attribute)
    entered = [body for body in op.bodies.values() if body in selection.accepted]
    for attribute in node.attribute:
        if body := op.bodies.get(attribute.name):
            body = body if body in entered else entered[0]
            assert isinstance(body.proto, onnx.GraphProto)
            graph = onnx.GraphProto(name=attribute.name, output=body.proto.output)
            graph.input.extend(port for port in body.proto.input if port.name in body.inputs)
            read = {*body.outputs, *(name for inner in body.steps for name in inner.reads)}
            _fill(selection, graph, body, body.steps, read)
            attribute.g.CopyFrom(graph)
    return node


def _inline_data(selection: Selection, attributes: Sequence[onnx.AttributeProto]) -> None:
    for attribute in attributes:
        if attribute.t.data_location == onnx.TensorProto.EXTERNAL:
            attribute.t.CopyFrom(selection.weights.inlined(attribute.t))
