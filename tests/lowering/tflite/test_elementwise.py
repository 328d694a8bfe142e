import itertools

import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from lowering.tflite.conversions.pointwise import FIXED_TYPES
from tests.lowering.bench import CODES, MIXES
from tests.lowering.tflite.bench import LiteBench

SHAPES = [
    ((2, 3, 40), (2, 3, 40)),
    ((2, 1, 40), (3, 1)),
    ((), (4, 9)),
    ((), ()),
    ((2, 3, 2, 2, 5), (2, 5)),
    ((2, 1, 2, 1, 3), (3, 1, 2, 1)),
]
ARITHMETIC = [ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum]
COMPARISONS = [ops.Equal, ops.Greater, ops.GreaterEqual]
TRIPLES = list(itertools.product(CODES, repeat=3))
FUNCTIONS = [
    *(ops.Abs(), ops.Negate(), ops.Ceil(), ops.Floor(), ops.Round(), ops.Sign(), ops.Exp()),
    *(ops.Sin(), ops.Cos(), ops.Erf(), ops.Atan(), ops.Elu(), ops.Softplus(), ops.Gelu()),
    *(ops.LeakyRelu(0.1), ops.LeakyRelu(-3), ops.HardSwish(), ops.Sigmoid(), ops.Tanh()),
    *(ops.Clamp(-1, 2), ops.Requantize(), ops.FakeQuant((0.1,), (-20,), 50)),
]


@pytest.mark.parametrize(("left", "right", "result"), TRIPLES)
def test_arithmetic_on_codes(left, right, result):
    bench = LiteBench()
    for shapes in SHAPES:
        x, y = bench.input(shapes[0], left), bench.input(shapes[1], right)
        out = bench.type_for((), result, -5, 7)
        for kind in ARITHMETIC:
            bench.case(kind(), x, y, out=out)
        bench.case(ops.Prelu(), x, y, out=out, steps=1.6)
        for kind in COMPARISONS:
            bench.case(kind(), x, y)
        bench.case(ops.Add(clamp=(0, 1)), x, y, out=out)
        bench.case(ops.Mul(clamp=(-1, 1)), x, x, out=out)
        bench.case(ops.GreaterEqual(), x, x)
        mask = bench.plain(bench.rng.random(shapes[0]) > 0.5, "bool")
        bench.case(ops.Select(), mask, x, y, out=out)
        bench.case(ops.Div(), x, bench.input(shapes[1], right, 0.05, 3), out=out, steps=1.6)
        constant = bench.const(y.type.encode(bench.reals[y]), y.type)
        bench.case(ops.Sub(), constant, x, out=out)
        bench.case(ops.Equal(), constant, y)
    bench.check()


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_scales_on_which_kernels_would_abort_or_wrap(source, result):
    bench = LiteBench()
    ends = [np.iinfo(source).min, -9, 0, 9, np.iinfo(source).max]
    x, y = (bench.feed(ends, quantized(shape, source, 3.0)) for shape in [(5, 1), (5,)])
    for scale in (1e-9, 1e-4, 1e9):
        out = quantized((), result, scale)
        for kind in ARITHMETIC:
            bench.case(kind(), x, y, out=out, steps=1.6)
        bench.case(ops.Requantize(), x, out=out)
        bench.case(ops.Div(), x, y, out=out, steps=np.inf)  # by zero, too
    bench.case(ops.Greater(), x, y)
    bench.check()


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_functions_on_every_code(source, result):
    bench = LiteBench()
    x, positive = bench.all_codes(source, -4, 5), bench.all_codes(source, 0, 9)
    # Tables for int16 interpolate, and a gate's fixed type is rounded once more for the port.
    steps = 1.6 if result == "int8" else 64 if source == "int16" else 4
    for op in FUNCTIONS:
        bench.case(op, x, out=result, steps=steps)
    for op in (ops.Log(), ops.Sqrt(), ops.Rsqrt()):
        bench.case(op, positive, out=bench.type_for((), result, -12, 12), steps=steps)
    bench.check()


@pytest.mark.parametrize("kind", CODES)
def test_gates_at_any_scale(kind):
    bench = LiteBench()
    for scale in (1e-7, 1e-3, 0.25, 1.9, 2.1, 4.1, 9, 1e6):
        x = bench.feed([-128, -9, -4, -3, -2, -1, 0, 127], quantized((8,), kind, scale))
        for op in (ops.Sigmoid(), ops.Tanh()):
            out = quantized((), kind, *FIXED_TYPES[type(op), kind])
            bench.case(op, x, out=out, steps=1.05 if kind == "int8" else 4)
    bench.check()


@pytest.mark.parametrize("kind", CODES)
def test_a_grid_for_each_channel(kind):
    bench = LiteBench()
    x = bench.feed([[3, 3], [-100, 100], [9, -9]], quantized((3, 2), kind, 0.011))
    bench.case(ops.FakeQuant((0.1, 0.03), (-4, -8), 15), x, out=kind, steps=2)
    bench.check()


def chain(bench, x, formula, **case):
    op = ops.Chain()

    def fill(b, args):
        args[0].type = x.type.real
        return [formula(b, args[0])]

    op.regions = [bench.b.region([x], fill)]
    truth = op.apply(bench.reals[x])
    out = bench.type_for(x.shape, x.type.dtype, truth.min(), truth.max())
    (value,) = bench.b.insert(op, [x], [out], op.regions)
    bench.expect(value, truth, **case)
    return bench


def swish(b, x):
    return b.mul(x, b.emit(ops.Sigmoid(), x))


def hard_swish(b, x):
    return b.mul(b.mul(x, b.clamp(b.add(x, 3), 0, 6)), 1 / 6)


def gelu(b, x):
    return b.mul(b.mul(x, 0.5), b.add(b.emit(ops.Erf(), b.mul(x, 0.5**0.5)), 1))


def cancelling(b, x):
    return b.sub(b.mul(b.add(x, 30), 0.5), 15)


@pytest.mark.parametrize(
    ("formula", "kind", "for_npu", "kinds", "steps"),
    [
        (swish, "int8", False, ["LOGISTIC", "MUL"], 1.6),
        (swish, "int16", False, ["LOGISTIC", "MUL"], 4),
        (hard_swish, "int8", False, ["HARD_SWISH"], 1.6),
        (gelu, "int8", False, ["CAST", "SUB", "GATHER"], 0.51),
        (gelu, "int8", True, ["GELU"], 0.51),
        (cancelling, "int8", False, ["CAST", "SUB", "GATHER"], 0.51),
        (cancelling, "int8", True, ["QUANTIZE", "ADD", "MUL", "SUB", "QUANTIZE"], 0.6),
    ],
)
def test_a_chain_takes_the_cheapest_form_that_is_close(formula, kind, for_npu, kinds, steps):
    bench = LiteBench()
    chain(bench, bench.all_codes(kind, -6, 7), formula, steps=steps)
    assert bench.check(["GELU"] * ("GELU" in kinds), for_npu).kinds() == kinds


@pytest.mark.parametrize("kind", CODES)
def test_casts(kind):
    bench = LiteBench()
    tenths = bench.feed([-25, -10, -9, 0, 1, 10, 127], quantized((7,), kind, 0.1))
    for dtype in ("int32", "int8", "bool"):
        bench.case(ops.Cast(dtype), tenths)
    out = bench.type_for((), kind, -3, 9)
    bench.case(ops.Cast("float32"), bench.plain([-(2**31), -2, 0, 7, 2**31 - 1]), out=out)
    bench.case(ops.Cast("float32"), bench.plain([0, 1], "bool"), out=out)
    bench.check()


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_plain_integers(dtype):
    bench = LiteBench()
    x = bench.plain(bench.rng.integers(-11, 12, (4, 9)), dtype)
    y = bench.plain([-7, -2, -1, 1, 2, 3, 5, 7, 11], dtype)
    for kind in [*ARITHMETIC, *COMPARISONS, ops.Div]:
        bench.case(kind(), x, y)
    for op in (ops.Abs(), ops.Negate(), ops.Sign(), ops.Not(), ops.Clamp(-2, 5), ops.Clamp(0)):
        bench.case(op, x)
    bench.case(ops.Select(), bench.plain([[1], [0], [0], [1]], "bool"), x, y)
    bench.case(ops.Cast("bool"), x)
    bench.expect(bench.b.div(x, bench.plain(0, dtype)), bench.reals[x])
    bench.check()


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_bits(dtype):
    bench, limits = LiteBench(), np.iinfo(dtype)
    numbers = [limits.min, -7, -1, 0, 1, 6, limits.max]
    x, y = bench.plain(numbers, dtype), bench.plain(np.c_[numbers], dtype)
    for kind in (ops.And, ops.Or, ops.Xor):
        bench.case(kind(), x, y)
    for kind in (ops.ShiftLeft, ops.ShiftRight):
        bench.case(kind(), x, bench.plain([[0], [1], [7]], dtype))
    bench.check(["BITWISE_XOR", "GATHER (int32)", "RIGHT_SHIFT"])


def test_truth_values():
    bench = LiteBench()
    x, y = bench.plain([[0], [1]], "bool"), bench.plain([0, 1], "bool")
    for kind in (ops.And, ops.Or, ops.Xor, ops.Equal):
        bench.case(kind(), x, y)
    bench.case(ops.Not(), x)
    bench.case(ops.Select(), x, y, x)
    bench.case(ops.ReduceAny((0,)), x)
    bench.case(ops.ReduceAll((0,)), x)
    bench.check()
