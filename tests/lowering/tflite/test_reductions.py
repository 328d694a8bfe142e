import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from tests.lowering.bench import MIXES
from tests.lowering.tflite.bench import LiteBench

AXES = [
    ((3, 40), (1,)),
    ((2, 5, 6, 3), (1, 2)),
    ((2, 5, 6, 3), (0, 1, 3)),
    ((2, 3, 2, 4, 3), (1, 3)),
    ((4, 1), (1,)),
    ((9,), (0,)),
]


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_reductions(source, result):
    bench = LiteBench()
    for shape, axes in AXES:
        x = bench.input(shape, source, -2, 3)
        for kind in (ops.ReduceMax, ops.ReduceMin, ops.ReduceMean):
            bench.case(kind(axes), x, out=bench.type_for((), result, -2, 3), steps=1.6)
        bench.case(ops.ReduceSum(axes), x, out=bench.type_for((), result, -9, 50), steps=1.6)
        for kind in (ops.ArgMax, ops.ArgMin):
            bench.case(kind(axes[:1]), x)
    bench.check()


def test_a_mean_whose_sum_passes_int32():
    bench = LiteBench()
    x = bench.input((1, 70_001), "int16", 0.97, 1)
    bench.case(ops.ReduceMean((1,)), x, out=x.type, steps=2)
    bench.check()


def test_reductions_of_integers():
    bench = LiteBench()
    x = bench.plain(bench.rng.integers(-5, 6, (3, 4)))
    for kind in (ops.ReduceSum, ops.ReduceMax, ops.ReduceMin, ops.ReduceProduct, ops.ArgMax):
        bench.case(kind((1,)), x)
    lacking = ["ARG_MAX (int32)", "REDUCE_MAX (int32)", "REDUCE_MIN (int32)", "REDUCE_PROD"]
    bench.check([*lacking, "SUM (int32)"])


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_softmax(source, result):
    bench = LiteBench()
    out, steps = bench.type_for((), result, 0, 1), 1.6 if result == "int8" else 24
    for shape, beta in [((7,), 1), ((4, 30), 0.3), ((2, 2, 1, 3, 9), -2), ((2, 5), 0)]:
        bench.case(ops.Softmax(beta), bench.input(shape, source), out=out, steps=steps)
    for scale in (1e-9, 1e-4, 3, 500):
        x = bench.feed([-128, 0, 1, 126, 127, 127], quantized((6,), source, scale))
        bench.case(ops.Softmax(), x, out=out, steps=steps)
    for classes in (400, 600, 5000):  # with sums of nearly as much
        bench.case(ops.Softmax(), bench.input((classes,), source, 0, 0.1), out=out, steps=steps)
    keep = bench.rng.random((3, 1, 8)) > 0.5
    keep[0] = False
    x = bench.input((3, 4, 8), source, -6, 5)
    bench.case(ops.Softmax(), x, bench.plain(keep, "bool"), out=out, steps=steps)
    bench.check()


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_norms_of_loud_faint_and_peaky_rows(source, result):
    bench = LiteBench()
    rows = bench.rng.normal(size=(5, 96)) * np.c_[[1, 0.1, 0.03, 0.03, 0]]
    rows[3, 0] = 3
    type = bench.type_for(rows.shape, source, -4, 4)
    x = bench.feed(type.encode(rows), type)
    steps = 1.05 if result == "int8" else 40  # of 32,767: about 58 dB at the worst element
    for epsilon in (1e-12, 1e-3, 50):
        bench.case(ops.LayerNorm((1,), epsilon), x, out=result, steps=steps)
        bench.case(ops.L2Norm((1,), epsilon=epsilon), x, out=result, steps=steps)
        bench.case(ops.L2Norm((1,), floor=epsilon), x, out=result, steps=steps)
    image = bench.input((1, 20, 30, 3), source)
    bench.case(ops.LayerNorm((1, 2), 1e-5), image, out=result, steps=steps)
    bench.check()


def test_an_l2_norm_in_its_kernels_type_is_one_operator():
    bench = LiteBench()
    op, out = ops.L2Norm((1,), floor=1e-12), quantized((), "int8", 1 / 128)
    bench.case(op, bench.input((3, 20), "int8"), out=out)
    assert bench.check().kinds() == ["L2_NORMALIZATION"]
