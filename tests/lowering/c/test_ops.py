"""Each op as C, against the reference model, on the graphs that the executor is tested with."""

import numpy as np
import pytest

from ir.types import TensorType
from lowering.c.translate import KINDS
from lowering.tosa.dialect import Tosa
from lowering.tosa.executor import program
from lowering.tosa.flatbuffer import write_flatbuffer
from tests.lowering.c.machines import MACHINES, assert_agrees, run
from tests.lowering.executor import test_ops as graphs
from tests.lowering.executor.graphs import RESCALE, Cases

HOST, HELIUM = ["host"], ["host", "cortex-m55"]


def test_it_has_every_op_that_the_executor_has():
    assert KINDS == program.KINDS


@pytest.mark.parametrize(
    ("graph", "arguments", "machines"),
    [
        (graphs.test_integer_elementwise, [0], HELIUM),
        (graphs.test_long_chains_of_large_broadcasts, [0], HOST),
        (graphs.test_floats, [], HOST),
        (graphs.test_casts, [], HOST),
        (graphs.test_rescale_and_tables, [0], MACHINES),
        (graphs.test_convolutions, ["int8", 0], MACHINES),
        (graphs.test_convolutions, ["int16", 1], MACHINES),
        (graphs.test_convolutions, ["float32", 2], HOST),
        (graphs.test_sums_past_what_a_float32_or_an_int32_holds, ["int8"], MACHINES),
        (graphs.test_sums_past_what_a_float32_or_an_int32_holds, ["int16"], ["cortex-m4"]),
        (graphs.test_matmul_pools_and_resize, ["int8", 0], ["cortex-m55"]),
        (graphs.test_matmul_pools_and_resize, ["int16", 1], HOST),
        (graphs.test_matmul_pools_and_resize, ["float32", 2], HOST),
        (graphs.test_movement_and_reductions, ["bool", 1], HOST),
        (graphs.test_movement_and_reductions, ["int8", 3], HELIUM),
        (graphs.test_movement_and_reductions, ["int32", 2], HOST),
        (graphs.test_movement_and_reductions, ["float32", 1], HOST),
    ],
)
def test_ops(graph, arguments, machines, monkeypatch):
    def check(cases):
        assert_agrees(write_flatbuffer(cases.graph), cases.feeds, machines)

    monkeypatch.setattr(Cases, "check", check)
    graph(*arguments)


def test_a_rescale_of_a_scalar():
    c = Cases()
    scale = {"multiplier": np.array([1234567890]), "shift": np.array([38])}
    c.op("rescale", [c.input((), "int16")], "int8", **scale, **RESCALE)
    assert_agrees(write_flatbuffer(c.graph), c.feeds, HOST)


def test_scalars():
    c = Cases()
    x = c.op("table", [c.input((), "int8")], table=c.random((256,), "int8"))
    for shift in (20, 40):
        wide = c.op("rescale", [x], "int32", multiplier=[2**30 + 9], shift=[shift], **RESCALE)
        c.op("cast", [c.op("add", [wide, c.const((), "int32", -9, 9)])], "float32")
    c.op("reshape", [c.op("bitwise_not", [c.const((), "int16")])], result=(1, 1), shape=(1, 1))
    assert_agrees(write_flatbuffer(c.graph), c.feeds, HOST)


def test_rfft2d():
    c = Cases()
    for shape in [(2, 1, 1), (1, 1, 2), (3, 1, 4), (2, 1, 512), (2, 8, 16), (1, 16, 2)]:
        x, result = c.input(shape, "float32"), TensorType((*shape[:2], shape[2] // 2 + 1))
        op = Tosa("tosa.rfft2d", {"local_bound": False})
        for part in c.b.insert(op, [x], [result, result]):
            c.graph.add_output(part.name, part)
    found = run(write_flatbuffer(c.graph), [[x[0] for x in c.feeds]]).outputs[0]
    for x, real, imaginary in zip(c.feeds, found[::2], found[1::2], strict=True):
        wanted = np.fft.rfft2(x[0].astype(np.float64))
        np.testing.assert_allclose(real + 1j * imaginary, wanted, atol=1e-6 * np.abs(wanted).max())
