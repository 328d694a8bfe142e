"""LSTM, GRU and RNN, as loops of dense layers and pointwise ops."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import indexing, linear, loops
from ir.importers.onnx.converters.elementwise import ACTIVATIONS
from ir.importers.onnx.node import Converter, Node, Table
from ir.importers.onnx.scope import dequantized
from ir.ops.base import require

Activation = Callable[[Builder, Value], Value]


def _activations(n: Node, defaults: Sequence[str]) -> Iterator[Activation]:
    """Each takes the next alpha and beta, if it has such parameters."""
    given = {key: iter(n.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    by_name = {name.lower(): entry for name, entry in ACTIVATIONS.items()}
    for name in n.get("activations") or defaults:
        if name.lower() not in by_name:
            raise Unsupported(f"its activation is {name!r}")
        function, parameters = by_name[name.lower()]
        numbers = [next(given.get(key, iter(())), value) for key, value in parameters.items()]
        yield lambda b, x, f=function, numbers=numbers: f(b, x, *numbers)  # type: ignore[misc]


class _Cell:
    """One direction of a layer. Each gate is a layer of its own in reports and rules."""

    def __init__(
        self, n: Node, gates: Sequence[str], direction: int, name: str, curves: Sequence[Activation]
    ) -> None:
        self.n, self.name, self.curves, self._direction = n, name, curves, direction
        self._weights, self._recurrent = (
            dict(zip(gates, self.parts(i, len(gates)), strict=True)) for i in (1, 2)
        )
        zeros = [linear.zero_bias(n.b, self._weights[gates[0]])] * 2 * len(gates)
        biases = self.parts(3, 2 * len(gates)) if n.has(3) else zeros
        self._biases = dict(zip(gates, biases, strict=False))
        self._recurrent_biases = dict(zip(gates, biases[len(gates) :], strict=True))
        self.peepholes = dict(zip(gates, self.parts(7, 3), strict=False)) if n.has(7) else {}

    def parts(self, index: int, count: int) -> list[Value]:
        b, x = self.n.b, self.n.input(index)
        own = b.reshape(b.narrow(x, 0, self._direction, 1), x.shape[1:])
        return indexing.split(b, own, 0, [own.shape[0] // count] * count)

    def at(self, b: Builder, part: str) -> Builder:
        named = Builder(b.graph, b.before, f"{self.n.b.layer}/{self.name}{part}")
        named.made = b.made
        return named

    def fed(self, x: Value, gate: str) -> Value:
        """What the input gives a gate, for all steps at once."""
        b = self.at(self.n.b, f"{gate}_gate/input")
        return b.emit(ops.Dense(), x, self._weights[gate], self._biases[gate])

    def recurrent(self, b: Builder, gate: str, state: Value) -> Value:
        b = self.at(b, f"{gate}_gate/recurrent")
        return b.emit(ops.Dense(), state, self._recurrent[gate], self._recurrent_biases[gate])

    def gate(self, b: Builder, gate: str, curve: int, fed: Value, *terms: Value) -> Value:
        b = self.at(b, f"{gate}_gate")
        for term in terms:
            fed = b.add(fed, term)
        limit = self.n.get("clip")
        return self.curves[curve](b, b.clamp(fed, -limit, limit) if limit else fed)


Step = Callable[[_Cell, Builder, dict[str, Value], Sequence[Value]], list[Value]]
"""(what the input gives each gate, the states) -> the next states, the output first."""


def _rnn(cell: _Cell, b: Builder, fed: dict[str, Value], states: Sequence[Value]) -> list[Value]:
    return [cell.gate(b, "input", 0, fed["input"], cell.recurrent(b, "input", states[0]))]


def _gru(cell: _Cell, b: Builder, fed: dict[str, Value], states: Sequence[Value]) -> list[Value]:
    (state,), inner = states, cell.at(b, "state")
    update, reset = (
        cell.gate(b, gate, 0, fed[gate], cell.recurrent(b, gate, state))
        for gate in ("update", "reset")
    )
    if cell.n.get("linear_before_reset"):
        past = inner.mul(reset, cell.recurrent(b, "hidden", state))
    else:
        past = cell.recurrent(b, "hidden", inner.mul(reset, state))
    new = cell.gate(b, "hidden", 1, fed["hidden"], past)
    return [inner.add(new, inner.mul(update, inner.sub(state, new)))]


def _lstm(cell: _Cell, b: Builder, fed: dict[str, Value], states: Sequence[Value]) -> list[Value]:
    (output, memory), inner = states, cell.at(b, "cell")

    def gate(name: str, curve: int, seen: Value) -> Value:
        peeped = [inner.mul(seen, cell.peepholes[name])] if name in cell.peepholes else []
        return cell.gate(b, name, curve, fed[name], cell.recurrent(b, name, output), *peeped)

    taken = gate("input", 0, memory)
    kept = inner.sub(1, taken) if cell.n.get("input_forget") else gate("forget", 0, memory)
    memory = inner.add(inner.mul(kept, memory), inner.mul(taken, gate("cell", 1, memory)))
    return [b.mul(gate("output", 0, memory), cell.curves[2](inner, memory)), memory]


@dataclass(frozen=True)
class _Kind:
    step: Step
    gates: tuple[str, ...]  # in the order of the file's weights
    activations: tuple[str, ...]
    states: int = 1


def _run(
    kind: _Kind, cell: _Cell, x: Value, states: Sequence[Value], backward: bool
) -> list[Value]:
    """The outputs of all steps, then the last states."""
    n, b, length = cell.n, cell.n.b, x.shape[0]
    rows = [cell.fed(x, gate) for gate in kind.gates]
    known = n.known(4) if n.has(4) else np.array(length)
    is_ragged = known is None or (known != length).any()
    if is_ragged:  # past its own length, a sequence keeps its states and gives zeros
        rows.append(b.sub(b.reshape(n.input(4), (-1, 1)), np.arange(length)[:, None, None]))

    def step(b: Builder, now: Sequence[Value], old: Sequence[Value]) -> list[Value]:
        new = kind.step(cell, b, dict(zip(kind.gates, now, strict=False)), old)
        if not is_ragged:
            return new
        return [b.select(b.greater(now[-1], 0), *pair) for pair in zip(new, old, strict=True)]

    outputs, *last = loops.recur(b, step, rows, states, backward)
    return [b.select(b.greater(rows[-1], 0), outputs, 0) if is_ragged else outputs, *last]


def _layer(kind: _Kind) -> Converter:
    def convert(n: Node) -> list[Value]:
        b, is_batch_first = n.b, n.get("layout")

        def time_first(index: int) -> Value:
            x = dequantized(b, n.input(index))
            require(x.rank == 3, f"its operand {index} has the shape {list(x.shape)}")
            return b.transpose(x, (1, 0, 2)) if is_batch_first else x

        x, direction = time_first(0), n.choice("direction", "forward", "reverse", "bidirectional")
        names = ["forward/", "backward/"] if direction == "bidirectional" else [""]
        shape, each = (len(names), x.shape[1], n.shape(2)[-1]), len(kind.activations)
        n.check_size(*shape)
        curves = list(_activations(n, kind.activations * len(names)))
        require(len(curves) >= each * len(names), "it names too few activations")
        first = [
            time_first(index) if n.has(index) else b.const(np.zeros(shape, np.float32))
            for index in range(5, 5 + kind.states)
        ]
        require(all(state.shape == shape for state in first), "its states do not suit its weights")
        results = []
        for index, name in enumerate(names):
            cell = _Cell(n, kind.gates, index, name, curves[index * each :])
            states = [indexing.unstack(b, state, 0)[index] for state in first]
            results.append(_run(kind, cell, x, states, index == 1 or direction == "reverse"))
        outputs, *last = (indexing.stack(b, both, -3) for both in zip(*results, strict=True))
        if is_batch_first:
            return [b.move_axis(outputs, 2, 0), *(b.move_axis(state, 1, 0) for state in last)]
        return [outputs, *last]

    return convert


CONVERTERS: Table = {
    "GRU": _layer(_Kind(_gru, ("update", "reset", "hidden"), ("Sigmoid", "Tanh"))),
    "LSTM": _layer(
        _Kind(_lstm, ("input", "output", "forget", "cell"), ("Sigmoid", "Tanh", "Tanh"), states=2)
    ),
    "RNN": _layer(_Kind(_rnn, ("input",), ("Tanh",))),
}
