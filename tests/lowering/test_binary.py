import itertools

import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from tests.lowering.bench import CODES, Bench

SHAPES = [((2, 3, 40), (2, 3, 40)), ((2, 1, 40), (3, 1)), ((), (4, 9)), ((), ())]
ARITHMETIC = [ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum, ops.Prelu]
COMPARISONS = [ops.Equal, ops.Greater, ops.GreaterEqual]
TRIPLES = list(itertools.product(CODES, repeat=3))


@pytest.mark.parametrize(("left", "right", "result"), [("float32",) * 3, *TRIPLES])
def test_arithmetic_on_reals(left, right, result):
    bench = Bench()
    for shapes in SHAPES:
        x, y = bench.input(shapes[0], left), bench.input(shapes[1], right)
        for kind in ARITHMETIC:
            bench.case(kind(), x, y, out=result)
        for kind in COMPARISONS:
            bench.case(kind(), x, y)
        bench.case(ops.Add(clamp=(0, 1)), x, y, out=result)
        bench.case(ops.Mul(clamp=(-1, np.inf)), x, x, out=result)
        bench.case(ops.GreaterEqual(), x, x)
        bench.case(
            ops.Select(), bench.plain(bench.rng.random(shapes[0]) > 0.5, "bool"), x, y, out=result
        )
        bench.case(ops.Div(), x, bench.input(shapes[1], right, 0.05, 3), out=result, steps=0.55)
        bench.case(ops.Div(), x, bench.input(shapes[1], right, -3, -2), out=result, steps=0.55)
        constant = bench.const(y.type.encode(bench.reals[y]), y.type)
        bench.case(ops.Sub(), constant, x, out=result)
    bench.check()


@pytest.mark.parametrize(("left", "right", "result"), TRIPLES)
def test_extreme_codes_at_any_scales(left, right, result):
    bench = Bench()
    for scales in itertools.product([1e-6, 1.0, 3e5], repeat=2):
        x, y = (
            bench.feed(
                [np.iinfo(kind).min, -1, 0, 1, np.iinfo(kind).max],
                quantized(shape, kind, 0.37, bench.pick(-128, 127) * (kind == "int8")),
            )
            for kind, shape in ((left, (5, 1)), (right, (5,)))
        )
        y.type = quantized(y.shape, right, scales[0], y.type.zero_point)
        bench.reals[y] = y.type.decode(bench.feeds[-1])
        out = quantized((), result, scales[1])
        for kind in ARITHMETIC:
            # A sum keeps 14 bits under the coarser operand's step.
            blur = max(0.37, scales[0]) / 2**14 / out.scale * (kind in (ops.Add, ops.Sub))
            bench.case(kind(), x, y, out=out, steps=0.52 + blur)
        bench.case(ops.Div(), x, y, out=out, steps=np.inf)  # by zero, too
    bench.check()


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_plain_integers(dtype):
    bench = Bench()
    x = bench.plain(bench.rng.integers(-11, 12, (4, 9)), dtype)
    y = bench.plain([-7, -2, -1, 1, 2, 3, 5, 7, 11], dtype)
    for kind in [*ARITHMETIC[:-1], *COMPARISONS, ops.Div, ops.And, ops.Or, ops.Xor]:
        bench.case(kind(), x, y)
    for kind in (ops.ShiftLeft, ops.ShiftRight):
        bench.case(kind(), x, bench.plain([[0], [1], [3], [7]], dtype))
    for op in (ops.Abs(), ops.Negate(), ops.Sign(), ops.Not(), ops.Clamp(-2, 5), ops.Clamp(0)):
        bench.case(op, x)
    bench.case(ops.Select(), bench.plain([[1], [0], [0], [1]], "bool"), x, y)
    zero = bench.plain(0, dtype)
    bench.expect(bench.b.div(x, zero), bench.reals[x])
    bench.expect(
        bench.b.emit(ops.ShiftRight(), x, bench.plain(99, dtype)), -1 * (bench.reals[x] < 0)
    )
    bench.check()


def test_truth_values():
    bench = Bench()
    x, y = bench.plain([[0], [1]], "bool"), bench.plain([0, 1], "bool")
    for kind in (ops.And, ops.Or, ops.Xor, ops.Equal):
        bench.case(kind(), x, y)
    bench.case(ops.Not(), x)
    bench.case(ops.Select(), x, y, x)
    bench.check()


def test_float_powers_of_any_sign():
    bench = Bench()
    x = bench.plain([-2.5, -1, 0, 0.3, 2], "float32")
    for exponent in (2, 3, -3, 7, 0, 1, 0.5, -0.75):
        bench.case(ops.Pow(), x, bench.const(float(exponent)))
    bench.case(ops.Pow(), x, bench.plain([[-2], [0], [1], [2], [3], [0.5]], "float32"))
    bench.check()


def test_a_whole_float_quotient_survives_a_floor():
    bench = Bench()
    y = bench.plain(np.arange(1, 200), "float32")
    bench.expect(bench.b.emit(ops.Floor(), bench.b.div(y, y)), np.ones(199))
    bench.check()
