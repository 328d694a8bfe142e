"""Chooses the ports that the user asked for, and finds the operators that those reach."""

import difflib
import math
from collections.abc import Collection
from functools import cached_property

import onnx

from ir.errors import TosaqError
from ir.importers import cuts
from ir.importers.onnx.file import Body, Model, Operator, damaged, text
from ir.importers.onnx.tensors import Port, Weights
from ir.importers.request import ImportRequest, unread_start
from ir.types import Array


class Selection:
    """`inputs` and `outputs` give the file's tensor for each of the user's names.

    The import notes every inner body that it has converted in `accepted`, and the values of the
    option `fixed_inputs` in `fixed`.
    """

    def __init__(self, model: Model, weights: Weights, request: ImportRequest) -> None:
        self.model, self.weights, self._request = model, weights, request
        main = model.main
        if request.signature:
            detail = "An ONNX file has no signatures. Leave the option signature out."
            raise TosaqError("unknown_signature", detail)
        self.outputs = {name: self._find("outputs", name) for name in request.outputs}
        self.outputs = self.outputs or {name: name for name in main.outputs}
        self.inputs = {name: name for name in main.inputs}
        for name in request.inputs:
            if name not in self.inputs and self._find("inputs", name) in self.inputs.values():
                raise unread_start(name)  # it is one tensor under two names
            self.inputs.setdefault(name, self._find("inputs", name))
        given = set(self.inputs.values())
        self.operators = main.needed(self.outputs.values(), given)
        self.read = {*self.outputs.values(), *(k for op in self.operators for k in op.reads)}
        for name in sorted(self.read.difference(given, main.weights, main.makers)):
            raise damaged(f"the tensor {name!r} is read, but has no source")
        if request.inputs or request.outputs:
            self.inputs = {name: k for name, k in self.inputs.items() if k in self.read}
        for name in request.inputs:
            if name not in self.inputs:
                raise unread_start(name)
        self.accepted: set[Body] = set()
        self.fixed: dict[str, Array] = {}

    @cached_property
    def ports(self) -> dict[str, Port]:
        """The inputs' declared types. ONNX infers those of tensors that the graph is cut at."""
        proto = self.model.proto
        if not set(self.inputs.values()).issubset(self.model.main.inputs):
            try:
                proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
                proto = self.model.proto  # the samples or input_shapes must tell
        infos = (*proto.graph.value_info, *proto.graph.output, *proto.graph.input)
        types = {text(info.name): info.type for info in infos if info.type.WhichOneof("value")}
        return {
            name: Port.of(types[tensor]) if tensor in types else Port("float32", None)
            for name, tensor in self.inputs.items()
        }

    @cached_property
    def is_quantized(self) -> bool:
        """Whether activations are, with scales that the file holds."""
        operators = list(self.model.within(self.operators))
        stored = {k for op in operators if op.kind == "Constant" for k in op.outputs}
        stored.update(self.model.main.weights)
        given = set(self.inputs.values())

        def has_codes(op: Operator) -> bool:
            name = op.kind.rpartition(".")[2]
            if name == "DequantizeLinear":
                return not given.isdisjoint(op.inputs[:1])
            rounds = name.startswith(("QuantizeLinear", "QLinear", "QGemm"))
            return rounds and stored.isdisjoint(op.inputs[:1])

        return any(map(has_codes, operators))

    def best_cut(self, refused: Collection[Operator]) -> cuts.Cut | None:
        """The options that keep most of the main graph, without the refused operators."""
        weights = self.model.main.weights

        def step(op: Operator) -> cuts.Step[str]:
            stored = [weights[name] for name in op.reads if name in weights]
            stored += [each.t for each in op.proto.attribute if each.HasField("t")]
            count = sum(math.prod(tensor.dims) for tensor in stored)
            results = [name for name in op.outputs if name]
            return cuts.Step(op.reads, results, op in refused, count, op.kind in ("Shape", "Size"))

        steps = [*map(step, self.operators)]
        return cuts.Cuts(steps, self.inputs, self.outputs, lambda name: name).best(self._request)

    @cached_property
    def _tensors(self) -> dict[str, str]:
        """By a tensor's own name, or that of the node whose first result it is."""
        main = self.model.main
        layers = {op.layer: op.outputs[0] for op in main.operators if any(op.outputs[:1])}
        return layers | {name: name for name in (*main.inputs, *main.makers)}

    def _find(self, option: str, name: str) -> str:
        if name in self._tensors:
            return self._tensors[name]
        near = difflib.get_close_matches(name[:200], self._tensors)
        hint = (
            f"Did you mean one of {near}?"
            if near
            else f"Its outputs are {self.model.main.outputs}."
        )
        detail = f"{option} names {name!r}, which the model's main graph lacks. {hint}"
        raise TosaqError("invalid_options", detail)
