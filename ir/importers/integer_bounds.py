"""Finds the 64-bit arithmetic that can outgrow int32, the widest integer of a graph.

Nothing bounds an integer input, and samples seldom hold the largest id. So inputs are taken to be
as large as ordinary ids and sizes get. A result that could then pass int32 is harmless only as an
index, since the source model would have failed on it too.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ir import ops
from ir.evaluator import ConstantValues
from ir.graph import Graph, Op, Value
from ir.rewrite import producer
from ir.types import Bounds

# What goes into a hash may be any id of a large catalogue. Other integers are sizes, places and
# masks, of which a product of two still fits.
_LARGEST_HASHED, _LARGEST_OTHER = 2**24, 2**15
_HASHING = ops.Div | ops.Bitwise | ops.ShiftRight
_GROWING = ops.Arithmetic | ops.ShiftLeft | ops.ReduceSum | ops.ReduceProduct | ops.Negate
_TURNS = 3  # of a loop or a stream: enough to tell a rolling product from a sum


@dataclass(frozen=True)
class _Range:
    low: float
    high: float
    outgrown_at: Op | None = None

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


def outgrowing_ops(graph: Graph, wide: Collection[str]) -> Iterator[Op]:
    """Among the makers of the `wide` values, those whose excess some other op would read."""
    constants = ConstantValues()
    for largest, readers in ((_LARGEST_HASHED, _HASHING), (_LARGEST_OTHER, Op)):
        ranges = _Ranges(graph, wide, constants, largest)
        for op in graph.body.walk():
            if isinstance(op, readers) and not isinstance(op, _GROWING | ops.Movement):
                read = op.operands[:1] if isinstance(op, ops.Select) else op.operands
                yield from filter(None, (ranges.of(value).outgrown_at for value in read))


class _Ranges:
    def __init__(
        self, graph: Graph, wide: Collection[str], constants: ConstantValues, largest: int
    ) -> None:
        self._wide, self._constants, self._unknown = wide, constants, _Range(-largest, largest)
        self._found: dict[Value, _Range] = {}
        loops = [op for op in graph.body.walk() if isinstance(op, ops.ControlFlow)]
        carried = [stages for op in loops for stages in op.carried()]
        for state in graph.states:
            taken = graph.body.args[graph.input_names.index(state.input)]
            carried.append((taken, graph.body.outputs[graph.output_names.index(state.output)]))
        for _ in range(_TURNS if carried else 1):
            for op in graph.body.walk():
                if len(op.results) == 1 and not op.regions and op.result.type.real.dtype == "int32":
                    self._found[op.result] = self._result_of(op)
            for stages in carried:
                either = _either([self.of(value) for value in stages])
                self._found |= {v: either for v in stages if v.op is None or v.op.regions}

    def of(self, value: Value) -> _Range:
        return _Range(0, 1) if value.type.dtype == "bool" else self._found.get(value, self._unknown)

    def _result_of(self, op: Op) -> _Range:
        if (known := self._constants.of(op.result)) is not None:
            return _Range(float(known.min(initial=0)), float(known.max(initial=0)))
        if division := _remainder_of(op):
            return _Range(-self.of(division.rhs).peak, self.of(division.rhs).peak)
        if division := _multiple_of(op):
            return self.of(division.lhs)
        operands = _either([self.of(value) for value in op.passed_on or op.operands])
        low, high = self._bounds(op) or (operands.low, operands.high)
        is_outgrown = op.result.name in self._wide and not -(2**31) <= low <= high < 2**31
        first = operands.outgrown_at or (op if is_outgrown and isinstance(op, _GROWING) else None)
        return _Range(max(low, -(2.0**64)), min(high, 2.0**64), first)

    def _bounds(self, op: Op) -> Bounds | None:
        """None where the result stays within its operands' range."""
        x, y = self.of(op.operands[0]), self.of(op.operands[-1])
        count = op.operands[0].type.size // max(op.result.type.size, 1)
        match op:
            case ops.Add():
                return x.low + y.low, x.high + y.high
            case ops.Sub():
                return x.low - y.high, x.high - y.low
            case ops.Mul():
                products = [a * b for a in (x.low, x.high) for b in (y.low, y.high)]
                return min(products), max(products)
            case ops.ShiftLeft():
                return -x.peak * 2 ** min(y.high, 64), x.peak * 2 ** min(y.high, 64)
            case ops.ReduceSum():
                return x.low * count, x.high * count
            case ops.ReduceProduct():
                most = 2 ** min(math.log2(max(x.peak, 1)) * count, 64)
                return -most, most
            case ops.Maximum() | ops.Minimum():
                choose = max if isinstance(op, ops.Maximum) else min
                return choose(x.low, y.low), choose(x.high, y.high)
            case ops.Clamp():
                return max(x.low, op.low), min(x.high, op.high)
            case ops.And() if max(x.low, y.low) >= 0:
                return 0, min(each.high for each in (x, y) if each.low >= 0)
            case ops.ArgReduction():
                return 0, count
            case ops.Div() | ops.Negate() | ops.Abs():
                return -x.peak, x.peak
        return None


def _either(ranges: Sequence[_Range]) -> _Range:
    outgrown_at = next(filter(None, (each.outgrown_at for each in ranges)), None)
    return _Range(min(r.low for r in ranges), max(r.high for r in ranges), outgrown_at)


def _multiple_of(op: Op | None) -> ops.Div | None:
    """The division of which op is the quotient times the divisor, floored or not."""
    if not isinstance(op, ops.Mul):
        return None
    floored = producer(op.lhs, ops.Select)
    division = producer(floored.operands[2] if floored else op.lhs, ops.Div)
    return division if division and division.rhs is op.rhs else None


def _remainder_of(op: Op) -> ops.Div | None:
    division = _multiple_of(op.rhs.op) if isinstance(op, ops.Sub) else None
    return division if division and division.lhs is op.operands[0] else None
