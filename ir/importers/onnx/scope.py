"""Walks a body's operators, and keeps what each of the file's names stands for."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import onnx

from ir import ops
from ir.builder import Builder
from ir.errors import InvalidOp, Unsupported
from ir.evaluator import ConstantValues
from ir.graph import Graph, Op, Value
from ir.importers.constants import Constant
from ir.importers.onnx.file import Body, Operator, text
from ir.importers.onnx.selection import Selection
from ir.importers.onnx.tensors import Entry, Tensor, held_dtype
from ir.importers.request import ImportRequest
from ir.importers.wide_integers import WIDE_TYPES, WideIntegers
from ir.limits import past_limit
from ir.ops.base import require
from ir.types import Array, TensorType

_MOST_FOLDED_BYTES = 1 << 24
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a converter raises on operands and attributes that no runtime would take either."""


@dataclass(frozen=True)
class Problem:
    layer: str
    kind: str
    error: Exception


class Refused(Exception):
    """Sound operators that cannot be converted. `operators` are those of the outermost body."""

    def __init__(
        self, problems: Sequence[Problem] = (), operators: Sequence[Operator] = ()
    ) -> None:
        self.problems, self.operators = problems, operators


class Invalid(Exception):
    """An operator whose operands or attributes do not fit. The message names it."""


@dataclass(eq=False)
class Conversion:
    """What all the bodies of one import share."""

    selection: Selection
    graph: Graph
    request: ImportRequest
    convert: Callable[["Scope", Operator], Sequence[Entry]]
    counts: Counter[str] = field(default_factory=Counter)
    known: ConstantValues = field(default_factory=lambda: ConstantValues({}, _MOST_FOLDED_BYTES))
    has_drafts: bool = False  # regions that were given up, whose ops still count as users
    _weights: dict[tuple[Body | Operator | None, str], Tensor] = field(default_factory=dict)
    _weight_bytes: int = 0
    _ops: int = 0

    @cached_property
    def wide(self) -> WideIntegers:
        return WideIntegers(self.known)

    def stored(self, owner: Body | Operator | None, name: str, proto: onnx.TensorProto) -> Tensor:
        """Read once for its owner, however often that is inlined."""
        if owner is None or (owner, name) not in self._weights:
            dtype = held_dtype(proto.data_type)
            self.request.check_size(name, TensorType(tuple(proto.dims)))
            self.count_weights(4 * math.prod(proto.dims))
            data = self.selection.weights.read(proto)
            self._weights[owner, name] = Tensor(Constant(name, data), dtype)
        return self._weights[owner, name]

    def count_weights(self, size: int) -> None:
        """Many tensors can name one stretch of external data, and each layer lays its own out."""
        self._weight_bytes += size
        if self._weight_bytes > self.request.limits.unpacked_bytes:
            raise past_limit("bytes of weights", self.request.limits.unpacked_bytes)

    def count_ops(self, count: int) -> None:
        self._ops += count
        if self._ops > self.request.limits.graph_ops:
            raise past_limit("ops", self.request.limits.graph_ops)

    def check_limits(self, made: Sequence[Op]) -> None:
        self.count_ops(max(sum(not isinstance(op, ops.Const) for op in made), 1))
        for op in made:
            for value in op.results:
                self.request.check_size(op.layer, value.type)


@dataclass(eq=False)
class Scope:
    """One use of a body, whose ops go before the op `before`.

    Inside a function, `attributes` are those of its call, and `caller` is that call's layer.
    """

    conversion: Conversion
    body: Body
    before: Op
    opset: int
    outer: "Scope | None" = None
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    caller: str = ""
    is_standard: bool = False  # the standard's own definition of an op, whose names are not users'
    entries: dict[str, Entry | None] = field(default_factory=dict)
    emitted: dict[Constant, Value] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)

    def nested(self, body: Body, b: Builder) -> "Scope":
        """For a branch or a loop's body, which may read this scope's tensors."""
        emitted = self.emitted if b.before is self.before else {}
        return replace(
            self, body=body, before=b.before, outer=self, entries={}, emitted=emitted, lost=set()
        )

    def layer_of(self, op: Operator) -> str:
        if self.is_standard:
            return self.caller
        return f"{self.caller}/{op.layer.lstrip('/')}" if self.caller else op.layer

    def attributes_of(self, op: Operator) -> dict[str, onnx.AttributeProto]:
        found = {
            text(own.name): self.attributes.get(own.ref_attr_name) if own.ref_attr_name else own
            for own in op.proto.attribute
        }
        return {name: each for name, each in found.items() if each is not None}

    def entry(self, name: str) -> Entry | None:
        """None for an operand that is left out."""
        if name in self.lost:
            raise Refused
        if name in self.entries or not name:
            return self.entries.get(name)
        if name in self.body.weights:
            return self.conversion.stored(self.body, name, self.body.weights[name])
        if maker := self.body.makers.get(name):
            index = maker.outputs.index(name)
            raise Unsupported(f"it needs result {index} of a {maker.kind}, which has no TOSA form")
        if self.outer is None:
            raise InvalidOp(f"the tensor {name!r} has no source")
        return self.outer.entry(name)

    def call(self, args: Sequence[Entry | None]) -> list[Entry]:
        """Converts the whole body, and gives its outputs."""
        require(len(args) == len(self.body.inputs), "its body takes other operands")
        self.entries.update(zip(self.body.inputs, args, strict=True))
        self.convert(self.body.steps)
        found = [entry for name in self.body.outputs if (entry := self.entry(name)) is not None]
        require(len(found) == len(self.body.outputs), "its body leaves a result out")
        self.conversion.selection.accepted.add(self.body)
        return found

    def convert(self, operators: Sequence[Operator]) -> None:
        """Goes on after a refusal, so that the user hears of them all at once."""
        problems: list[Problem] = []
        refused = []
        given = set(self.entries)  # a tensor that the graph is cut at may have a sibling in use
        for op in operators:
            layer = self.layer_of(op)
            try:
                with np.errstate(all="ignore"):
                    results = self.conversion.convert(self, op)
            except (Unsupported, Refused) as error:
                own = [Problem(layer, op.kind, error)]
                found = error.problems if isinstance(error, Refused) else own
                problems += found
                refused += [op] if found else []
                self.lost.update(name for name in op.outputs if name)
            except InvalidOp as error:
                raise Invalid(f"{op.kind} at {layer!r} is invalid: {error}") from None
            except _MALFORMED as error:
                problem = f"its operands or attributes do not fit together ({error})"
                raise Invalid(f"{op.kind} at {layer!r} is invalid: {problem}") from error
            else:
                pairs = zip(op.outputs, results, strict=False)
                self.entries.update((k, x) for k, x in pairs if k and k not in given)
                if not self.is_standard:
                    self.conversion.counts[op.kind] += 1
        if self.lost:
            raise Refused(problems, refused)

    def stored(self, b: Builder, tensor: Tensor) -> Value:
        """As it is held, so that codes which are only moved stay the reals that they stand for."""
        if tensor.is_unrounded:
            raise Unsupported("it reads the codes of a tensor that is quantized at run time")
        held = tensor.held
        if isinstance(held, Value):
            return held if held.type.is_real or tensor.dtype == "bool" else b.cast(held, "int32")
        if held not in self.emitted:
            is_wide = held.data.dtype.name in WIDE_TYPES
            self.emitted[held] = (
                self.conversion.wide.constant(b, held.data) if is_wide else held.emit(b)
            )
        return self.emitted[held]

    def value(self, b: Builder, tensor: Tensor) -> Value:
        """The tensor's own numbers: reals, truth values or int32."""
        if tensor.grid is None:
            return self.stored(b, tensor)
        return b.cast(self.codes(b, tensor), "int32")

    def codes(self, b: Builder, tensor: Tensor) -> Value:
        """A tensor's integers, as reals."""
        x = self.stored(b, tensor)
        if tensor.grid is None:
            return b.cast(x, "float32")
        if tensor.grid == (1, 0):
            return dequantized(b, x)
        scale, zero = tensor.grid
        return b.emit(ops.Round(), b.add(b.mul(x, 1 / scale), zero))

    def known(self, b: Builder, tensor: Tensor) -> Array | None:
        """Its numbers, if constants and shapes settle them."""
        if isinstance(tensor.held, Constant):
            return tensor.held.widened.data
        return self.conversion.wide.numbers(self.value(b, tensor))


def dequantized(b: Builder, x: Value) -> Value:
    """Without a quantized type, which a pool or a loop would go on rounding to."""
    return b.emit(ops.Requantize(), x) if x.type.quant else x
