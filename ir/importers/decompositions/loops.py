"""Loops of a known length that collect a row on each step."""

from collections.abc import Callable, Sequence

from ir import ops
from ir.builder import Builder
from ir.graph import Value

Step = Callable[[Builder, Value, Sequence[Value]], tuple[list[Value], list[Value]]]
"""(the time, the states) -> (the next states, the rows to collect)."""
Cell = Callable[[Builder, Sequence[Value], Sequence[Value]], list[Value]]
"""(one step of each sequence, the states) -> the next states, of which the first is the output."""


def scan(
    b: Builder, length: int, states: Sequence[Value], step: Step, backward: bool = False
) -> tuple[list[Value], list[Value]]:
    """The last states, and each kind of row stacked in the order of time."""
    buffers: list[Value] = []

    def body(inner: Builder, carried: Sequence[Value]) -> list[Value]:
        count, *current = carried
        time = inner.sub(length - 1, count) if backward else count
        following, rows = step(inner, time, current)
        written = []
        for row in rows:  # only now are their shapes known
            type = row.type.with_shape((length, *row.shape))
            buffers.append(Value(b.graph.fresh_name(b.layer), type))
            place, row = inner.reshape(time, [1]), inner.reshape(row, (1, *row.shape))
            written.append(inner.emit(ops.Scatter(), buffers[-1], place, row))
        return [inner.add(count, 1), *written, *following]

    start = b.const(0)
    repeated = b.region([start, *states], body)
    repeated.args[1:1] = buffers
    zeros = [
        b.broadcast_to(b.const(x.type.encode(0.0), x.type.with_shape(())), x.shape) for x in buffers
    ]
    first, loop = [start, *zeros, *states], ops.While()
    goes_on = b.region(first, lambda inner, carried: [inner.greater(length, carried[0])])
    results = b.insert(loop, first, [value.type for value in first], [goes_on, repeated])
    loop.infer()
    return results[1 + len(zeros) :], results[1 : 1 + len(zeros)]


def recur(
    b: Builder, cell: Cell, sequences: Sequence[Value], states: Sequence[Value], backward: bool
) -> list[Value]:
    """The outputs of all steps, then the last states. Sequences of rank 2 are one step."""
    if sequences[0].rank == 2 or sequences[0].shape[0] == 1:
        last = cell(b, [b.reshape(x, x.shape[-2:]) for x in sequences], states)
        return [b.reshape(last[0], (*sequences[0].shape[:-1], -1)), *last]

    def body(b: Builder, time: Value, current: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        following = cell(b, [b.emit(ops.Gather(0), x, time) for x in sequences], current)
        return following, following[:1]

    last, outputs = scan(b, sequences[0].shape[0], states, body, backward)
    return [*outputs, *last]
