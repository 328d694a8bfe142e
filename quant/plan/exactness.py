"""Which floats are whole numbers, and which ops turn a small error into another answer."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from ir import ops
from ir.graph import Graph, Op, Value
from ir.types import Array

_KEEP_WHOLE = ops.Arithmetic | ops.Abs | ops.Negate | ops.Clamp | ops.Requantize | ops.ReduceSum


def is_whole(x: Array) -> bool:
    """A look at the first few spares nearly every tensor of reals the pass over all of it."""
    return all(np.array_equal(part, np.rint(part)) for part in (x.flat[:64], x))


def makes_integers(op: Op) -> bool:
    """Whether it casts reals to an integer type, as before a lookup."""
    is_cast = isinstance(op, ops.Cast) and np.dtype(op.dtype).kind in "iu"
    return is_cast and op.operands[0].type.is_real


def rounds(op: Op) -> bool:
    """Whether it has a step at, or halfway to, every whole number."""
    return makes_integers(op) or (op.gives_whole_numbers and not isinstance(op, ops.Sign))


def compared_constant(op: Op) -> Value | None:
    """What a comparison holds computed reals against."""
    if not (isinstance(op, ops.Comparison) and op.lhs.type.is_real):
        return None
    stored = [value for value in op.operands if isinstance(value.op, ops.Const)]
    return stored[0] if len(stored) == 1 else None


def compares_with_nonzero(op: Op) -> bool:
    constant = compared_constant(op)
    return constant is not None and bool(np.asarray(ops.constant(constant)).any())


def jumps(op: Op) -> bool:
    """Whether a formula with it is likely to have a step. ELU and its like only bend at zero."""
    if isinstance(op, ops.Chain):
        return any(map(jumps, op.regions[0].ops))
    is_step = op.gives_whole_numbers or isinstance(op, ops.Equal | ops.Cast)
    return is_step or compares_with_nonzero(op)


def decides(op: Op) -> bool:
    """Whether the least error in the reals that it reads can give another answer."""
    if isinstance(op, ops.Cast) and op.dtype == "float32":
        return False
    return (jumps(op) or isinstance(op, ops.Comparison)) and op.operands[0].type.is_real


def _whole_if(op: Op) -> Sequence[Value] | None:
    """The operands that make its result whole if they are. None where nothing does."""
    if isinstance(op, ops.Const):
        return () if not op.result.type.quant and is_whole(op.data) else None
    if op.gives_whole_numbers or (isinstance(op, ops.Cast) and not op.operands[0].type.is_real):
        return ()
    own = [*(op.bounds or ()), *([op.fill] if isinstance(op, ops.Pad) else [])]
    if any(math.isfinite(number) and number % 1 for number in own):
        return None
    return op.operands if isinstance(op, _KEEP_WHOLE | ops.Cast) else op.passed_on or None


class Lineage:
    """Follows reals through the ops that keep whole numbers whole: moves, sums and products."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sources: dict[Value, Sequence[Value]] = {}
        for op in graph.walk():
            if isinstance(op, ops.ControlFlow):
                own = {*op.results, *(arg for region in op.regions for arg in region.args)}
                self._sources |= {v: stages for stages in op.carried() for v in stages if v in own}
            elif isinstance(op, ops.Chain):
                (body,) = op.regions
                self._sources |= {body.args[0]: op.operands, op.result: body.outputs}
            elif op.results and op.result.type.is_real and (found := _whole_if(op)) is not None:
                self._sources[op.result] = found

    def behind(self, reader: Callable[[Op], bool]) -> set[Value]:
        """The values that such ops read, and those that these are made of."""
        pending = [value for op in self._graph.walk() if reader(op) for value in op.operands]
        return closure(pending, self._made_of)

    def _made_of(self, value: Value) -> Sequence[Value]:
        """A quotient is not whole, but is exact only if what it divides is."""
        return value.op.operands if isinstance(value.op, ops.Div) else self._sources.get(value, ())

    def whole(self, inputs: Collection[Value]) -> set[Value]:
        """The values that are whole whenever those inputs are."""
        given = {*inputs, *filter(_has_whole_codes, self._graph.values())}
        found, count = given | self._sources.keys(), -1
        while count != len(found):  # a loop's state counts as whole until its body shows otherwise
            count = len(found)
            for value, sources in self._sources.items():
                if value not in given and not found.issuperset(sources):
                    found.discard(value)
        return found


def values_to_round(graph: Graph) -> set[Value]:
    return Lineage(graph).behind(rounds) if any(map(rounds, graph.walk())) else set()


def _has_whole_codes(value: Value) -> bool:
    return value.type.quant is not None and value.type.quant.scales == (1.0,)


def closure(first: Iterable[Value], following: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found: set[Value] = set()
    pending = list(first)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += following(value)
    return found


def moved_from(value: Value) -> Sequence[Value]:
    return value.op.passed_on if isinstance(value.op, ops.Movement) else ()


def largest_id(cast: Op) -> int:
    """The last row of the tables, or the last class of the one-hots, that its integers choose."""

    def derived(value: Value) -> list[Value]:
        results = (result for op in value.uses for result in op.results)
        return [result for result in results if result.type.dtype == "int32"]

    ends = [0]
    for value in closure([cast.result], derived):
        for op in value.uses:
            if isinstance(op, ops.Gather) and op.operands[1] is value:
                ends.append(op.operands[0].shape[op.axis] - 1)
            elif isinstance(op, ops.Equal):
                ends += [int(x.max()) for x in map(ops.constant, op.operands) if x is not None]
    return max(ends)
