import numpy as np
import pytest

from ir import ops
from ir.types import TensorType, quantized
from lowering.tosa.conversions.tables import fit_segments
from tests.lowering.bench import CODES, MIXES, Bench

SMOOTH = [
    *(kind() for kind in (ops.Atan, ops.Cos, ops.Elu, ops.Erf, ops.Exp, ops.Gelu, ops.Sigmoid)),
    *(ops.Gelu(True), ops.Sin(), ops.Softplus(), ops.Tanh()),
]
EXACT = [
    *(ops.Abs(), ops.Negate(), ops.Sign(), ops.Floor(), ops.Ceil(), ops.Round(), ops.Requantize()),
    *(ops.Clamp(-1, 2.5), ops.Clamp(0), ops.LeakyRelu(0.2), ops.LeakyRelu(-1.5)),
]
WITH_POLES = [ops.Log(), ops.Reciprocal(), ops.Rsqrt(), ops.Sqrt()]
FAKE_QUANT = ops.FakeQuant((0.03,), (-100,), 255)
EVERY = [*SMOOTH, *EXACT, *WITH_POLES, ops.HardSwish(), FAKE_QUANT]


def test_the_lists_hold_every_function():
    known = {kind for kind in vars(ops).values() if isinstance(kind, type)}
    functions = {kind for kind in known if issubclass(kind, ops.Pointwise)}
    others = {ops.Pointwise, ops.Derived, ops.Gate, ops.Chain, ops.Not}
    assert {type(op) for op in EVERY} == functions - others


def test_floats():
    bench = Bench()
    for op in EVERY:
        bench.case(op, bench.input((3, 50), "float32", 0.1 if op in WITH_POLES else -4))
    bench.case(ops.Round(), bench.plain(np.arange(-4, 4, 0.5), "float32"))
    bench.case(ops.FakeQuant((0.1, 0.02), (-10, 0), 15), bench.input((9, 2), "float32"))
    bench.check()


@pytest.mark.parametrize("result", CODES)
def test_every_function_on_all_int8_codes(result):
    bench = Bench()
    for op in EVERY:
        for low, high in [(-4.1, 3.3), (0, 6.1)]:
            # From the lowest int16 to the highest is one step too steep for a TABLE.
            steps = 1 if result == "int16" and isinstance(op, ops.Reciprocal) else 0.505
            bench.case(op, bench.all_codes("int8", low, high), out=result, steps=steps)
    bench.check()
    assert result == "int16" or set(bench.kinds()) <= {"table", "rescale", "clamp"}


@pytest.mark.parametrize("result", CODES)
def test_every_function_on_all_int16_codes(result):
    bench = Bench()
    x = bench.all_codes("int16", -4, 4)
    for op in EXACT:
        bench.case(op, x, out=result)
    for op in [*SMOOTH, ops.HardSwish()]:
        truth = bench.truth(op, [x])
        out = bench.type_for((), result, truth.min() * 1.01, truth.max() * 1.01)
        wide = 2.5 if op in SMOOTH else 8
        bench.case(op, x, out=out, steps=0.53 if result == "int8" else wide)
    bench.check()


@pytest.mark.parametrize("result", CODES)
def test_int16_tables_beside_poles(result):
    """Within two segments of a pole nothing is promised, except that the table is legal."""
    bench = Bench()
    x = bench.all_codes("int16", -4, 4)
    for op in WITH_POLES:
        bench.case(op, x, out=bench.type_for((), result, -8, 8), steps=np.inf)
    results = bench.check()
    far = bench.reals[x] > 0.25
    for (_, type, truth, _), got in zip(bench.expected, results, strict=True):
        error = type.decode(got)[far] - truth[far]
        assert np.sqrt(np.mean(error**2)) < max(type.scale * 0.4, 0.008)


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_outside_its_domain_a_function_keeps_the_value_at_the_edge(source, result):
    bench = Bench()
    x, out = bench.all_codes(source, -1, 1), bench.type_for((), result, -3, 3)
    for op in (ops.Log(), ops.Rsqrt(), ops.Sqrt()):
        bench.case(op, x, out=out, steps=np.inf)
    lowest = [int(codes[0]) for codes in bench.check()]
    assert lowest == [*out.code_range, out.zero_point]


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_trained_grids_for_each_channel_or_for_all(source, result):
    bench = Bench()
    for op in (FAKE_QUANT, ops.FakeQuant((0.1, 0.02), (-10, 0), 15)):
        bench.case(op, bench.input((200, 2), source), out=result)
    bench.check()


def test_a_table_spends_its_entries_where_the_function_moves():
    bench = Bench()
    bench.case(
        ops.Tanh(), bench.all_codes("int16", -200, 200), out=quantized((), "int16", 2**-15), steps=5
    )
    bench.check()


def test_fitted_entries_beat_samples_of_the_function():
    places = np.arange(65536) / 128
    wanted, nodes = np.sin(places / 3) * 30000, np.arange(513)
    fitted, sampled = (
        np.std(np.interp(places, nodes, entries) - wanted)
        for entries in (fit_segments(wanted), np.sin(nodes / 3) * 30000)
    )
    assert fitted < sampled / 2


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_a_chain_is_one_table(source, result):
    bench = Bench()
    x, out = bench.all_codes(source, -5, 5), bench.type_for((), result, -0.3, 5)
    real = bench.b.const(np.zeros(x.shape))
    body = bench.b.region([real], lambda b, xs: [b.mul(xs[0], b.emit(ops.Sigmoid(), xs[0]))])
    (swish,) = bench.b.insert(ops.Chain(), [x], [out.with_shape(x.shape)], [body])
    bench.expect(swish, bench.reals[x] / (1 + np.exp(-bench.reals[x])), steps=1.5)
    bench.check()
    assert bench.kinds().count("table") == 1


def test_casts_between_all_types():
    bench = Bench()
    numbers = np.array([-100, -3, -1, 0, 1, 2, 77])
    sources = [bench.plain(numbers, dtype) for dtype in ("int8", "int16", "int32", "bool")]
    sources += [bench.plain([-2.5, -0.9, 0, 0.5, 1.5, 99.99], "float32")]
    sources += [bench.all_codes(kind, -7.3, 9.1) for kind in CODES]
    sources += [bench.feed(numbers, quantized((7,), "int8", scale, -9)) for scale in (1, 0.5)]
    for x in sources:
        for dtype in ("int8", "int16", "int32", "bool", "float32"):
            bench.case(ops.Cast(dtype), x)
        for kind in CODES:
            bench.case(ops.Cast("float32"), x, out=kind)
    bench.case(
        ops.Cast("float32"), bench.plain([2**31 - 1, -(2**31), 5]), out=quantized((), "int8", 0.5)
    )
    bench.check()


def test_ops_between_floats_and_codes():
    bench = Bench()
    pixels, real = bench.all_codes("int8", 0, 255), bench.input((256,), "float32")
    bench.case(ops.Mul(), pixels, real)
    bench.case(ops.Requantize(), pixels, out=TensorType(()))
    for kind in CODES:
        bench.case(ops.Requantize(), real, out=kind)
        bench.case(ops.Tanh(), real, out=kind)
    bench.case(ops.Concat(0), pixels, real)
    bench.check()


def test_a_logarithm_is_accurate_down_to_the_eighth_int16_code():
    bench = Bench()
    x = bench.all_codes("int16", -4, 4)
    bench.case(ops.Log(), x, out=bench.type_for((), "int16", -12, 12), steps=np.inf)
    (got,) = bench.check()
    ((_, type, truth, _),) = bench.expected
    assert np.abs(type.decode(got) - truth)[bench.reals[x] > 1e-3].max() < 0.05
