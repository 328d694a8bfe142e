"""Weights within -7..7 as TOSA's int4, which every consumer must read as it reads them in int8."""

import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from lowering.targets import vela
from lowering.tosa.executor import Executor
from lowering.tosa.legalize import legalize
from tests.lowering import consumers
from tests.lowering.bench import Bench
from tests.lowering.test_iree import assert_same_on_iree
from tests.lowering.test_weighted import NO_PADDING

LAYERS = [
    (ops.Conv((1, 1), (1, 1), ((1, 1), (0, 1))), (5, 3, 3, 3)),  # an odd count of weights
    (ops.Conv((1, 1), (1, 1), NO_PADDING, 3), (3, 2, 1, 1)),
    (ops.TransposeConv((2, 2), NO_PADDING), (2, 2, 2, 3)),
    (ops.Dense(), (64, 3)),
]


def add_layer(bench, op, shape, kind="int8", low=-7, zero_point=0):
    x, codes = (
        bench.input((1, 4, 4, 3), kind),
        np.resize(bench.rng.permutation(8 - low) + low, shape),
    )
    weights = bench.const(codes, quantized(shape, "int8", 0.05, zero_point))
    bench.case(op, x, weights, bench.bias(x, weights, np.arange(shape[0])), out="int8")


def checked(int4, target="tosa"):
    bench = Bench(target=target)
    for op, shape in LAYERS:
        add_layer(bench, op, shape)
    counts = legalize(bench.graph, bench.target, "auto", False, int4=int4)
    assert counts["store_as_int4"] == sum("conv" in kind for kind in bench.kinds()) * int4
    return bench, bench.check()


def test_int4_gives_the_same_codes_from_fewer_bytes():
    (wide, expected), (narrow, found) = checked(False), checked(True)
    np.testing.assert_equal(found, expected)
    assert b"5x3x3x3xi4>" in narrow.mlir and b"xi4>" not in wide.mlir
    assert len(narrow.flatbuffer) < len(wide.flatbuffer)
    by_executor = Executor(narrow.flatbuffer).run([x[None] for x in narrow.feeds])
    np.testing.assert_equal([y[0] for y in by_executor], list(expected))
    assert_same_on_iree(narrow, expected)


def test_the_flatbuffer_and_the_text_hold_the_same_weights():
    def constants(mlir):
        lines = consumers.validate(mlir, True).splitlines()
        return {line.partition(b" = ")[2] for line in lines if b"const" in line and b"xi4>" in line}

    bench, _ = checked(True)
    assert len(constants(bench.mlir)) > len(LAYERS)
    assert constants(bench.mlir) == constants(consumers.read_back(bench.flatbuffer))


@pytest.mark.parametrize("near_miss", [{"kind": "int16"}, {"low": -8}, {"zero_point": 1}])
def test_what_tosa_cannot_take_in_int4_stays_int8(near_miss):
    bench = Bench()
    add_layer(bench, *LAYERS[0], **near_miss)
    assert not legalize(bench.graph, bench.target, "auto", False, int4=True)["store_as_int4"]


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_int4_costs_an_npu_the_same(target):
    (wide, _), (narrow, _) = checked(False, target), checked(True, target)
    before, after = (vela.estimate(each.flatbuffer, each.target) for each in (wide, narrow))
    assert all(after[key] == before[key] for key in ("cycles", "sram_kib", "flash_kib"))
