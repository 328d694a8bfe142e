"""Loops and branches as C, whose buffers are reused from round to round."""

import numpy as np
import pytest

from ir import ops
from lowering.c import compile_tosa
from lowering.tosa.flatbuffer import write_flatbuffer
from tests.lowering.bench import Bench
from tests.lowering.c.machines import assert_agrees, run
from tests.lowering.executor.graphs import Cases
from tests.lowering.executor.test_program import collatz
from tests.lowering.test_control_flow import recurrent_bench


def test_a_loop_around_a_branch():
    assert_agrees(collatz(), [np.int32([6, 1, 27])], ["host"])


@pytest.mark.parametrize("kind", ["float32", "int8", "int16"])
def test_nested_regions_that_capture_values(kind):
    bench = recurrent_bench(kind).lower()
    feeds = [np.stack([bench.feeds[0]] * 3), np.int32([0, 1, 5])]
    assert_agrees(bench.flatbuffer, feeds, ["host"])


def test_carried_values_that_trade_places():
    bench = Bench()
    first = [bench.const(0), *(bench.plain(np.arange(12).reshape(3, 4) * n) for n in (1, 2, 3))]

    def step(b, args):
        count, x, y, z = args
        turned = b.reshape(b.transpose(z, (1, 0)), (3, 4))
        return [b.add(count, 1), y, b.add(x, y), b.sub(turned, x)]

    for value in bench.b.loop(first, lambda b, args: [b.greater(5, args[0])], step):
        bench.graph.add_output(value.name, value)
    assert_agrees(bench.lower().flatbuffer, [x[None] for x in bench.feeds], ["host"])


@pytest.mark.parametrize("batch", [1, 3])
def test_a_sequence_is_projected_a_step_at_a_time(batch):
    bench, steps, units = Bench(), 40, 50
    x = bench.input((steps, batch, 6), "int8")
    wide = bench.type_for((), "int16", -9, 9)
    projected = bench.b.emit(ops.Dense(), x, *bench.weights(x, (units, 6)), like=wide)

    def step(b, args):
        count, state = args
        row = b.reshape(b.emit(ops.Gather(0), projected, count), (batch, units))
        return [b.add(count, 1), b.emit(ops.Sub(), row, state, like=wide)]

    first = [bench.const(0), bench.const(np.zeros((batch, units)), wide.with_shape((batch, units)))]
    _, state = bench.b.loop(first, lambda b, args: [b.greater(steps, args[0])], step)
    bench.graph.add_output("state", state)
    assert_agrees(bench.lower().flatbuffer, [bench.feeds[0][None]], ["host"])
    assert compile_tosa(bench.flatbuffer).arena_bytes < projected.type.nbytes / 2


@pytest.mark.parametrize("kind", ["gather", "scatter", "intdiv"])
def test_a_call_fails_where_tosa_defines_no_result(kind):
    c = Cases()
    numbers = c.feed(np.int32([[[1, 2]], [[1, -1 if kind == "gather" else 0]], [[3, 2]]]))
    values = c.input((1, 3, 2), "int32", -9, 9)
    if kind == "gather":
        c.op(kind, [values, numbers], "int32", (1, 2, 2))
    elif kind == "scatter":
        c.op(kind, [values, numbers, c.const((1, 2, 2), "int32")], "int32", values.shape)
    else:
        c.op(kind, [c.const((1, 2), "int32", 1, 9), numbers])
    found = run(write_flatbuffer(c.graph), list(zip(*c.feeds, strict=True)))
    assert found.statuses == {"gather": [0, 1, 1], "scatter": [0, 0, 1], "intdiv": [0, 1, 0]}[kind]
