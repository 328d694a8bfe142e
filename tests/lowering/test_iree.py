"""What model.scf.mlir holds in other forms for IREE still gives the reference model's bits."""

import numpy as np
import pytest

from ir import ops
from lowering.tosa.mlir import write_mlir
from lowering.tosa.scf import convert_to_scf
from tests.lowering import consumers
from tests.lowering.bench import CODES, Bench
from tests.lowering.test_weighted import NO_PADDING, random_transpose_conv


def assert_same_on_iree(bench, expected):
    convert_to_scf(bench.graph)
    found = consumers.compile_on_iree(write_mlir(bench.graph))(bench.feeds)
    np.testing.assert_equal(found, list(expected))


@pytest.mark.parametrize("target", ["tosa", "ethos-u55"])
def test_layers_that_iree_takes_in_other_forms(target):
    bench = Bench(target=target)
    for _ in range(3):
        random_transpose_conv(bench, "int16", "int8")
    for kind in CODES:
        x = bench.input((1, 6, 6, 2), kind)
        one_tap = ops.Conv((2, 2), (1, 1), ((1, 0), (0, 1)), 2)
        bench.case(one_tap, x, *bench.weights(x, (4, 1, 1, 1), False, 5), out="int8")
    x = bench.input((1, 6, 6, 2), "int8")
    slopes = bench.type_for((2,), "int8", -1, 1)
    bench.case(ops.Prelu(), x, bench.const([40, -9], slopes), out="int8")
    bench.case(ops.Softmax(), x, bench.const([True, True]), out="int8", steps=0.76)
    bench.case(
        ops.AvgPool((6, 6), (1, 1), NO_PADDING),
        x,
        out=bench.type_for((), "int8", -1, 1),
        steps=0.56,
    )
    assert_same_on_iree(bench, bench.check())
