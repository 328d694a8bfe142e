"""Fused recurrent layers, as loops of dense layers and pointwise ops.

In a quantized layer the insides have the types of LiteRT's integer kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, LSTMKernelType

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Op, Value
from ir.importers.constants import Constant
from ir.importers.decompositions import loops
from ir.importers.tflite.elementwise import finite, fused_bounds
from ir.importers.tflite.layers import bias_for, biased
from ir.importers.tflite.node import Converter, Node
from ir.importers.tflite.tensors import holds_codes
from ir.ops.base import require
from ir.types import TensorType, quantized

_GATES = ("input", "forget", "cell", "output")
_PEEPHOLES = {"input": 8, "forget": 9, "output": 10}
_GATE_SCALE, _UNIT_SCALE = 2.0**-12, 2.0**-15
_NORM_EPSILON, _NORM_BIAS_SCALE = 1e-8, 2.0**-10


def _activated(b: Builder, x: Value, activation: int) -> Value:
    if activation == ActivationFunctionType.TANH:
        return b.emit(ops.Tanh(), x)
    return b.clamp(x, *bounds) if (bounds := fused_bounds(activation)) else x


def _dense(
    n: Node, b: Builder, x: Value, weights: Value, bias: int | None, like: TensorType | None = None
) -> Value:
    return b.emit(ops.Dense(), x, weights, bias_for(n, b, x, weights, bias), like=like)


def _state(n: Node, index: int, batch: int, size: int) -> Value:
    """A fresh state follows the batch that the user chose."""
    require(n.tensor(index).is_variable, f"operand {index} is no state")
    if isinstance(n.entry(index), Constant) and n.tensor(index).shape[-1:] == (size,):
        n.check_size(batch, size)
        zeros, type = np.zeros((batch, size), np.float32), n.conversion.type_of(n.tensor(index))
        return n.value(Constant.of_type(n.tensor(index).layer, zeros, type))
    return n.b.reshape(n.input(index), (batch, size))


def _keep(n: Node, index: int, state: Value) -> None:
    n.scope.entries[n.tensor(index)] = state


@dataclass
class _Lstm:
    """One direction, given the places of its operands."""

    n: Node
    table: str
    first: int  # 4 input weights, 4 recurrent ones, 3 peepholes, 4 biases, a projection, its bias
    state: int  # the output's, then the cell's
    norms: int | None = None
    aux: int | None = None
    name: str = ""

    def __post_init__(self) -> None:
        n = self.n
        self.options = n.options(self.table)
        finite(self.options.cellClip, self.options.projClip)
        self.activation = (
            self.options.fusedActivationFunction
        )  # the integer kernel's is always tanh
        self.is_integer = holds_codes(n.output) and n.conversion.is_quantized
        self.gates = {gate: i for i, gate in enumerate(_GATES) if i or n.has(self.first)}
        self.has_norms = self.norms is not None and n.has(self.norms + 1)
        has_types = len(n.op.intermediates) == 5 or not (self.has_norms or n.has(self.first + 15))
        if self.is_integer and not has_types:
            raise Unsupported("it is quantized for the kernel with 8-bit gates")

    def _int16(self, scale: float) -> TensorType | None:
        return quantized((), "int16", scale) if self.is_integer else None

    def _inner_type(self, index: int) -> TensorType | None:
        n = self.n
        return n.conversion.type_of(n.op.intermediates[index]) if self.is_integer else None

    def _sum_type(self, gate: str) -> TensorType | None:
        return self._inner_type(self.gates[gate]) if self.has_norms else self._int16(_GATE_SCALE)

    def _part(self, b: Builder, part: str) -> Builder:
        """Each gate is a layer of its own in reports and rules."""
        named = Builder(b.graph, b.before, f"{self.n.op.layer}/{self.name}{part}")
        named.made = b.made
        return named

    def run(self, x: Value, aux: Value | None = None, backward: bool = False) -> Value:
        n, fed = self.n, []
        # Matching the kernel's gates takes many ops, which a long sequence would run at each step.
        self._is_streamed_kernel = self.is_integer and (x.rank == 2 or x.shape[0] == 1)
        for gate, i in self.gates.items():
            b, bias = self._part(n.b, f"{gate}_gate/input"), self.first + 11 + i
            weights = n.weights(self.first + i, 0, 1)
            part = _dense(n, b, x, weights, None if self.has_norms else bias, self._sum_type(gate))
            if aux and self.aux:
                part = b.add(part, _dense(n, b, aux, n.weights(self.aux + i, 0, 1), None))
            fed.append(part)
        cells, outputs = fed[0].shape[-1], n.tensor(self.first + 7).shape[-1]
        require(all(part.shape == fed[0].shape for part in fed), "its gates differ in size")
        states = [_state(n, self.state + i, x.shape[-2], k) for i, k in enumerate((outputs, cells))]
        sequence, *last = loops.recur(n.b, self._step, fed, states, backward)
        for i, state in enumerate(last):
            require(state.shape == states[i].shape, "its states do not suit its weights")
            _keep(n, self.state + i, state)
        return sequence

    def _gate(self, b: Builder, gate: str, fed: Value, output: Value, cell: Value) -> Value:
        n, i, total = self.n, self.gates[gate], self._sum_type(gate)
        recurrent = self._part(b, f"{gate}_gate/recurrent")
        if getattr(self.options, "diagonalRecurrentTensors", False):
            terms = [recurrent.mul(output, n.input(self.first + 4 + i))]
        else:
            # The kernel saturates only the sum, which a term of twice the range still reaches.
            wide = total and self._int16(2 * total.scale)
            terms = [_dense(n, recurrent, output, n.weights(self.first + 4 + i, 0, 1), None, wide)]
        b = self._part(b, f"{gate}_gate")
        if gate in _PEEPHOLES and n.has(self.first + 9):
            peephole = n.weights(self.first + _PEEPHOLES[gate], 0)
            terms.append(
                b.emit(ops.Mul(), cell, peephole, like=total and self._int16(2 * total.scale))
            )
        for term in terms:
            require(term.shape == fed.shape, "its weights differ in size")
            fed = b.emit(ops.Add(), fed, term, like=total)
        if self.norms and self.has_norms:
            fed = self._normalized(b, fed, self.norms + i, self.first + 11 + i)
        if gate == "cell":
            return self._squashed(b, fed)
        return b.emit(ops.Sigmoid(self._is_streamed_kernel), fed, like=self._int16(_UNIT_SCALE))

    def _normalized(self, b: Builder, x: Value, gains: int, biases: int) -> Value:
        gain, bias = self.n.weights(gains, 0), self.n.input(biases)
        require(gain.shape == bias.shape == x.shape[1:], "its layer norm has another size")
        if self.is_integer:
            bias = b.const(self.n.array(biases) * (gain.type.scale * _NORM_BIAS_SCALE))
        x = b.emit(ops.LayerNorm((1,), _NORM_EPSILON), x, like=self._int16(_NORM_BIAS_SCALE))
        x = b.emit(ops.Mul(), x, gain, like=self._int16(2 * _GATE_SCALE))
        return b.emit(ops.Add(), x, bias, like=self._int16(_GATE_SCALE))

    def _squashed(self, b: Builder, x: Value) -> Value:
        if self.is_integer:
            return b.emit(ops.Tanh(self._is_streamed_kernel), x, like=self._int16(_UNIT_SCALE))
        return _activated(b, x, self.activation)

    def _step(self, b: Builder, fed: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        n, (output, cell), parts = self.n, states, dict(zip(self.gates, fed, strict=True))
        gates = {g: self._gate(b, g, x, output, cell) for g, x in parts.items() if g != "output"}
        inner = self._part(b, "cell")
        if "input" not in gates:
            one = inner.scalar(1, cell)
            gates["input"] = inner.emit(ops.Sub(), one, gates["forget"], like=gates["forget"].type)
        kept = inner.emit(ops.Mul(), gates["forget"], cell, like=cell.type)
        added = inner.emit(ops.Mul(), gates["input"], gates["cell"], like=cell.type)
        limit = self.options.cellClip
        if self.is_integer:  # the kernel cuts it down to a whole code
            limit -= limit % cell.type.scale
        update = ops.Add(clamp=_clip(limit))
        cell = inner.emit(update, kept, added, like=cell.type)
        shown = self._gate(b, "output", parts["output"], output, cell), self._squashed(inner, cell)
        if not n.has(self.first + 15):
            return [b.emit(ops.Mul(), *shown, like=output.type), cell]
        hidden = self._part(b, "hidden").emit(ops.Mul(), *shown, like=self._inner_type(4))
        weights = n.weights(self.first + 15, 0, 1)
        bias = bias_for(n, b, hidden, weights, self.first + 16)
        projection: Op = ops.Dense(clamp=_clip(self.options.projClip))
        return [b.emit(projection, hidden, weights, bias, like=output.type), cell]


def _clip(limit: float) -> ops.Bounds | None:
    return (-limit, limit) if limit > 0 else None


def _rnn(
    n: Node, table: str, first: int, x: Value, aux: Value | None = None, backward: bool = False
) -> Value:
    """From `first` on, its operands are input weights, recurrent weights, a bias and a state."""
    require(not x.type.quant, "it has no integer form")
    fed = _dense(n, n.b, x, n.weights(first, 0, 1), first + 2)
    if aux:
        fed = n.b.add(fed, _dense(n, n.b, aux, n.weights(10 + backward, 0, 1), None))

    def step(b: Builder, rows: Sequence[Value], states: Sequence[Value]) -> list[Value]:
        total = b.add(rows[0], _dense(n, b, states[0], n.weights(first + 1, 0, 1), None))
        return [_activated(b, total, n.options(table).fusedActivationFunction)]

    sequence, last = loops.recur(
        n.b, step, [fed], [_state(n, first + 3, *fed.shape[-2:])], backward
    )
    _keep(n, first + 3, last)
    return sequence


def _time_first(n: Node, table: str, x: Value) -> Value:
    """It is its own inverse."""
    require(x.rank == 3 and x.type.size, f"it takes sequences of rank 3, not {list(x.shape)}")
    return x if n.options(table).timeMajor else n.b.transpose(x, (1, 0, 2))


def _one_step(n: Node) -> Value:
    require(n.input(0).rank == 2, "it takes a batch of vectors")
    return n.input(0)


def _lstm(n: Node) -> Value:
    if n.options("LSTM").kernelType != LSTMKernelType.FULL:
        raise Unsupported("it is the basic cell of early converters")
    return _Lstm(n, "LSTM", 1, 18, 20).run(n.input(0) if n.input(0).rank == 3 else _one_step(n))


def _sequence_lstm(n: Node) -> Value:
    table = "UnidirectionalSequenceLSTM"
    return _time_first(n, table, _Lstm(n, table, 1, 18, 20).run(_time_first(n, table, n.input(0))))


def _sequence_rnn(n: Node) -> Value:
    table = "SequenceRNN"
    return _time_first(n, table, _rnn(n, table, 1, _time_first(n, table, n.input(0))))


def _both_ways(
    n: Node, table: str, aux: int, run: Callable[[Value, Value | None, bool], Value]
) -> list[Value]:
    """A second input feeds both directions if it has weights, and else the backward one alone."""
    x = _time_first(n, table, n.input(0))
    second = _time_first(n, table, n.input(aux)) if n.has(aux) and n.input(aux).type.size else None
    require(not second or second.shape[:2] == x.shape[:2], "its inputs differ in length")
    shared = second if second and n.has(aux + 2) and 0 not in n.tensor(aux + 2).shape else None
    results = [run(x, shared, False), run(x if shared else second or x, shared, True)]
    results = [n.b.concat(results, -1)] if n.options(table).mergeOutputs else results
    return [_time_first(n, table, result) for result in results]


def _bidirectional_lstm(n: Node) -> list[Value]:
    table = "BidirectionalSequenceLSTM"
    cells = [
        _Lstm(n, table, 1, 35, aux=40, name="forward/"),
        _Lstm(n, table, 18, 37, aux=44, name="backward/"),
    ]
    return _both_ways(n, table, 39, lambda x, aux, back: cells[back].run(x, aux, back))


def _bidirectional_rnn(n: Node) -> list[Value]:
    table = "BidirectionalSequenceRNN"
    return _both_ways(n, table, 9, lambda x, aux, back: _rnn(n, table, 1 + 4 * back, x, aux, back))


def _svdf(n: Node) -> Value:
    """Each filter weighs its last few features; a unit sums `rank` filters."""
    x, options, b, over_time = _one_step(n), n.options("SVDF"), n.b, n.weights(2, 0, 1)
    (filters, memory), batch = over_time.shape, x.shape[0]
    require(options.rank > 0 and not filters % options.rank, "its rank does not suit its filters")
    past = b.reshape(_state(n, 4, batch, filters * memory), (batch, filters, memory))
    newest = b.reshape(_dense(n, b, x, n.weights(1, 0, 1), None, past.type), (batch, filters, 1))
    past = b.concat([b.narrow(past, 2, 1, memory - 1), newest], 2)
    _keep(n, 4, b.reshape(past, (batch, -1)))
    products = b.reshape(b.mul(past, over_time), (batch, -1, options.rank * memory))
    total = b.reduce(ops.ReduceSum, products, [2], keep_axes=False)
    if n.has(3):
        require(n.input(3).shape == total.shape[1:], "its bias has not one value a unit")
        total = biased(n, total, n.array(3) * (past.type.scale * over_time.type.scale))
    return _activated(b, n.stored(total, n.output), options.fusedActivationFunction)


CONVERTERS: dict[str, Converter] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional_rnn,
    "LSTM": _lstm,
    "RNN": lambda n: _rnn(n, "RNN", 1, _one_step(n)),
    "SVDF": _svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence_lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _sequence_rnn,
}
