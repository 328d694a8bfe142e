import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from tests.lowering.bench import CODES, KINDS, Bench

NO_PADDING = ((0, 0), (0, 0))


def tolerance(source, result):
    """A sum in int48 takes a multiplier of 15 bits, which is up to a step of int16 off."""
    return 1.6 if source == result == "int16" else 0.52


def random_conv(bench, source, result, axes=2):
    groups, depth = bench.pick((1, 3), (1, 1), (4, 1), (2, 3))
    kernel, dilation = bench.sizes(axes, 1, 3), bench.sizes(axes, 1, 2)
    padding = tuple(bench.sizes(2, 0, 2) for _ in range(axes))
    clamp = bench.pick(None, (0, np.inf), (-1, 1))
    op = ops.Conv(bench.sizes(axes, 1, 3), dilation, padding, groups, clamp=clamp)
    x = bench.input((bench.pick(1, 2), *bench.sizes(axes, 5, 8), groups * depth), source)
    style = bench.pick((True, 0), (False, 0), (False, 17))
    weights = bench.weights(x, (groups * bench.pick(1, 2), *kernel, depth), *style)
    bench.case(op, x, *weights, out=result, steps=tolerance(source, result))


def random_transpose_conv(bench, source, result):
    x = bench.input((bench.pick(1, 2), *bench.sizes(2, 5, 7), 3), source)
    op = ops.TransposeConv(bench.sizes(2, 1, 3), (bench.sizes(2, -1, 2), bench.sizes(2, -1, 2)))
    weights = bench.weights(x, (2, *bench.sizes(2, 1, 4), 3))
    bench.case(op, x, *weights, out=result, steps=tolerance(source, result))


@pytest.mark.parametrize(("source", "result"), KINDS)
def test_convolutions(source, result):
    bench = Bench()
    for axes in [2] * 30 + [3] * 6:
        random_conv(bench, source, result, axes)
    for _ in range(15):
        random_transpose_conv(bench, source, result)
    bench.check()
    assert (b"i48" in bench.mlir) == (source == "int16")


@pytest.mark.parametrize("kind", CODES)
def test_convolutions_that_an_ethos_u55_lacks(kind):
    bench = Bench(target="ethos-u55")
    for _ in range(25):
        random_transpose_conv(bench, kind, "int8")
        x, padding = bench.input((2, *bench.sizes(2, 9, 14), 2), kind), bench.sizes(2, 0, 3)
        op = ops.Conv(bench.sizes(2, 1, 6), bench.sizes(2, 1, 2), (padding, padding[::-1]))
        weights = bench.weights(x, (3, *bench.sizes(2, 1, 5), 2), False, bench.pick(0, 9))
        bench.case(op, x, *weights, out="int8")
    bench.check()


@pytest.mark.parametrize(("source", "result"), KINDS)
def test_dense_layers_of_any_rank(source, result):
    bench = Bench()
    for rank in range(1, 7):
        x = bench.input((*bench.sizes(rank - 1, 1, 3), 5), source)
        op = ops.Dense(clamp=bench.pick(None, (0, 6)))
        bench.case(op, x, *bench.weights(x, (4, 5)), out=result, steps=tolerance(source, result))
    bench.check()


def test_windows_that_lie_wholly_in_the_padding():
    bench = Bench()
    x = bench.input((1, 2, 2, 3), "int8")
    op = ops.Conv((9, 1), (1, 1), ((3, 0), (0, 0)))
    bench.case(op, x, *bench.weights(x, (2, 2, 1, 3)), out="int8")
    bench.check()


def test_weights_that_are_inputs():
    bench = Bench()
    x, weights = bench.input((1, 5, 5, 3), "int8"), bench.input((3, 2, 2, 1), "int8")
    bias = bench.bias(x, weights, [10, -400, 0])
    bench.case(ops.Conv((1, 1), (1, 1), NO_PADDING, 3), x, weights, bias, out="int8")
    x, weights = bench.input((2, 6), "int8"), bench.input((3, 6), "int8")
    bench.case(ops.Dense(), x, weights, bench.bias(x, weights, [1, 2, 3]), out="int8")
    bench.check()


@pytest.mark.parametrize(("source", "result"), KINDS)
def test_matmul(source, result):
    bench = Bench()
    for other in [source] if source == "float32" else CODES:
        x, y = bench.input((2, 3, 7), source), bench.input((2, 7, 4), other)
        wide = "int16" if "int16" in (source, other) else source
        bench.case(ops.Matmul(), x, y, out=result, steps=tolerance(wide, result))
    bench.check()


@pytest.mark.parametrize("source", CODES)
@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e-7, 1e9, 1e30])
def test_extreme_scales_saturate_or_vanish(source, scale):
    bench = Bench()
    x = bench.input((16, 64), source)
    for result in CODES:
        out = quantized((), result, scale)
        bench.case(ops.Dense(), x, *bench.weights(x, (8, 64)), out=out, steps=1.6)
        dead = bench.const(np.zeros((2, 64)), quantized((2, 64), "int8", 0.01))
        bench.case(ops.Dense(), x, dead, bench.bias(x, dead, [0, -3]), out=out, steps=1.6)
    bench.check()


def test_sums_that_would_overflow_int32():
    bench, depth = Bench(), 70_000
    x = bench.feed(np.full(depth, 127), quantized((1, depth), "int8", 0.01, -128))
    weights = bench.const([[127] * depth, [-127] * depth], quantized((2, depth), "int8", 0.001))
    bench.case(ops.Dense(), x, weights, bench.bias(x, weights, [5, 7]), out="int16")
    rows, columns = (bench.b.reshape(x, shape) for shape in [(1, 1, depth), (1, depth, 1)])
    bench.reals |= {v: bench.reals[x].reshape(v.shape) for v in (rows, columns)}
    bench.case(ops.Matmul(), rows, columns, out=quantized((), "int16", 20))

    x = bench.input((1, 4, 4, 2), "int8")
    for groups, depth in [(1, 2), (2, 1)]:
        weights, _ = bench.weights(x, (2, 2, 2, depth))
        bias = bench.bias(x, weights, [2**31 - 1, -(2**31)])
        bench.case(ops.Conv((1, 1), (1, 1), NO_PADDING, groups), x, weights, bias, out="int16")
    bench.check()
    assert b"i48" not in bench.mlir
