"""Chooses the ports that the user asked for, and finds the ops that those reach."""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from ir.errors import TosaqError
from ir.importers import cuts
from ir.importers.request import ImportRequest, unread_start
from ir.importers.tflite import file
from ir.importers.tflite.file import Model, Operator, Signature, Subgraph, Tensor
from ir.importers.tflite.tensors import holds_codes, type_problem
from ir.limits import past_limit
from ir.types import Array

Variable = tuple[bytes, bytes]
"""A resource variable's container and name."""

_DROPPED = ("FlexAssert", "FlexPrintV2", "FlexNoOp")
_MOVES_WEIGHTS = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "DENSIFY", "RESHAPE", "TRANSPOSE")


def variable_of(op: Operator) -> Variable:
    container, name = (getattr(op.options, key, None) for key in ("container", "sharedName"))
    return container or b"", name or b""


def is_constant(tensor: Tensor) -> bool:
    return tensor.data is not None or tensor.is_external


def _takes_one_step(layer: Operator) -> bool:
    x, time = layer.reads[0], 0 if getattr(layer.options, "timeMajor", True) else 1
    is_one_step = len(x.shape) < 3 or (x.shape[time] == 1 and time not in x.open_axes)
    return is_one_step and not layer.name.startswith("BIDIRECTIONAL")


class Selection:
    """`ops` holds, for each subgraph that is reached, those of its ops that are, in order."""

    def __init__(self, model: Model, request: ImportRequest) -> None:
        self.model, self._request, self._limits = model, request, request.limits
        signature = _choose_signature(model, request)
        self.main = signature.subgraph
        self.outputs = {name: _find("outputs", name, signature) for name in request.outputs}
        self.outputs = self.outputs or signature.outputs
        if not self.outputs:
            raise file.damaged("it has no outputs")
        starts = {
            name: _find("inputs", name, signature)
            for name in request.inputs
            if name not in signature.inputs
        }
        for name, tensor in starts.items():
            if tensor in self.main.inputs:  # under two names
                raise unread_start(name)
            self._start_at(tensor)
        is_cut = bool(request.outputs or request.inputs)
        self.ops: dict[Subgraph, list[Operator]] = {}
        self.fixed: dict[str, Array] = {}  # the import notes the option `fixed_inputs` here
        self._sizes: dict[Subgraph, tuple[int, int]] = {}
        self._writers: set[Subgraph] = set()
        self._visit(self.main, list(self.outputs.values()), is_cut, ())
        self.ops = {g: self.ops[g] for g in (self.main, *self.called_by(self.ops[self.main]))}
        read = {*self.outputs.values(), *(t for op in self.ops[self.main] for t in op.reads)}
        ports = signature.inputs | starts
        self.inputs = {name: t for name, t in ports.items() if t in read or not is_cut}
        for name in request.inputs:
            if name not in self.inputs:
                raise unread_start(name)

    @property
    def has_uint8_codes(self) -> bool:
        """Whether ops compute on uint8 codes, whose kernels round in their own way.

        A file that only converts to or from uint8 at its ports runs on the int8 kernels.
        """
        return any(
            tensor.dtype == "uint8" and holds_codes(tensor)
            for op in self.within(self.ops[self.main])
            if op.name not in ("QUANTIZE", "DEQUANTIZE", "CAST", *_MOVES_WEIGHTS) and not op.calls
            for tensor in op.outputs
        )

    @property
    def kept_variables(self) -> list[Tensor]:
        """Those that last from call to call: not one that an op sets first, as in our files."""
        ops = self.ops[self.main]
        read = dict.fromkeys(t for op in ops for t in op.reads if t.is_variable)
        written = {t for op in ops for t in op.outputs}
        return [tensor for tensor in read if tensor not in written]

    @property
    def _recurrent_layers(self) -> list[Operator]:
        kept = set(self.kept_variables)
        return [op for op in self.ops[self.main] if not kept.isdisjoint(op.reads)]

    @property
    def carries_state(self) -> bool:
        """A fused recurrent layer that takes one step a call can only be meant for a stream."""
        asked = self._request.stateful
        return all(map(_takes_one_step, self._recurrent_layers)) if asked is None else asked

    @property
    def resets_state(self) -> list[str]:
        """The layers, such as fused LSTMs, that start afresh on each call."""
        return [] if self.carries_state else [op.layer for op in self._recurrent_layers]

    @property
    def is_quantized(self) -> bool:
        """Whether activations are. Rows looked up in a table of codes are still weights."""
        computed = [
            tensor
            for ops in self.ops.values()
            for op in ops
            if op.name not in _MOVES_WEIGHTS and not op.calls
            for tensor in op.outputs
        ]
        return any(map(holds_codes, (*self.inputs.values(), *self.outputs.values(), *computed)))

    def callees(self, op: Operator) -> list[Subgraph]:
        return [self.model.subgraphs[index] for index in op.calls]

    def called_by(self, ops: Iterable[Operator]) -> list[Subgraph]:
        """At any depth, and each once."""
        found = list(dict.fromkeys(graph for op in ops for graph in self.callees(op)))
        seen = set(found)
        for graph in found:
            for callee in (each for op in self.ops[graph] for each in self.callees(op)):
                if callee not in seen:
                    seen.add(callee)
                    found.append(callee)
        return found

    def within(self, ops: list[Operator]) -> list[Operator]:
        """Those ops, and all that they call."""
        return [*ops, *(op for graph in self.called_by(ops) for op in self.ops[graph])]

    def writes_variables(self, op: Operator) -> bool:
        return op.name == "ASSIGN_VARIABLE" or not self._writers.isdisjoint(self.callees(op))

    def best_cut(self, refused: Collection[Operator]) -> cuts.Cut | None:
        """The options that keep most of the main graph, without the refused ops."""

        def step(op: Operator) -> cuts.Step[Tensor]:
            stored = (t for each in self.within([op]) for t in each.reads if is_constant(t))
            weights = sum(math.prod(tensor.shape) for tensor in stored)
            return cuts.Step(
                op.reads, op.outputs, op in refused, weights, op.name in ("SHAPE", "RANK")
            )

        def name(tensor: Tensor) -> str | None:
            return None if type_problem(tensor) or tensor.dtype == "resource" else tensor.layer

        steps = [*map(step, self.ops[self.main])]
        return cuts.Cuts(steps, self.inputs, self.outputs, name).best(self._request)

    def _start_at(self, tensor: Tensor) -> None:
        """Makes it an input. Its op, if another result needs that, writes to a twin."""
        self.main.inputs.append(tensor)
        for op in self.main.operators:
            op.outputs = [replace(t) if t is tensor else t for t in op.outputs]

    def _visit(
        self, graph: Subgraph, wanted: list[Tensor], is_cut: bool, callers: tuple[Subgraph, ...]
    ) -> None:
        if graph in callers:
            raise file.damaged("a subgraph calls itself")
        if len(callers) > self._limits.nesting:
            raise past_limit("levels of nesting", self._limits.nesting)
        if graph in self.ops:
            return
        for op in graph.operators:
            for callee in self.callees(op):
                self._visit(callee, callee.outputs, False, (*callers, graph))
        self.ops[graph] = ops = self._reached(graph, wanted, is_cut)
        _check_order(graph, ops, wanted)
        if any(map(self.writes_variables, ops)):
            self._writers.add(graph)
        inner = [self._sizes[callee] for op in ops for callee in self.callees(op)]
        size = len(ops) + sum(count for count, _ in inner)
        depth = max((levels + 1 for _, levels in inner), default=0)
        self._sizes[graph] = size, depth
        if size > self._limits.graph_ops:
            raise past_limit("ops", self._limits.graph_ops)
        if depth > self._limits.nesting:
            raise past_limit("levels of nesting", self._limits.nesting)

    def _reached(self, graph: Subgraph, wanted: list[Tensor], is_cut: bool) -> list[Operator]:
        """Ops with effects count too; after a cut, only those on variables that are still read."""
        effects = {
            op
            for op in graph.operators
            if (not op.outputs and op.name not in _DROPPED) or self.writes_variables(op)
        }
        if not is_cut:
            return _needed(graph, wanted, effects)
        handles = {
            t: variable_of(op)
            for op in graph.operators
            if op.name == "VAR_HANDLE"
            for t in op.outputs
        }
        kept: set[Operator] = set()
        while True:
            ops = _needed(graph, wanted, kept)
            read = {variable_of(op) for op in self.within(ops) if op.name == "VAR_HANDLE"}
            felt = {
                op
                for op in effects
                if any(handles.get(t) in read for t in op.reads) or (read and op.calls)
            }
            if felt == kept:
                return ops
            kept = felt


def _needed(graph: Subgraph, wanted: list[Tensor], effects: set[Operator]) -> list[Operator]:
    needed, found = set(wanted), []
    for op in reversed(graph.operators):
        written = [*op.outputs, *(tensor for tensor in op.reads if tensor.is_variable)]
        if op in effects or not needed.isdisjoint(written):
            found.append(op)
            needed.update(op.reads)
    return found[::-1]


def _check_order(graph: Subgraph, ops: list[Operator], wanted: list[Tensor]) -> None:
    """Each tensor has one source, which comes before its readers."""
    ready = {t for t in graph.tensors if is_constant(t) or t.is_variable or 0 in t.shape}
    preset = {tensor for op in ops for tensor in op.outputs if tensor.is_variable}
    ready -= preset

    def define(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if tensor in made or is_constant(tensor) or (tensor.is_variable and tensor in ready):
                raise file.damaged(f"the tensor {tensor.layer!r} has two sources")
            made.add(tensor)

    def use(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if tensor not in made and tensor not in ready:
                raise file.damaged(f"the tensor {tensor.layer!r} is read before it has a value")

    made: set[Tensor] = set()
    define(graph.inputs)
    for op in ops:
        use(op.reads)
        define(op.outputs)
    use(wanted)


def _choose_signature(model: Model, request: ImportRequest) -> Signature:
    if model.signatures or request.signature:
        return model.signatures[request.choose_signature(list(model.signatures))]
    main = model.subgraphs[0]
    return Signature(main, _by_name(main.inputs), _by_name(main.outputs))


def _by_name(tensors: list[Tensor]) -> dict[str, Tensor]:
    taken: Counter[str] = Counter()
    return {file.unused_name(tensor.name or tensor.layer, taken): tensor for tensor in tensors}


def _find(option: str, name: str, signature: Signature) -> Tensor:
    """By the signature's name, the layer's or the tensor's."""
    results = [tensor for op in signature.subgraph.operators for tensor in op.outputs]
    known: Mapping[str, Tensor] = (
        {t.name: t for t in results} | {t.layer: t for t in results} | signature.outputs
    )
    if name in known:
        return known[name]
    near = difflib.get_close_matches(name[:200], [*signature.outputs, *(t.layer for t in results)])
    hint = f"Did you mean one of {near}?" if near else f"Its outputs are {list(signature.outputs)}."
    raise TosaqError("invalid_options", f"{option} names {name!r}, which the model lacks. {hint}")
