"""Gives a channels-first model a channels-last interface.

Our layers are channels last, so such a model is islands of channels-first values, joined by ops
that work in any layout, with transposes on their shores. An island is turned over, with its ports,
if that leaves fewer transposes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import TosaqError
from ir.evaluator import ConstantValues
from ir.graph import Graph, Op, Value
from ir.rewrite import apply_rules, rewrites
from ir.simplify.layout import _in_channels_last
from ir.simplify.movement import is_plain
from ir.types import Array, Shape
from quant.prepare.ports import make_plain, read_instead

Order = tuple[int, ...]


@dataclass
class Permuted:
    """By name, the ports that changed: the new tensor is `np.transpose(old, order)`."""

    inputs: dict[str, Order] = field(default_factory=dict)
    outputs: dict[str, Order] = field(default_factory=dict)


def channels_last(graph: Graph) -> tuple[Counter[str], Permuted]:
    """Moves the channels of each channels-first input and output from axis 1 to the end."""
    counts, permuted = make_plain(graph), Permuted()
    chosen = {value for island in _islands(graph) if _gains(graph, island) for value in island}
    _turn_over(graph, chosen, permuted)
    if not permuted.inputs and not permuted.outputs:
        raise TosaqError(
            "invalid_options",
            f"None of the ports {graph.input_names + graph.output_names} is channels first: no "
            "transpose would be saved by moving its axis 1 to the end. Leave out 'channels_last'.",
        )
    counts["permuted_port"] = len(permuted.inputs) + len(permuted.outputs)
    counts += make_plain(graph) + apply_rules(graph, [drop_idle_shuffle, shuffle_weights])
    return counts, permuted


def _to_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


def _to_first(rank: int) -> Order:
    return 0, rank - 1, *range(1, rank - 1)


def _turned(op: Op) -> Op | None:
    """The same op for channels-last operands, if it works in any layout."""
    if len(op.results) != 1 or op.regions or op.result.rank < 3:
        return None
    rank = op.result.rank
    if isinstance(op, ops.Slice):
        start, size = (tuple(each[i] for i in _to_last(rank)) for each in (op.start, op.size))
        return ops.Slice(start, size)
    if isinstance(op, ops.Tile):
        return ops.Tile(tuple(op.multiples[i] for i in _to_last(rank)))
    if isinstance(op, ops.Reverse):
        return ops.Reverse(_to_first(rank)[op.axis])
    if isinstance(op, ops.Select | ops.Cast) or (
        isinstance(op, ops.FakeQuant) and len(op.scales) == 1
    ):
        return op.detached()
    return _in_channels_last(op, _to_first(rank))


def _islands(graph: Graph) -> Iterator[set[Value]]:
    constants = ConstantValues()
    values = [*graph.body.args, *(value for op in graph.body.ops for value in op.results)]
    links: dict[Value, list[Value]] = {
        value: [] for value in values if value.rank > 2 and constants.of(value) is None
    }
    pairs = [(op.result, x) for op in graph.body.ops if _turned(op) for x in op.operands]
    for state in graph.states:  # its two ends must keep one layout
        taken = graph.body.args[graph.input_names.index(state.input)]
        pairs.append((taken, graph.body.outputs[graph.output_names.index(state.output)]))
    for one, other in pairs:
        if one in links and other in links and one.rank == other.rank:
            links[one].append(other)
            links[other].append(one)
    while links:
        island, pending = set(), [next(iter(links))]
        while pending:
            island.add(value := pending.pop())
            pending += links.pop(value, ())
        yield island


def _is_shuffle(op: Op | None) -> bool:
    return isinstance(op, ops.Transpose | ops.Reshape) and is_plain(op)


def _shuffles_before(value: Value) -> list[Op]:
    """The run of reshapes and transposes that ends in a value, in order."""
    run: list[Op] = []
    while value.op and _is_shuffle(value.op):
        run.insert(0, value.op)
        value = value.op.operands[0]
    return run


def _shuffles_from(op: Op | None) -> list[Op]:
    run = []
    while op and _is_shuffle(op):
        run.append(op)
        op = op.result.sole_user
    return run


def _positions(shape: Shape, run: Sequence[Op]) -> Array:
    """Where each element of the run's result lay in its operand."""
    positions: Array = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    for op in run:
        positions = op.evaluate(positions)
    return positions


def _moves(shape: Shape, run: Sequence[Op]) -> bool:
    if not any(isinstance(op, ops.Transpose) for op in run):
        return False
    return bool((np.diff(_positions(shape, run).ravel()) != 1).any())


def _gains(graph: Graph, island: set[Value]) -> bool:
    """Whether its shores have fewer transposes once it is turned over."""
    saved, is_named = 0, False
    for value in island:
        last = tuple(value.shape[axis] for axis in _to_last(value.rank))
        there, back = (ops.Transpose(order(value.rank)) for order in (_to_last, _to_first))
        neighbours = []
        if value.op and not _turned(value.op):
            run = _shuffles_before(value)
            tails = [(op.operands[0].shape, run[i:]) for i, op in enumerate(run)]
            saved += bool(run) and _moves(*tails[0])
            saved -= all(_moves(x, [*tail, there]) for x, tail in [(value.shape, []), *tails])
            neighbours += [shape for shape, _ in tails]
        is_stuck = False  # readers that need the old layout can share one transpose
        for user in value.uses:
            if user is graph.body.end or (user.parent is graph.body and _turned(user)):
                continue
            run = _shuffles_from(user)
            saved += _moves(value.shape, run)
            is_stuck |= all(_moves(last, [back, *run[:i]]) for i in range(len(run) + 1))
            neighbours += [op.result.shape for op in run]
        saved -= is_stuck
        # With one channel nothing moves, and converters write the transpose as a reshape.
        is_named |= value.shape[1] == 1 and last != value.shape and last in neighbours
    return saved > 0 or (saved == 0 and is_named)


def _transposed(b: Builder, x: Value, order: Order) -> Value:
    whole = (1,) * (len(order) - x.rank) + x.shape
    if whole != x.shape:
        x = b.emit(ops.Reshape(whole), x, like=x.type)
    return b.emit(ops.Transpose(order), x, like=x.type)


def _turn_over(graph: Graph, chosen: set[Value], permuted: Permuted) -> None:
    """Puts each of their ops between two transposes. Neighbours' transposes then cancel."""
    body = graph.body
    members = [(op, turned) for op in body.ops if (turned := _turned(op)) and op.result in chosen]
    for position, (name, y) in enumerate(zip(graph.output_names, body.outputs, strict=True)):
        if y in chosen:
            permuted.outputs[name] = order = _to_last(y.rank)
            body.end.set_operand(position, _transposed(Builder(graph, layer=name), y, order))
    for op, turned in members:
        b, rank = Builder(graph, op, op.layer), op.result.rank
        operands = [_transposed(b, x, _to_last(rank)) for x in op.operands]
        result = b.emit(turned, *operands, like=op.result.type)
        op.result.replace_with(_transposed(b, result, _to_first(rank)))
    for name, x in zip(graph.input_names, body.args, strict=True):
        if x in chosen:
            permuted.inputs[name] = order = _to_last(x.rank)
            x.type = x.type.with_shape(tuple(x.shape[axis] for axis in order))
            b = Builder(graph, body.first, name)
            read_instead(x, _transposed(b, x, _to_first(x.rank)), b)
    for index, state in enumerate(graph.states):
        if state.input in permuted.inputs:
            shape = body.args[graph.input_names.index(state.input)].shape
            old = np.broadcast_to(state.initial, [shape[axis] for axis in _to_first(len(shape))])
            graph.states[index] = replace(state, initial=old.transpose(_to_last(len(shape))))


@rewrites(ops.Movement)
def drop_idle_shuffle(op: ops.Movement, b: Builder) -> Value | None:
    """Reshapes and transposes that together move nothing are one reshape."""
    run = _shuffles_before(op.result)
    for start, first in enumerate(run):
        x, tail = first.operands[0], run[start:]
        if any(isinstance(each, ops.Transpose) for each in tail) and not _moves(x.shape, tail):
            shape = op.result.shape
            return x if x.shape == shape else b.emit(ops.Reshape(shape), x, like=x.type)
    return None


@rewrites(ops.Dense)
def shuffle_weights(dense: ops.Dense, b: Builder) -> Value | None:
    """A dense layer after a channels-first flatten takes its columns in channels-last order."""
    run, weights = _shuffles_before(dense.x), dense.weights
    if not run or not isinstance(weights.op, ops.Const):
        return None
    x, width = run[0].operands[0], dense.x.shape[-1]
    if not _moves(x.shape, run):
        return None
    rows = _positions(x.shape, run).reshape(-1, width)
    if (rows != rows[0] + width * np.arange(len(rows))[:, None]).any():
        return None  # it mixes rows
    shuffled = b.const(weights.op.data[:, np.argsort(rows[0])], weights.type, weights.name)
    flat = b.emit(ops.Reshape(dense.x.shape), x, like=x.type)
    return b.emit(dense.detached(), flat, shuffled, dense.bias, like=dense.result.type)
