import itertools

import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from tests.lowering.bench import CODES, KINDS, Bench

NO_PADDING = ((0, 0), (0, 0))


def random_pool(bench, kind, source, result):
    kernel = bench.sizes(2, 1, 4)
    op = kind(kernel, bench.sizes(2, 1, 3), tuple(bench.sizes(2, 0, k - 1) for k in kernel))
    x = bench.input((bench.pick(1, 2), *bench.sizes(2, 4, 8), 3), source)
    bench.case(op, x, out=x.type)
    out = bench.type_for((), result, -2, 3)
    # A mean is rounded on its way, to a 128th of an int8 step or to a whole int16 one.
    fine = x.type.scale / (128 if source == "int8" else 1) * (kind is ops.AvgPool)
    bench.case(op, x, out=out, steps=0.51 + fine / 2 / out.scale)


@pytest.mark.parametrize(("source", "result"), KINDS)
def test_pools(source, result):
    bench = Bench()
    for kind in [ops.MaxPool, ops.AvgPool] * 12:
        random_pool(bench, kind, source, result)
    x = bench.input((2, 7, 7, 8), source)
    bench.case(ops.AvgPool((7, 7), (1, 1), NO_PADDING), x, out=result)
    bench.check()


def test_windows_past_the_limits_of_the_op():
    bench = Bench()
    x = bench.input((1, 301, 300, 1), "int16", 0.99, 1)
    bench.case(ops.AvgPool((301, 300), (1, 1), NO_PADDING), x, out=x.type)
    bench.case(ops.AvgPool((300, 300), (1, 1), NO_PADDING), x, out=x.type, steps=1)
    x = bench.input((1, 1, 9000, 2), "int8")
    for kind in (ops.MaxPool, ops.AvgPool):
        bench.case(kind((1, 9000), (1, 9000), NO_PADDING), x, out=x.type)
    bench.check()
    assert b"i48" not in bench.mlir


CONVENTIONS = list(
    itertools.product(["bilinear", "nearest"], [(False, False), (True, False), (False, True)])
)
SIZES = [((4, 4), (8, 8)), ((4, 5), (7, 3)), ((1, 1), (5, 6)), ((1, 3), (4, 9)), ((6, 6), (1, 6))]
SIZES += [((3, 3), (9, 9)), ((3, 2), (12, 2))]
SIZES_PAST_RESIZE = [((40, 2), (2, 3)), ((2, 3), (600, 2)), ((9, 2), (2051, 2))]


@pytest.mark.parametrize(
    ("source", "result", "target"),
    [*((*kinds, "tosa") for kinds in KINDS), ("int8", "int8", "ethos-u55")],
)
def test_resize(source, result, target):
    bench, sizes = Bench(target=target), SIZES + SIZES_PAST_RESIZE * (target == "tosa")
    for (mode, flags), (before, after) in itertools.product(CONVENTIONS, sizes):
        x = bench.input((2, *before, 2), source)
        bench.case(ops.Resize(after, mode, *flags), x, out=x.type)
        bench.case(ops.Resize(after, mode, *flags), x, out=result, steps=0.55)
    bench.check()
    assert b"i48" not in bench.mlir


@pytest.mark.parametrize("result", CODES)
def test_int16_resize_is_one_op_beside_layers_that_sum_in_int48(result):
    bench = Bench()
    x = bench.input((1, 4, 5, 3), "int16")
    bench.case(ops.Dense(), x, *bench.weights(x, (2, 3)), out="int8")
    bench.case(ops.Resize((7, 9), "bilinear", half_pixel=True), x, out=result, steps=1.6)
    full = bench.feed(np.full(4, -32768), quantized((1, 2, 2, 1), "int16", 0.1))
    bench.case(ops.Resize((4, 4), "bilinear"), full, out=full.type)
    bench.check()
    assert bench.kinds().count("resize") == 2
