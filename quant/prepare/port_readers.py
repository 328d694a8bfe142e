"""The ops that need more of a wide port than its standardized channels hold, and so read its codes.

`codes` is the port, and `x` is the value that the model reads. For a port of integers they differ
by a cast.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Op, Value
from ir.ops.affine import MOST_INT32_CODE
from ir.types import Array, Bounds
from quant.plan.exactness import compared_constant, rounds
from quant.prepare.matching import scalar_constant

Move = ops.Reshape | ops.Transpose | ops.Slice

_MOST_SENTINELS = 4  # distinct numbers beyond a threshold; more are data
_OCTAVES = 5  # of one segment: at its low end, a table of int16 codes is within 1% of the log
_LEAST_SPAN = 256  # from the least number to the largest; one table serves a narrower range
_HEADROOM = 4  # such numbers have long tails


def moves_after(x: Value) -> Iterator[tuple[Value, list[Op]]]:
    """x and what is moved from it, each with the ops that lead there."""
    yield x, []
    for op in x.uses:
        if isinstance(op, Move):
            yield from ((value, [op, *moves]) for value, moves in moves_after(op.result))


def replay(moves: Iterable[Op], codes: Value, b: Builder) -> Value:
    return functools.reduce(lambda value, op: b.emit(op.detached(), value), moves, codes)


def _narrowed(op: ops.ChannelAffine, codes: Value, b: Builder) -> Value:
    """The op needs an axis, which one element of a port may have lost."""
    return b.reshape(b.emit(op, b.reshape(codes, codes.shape or (1,))), codes.shape)


def moved_by(moves: Iterable[Op], x: Array) -> Array:
    return functools.reduce(lambda array, op: op.evaluate(array), moves, x)


@dataclass(frozen=True)
class Comparison:
    """Of moved(x) with one number."""

    op: Op
    moves: Sequence[Op]
    number: float

    @property
    def _reads_x_first(self) -> bool:
        return self.op.operands[1] is compared_constant(self.op)

    def sentinels(self, samples: Iterable[Array]) -> set[float]:
        """What is tested for equality, or the few numbers that lie on one side of a threshold."""
        if isinstance(self.op, ops.Equal):
            return {self.number}
        sides: list[set[float]] = [set(), set()]
        for x in (moved_by(self.moves, each) for each in samples):
            operands = x, np.array(self.number)
            holds = self.op.evaluate(*(operands if self._reads_x_first else operands[::-1]))
            for side, values in zip(sides, (x[holds], x[~holds]), strict=True):
                if len(side) <= _MOST_SENTINELS:
                    side.update(np.unique(values)[: _MOST_SENTINELS + 1].tolist())
        fewer, more = sorted(sides, key=len)
        return fewer if len(fewer) <= _MOST_SENTINELS < len(more) else set()

    def build(self, b: Builder, codes: Value, step: float) -> Value:
        """The same comparison, of the sign of the steps from the number's code."""
        code = round(np.clip(self.number / step, -MOST_INT32_CODE + 1, MOST_INT32_CODE - 1))
        signs = ops.ChannelAffine((1 / step,), (-code,), clamp=(-1, 1))
        sign = replay(self.moves, b.emit(signs, codes), b)
        if isinstance(self.op, ops.Equal):
            if abs(code) == MOST_INT32_CODE - 1:  # the number saturates, and no data gets that far
                return b.greater(sign, -0.5) if code > 0 else b.greater(0.5, sign)
            return b.emit(ops.And(), b.greater(sign, -0.5), b.greater(0.5, sign))
        edge = 0.5 if isinstance(self.op, ops.Greater) else -0.5
        return b.greater(sign, edge) if self._reads_x_first else b.greater(-edge, sign)


def comparisons_of(x: Value) -> Iterator[Comparison]:
    for value, moves in moves_after(x):
        for op in value.uses:
            constant = compared_constant(op)
            number = scalar_constant(constant) if constant else None
            if number is not None and op.result.shape == value.shape:
                yield Comparison(op, moves, number)


def roundings_of(x: Value) -> dict[Op, list[Op]]:
    """Such as the cast of a table's column of ids, with the moves that lead there."""
    return {op: moves for value, moves in moves_after(x) for op in value.uses if rounds(op)}


def round_codes(b: Builder, op: Op, moves: Sequence[Op], codes: Value) -> Value:
    """The port's step is a power of two, so a whole number gets there whole."""
    narrowed = _narrowed(ops.ChannelAffine((1.0,), (0.0,)), replay(moves, codes, b), b)
    return b.emit(op.detached(), narrowed)


@dataclass(frozen=True)
class Logarithm:
    """log(clamp(moved(x) * gain + shift)), where that spans too many decades for one scale."""

    op: ops.Log
    moves: Sequence[Op]
    gain: float = 1
    shift: float = 0
    bounds: Bounds = (0, math.inf)
    rest: float = 0  # what numbers below the bounds count as, such as silence plus an epsilon

    @property
    def reach(self) -> float:
        """Of x."""
        return abs((self.bounds[1] - self.shift) / self.gain)

    def within(self, samples: Callable[[], Iterable[Array]]) -> "Logarithm | None":
        """With finite bounds, from those values of x. None where one table will do."""
        low, high = math.inf, 0.0
        for y in map(self._operand, samples()):
            low, high = y.min(initial=low, where=y > 0), y.max(initial=high)
        if not high > _LEAST_SPAN * low:
            return None
        high = min(high * _HEADROOM, self.bounds[1])
        low = max(low / _HEADROOM, self.bounds[0], high / MOST_INT32_CODE)
        total, count = 0.0, 0
        for y in map(self._operand, samples()):
            below = y[(y > 0) & (y < low / 2)]
            total, count = total + np.log(below).sum(), count + below.size
        rest = math.exp(total / count) if count else 0
        return replace(self, bounds=(float(low), float(high)), rest=rest)

    def _operand(self, x: Array) -> Array:
        moved = moved_by(self.moves, x).astype(np.float64)
        return np.asarray(np.clip(moved * self.gain + self.shift, *self.bounds))

    def build(self, b: Builder, codes: Value) -> Value:
        """A sum over segments, each of which saturates outside its own few octaves."""
        (low, high), moved, terms = self.bounds, replay(self.moves, codes, b), []
        for top in high / 2.0 ** np.arange(0, math.log2(high / low), _OCTAVES):
            clamp = max(2.0**-_OCTAVES, float(low / top)), 1.0
            units = (float(self.gain / top),), (float(self.shift / top),)
            terms.append(
                b.emit(ops.Log(), _narrowed(ops.ChannelAffine(*units, clamp=clamp), moved, b))
            )
        if self.rest:  # the port has no step between it and `low`, so a line will do
            depth = math.log(low / self.rest)
            slope = depth / (low - self.rest)
            units = (slope * self.gain,), (slope * (self.shift - low),)
            terms.append(_narrowed(ops.ChannelAffine(*units, clamp=(-depth, 0)), moved, b))
        return b.add(functools.reduce(b.add, terms), math.log(high))


def logarithms_of(x: Value) -> Iterator[Logarithm]:
    def after(value: Value, moves: list[Op], line: Array, bounds: Array) -> Iterator[Logarithm]:
        """The value is clip(moved(x) * line[0] + line[1], *bounds)."""
        for op in value.uses:
            number = scalar_constant(op.operands[-1])
            if isinstance(op, ops.Log):
                gain, shift = line.tolist()
                yield Logarithm(op, moves, gain, shift, (max(bounds[0], 0), bounds[1]))
            elif isinstance(op, Move):
                yield from after(op.result, [*moves, op], line, bounds)
            elif isinstance(op, ops.Clamp):
                yield from after(op.result, moves, line, bounds.clip(*op.bounds))
            elif isinstance(op, ops.Add | ops.Mul) and number and op.result.shape == value.shape:
                moved = line * number if isinstance(op, ops.Mul) else line + np.array([0, number])
                ends = np.sort(op.evaluate(bounds, np.asarray(number)))
                yield from after(op.result, moves, moved, ends)

    return after(x, [], np.array([1.0, 0.0]), np.array([-math.inf, math.inf]))
