"""Parses saved_model.pb into source ops, in an order that respects their control edges."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import GenericOp, Graph, Op, Region, Value
from ir.importers.request import ImportRequest
from ir.importers.savedmodel import protos, source
from ir.importers.savedmodel.checkpoint import Checkpoint
from ir.importers.savedmodel.protos import Proto
from ir.importers.savedmodel.saver import Place, checkpoint_places
from ir.importers.savedmodel.source import DeclaredType, damaged, too_large
from ir.importers.savedmodel.support import SUPPORTED
from ir.types import UNKNOWN, Array, TensorType

_UNMARKED_EFFECTS = {"MatchingFiles", "PyFuncStateless", "ReadFile"}
_TENSOR = re.compile(r"([^:]*)(?::([^:]*))??(?::([0-9]{1,9}))?")


def read_model(path: Path, graph: Graph, request: ImportRequest) -> Counter[str]:
    meta_graph = _choose_meta_graph(path, request)
    offered = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    chosen = request.choose_signature(offered)
    signature, model = meta_graph.signature_def[chosen], Model(path, meta_graph, graph, request)

    inputs, outputs = _tensors(signature.inputs), _tensors(signature.outputs)
    found = {name: outputs.get(name, name) for name in request.outputs}
    found = {name: tensor for name, tensor in found.items() if _exists(tensor, model.nodes)}
    outputs = found if found and len(found) == len(set(request.outputs)) else outputs | found
    if not outputs:
        raise damaged(f"its signature {chosen!r} has no outputs")
    graph.body.args = [Value(graph.fresh_name(name), UNKNOWN) for name in inputs]
    graph.metadata = {
        "signature": chosen,
        "inputs": {name: _port(signature.inputs[name], model.nodes) for name in inputs},
        "outputs": list(outputs),
    }
    graph.provenance = source.Provenance(model)
    model.inputs, model.outputs = inputs, list(outputs.values())
    main = _Body(model, model.nodes, graph.body, list(inputs.values()))
    model.read_nodes[""] = main.read(model.outputs)
    while model.called:
        model.read_function(model.called.pop())
    is_tf1 = not graph.functions or any(source.kind(op) in source.TF1_FLOW for op in graph.walk())
    graph.kind = "tf1" if is_tf1 else "function"
    return +model.counts


def _choose_meta_graph(path: Path, request: ImportRequest) -> Proto:
    try:
        model = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    except (DecodeError, OSError):
        raise damaged("saved_model.pb is cut short, or is no SavedModel") from None
    if not model.meta_graphs:
        raise damaged("saved_model.pb holds no graph")
    for meta_graph in model.meta_graphs:
        if set(meta_graph.meta_info_def.tags) == set(request.tags):
            return meta_graph
    offered = [sorted(each.meta_info_def.tags) for each in model.meta_graphs]
    raise TosaqError(
        "unknown_tags",
        f"The model has no graph tagged {list(request.tags)}. "
        f"Set the option tags to one of {offered}.",
        {"tags": next((tags for tags in offered if "serve" in tags), offered[0])},
    )


def _tensors(ports: Mapping[str, Proto]) -> dict[str, str]:
    for name, port in ports.items():
        if port.WhichOneof("encoding") in ("coo_sparse", "composite_tensor"):
            detail = f"The signature's {name!r} is sparse or ragged. Export it as a dense tensor."
            raise TosaqError("unsupported_ops", detail)
    return {name: ports[name].name for name in sorted(ports)}


def _port(info: Proto, nodes: Mapping[str, Proto]) -> DeclaredType:
    """A signature built by hand may say less than its placeholder."""
    shape = protos.open_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    node, dtype = nodes.get(split_tensor(info.name)[0]), info.dtype
    if node is not None and node.op == "Placeholder":
        dtype = dtype or node.attr["dtype"].type
        if shape is None and "shape" in node.attr:
            shape = protos.open_shape(node.attr["shape"].shape)
    return DeclaredType(protos.dtype_name(dtype), shape)


def split_tensor(tensor: str) -> tuple[str, str, int]:
    """(node, result name, index) from "node", "node:1" or, in a function, "node:name:1"."""
    match = _TENSOR.fullmatch(tensor)
    return (match[1], match[2] or "", int(match[3] or 0)) if match else (tensor, "", 0)


def _exists(tensor: str, nodes: Mapping[str, Proto]) -> bool:
    name, result, index = split_tensor(tensor)
    schema = protos.schema(nodes[name].op) if name in nodes and not result else None
    return schema is not None and index < sum(schema.read(nodes[name])[2].values())


def _by_name(nodes: Sequence[Proto]) -> dict[str, Proto]:
    named = {node.name: node for node in nodes}
    if len(named) < len(nodes):
        raise damaged("two of its nodes have one name")
    return named


class Model:
    """What the main graph and the functions share."""

    def __init__(self, path: Path, meta_graph: Proto, graph: Graph, request: ImportRequest) -> None:
        self.graph, self.request, self._path = graph, request, path
        self.nodes = _by_name(meta_graph.graph_def.node)
        self.functions = {f.signature.name: f for f in meta_graph.graph_def.library.function}
        self._restore_op: str = meta_graph.saver_def.restore_op_name
        self.inputs: dict[str, str] = {}  # the main graph's tensors, by the signature's names
        self.outputs: list[str] = []
        self.read_nodes: dict[str, dict[str, Proto]] = {}  # in order; "" is the main graph
        self.saved: dict[str, Array | None] = {}
        self.called: list[str] = []
        self.counts: Counter[str] = Counter()
        self._size = self._bytes = 0

    def read_function(self, name: str) -> None:
        if name in self.graph.functions:
            return
        if name not in self.functions:
            raise damaged(f"it calls the function {name!r}, which it does not hold")
        function = self.functions[name]
        args = [arg.name for arg in function.signature.input_arg]
        body = Region(Value(self.graph.fresh_name(arg), UNKNOWN) for arg in args)
        self.graph.functions[name] = body
        self.counts["function"] += 1
        self.read_nodes[name] = _Body(self, _by_name(function.node_def), body, args).read(
            [function.ret.get(arg.name, "") for arg in function.signature.output_arg],
            sorted(function.control_ret.values()),
        )

    def declared(self, origin: source.Origin, index: int) -> DeclaredType | None:
        """A result of a node that was read. Nothing tells the type of a custom op's."""
        node = self.read_nodes[origin[-2] if origin[1:] else ""][origin[-1]]
        types = protos.result_types(node) if protos.schema(node.op) else []
        if index >= len(types):
            return None
        shapes = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else ()
        shape = protos.open_shape(shapes[index]) if index < len(shapes) else None
        return DeclaredType(protos.dtype_name(types[index][2]), shape)

    def spend(self, tensors: int, stored_bytes: int = 0) -> None:
        limits = self.request.limits
        self._size, self._bytes = self._size + tensors, self._bytes + stored_bytes
        if self._size > limits.graph_ops:
            raise too_large("ops", limits.graph_ops)
        if self._bytes > limits.unpacked_bytes:
            raise too_large("bytes of weights", limits.unpacked_bytes)

    @cached_property
    def _places(self) -> dict[str, Place]:
        return checkpoint_places(self.nodes, self.functions, self._restore_op)

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self._path, self.request)

    def saved_value(self, variable: str) -> Array | None:
        if variable not in self._places:
            return None
        self.counts["variable"] += 1
        self.saved[variable] = self._checkpoint.read(*self._places[variable], variable)
        return self.saved[variable]


class _Body:
    """Reads the main graph or one function. `fed` names the tensors that its arguments give."""

    def __init__(
        self, model: Model, nodes: Mapping[str, Proto], region: Region, fed: Sequence[str]
    ) -> None:
        self._model, self._nodes, self._region = model, nodes, region
        self._b = Builder(model.graph, region.end)
        self._fed = dict(zip(map(split_tensor, fed), region.args, strict=True))
        self._fed_nodes = {name for name, _, _ in self._fed}
        self._data: dict[str, list[tuple[str, str, int]]] = {}
        self._after: dict[str, list[str]] = {}
        self._ops: dict[str, Op] = {}
        self._starts: dict[str, dict[str, int]] = {}

    def read(self, outputs: Sequence[str], effects: Sequence[str] = ()) -> dict[str, Proto]:
        wanted = [split_tensor(tensor) for tensor in outputs]
        self._reach([*(t[0] for t in wanted if t not in self._fed), *effects])
        order = source.in_order((name for name in self._nodes if name in self._data), self._needs)
        for name in order:
            self._b.layer = name
            self._ops[name] = self._make(name, self._nodes[name])
        for name in order:  # last, since a TF1 loop reads values before it defines them
            if self._data[name]:
                self._ops[name].set_operands([self._value(t) for t in self._data[name]])
        self._region.end.set_operands([self._value(tensor) for tensor in wanted])
        self._model.counts["node"] += len(order)
        return {name: self._nodes[name] for name in order}

    def _reach(self, pending: list[str]) -> None:
        while pending:
            name = pending.pop()
            if name in self._data:
                continue
            if name not in self._nodes:
                raise damaged(f"it refers to a node {name!r} that it does not hold")
            self._model.spend(1)
            inputs = list(self._nodes[name].input)
            data = self._data[name] = [split_tensor(text) for text in inputs if text[:1] != "^"]
            after = [text[1:] for text in inputs if text[:1] == "^"]
            self._after[name] = [each for each in after if each not in self._fed_nodes]
            pending += [*(t[0] for t in data if t not in self._fed), *self._after[name]]

    def _needs(self, name: str) -> list[str]:
        data = [tensor[0] for tensor in self._data[name] if tensor not in self._fed]
        if self._nodes[name].op == "Merge":
            data = [each for each in data if self._nodes[each].op != "NextIteration"]
        return data + self._after[name]

    def _value(self, tensor: tuple[str, str, int]) -> Value:
        if tensor in self._fed:
            return self._fed[tensor]
        name, result, index = tensor
        op = self._ops[name]
        if name not in self._starts:  # a custom op: it is refused, whichever result is read
            return op.result
        index += self._starts[name].get(result, len(op.results)) if result else 0
        if index >= len(op.results):
            raise damaged(f"it reads a result that {name!r} does not have")
        return op.results[index]

    def _make(self, name: str, node: Proto) -> Op:
        kind = node.op
        if schema := protos.schema(kind):
            attrs, operands, results = schema.read(node)
            op = GenericOp(f"tf.{kind}", attrs)
            if kind not in SUPPORTED and (schema.is_stateful or kind in _UNMARKED_EFFECTS):
                attrs["has_effects"] = True
        elif function := self._model.functions.get(kind):  # the oldest way to call one
            op = GenericOp("tf.PartitionedCall", {"f": kind})
            operands = len(self._data[name])
            results = {arg.name: 1 for arg in function.signature.output_arg}
        else:
            op = GenericOp("tf." + re.sub(r"[^\w>]", "?", kind[:80]), {"has_effects": True})
            self._b.insert(op, (), [UNKNOWN])
            return op
        if operands != len(self._data[name]):
            raise damaged(f"{name!r} has {len(self._data[name])} inputs in place of {operands}")
        self._starts[name], count = {}, 0
        for result, size in results.items():
            self._starts[name][result], count = count, count + size
        self._model.spend(max(count - 1, 0))

        if kind == "Const":
            values = protos.tensor_values(node.attr["value"].tensor, name, self._model.request)
            return self._within_branch(name, self._constant(values, op.attrs["dtype"]))
        if kind in source.VARIABLES:
            return self._variable(name, op)
        if source.kind(op) in source.CALLERS:
            self._model.called += reversed(source.callees(op))
        self._b.insert(op, (), [UNKNOWN] * count)
        return op

    def _constant(self, values: Array | None, dtype: str) -> Value:
        """Text, and integers past int32, stay source ops until it is known who needs them."""
        if values is None:
            dtype = dtype if dtype not in source.STORED_AS else "undefined"
            return self._b.insert(GenericOp("tf.Const", {"dtype": dtype}), (), [UNKNOWN])[0]
        if dtype in source.COMPLEX_TYPES and values.dtype == dtype:
            return self._b.insert(GenericOp("tf.Const", {"value": values}), (), [UNKNOWN])[0]
        if dtype not in source.STORED_AS or values.dtype != protos.numpy_dtype(dtype):
            raise damaged(f"the values of {self._b.layer!r} are not of its type, {dtype}")
        self._model.spend(0, values.size * 4)
        type = TensorType(values.shape, source.STORED_AS[dtype])
        with np.errstate(all="ignore"):
            stored = values.astype(type.dtype, copy=False)
        if type.dtype == "int32" and stored is not values and (stored != values).any():
            return self._b.insert(GenericOp("tf.Const", {"value": values}), (), [UNKNOWN])[0]
        return self._b.const(stored, type)

    def _within_branch(self, name: str, constant: Value) -> Op:
        """Only a control edge tells which side of a TF1 cond a constant is on: keep that edge."""
        for pivot in self._after[name]:
            sources = [self._nodes.get(tensor[0]) for tensor in self._data[pivot]]
            if self._nodes[pivot].op == "Identity" and sources[0] and sources[0].op == "Switch":
                operands = [constant, self._ops[pivot].result]
                (constant,) = self._b.insert(GenericOp("tf.Identity"), operands, [UNKNOWN])
                break
        assert constant.op is not None
        return constant.op

    def _variable(self, name: str, op: GenericOp) -> Op:
        """Its operand is its value in the checkpoint."""
        values = self._model.saved_value(name) if self._region is self._model.graph.body else None
        declared = op.attrs.pop("shape")
        if values is not None and declared and None not in declared and declared != values.shape:
            raise damaged(f"the checkpoint holds {name!r} in another shape than the graph")
        saved = [] if values is None else [self._constant(values, op.attrs["dtype"])]
        self._b.insert(op, saved, [UNKNOWN], hint=f"{name}.handle")
        return op
