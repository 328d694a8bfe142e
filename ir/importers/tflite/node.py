"""Walks a subgraph's ops, and gives each converter its operands in the form that it needs."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.builder import Builder, ints
from ir.errors import InvalidOp, TosaqError, Unsupported
from ir.evaluator import ConstantValues
from ir.graph import Graph, Op, Value
from ir.importers.constants import Constant
from ir.importers.decompositions.fourier import Complex
from ir.importers.fixed_inputs import KnownTooLate
from ir.importers.request import ImportRequest
from ir.importers.tflite.file import Operator, Subgraph, Tensor
from ir.importers.tflite.options import Options
from ir.importers.tflite.selection import Selection, Variable
from ir.importers.tflite.tensors import (
    COMPLEX,
    FLOATS,
    declared_type,
    holds_codes,
    quantize_constant,
    read_constant,
)
from ir.importers.wide_integers import WideIntegers
from ir.limits import past_limit
from ir.ops.base import require
from ir.refusals import Refusals
from ir.types import Array, TensorType

RUN_TIME_SHAPE = "its result's shape is known only at run time, and TOSA needs static shapes"
_MOST_FOLDED_BYTES = 1 << 24


@dataclass(frozen=True, eq=False)
class OpenSlice:
    """The rows of `whole` before, or from, a run-time index: one side of a tensor list's write."""

    whole: Value
    index: Value
    is_head: bool


Entry = Value | Constant | Complex | OpenSlice | Variable
"""What a tensor of the file stands for."""
Converter = Callable[["Node"], Entry | list[Value] | list[Entry]]


class AlreadyRefused(Exception):
    """The op depends on one that was refused."""


@dataclass(eq=False)
class Conversion:
    """What all the subgraphs of one import share."""

    selection: Selection
    graph: Graph
    request: ImportRequest
    converters: Mapping[str, Converter]
    is_quantized: bool
    variables: dict[Variable, Entry] = field(default_factory=dict)
    state_types: dict[Variable, TensorType] = field(default_factory=dict)
    has_started: bool = False  # variables have their first values, and states are ports
    counts: Counter[str] = field(default_factory=Counter)
    refusals: Refusals = field(default_factory=Refusals)
    errors: list[Unsupported] = field(default_factory=list)  # behind the ops' refusals
    refused: set[Operator] = field(default_factory=set)
    known: ConstantValues = field(default_factory=lambda: ConstantValues({}, _MOST_FOLDED_BYTES))
    _constants: dict[Tensor, Constant] = field(default_factory=dict)
    _constant_bytes: int = 0
    _ops: int = 0

    @cached_property
    def wide(self) -> WideIntegers:
        return WideIntegers(self.known)

    def type_of(self, tensor: Tensor) -> TensorType:
        is_weights = holds_codes(tensor) and not self.is_quantized
        return TensorType(tensor.shape) if is_weights else declared_type(tensor)

    def constant(self, tensor: Tensor, graph: Subgraph) -> Constant:
        if tensor not in self._constants:
            if tensor.sparsity is not None:
                self.request.check_size(tensor.layer, TensorType(tensor.shape))
            self._constants[tensor] = read_constant(tensor, graph.tensors)
            self.count_weights(4 * math.prod(tensor.shape))
        return self._constants[tensor]

    def count_weights(self, size: int) -> None:
        """Many tensors can share one buffer, and each may be widened or laid out anew."""
        self._constant_bytes += size
        if self._constant_bytes > self.request.limits.unpacked_bytes:
            raise past_limit("bytes of weights", self.request.limits.unpacked_bytes)

    def check_limits(self, made: Sequence[Op]) -> None:
        self._ops += sum(not isinstance(op, ops.Const) for op in made)
        if self._ops > self.request.limits.graph_ops:
            raise past_limit("ops", self.request.limits.graph_ops)
        for op in made:
            for value in op.results:
                self.request.check_size(op.layer, value.type)

    def invalid(self, subject: str, problem: object) -> TosaqError:
        resized = any(t.open_axes or not t.has_rank for t in self.selection.inputs.values())
        way_out = (
            "Check the inputs' shapes (option input_shapes), or export" if resized else "Export"
        )
        detail = f"{subject} is invalid: {problem}. {way_out} the model again."
        return TosaqError("invalid_model", detail)


class Scope:
    """One use of a subgraph, whose ops go before the op `before`."""

    def __init__(self, conversion: Conversion, graph: Subgraph, before: Op) -> None:
        self.conversion, self.graph, self.before = conversion, graph, before
        self.entries: dict[Tensor, Entry] = {}
        self._lost: set[Tensor] = set()
        self._emitted: dict[tuple[Constant, tuple[int, ...] | None], Value] = {}

    def entry(self, tensor: Tensor) -> Entry:
        if tensor in self._lost:
            raise AlreadyRefused
        if tensor in self.entries:
            return self.entries[tensor]
        if not tensor.is_variable:
            return self.conversion.constant(tensor, self.graph)
        if self.graph is not self.conversion.selection.main:
            raise Unsupported("it keeps state inside a loop or a branch")
        require(tensor.data is None, f"the state {tensor.layer!r} is a constant")
        type = self.conversion.type_of(tensor)
        self.conversion.request.check_size(tensor.layer, type)
        return Constant.of_type(tensor.layer, np.zeros(type.shape, np.float32), type)

    def value(self, entry: Entry, layer: str, order: tuple[int, ...] | None = None) -> Value:
        """With an `order` of axes, constants are weights, and may have a scale a channel."""
        if isinstance(entry, OpenSlice):
            raise KnownTooLate("it reads a slice whose size is known only at run time", entry.index)
        if isinstance(entry, Complex):
            raise InvalidOp("it reads a complex tensor as a real one")
        if isinstance(entry, tuple):
            raise InvalidOp("it reads a variable's handle as a tensor")
        b = Builder(self.conversion.graph, self.before, layer)
        if isinstance(entry, Value):
            return entry if order is None else b.transpose(entry, order)
        if (entry, order) not in self._emitted:
            laid_out = entry if order is None else entry.transposed(order)
            self._emitted[entry, order] = laid_out.emit(b, per_channel=order is not None)
        return self._emitted[entry, order]

    def convert(self, operators: Sequence[Operator]) -> None:
        """Notes what must be refused and goes on, so that the user hears of it all at once."""
        conversion = self.conversion
        for op in operators:
            try:
                with np.errstate(all="ignore"):
                    self._convert(op)
            except (Unsupported, AlreadyRefused) as error:
                if isinstance(error, Unsupported):
                    conversion.refusals.add(op.layer, op.name, str(error))
                    conversion.errors.append(error)
                conversion.refused.add(op)
                self._lost.update(op.outputs)
            except InvalidOp as error:
                raise conversion.invalid(f"{op.name} at {op.layer!r}", error) from None
            except (ArithmeticError, LookupError, ValueError) as error:
                problem = f"its operands do not fit together ({error})"
                raise conversion.invalid(f"{op.name} at {op.layer!r}", problem) from error

    def _convert(self, op: Operator) -> None:
        node = Node(self, op)
        found = self.conversion.converters[op.name](node)
        node.own_options.require_read()
        if isinstance(found, Value):
            operands = [x for t in op.reads if isinstance(x := self.entries.get(t), Value)]
            takes_bounds = op.name in ("MAXIMUM", "MINIMUM", "STRIDED_SLICE")
            dtype = node.output.dtype if node.output.dtype == "int64" else "int32"
            found = self.conversion.wide.settle(node.b, operands, found, dtype, takes_bounds)
        results = found if isinstance(found, list) else [found]
        require(len(results) == len(op.outputs), f"it has {len(op.outputs)} results")
        for tensor, result in zip(op.outputs, results, strict=True):
            self.entries[tensor] = node.stored_as(result, tensor)
        self.conversion.check_limits(node.b.made)
        self.conversion.counts[op.name] += 1


class Node:
    """One op of the file, as its converter sees it.

    A converter gives the plain meaning. Its results then get the types that the file declares.
    """

    def __init__(self, scope: Scope, op: Operator) -> None:
        self.scope, self.op, self.conversion = scope, op, scope.conversion
        self.b = Builder(self.conversion.graph, scope.before, op.layer)
        self.own_options = Options(op.options)

    def options(self, table: str) -> Any:
        """The options of that name in the schema, or their defaults."""
        kind = getattr(schema, f"{table}OptionsT")
        return self.own_options if isinstance(self.op.options, kind) else kind()

    @property
    def output(self) -> Tensor:
        require(self.op.outputs, "it has no result")
        return self.op.outputs[0]

    @property
    def result_type(self) -> TensorType:
        return self.conversion.type_of(self.output)

    def has(self, index: int) -> bool:
        return index < len(self.op.inputs) and self.op.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.op.inputs[index] if self.has(index) else None
        if tensor is None:
            raise InvalidOp(f"it lacks operand {index}")
        return tensor

    def entry(self, index: int) -> Entry:
        return self.scope.entry(self.tensor(index))

    def entries(self, start: int = 0) -> list[Entry]:
        return [self.entry(index) for index in range(start, len(self.op.inputs))]

    def value(self, entry: Entry) -> Value:
        return self.scope.value(entry, self.op.layer)

    def input(self, index: int) -> Value:
        return self.value(self._widened(self.entry(index)))

    def inputs(self, count: int | None = None) -> list[Value]:
        require(count in (None, len(self.op.inputs)), f"it has {len(self.op.inputs)} operands")
        return [self.input(index) for index in range(len(self.op.inputs))]

    def weights(self, index: int, *order: int) -> Value:
        """With the file's axes in that `order`."""
        entry = self.entry(index)
        if (
            isinstance(entry, Value)
            and entry.type.quant
            and (real := self.known(index)) is not None
        ):
            entry = Constant.of_type(entry.name, real, entry.type)
        if isinstance(entry, Constant) and self.output.dtype in FLOATS:
            entry = entry.as_hybrid_weights
        return self.scope.value(self._widened(entry), self.op.layer, order)

    def _widened(self, entry: Entry) -> Entry:
        in_float = not self.conversion.is_quantized or self.output.dtype in FLOATS
        is_raw = self.output.dtype == "uint8" and not holds_codes(self.output)
        return entry.widened if isinstance(entry, Constant) and in_float and not is_raw else entry

    def known(self, index: int) -> Array | None:
        """The operand's real values, if constants and shapes settle them."""
        entry = self.entry(index)
        if isinstance(entry, Constant):
            return entry.widened.data
        return self.conversion.known.of(self.value(entry))

    def array(self, index: int, problem: str = RUN_TIME_SHAPE) -> Array:
        found = self.known(index)
        if found is None:
            raise KnownTooLate(problem, self.entry(index))
        return found

    def integers(self, index: int) -> tuple[int, ...]:
        found = self.array(index)
        require(found.dtype.kind == "i" and found.size < 1 << 16, f"operand {index} is no index")
        return ints(found.ravel())

    def integer(self, index: int) -> int:
        found = self.integers(index)
        require(len(found) == 1, f"operand {index} is not one number")
        return found[0]

    def check_size(self, *shape: int) -> None:
        """Before anything is made in a shape that the file dictates."""
        require(min(shape, default=0) >= 0, f"the shape {list(shape)} is negative")
        self.conversion.request.check_size(self.op.layer, TensorType(shape))

    def call(self, graph: Subgraph, b: Builder, args: Sequence[Entry]) -> tuple[Scope, list[Entry]]:
        """Converts a subgraph where `b` inserts, and gives its outputs."""
        require(len(args) == len(graph.inputs), "its subgraph takes other operands")
        scope = Scope(self.conversion, graph, b.before)
        inner = Node(scope, self.op)
        scope.entries = {t: inner.stored_as(a, t) for t, a in zip(graph.inputs, args, strict=True)}
        scope.convert(self.conversion.selection.ops[graph])
        if not self.conversion.refused.isdisjoint(self.conversion.selection.ops[graph]):
            raise AlreadyRefused
        return scope, [scope.entry(tensor) for tensor in graph.outputs]

    def stored_as(self, entry: Entry, tensor: Tensor) -> Entry:
        is_complex = isinstance(entry, Complex)
        require(is_complex == (tensor.dtype == COMPLEX), "it mixes complex tensors with others")
        if is_complex:
            return entry
        is_handle = tensor.dtype == "resource"
        require(isinstance(entry, tuple) == is_handle, "it mixes tensors with variables' handles")
        if isinstance(entry, OpenSlice | tuple):
            return entry
        if isinstance(entry, Constant):
            is_real = tensor.dtype in FLOATS or holds_codes(tensor) or tensor.dtype == "uint8"
            holds_reals = entry.scales is not None or entry.data.dtype.kind == "f"
            require(is_real == holds_reals, f"{tensor.layer!r} cannot hold {entry.data.dtype}")
            if tensor.dtype in FLOATS:
                return entry.widened
            is_new = holds_codes(tensor) and entry.scales is None
            return quantize_constant(entry.data, tensor) if is_new else entry
        return self.stored(entry, tensor)

    def stored(self, value: Value, tensor: Tensor) -> Value:
        type = self.conversion.type_of(tensor)
        if value.type.is_real and tensor.quantization and type.dtype == "int32":
            type = TensorType(tensor.shape)  # 32-bit codes, which are as good as reals
        found, declared = value.type.real.dtype, type.real.dtype
        require(found == declared, f"{tensor.layer!r} would hold {found}, not {tensor.dtype}")
        return self.retyped(value, type)

    def retyped(self, value: Value, like: TensorType) -> Value:
        if value.type == like.with_shape(value.shape) or self._adopts(value, like):
            return value
        return self.b.emit(ops.Requantize(), value, like=like)

    def _adopts(self, value: Value, like: TensorType) -> bool:
        """Gives the type to the op that computed a new float value, and to the moves after it."""
        op = value.op
        if value.type.quant or isinstance(op, ops.Const | ops.ControlFlow) or op not in self.b.made:
            return False
        if isinstance(op, ops.Movement) and len(op.passed_on) == 1:
            (moved,) = op.passed_on
            if len(moved.uses) > 1 or not self._adopts(moved, like):
                return False
        value.type = like.with_shape(value.shape)
        return True
