"""Recognises a loop that is a plain LSTM, however its source spelled the gates' sums.

    i, f, o = sigmoid(W x + R h + b),  g = tanh(W x + R h + b),  c' = f c + i g,  h' = o tanh(c')

It starts from zeros, and takes one row of a sequence at each step, forwards or backwards.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ir import ops
from ir.evaluator import ConstantValues
from ir.graph import Op, Value
from ir.loops import known_steps
from ir.types import Array

AnOp = TypeVar("AnOp", bound=Op)

_MOST_STEPS = 4096


@dataclass(frozen=True)
class Gate:
    """In real numbers."""

    input_weights: Array
    recurrent_weights: Array
    bias: Array


@dataclass(frozen=True)
class Lstm:
    sequence: Value  # from outside the loop; its rows are in the order (step, batch)
    steps: int
    reads_backwards: bool
    gates: Sequence[Gate]  # input, forget, cell, output
    layers: Set[ops.Dense]  # that hold their weights
    hidden: Value  # h', which has the planned type and one row for each of the batch
    cell: Value
    cell_clip: float
    # By result of the loop that is used: the steps whose h' it holds, in order.
    results: dict[Value, list[int]]


class _NoMatch(Exception):
    pass


def _need(holds: object) -> None:
    if not holds:
        raise _NoMatch


def plain_lstm(loop: ops.While) -> Lstm | None:
    for carried in loop.regions[1].args:
        try:
            return _Matcher(loop, carried).lstm()
        except _NoMatch:
            continue
    return None


def _origin(value: Value) -> Value:
    """Before any ops that leave each row's real numbers as they are."""
    while isinstance(value.op, ops.Reshape | ops.Requantize):
        if value.op.operands[0].shape[-1:] != value.shape[-1:]:
            break
        value = value.op.operands[0]
    return value


def _maker(value: Value, kind: type[AnOp]) -> AnOp:
    op = _origin(value).op
    if not isinstance(op, kind):
        raise _NoMatch
    return op


def _factors(value: Value) -> tuple[Value, Value]:
    """Of a product without a clamp or a broadcast: the sigmoid, then the other one."""
    product = _maker(value, ops.Mul)
    _need(not product.clamp and product.lhs.type.size == product.rhs.type.size == value.type.size)
    first, second = map(_origin, product.operands)
    return (first, second) if isinstance(_last_op(first), ops.Sigmoid) else (second, first)


def _last_op(value: Value) -> Op | None:
    return value.op.regions[0].outputs[0].op if isinstance(value.op, ops.Chain) else value.op


@dataclass(frozen=True)
class _Sum:
    """The sum of `weights[source] @ source` and a bias. A source is h, or a row of a sequence."""

    weights: dict[Value, Array]
    bias: Array


class _Matcher:
    def __init__(self, loop: ops.While, hidden: Value) -> None:
        self.loop, self.hidden, body = loop, hidden, loop.regions[1]
        self.next = dict(zip(body.args, body.outputs, strict=True))
        self.first = dict(zip(body.args, loop.operands, strict=True))
        self.inside = {*body.args, *(value for op in body.ops for value in op.results)}
        self.chain_operands: dict[Value, Value] = {}
        self.row_indices: list[Value] = []
        self.layers: set[ops.Dense] = set()

    def lstm(self) -> Lstm:
        hidden = _origin(self.next[self.hidden])
        output_gate, squashed = _factors(hidden)
        new_cell = _origin(_maker(squashed, ops.Tanh).operands[0])
        cell = next(
            (arg for arg, new in self.next.items() if _origin(new) is new_cell), self.hidden
        )
        update = _maker(new_cell, ops.Add)
        terms = sorted(map(_factors, update.operands), key=lambda pair: pair[1] is cell)
        (input_gate, cell_gate), (forget_gate, old_cell) = terms
        low, high = update.clamp or (-np.inf, np.inf)
        _need(old_cell is cell is not self.hidden and low == -high)
        for state in (self.hidden, cell):
            first = ConstantValues().of(self.first[state])
            _need(first is not None and not first.any() and state.type.size == hidden.type.size)

        sums = [
            self.before(input_gate, ops.Sigmoid),
            self.before(forget_gate, ops.Sigmoid),
            self.before(cell_gate, ops.Tanh),
            self.before(output_gate, ops.Sigmoid),
        ]
        sequences = {source for each in sums for source in each.weights} - {self.hidden}
        _need(len(sequences) == 1 and all(len(each.weights) == 2 for each in sums))
        (sequence,), steps = sequences, known_steps(self.loop, _MOST_STEPS) or []
        _need(steps and _rows(sequence) == len(steps) * _rows(hidden))
        forwards, orders = list(range(len(steps))), [_values(i, steps) for i in self.row_indices]
        _need(
            all(order == orders[0] for order in orders) and orders[0] in (forwards, forwards[::-1])
        )
        return Lstm(
            sequence,
            len(steps),
            reads_backwards=orders[0] != forwards,
            gates=[Gate(s.weights[sequence], s.weights[self.hidden], s.bias) for s in sums],
            layers=self.layers,
            hidden=hidden,
            cell=new_cell,
            cell_clip=high,
            results={
                result: self.held_steps(arg, hidden, steps)
                for result, arg in zip(self.loop.results, self.next, strict=True)
                if result.uses
            },
        )

    def held_steps(self, arg: Value, hidden: Value, steps: list[ConstantValues]) -> list[int]:
        """The loop gives either the last h', or a buffer into which each step writes its own."""
        forwards = list(range(len(steps)))
        if _origin(self.next[arg]) is hidden:
            return forwards[-1:]
        write = _maker(self.next[arg], ops.Scatter)
        buffer, place, row = write.operands
        _need(buffer is arg and _origin(row) is hidden and arg.shape[0] == len(steps))
        places = _values(place, steps)
        _need(places in (forwards, forwards[::-1]))
        return places

    def before(self, gate: Value, activation: type[Op]) -> _Sum:
        last = _last_op(gate)
        if not isinstance(last, activation):
            raise _NoMatch
        if isinstance(gate.op, ops.Chain):  # as where a forget gate adds 1 first
            self.chain_operands[gate.op.regions[0].args[0]] = gate.op.operands[0]
        total = self.sum(last.operands[0], is_of_all_steps=False)
        _need(total.bias.shape == self.hidden.shape[-1:])
        return total

    def sum(self, value: Value, is_of_all_steps: bool) -> _Sum:
        """A source may apply the input's weights to all steps at once, before the loop."""
        value = _origin(self.chain_operands.get(value, value))
        op = value.op
        if op is None or op.bounds:
            raise _NoMatch
        if isinstance(op, ops.Const):
            _need(_rows(value) == 1)
            return _Sum({}, _reals(value).ravel())
        if isinstance(op, ops.Dense):
            self.layers.add(op)
            source = _origin(op.x) if is_of_all_steps else self.source(op.x)
            return _Sum({source: _reals(op.weights)}, _reals(op.bias))
        if isinstance(op, ops.Gather) and not is_of_all_steps:
            return self.sum(self.sequence_of(op), is_of_all_steps=True)
        if isinstance(op, ops.Slice):
            _need(op.size[:-1] == op.operands[0].shape[:-1])
            whole = self.sum(op.operands[0], is_of_all_steps)
            kept = slice(op.start[-1], op.start[-1] + op.size[-1])
            return _Sum({x: w[kept] for x, w in whole.weights.items()}, whole.bias[kept])
        lhs, rhs = (self.sum(x, is_of_all_steps) for x in _maker(value, ops.Add).operands)
        _need(lhs.weights.keys().isdisjoint(rhs.weights))
        total = _Sum(lhs.weights | rhs.weights, lhs.bias + rhs.bias)
        _need(all(len(weights) == len(total.bias) for weights in total.weights.values()))
        return total

    def source(self, x: Value) -> Value:
        if _origin(x) is self.hidden:
            return self.hidden
        return _origin(self.sequence_of(_maker(x, ops.Gather)))

    def sequence_of(self, read: ops.Gather) -> Value:
        sequence, index = read.operands
        _need(read.axis == 0 and sequence.rank > 1 and sequence not in self.inside)
        _need(_rows(read.result) == _rows(self.hidden))
        self.row_indices.append(index)
        return sequence


def _rows(value: Value) -> int:
    return value.type.size // value.shape[-1] if value.rank else 1


def _values(index: Value, steps: list[ConstantValues]) -> list[int]:
    known = [x for step in steps if (x := step.of(index)) is not None]
    _need(index.type.size == 1 and len(known) == len(steps))
    return [int(x.item()) for x in known]


def _reals(value: Value) -> Array:
    """In float64, so that a bias of many bits can be stored again with the same code."""
    data, quant = _maker(value, ops.Const).data.reshape(value.shape), value.type.quant
    if quant is None:
        return data.astype(np.float64)
    return np.asarray(((data.astype(np.float64) - quant.zero_point).T * np.squeeze(quant.scales)).T)
