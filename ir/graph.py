"""SSA values, ops with regions, and the graph that holds them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, dataclass_transform

from ir.errors import Unsupported
from ir.limits import Limits
from ir.types import Array, Bounds, Order, Shape, TensorType


class Value:
    """A result of an op, or an argument of a region (`op` is then None)."""

    __slots__ = ("name", "op", "type", "uses")

    def __init__(self, name: str, type: TensorType, op: "Op | None" = None) -> None:
        self.name, self.type, self.op = name, type, op
        self.uses: dict[Op, int] = {}

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def sole_user(self) -> "Op | None":
        return next(iter(self.uses)) if len(self.uses) == 1 else None

    def replace_with(self, other: "Value") -> None:
        for user in list(self.uses):
            user.set_operands([other if value is self else value for value in user.operands])

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class Op:
    """A subclass's annotated fields are its attributes. A `Builder` gives it the rest.

    `infer` and `evaluate` speak of real numbers: quantized types only say how those are stored.
    """

    mnemonic: ClassVar[str]
    _fields: ClassVar[tuple[tuple[str, Any], ...]] = ()

    # Traits: these, and the four members from `passed_on`, tell the quantizer how an op treats
    # scales and channels. The defaults promise nothing, which is always safe.
    joins_channels: ClassVar[bool] = False  # op(s a, s b) = s op(a, b), for any s > 0 a channel
    magnifies_small_values: ClassVar[bool] = False  # so those matter as much as the large ones
    gives_whole_numbers: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)
        cls._fields = tuple((f.name, f.default) for f in dataclasses.fields(cls))  # type: ignore[arg-type]
        cls.mnemonic = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    def __post_init__(self) -> None:
        self.operands: Sequence[Value] = ()
        self.results: list[Value] = []
        self.regions: list[Region] = []
        self.layer = ""
        self.parent: Region | None = None
        self.previous: Op | None = None
        self.next: Op | None = None

    @property
    def name(self) -> str:
        return self.mnemonic

    @property
    def result(self) -> Value:
        return self.results[0]

    def attributes(self) -> dict[str, Any]:
        """Those that differ from their defaults, for printing and comparing."""
        return {k: v for k, default in self._fields if (v := getattr(self, k)) != default}

    def infer(self, *operands: TensorType) -> TensorType | None:
        """The one result's type, or None where the op's maker declares it. Raises InvalidOp."""
        return None

    def evaluate(self, *operands: Array) -> Array:
        raise Unsupported(f"{self.name} has no evaluation")

    @property
    def passed_on(self) -> Sequence[Value]:
        """The operands whose own numbers make up the result, so that it can keep their scale."""
        return ()

    @property
    def accumulates(self) -> bool:
        """Whether it sums products, which takes int48 once an operand is int16."""
        return False

    @property
    def bounds(self) -> Bounds | None:
        """What it clamps its result to. A clamp other than at zero does not scale with the data."""
        return None

    def channel_sources(self) -> Array | None:
        """For each channel of the result, the one channel of the first operand that makes it.

        A positive factor on that channel then comes out on this one, but for `bounds`. -1 marks a
        channel of zeros. None where channels mix, or where a factor would change the meaning.
        """
        return None

    def transposed(self, order: Order) -> "Op | None":
        """The op g with g(T x, T y) = T op(x, y), where T transposes by `order`.

        None where the op needs the layout that it has. A gather's indices are not transposed.
        """
        return None

    def detached(self, **changes: Any) -> "Op":
        """An op of the same kind and attributes, in no graph."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def set_operands(self, operands: Iterable[Value]) -> None:
        old, self.operands = self.operands, tuple(operands)
        for value in self.operands:
            value.uses[self] = value.uses.get(self, 0) + 1
        for value in old:
            value.uses[self] -= 1
            if not value.uses[self]:
                del value.uses[self]

    def set_operand(self, index: int, value: Value) -> None:
        self.set_operands(value if i == index else v for i, v in enumerate(self.operands))

    def erase(self) -> None:
        for inner in [op for region in self.regions for op in region.walk()]:
            inner.set_operands(())
            inner.parent = None
        self.set_operands(())
        assert self.parent is not None
        self.parent.remove(self)

    def __repr__(self) -> str:
        return f"<{self.name} {self.results} at {self.layer!r}>"


class Yield(Op):
    """Ends every region; its operands are the region's outputs."""


class GenericOp(Op):
    """An op known by name alone: a source op before conversion, or one of TOSA or SCF after."""

    kind: str
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.kind

    def attributes(self) -> dict[str, Any]:
        return self.attrs

    def detached(self, **changes: Any) -> Op:
        return super().detached(**{"attrs": dict(self.attrs)} | changes)


class Region:
    """Arguments and a list of ops, which may also read the values of enclosing regions."""

    def __init__(self, args: Iterable[Value] = ()) -> None:
        self.args = list(args)
        self.owner: Op | None = None
        self.end = Yield()
        self.end.parent = self
        self.first: Op = self.end

    @property
    def outputs(self) -> Sequence[Value]:
        return self.end.operands

    @property
    def ops(self) -> list[Op]:
        """A snapshot, without the final yield."""
        found, op = [], self.first
        while op.next is not None:
            found.append(op)
            op = op.next
        return found

    def walk(self) -> Iterator[Op]:
        """Every op in order, each before those nested in it, yields included."""
        for op in [*self.ops, self.end]:
            yield op
            for region in op.regions:
                yield from region.walk()

    def captures(self) -> list[Value]:
        """The values from outside that it reads."""
        ops = list(self.walk())
        inside = {*self.args, *(v for op in ops for v in op.results)}
        inside.update(v for op in ops for region in op.regions for v in region.args)
        return list(dict.fromkeys(v for op in ops for v in op.operands if v not in inside))

    def insert(self, op: Op, before: Op) -> None:
        op.parent, op.previous, op.next = self, before.previous, before
        if before.previous is None:
            self.first = op
        else:
            before.previous.next = op
        before.previous = op

    def remove(self, op: Op) -> None:
        assert op.next is not None
        op.next.previous = op.previous
        if op.previous is None:
            self.first = op.next
        else:
            op.previous.next = op.next
        op.parent = op.previous = op.next = None


@dataclass(frozen=True, eq=False)
class State:
    """An input that takes the last call's output, and real `initial` values in the first call."""

    input: str
    output: str
    initial: Array


class Provenance:
    """Where a graph's source ops are in their file. An importer has its own subclass."""


@dataclass(eq=False)
class Graph:
    """`input_names` and `output_names` are the user's, for the body's arguments and outputs.

    A graph of kind `tf1` may have cycles for as long as it holds source ops. `functions`,
    `metadata` and `provenance` hold what is left of the source format, and are empty after the
    input clean-up.
    """

    kind: Literal["tf1", "function"] = "function"
    body: Region = field(default_factory=Region)
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    functions: dict[str, Region] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    merged_layers: dict[str, str] = field(default_factory=dict)  # layer -> the one that took it in
    provenance: Provenance | None = None
    name_counts: dict[str, int] = field(default_factory=dict)
    loop_steps: int = Limits.loop_steps  # the most that an evaluation may take

    def walk(self) -> Iterator[Op]:
        for region in (self.body, *self.functions.values()):
            yield from region.walk()

    def values(self) -> Iterator[Value]:
        yield from self.body.args
        for op in self.body.walk():
            yield from op.results
            for region in op.regions:
                yield from region.args

    def count_ops(self) -> int:
        return sum(not isinstance(op, Yield) for op in self.walk())

    def fresh_name(self, hint: str) -> str:
        """A new, short name that is safe in MLIR, from any text."""
        tail = ".".join(hint.partition(";")[0].split("/")[-2:])[-48:]
        name = stem = re.sub(r"[^A-Za-z0-9_.]+", "_", tail).lstrip("0123456789._") or "v"
        while name in self.name_counts:
            self.name_counts[stem] += 1
            name = f"{stem}_{self.name_counts[stem]}"
        self.name_counts[name] = 0
        return name

    def add_input(self, name: str, type: TensorType) -> Value:
        self.input_names.append(name)
        self.body.args.append(Value(self.fresh_name(name), type))
        return self.body.args[-1]

    def add_output(self, name: str, value: Value) -> None:
        self.output_names.append(name)
        self.body.end.set_operands([*self.body.outputs, value])

    def clone(self) -> "Graph":
        """A copy with the same value names, which shares only constants' data."""
        shallow = {k: v.copy() for k, v in vars(self).items() if isinstance(v, list | dict)}
        copy = dataclasses.replace(self, body=_clone_closed(self.body), **shallow)  # type: ignore[arg-type]
        copy.functions = {name: _clone_closed(body) for name, body in self.functions.items()}
        return copy

    def restore(self, saved: "Graph") -> None:
        vars(self).update(vars(saved))


def _clone_closed(source: Region) -> Region:
    twins: dict[Value, Value] = {}
    pairs: list[tuple[Op, Op]] = []

    def twin(value: Value, op: Op | None = None) -> Value:
        return twins.setdefault(value, Value(value.name, value.type, op))

    def copy(region: Region) -> Region:
        new = Region(map(twin, region.args))
        for op in region.ops:
            clone = op.detached()
            clone.layer, clone.results = op.layer, [twin(v, clone) for v in op.results]
            clone.regions = [copy(inner) for inner in op.regions]
            for inner in clone.regions:
                inner.owner = clone
            new.insert(clone, new.end)
            pairs.append((op, clone))
        pairs.append((region.end, new.end))
        return new

    result = copy(source)
    for op, clone in pairs:  # last, since a TF1 graph reads values before it defines them
        clone.set_operands(twins[v] for v in op.operands)
    return result
