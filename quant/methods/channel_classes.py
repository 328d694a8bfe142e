"""Finds the channels that can be scaled at one layer and scaled back at the next."""

from collections.abc import Collection

import numpy as np

from ir import ops
from ir.evaluator import reads
from ir.graph import Graph, Op, Value
from ir.types import Array
from quant.float_model import is_float_constant
from quant.prepare.matching import per_channel_constant

FIXED = 0
"""The class of the channels that must stay as they are."""


class ChannelClasses:
    """`of[value][c]` is the class of its last axis's channel c. A class takes one factor.

    `sources` put the factors in, by their constants; `sinks` take them out, by their weights;
    `shifts` add a constant that must follow them. All other ops in between let them through.
    """

    def __init__(self, graph: Graph, free: Collection[str], layers: Collection[str]) -> None:
        """Only `free` values may change, and only the weights of the `layers` (by result name)."""
        self.of: dict[Value, Array] = {}
        self.sources: list[Op] = []
        self.sinks: list[ops.Weighted] = []
        self.shifts: list[Op] = []
        self._layers = layers
        self._parents = [FIXED]
        for op in [*graph.body.ops, graph.body.end]:
            is_open = len(op.results) == 1 and op.result.name in free and op.result.rank > 0
            fixed = self._visit(op, is_open and not op.regions)
            for value in fixed:
                if value in self.of:
                    self._join(self.of[value], np.zeros_like(self.of[value]))
        roots = np.array([self._root(each) for each in range(len(self._parents))])
        self.count = len(roots)
        self.of = {value: roots[classes] for value, classes in self.of.items()}
        self.by_name = {value.name: classes for value, classes in self.of.items()}

    def _root(self, each: int) -> int:
        while (parent := self._parents[each]) != each:
            self._parents[each] = each = self._parents[parent]
        return each

    def _join(self, first: Array, second: Array) -> None:
        for pair in zip(first.tolist(), second.tolist(), strict=True):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _fresh(self, count: int) -> Array:
        classes = len(self._parents) + np.arange(count)
        self._parents += classes.tolist()
        return classes

    def _classes(self, value: Value) -> Array:
        return self.of.get(value, np.full(value.shape[-1], FIXED))

    def _visit(self, op: Op, is_open: bool) -> list[Value]:
        """Gives the values that this op needs unchanged."""
        is_open &= op.bounds is None or op.bounds[0] <= 0 <= op.bounds[1]
        if isinstance(op, ops.Weighted) and op.result.name in self._layers:
            self.sinks.append(op)
            if is_open:
                self._start_at(op)
            return []
        if not is_open or isinstance(op, ops.Const):
            return reads(op)
        x = op.operands[0]
        has_vector = isinstance(op, ops.Mul | ops.Add) and is_float_constant(op.rhs)
        has_vector = has_vector and per_channel_constant(op.operands[1], x) is not None
        is_table = isinstance(op, ops.Gather) and is_float_constant(x) and op.axis < x.rank - 1
        if isinstance(op, ops.Requantize) or is_table or (has_vector and isinstance(op, ops.Mul)):
            self._start_at(op)
            return reads(op)
        if has_vector:
            self.shifts.append(op)
            self.of[op.result] = self._classes(x)
            return []
        return self._pass_through(op)

    def _start_at(self, op: Op) -> None:
        self.sources.append(op)
        self.of[op.result] = self._fresh(op.result.shape[-1])

    def _pass_through(self, op: Op) -> list[Value]:
        x, channels, last = op.operands[0], op.result.shape[-1], op.result.rank - 1
        full = [value for value in op.operands if value.shape[-1:] == (channels,)]
        if isinstance(op, ops.Concat) and op.axis == last:
            self.of[op.result] = np.concatenate([*map(self._classes, op.operands)])
            return []
        if op.joins_channels:
            if len(full) < len(op.operands):
                return reads(op)
            self.of[op.result] = self._classes(x)
            for value in op.operands[1:]:
                self._join(self._classes(x), self._classes(value))
            return []
        if isinstance(op, ops.Mul) and op.lhs is not op.rhs:  # a gate scales either way
            gated = next((v for v in full if v in self.of and v.shape == op.result.shape), None)
            if gated is not None:
                self.of[op.result] = self.of[gated]
            return [value for value in op.operands if value is not gated]
        sources = op.channel_sources() if x in self.of else None
        if sources is None:
            return reads(op)
        self.of[op.result] = self.of[x][sources]
        self.of[op.result][sources < 0] = self._fresh(int((sources < 0).sum()))
        return list(op.operands[1:])
