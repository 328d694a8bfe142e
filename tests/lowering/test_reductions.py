import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from tests.lowering.bench import CODES, KINDS, MIXES, Bench


def random_axes(bench, rank):
    return tuple(sorted(bench.rng.permutation(rank)[: bench.rng.integers(1, rank + 1)].tolist()))


@pytest.mark.parametrize("target", ["tosa", "ethos-u85"])
@pytest.mark.parametrize(("source", "result"), KINDS[1:])
def test_codes(source, result, target):
    bench = Bench(target=target)
    for rank in [1, 2, 3, 4, 4, 4, 5]:
        x = bench.input(bench.sizes(rank, 1, 5), source)
        for kind in (ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin):
            bench.case(kind(random_axes(bench, rank)), x, out=result)
        for kind in (ops.ArgMax, ops.ArgMin):
            bench.case(kind(random_axes(bench, rank)[:1]), x)
    bench.case(ops.ReduceMean((1, 2)), bench.input((2, 70, 3, 4), source), out=result)
    bench.check()


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16", "int32", "bool"])
def test_plain_values(dtype):
    bench = Bench()
    kinds = [ops.ReduceSum, ops.ReduceMax, ops.ReduceMin, ops.ReduceProduct, ops.ArgMax, ops.ArgMin]
    kinds = {"bool": [ops.ReduceAny, ops.ReduceAll], "float32": [*kinds, ops.ReduceMean]}.get(
        dtype, kinds
    )
    for rank in [1, 2, 3, 3]:
        x = bench.plain(bench.rng.integers(-2, 3, bench.sizes(rank, 1, 3)), dtype)
        for kind in kinds:
            axes = random_axes(bench, rank)
            bench.case(kind(axes[:1] if issubclass(kind, ops.ArgReduction) else axes), x)
    bench.check()


def test_sums_that_would_overflow_int32():
    bench = Bench()
    for low, high in [(0.99, 1), (-1, -1)]:
        x = bench.input((1, 300, 300, 2), "int16", low, high)
        bench.case(ops.ReduceMean((1, 2)), x, out=x.type)
        bench.case(ops.ReduceSum((1, 2)), x, out=quantized((), "int16", 3))
    bench.check()


def softmax_tolerance(result, count):
    """The sum has 30 bits, less those of the count, which int16 feels past 8,192 classes."""
    return 0.56 if result == "int8" else max(1, 0.5 + count / 2**14)


@pytest.mark.parametrize("target", ["tosa", "ethos-u55"])
@pytest.mark.parametrize(("source", "result"), MIXES)
def test_softmax(source, result, target):
    bench = Bench(target=target)
    unit = bench.type_for((), result, 0, 1)
    for shape in [(1,), (40, 2), (2, 3, 4, 10), (8, 1001), (2, 30_000)]:
        for spread in (0.01, 4, 12, 1e4):
            x = bench.input(shape, source, -spread, spread)
            steps = softmax_tolerance(result, shape[-1])
            bench.case(ops.Softmax(bench.pick(1, 0.4)), x, out=unit, steps=steps)
    # One class stands out of thousands that are alike, whose roundings all fall the same way.
    for count, gap in [(1001, 7), (1001, 12), (20_000, 10), (20_000, 14)]:
        type = bench.type_for((1, count), source, -8, 8)
        x = bench.feed(type.encode(np.where(np.arange(count), -7, gap - 7)), type)
        bench.case(ops.Softmax(), x, out=unit, steps=softmax_tolerance(result, count))
    bench.check()


@pytest.mark.parametrize(("source", "result"), KINDS)
def test_softmax_with_masks_and_other_scales(source, result):
    bench = Bench()
    x = bench.input((2, 6, 16), source)
    keep = bench.rng.random((2, 1, 16)) > 0.5
    keep[1] = False
    for beta in (1, -0.7, 0.001):
        bench.case(ops.Softmax(beta), x, bench.plain(keep, "bool"), out=result, steps=1)
        bench.case(ops.Softmax(beta), x, out=result, steps=1)
    bench.case(ops.Softmax(), bench.input((4, 2000), source), out=result, steps=1)
    if source == "float32":
        bench.case(ops.LogSoftmax(), x)
    bench.check()


@pytest.mark.parametrize("target", ["tosa", "ethos-u55"])
@pytest.mark.parametrize(("source", "result"), MIXES)
def test_norms_over_rows_of_unlike_magnitudes(source, result, target):
    bench = Bench(target=target)
    for width in (2, 64, 1000):
        rows = bench.rng.normal(0.3, 1, (12, width)) * np.geomspace(0.01, 1, 12)[:, None]
        rows[3], rows[4], rows[5, 1:] = 0, 0.7, 0
        type = bench.type_for(rows.shape, source, rows.min(), rows.max())
        x = bench.feed(type.encode(rows), type)
        for op in [
            *(ops.LayerNorm((1,), epsilon) for epsilon in (1e-12, 1e-5, 0.1, 1e3)),
            *(ops.L2Norm((1,), *constants) for constants in [(1e-12, 0), (0.5, 0), (0, 1e-3)]),
        ]:
            bench.case(op, x, out=result, steps=0.55 if result == "int8" else 1)
    bench.check()


@pytest.mark.parametrize(("source", "result"), KINDS)
def test_norms_over_any_axes(source, result):
    bench = Bench()
    x = bench.input((2, 5, 6, 3), source)
    for axes in [(1, 2), (0,), (1, 3), (0, 1, 2, 3)]:
        bench.case(ops.LayerNorm(axes, 1e-3), x, out=result, steps=1)
        bench.case(ops.L2Norm(axes, 1e-6), x, out=result, steps=1)
    bench.check()


@pytest.mark.parametrize("kind", CODES)
def test_norms_of_extreme_codes(kind):
    bench = Bench()
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    rows = np.array([[low] * 8, [high] * 8, [low, high] * 4, [low] + [high] * 7, [0] * 7 + [1]])
    for codes in (rows, np.tile(rows[:3], 9000)):
        x = bench.feed(codes, quantized(codes.shape, kind, 0.1, -128 * (kind == "int8")))
        bench.case(ops.LayerNorm((1,), 1e-5), x, out="int8", steps=0.55)
        bench.case(ops.L2Norm((1,), 1e-5), x, out="int8", steps=0.55)
    bench.check()
