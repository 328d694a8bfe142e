"""The `import` pass: refuses what cannot be converted, then builds the graph with its ports."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import InvalidOp, Unsupported
from ir.graph import Graph, State, Value
from ir.importers import cuts, fixed_inputs
from ir.importers.constants import Constant
from ir.importers.request import ImportRequest, OpenShape
from ir.importers.tflite import file
from ir.importers.tflite.control import written_variables
from ir.importers.tflite.converters import CONVERTERS
from ir.importers.tflite.file import Tensor
from ir.importers.tflite.node import Conversion, Entry, Scope
from ir.importers.tflite.selection import Selection, Variable
from ir.importers.tflite.spectral import takes_complex
from ir.importers.tflite.tensors import holds_codes, type_problem
from ir.ops.base import require
from ir.refusals import DRAWS_RANDOM_NUMBERS
from ir.rewrite import drop_dead_code
from ir.types import Array, TensorType


def select(path: Path, request: ImportRequest) -> Selection:
    """Parses the file, and takes the part that the request's signature and cuts leave."""
    return Selection(file.parse(path, request.limits), request)


def read(selection: Selection, graph: Graph, request: ImportRequest) -> Counter[str]:
    """Fills an empty graph, and counts the ops that were converted, by their names in the file."""
    conversion = Conversion(selection, graph, request, CONVERTERS, selection.is_quantized)
    _refuse_unknown(conversion)
    reader = _Reader(conversion)
    reader.add_inputs()
    reader.scope.convert([op for op in selection.ops[selection.main] if op.name == "CALL_ONCE"])
    _raise_refusals(conversion)
    reader.add_state_inputs()
    reader.scope.convert([op for op in selection.ops[selection.main] if op.name != "CALL_ONCE"])
    _raise_refusals(conversion)
    reader.add_outputs()
    drop_dead_code(graph)
    conversion.wide.refuse_unsettled(graph, conversion.refusals)
    conversion.refusals.raise_any(cuts.advice(None))
    return conversion.counts


def _raise_refusals(conversion: Conversion) -> None:
    if conversion.refusals:
        graph, request = conversion.graph, conversion.request
        fixed_inputs.raise_if_curable(conversion.refusals, conversion.errors, graph, request)
        cut = conversion.selection.best_cut(conversion.refused)
        conversion.refusals.raise_any(cuts.advice(cut), suggestion=cut)


def _refuse_unknown(conversion: Conversion) -> None:
    selection = conversion.selection
    for kind, ports in (("the input", selection.inputs), ("the output", selection.outputs)):
        for name, tensor in ports.items():
            if problem := type_problem(tensor):
                conversion.refusals.add(name, kind, problem)
    for outer in selection.ops[selection.main]:
        for op in selection.within([outer]):
            problems = (type_problem(t, takes_complex(op)) for t in (*op.reads, *op.outputs))
            problem = next(filter(None, problems), None)
            if op.name not in CONVERTERS:
                problem = _why_unknown(op) + (f", and {problem}" if problem else "")
            if problem:
                conversion.refusals.add(op.layer, op.name, problem)
                conversion.refused.add(outer)
    _raise_refusals(conversion)


def _why_unknown(op: file.Operator) -> str:
    if "random" in op.name.lower() or op.name == "MULTINOMIAL":
        return DRAWS_RANDOM_NUMBERS
    if op.name.startswith("Flex"):
        return "it is a TensorFlow op, which may convert if you upload the SavedModel"
    return "it is a custom op" if op.code.customCode else "it has no TOSA form"


class _Reader:
    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self._selection, self._graph = (
            conversion,
            conversion.selection,
            conversion.graph,
        )
        self.scope = Scope(conversion, self._selection.main, self._graph.body.end)
        self._port_names = Counter([*self._selection.inputs, *self._selection.outputs])
        self._states: dict[Variable | Tensor, tuple[State, TensorType]] = {}

    @contextmanager
    def _port(self, kind: str, name: str) -> Iterator[Builder]:
        try:
            yield Builder(self._graph, layer=name)
        except InvalidOp as error:
            raise self._conversion.invalid(f"The {kind} {name!r}", error) from None
        except Unsupported as error:
            self._conversion.refusals.add(name, f"the {kind}", str(error))
            _raise_refusals(self._conversion)

    def _add_input(self, name: str, type: TensorType) -> Value:
        require(type.size, f"its shape {list(type.shape)} is empty")
        self._conversion.request.check_size(name, type)
        return self._graph.add_input(name, type)

    def add_inputs(self) -> None:
        request, inputs = self._conversion.request, dict(self._selection.inputs)
        declared = {
            name: ("float32" if holds_codes(t) else t.dtype, _open_shape(t, is_given=True))
            for name, t in inputs.items()
        }
        self._selection.fixed = fixed_inputs.fixed_values(request, declared)
        for name, real in self._selection.fixed.items():
            with self._port("input", name):
                type = self._conversion.type_of(inputs[name])
                self.scope.entries[inputs.pop(name)] = Constant.of_type(name, real, type)
        shapes = request.settle_shapes(
            {name: _open_shape(t, name in request.input_shapes) for name, t in inputs.items()}
        )
        for name, tensor in inputs.items():
            with self._port("input", name) as b:
                type = self._conversion.type_of(tensor).with_shape(shapes[name])
                stored = TensorType(type.shape, tensor.dtype) if _is_narrow(tensor) else type
                self.scope.entries[tensor] = b.cast(self._add_input(name, stored), type.real.dtype)

    def add_state_inputs(self) -> None:
        conversion, operators = self._conversion, self._selection.ops[self._selection.main]
        for key, tensor in written_variables(self._selection, operators, {}).items():
            name = key[1].decode(errors="replace") or tensor.layer
            conversion.variables[key] = self._add_state(key, name, tensor)
            conversion.state_types[key] = self._states[key][1]
        if self._selection.carries_state:
            for tensor in self._selection.kept_variables:
                self.scope.entries[tensor] = self._add_state(tensor, tensor.layer, tensor)
        conversion.has_started = True

    def _add_state(self, key: Variable | Tensor, name: str, like: Tensor) -> Value:
        with self._port("state", name):
            type = self._conversion.type_of(like)
            first = self._conversion.variables.get(key) if isinstance(key, tuple) else None
            if first is None:
                self._conversion.request.check_size(name, type)
                initial = np.zeros(type.shape, type.real.dtype)
            else:
                initial = self._first_value(first, name, type)
            names = [file.unused_name(each, self._port_names) for each in (name, f"{name}_next")]
            type = type.with_shape(initial.shape)
            self._states[key] = State(names[0], names[1], initial), type
            return self._add_input(names[0], type)

    def _first_value(self, entry: Entry, name: str, type: TensorType) -> Array:
        """A variable holds bare codes, whatever scale its first ones were labelled with."""
        if isinstance(entry, Constant) and type.quant and entry.data.dtype == type.dtype:
            return type.decode(entry.data)
        real = self._conversion.known.of(self.scope.value(entry, name))
        if real is None:
            raise Unsupported("its first value is not a constant")
        require(real.dtype == type.real.dtype, "its first value has another type")
        return real

    def add_outputs(self) -> None:
        for name, tensor in self._selection.outputs.items():
            with self._port("output", name) as b:
                value = self.scope.value(self.scope.entry(tensor), name)
                require(value.type.size, f"its shape {list(value.shape)} is empty")
                narrowed = _is_narrow(tensor) and not value.type.is_real
                self._graph.add_output(name, b.cast(value, tensor.dtype) if narrowed else value)
        for key, (state, type) in self._states.items():
            with self._port("state", state.output) as b:
                last = (
                    self._conversion.variables[key]
                    if isinstance(key, tuple)
                    else self.scope.entry(key)
                )
                value = b.reshape(self.scope.value(last, state.output), type.shape)
                if value.type != type:
                    value = b.emit(ops.Requantize(), value, like=type)
                self._graph.add_output(state.output, value)
                self._graph.states.append(state)


def _is_narrow(tensor: Tensor) -> bool:
    """Whether it holds plain integers that are int32 inside the graph, but not at its ports."""
    return tensor.dtype in ("int8", "int16") and not holds_codes(tensor)


def _open_shape(tensor: Tensor, is_given: bool) -> OpenShape:
    if is_given and not tensor.has_rank:  # early files do not tell an open rank from a scalar
        return None
    return tuple(None if a in tensor.open_axes else size for a, size in enumerate(tensor.shape))
