"""Loops of a known length that collect a row on each step."""

from collections.abc import Callable, Sequence

from ir import ops
from ir.builder import Builder
from ir.graph import Value

Step = Callable[[Builder, Value, Sequence[Value]], tuple[list[Value], list[Value]]]
"""(the time, the states) -> (the next states, the rows to collect)."""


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
