"""The Ethos-U's own forms: right on the reference model, and compiled by Vela at the cost meant."""

from dataclasses import replace

import numpy as np
import pytest

from ir import ops
from ir.errors import TosaqError
from ir.rewrite import apply_rules
from ir.types import TensorType, quantized
from lowering.targets import TARGETS, ethos_rewrites, vela
from lowering.tosa.dry_run import check_target
from lowering.tosa.legalize import legalize
from tests.lowering.bench import CODES, MIXES, Bench
from tests.lowering.test_targets import NO_PADDING, NPUS, layer, lookup, unary

U55 = "ethos-u55"


def cost(bench):
    return vela.estimate(bench.flatbuffer, bench.target)


def test_the_u65_takes_what_the_u55_does():
    assert replace(TARGETS["ethos-u65-512"], name=U55, accelerator="ethos-u55-128") == TARGETS[U55]


def test_shifts_and_casts_are_exact_by_ops_that_the_u55_has():
    bench = Bench(target="ethos-u65")
    for dtype in ("int8", "int16", "int32"):
        limits = np.iinfo(dtype)
        edges = [limits.min, limits.min + 1, -3, -2, -1, 0, 1, 3, limits.max - 1, limits.max]
        x = bench.plain([[*edges, *bench.rng.integers(limits.min, limits.max, 20)]], dtype)
        counts = np.arange(limits.bits)[:, None]
        for bits in (bench.plain(counts, dtype), bench.const(np.array([3], dtype))):
            bench.case(ops.ShiftRight(), x, bits)
            bench.case(ops.ShiftLeft(), x, bits)
    bench.case(ops.Cast("int8"), x)
    bench.case(ops.Cast("int16"), x)
    bench.check()
    assert b"round = false" not in bench.mlir
    casts = [op for op in bench.graph.walk() if op.name == "tosa.cast"]
    assert all(op.operands[0].type.dtype != "int32" for op in casts)
    assert cost(bench)


def biased(target, bias):
    bench = Bench(target=target)
    bench.b.layer = "faint"
    x = bench.input((1, 4), "int16")
    weights = bench.const(np.ones((1, 4)), quantized((1, 4), "int8", 1e-9))
    bench.case(ops.Dense(), x, weights, bench.bias(x, weights, [bias]), out="int8")
    return bench


@pytest.mark.parametrize("bias", [2**39, -(2**39) - 1])
def test_a_bias_that_vela_would_wrap_is_refused(bias):
    with pytest.raises(TosaqError, match=r"'faint'.*bias of up to 40 bits"):
        biased(U55, bias).lower()
    biased(U55, bias - np.sign(bias)).check()
    biased("ethos-u85", bias).check()


def heavy(bench, kind):
    x = bench.input((1, 1, 2, 40_000), "int16")
    weights = bench.const(np.full(x.shape, 127), quantized(x.shape, "int8", 0.01))
    conv = ops.Conv((1, 1), (1, 1), NO_PADDING)
    bench.case(conv, x, weights, bench.bias(x, weights, [0]), out=kind)


UNCHECKED_BY_VELA = {
    "codes sum to": heavy,
    "kernels up to 64": layer(ops.Conv((1, 1), (1, 1), NO_PADDING), (1, 65, 65, 1), (1, 65, 65, 1)),
    "256 high": unary(ops.MaxPool((257, 257), (1, 1), NO_PADDING), (1, 258, 257, 1)),
}


@pytest.mark.parametrize("words", UNCHECKED_BY_VELA)
def test_limits_of_the_u55_that_vela_lists_and_does_not_check(words):
    bench = Bench(target=U55)
    UNCHECKED_BY_VELA[words](bench, "int8")
    with pytest.raises(TosaqError, match=words):
        bench.lower()


def test_a_fallback_is_offered_only_where_it_helps():
    def refusal(build, target):
        bench = Bench()
        build(bench, "float32")
        with pytest.raises(TosaqError) as raised:
            check_target(bench.graph, TARGETS[target], "int8")
        assert ("cpu_fallback" in raised.value.detail) == bool(raised.value.suggestion)
        return raised.value.suggestion

    assert refusal(lookup, U55) == refusal(lookup, "ethos-u65-512") == {"cpu_fallback": True}
    assert refusal(unary(ops.Tanh(), (1,) * 7), U55) is None
    assert refusal(layer(ops.Dense(), (1, 70_000), (1, 70_000)), "ethos-u85") is None


@pytest.mark.parametrize("target", NPUS)
def test_constant_masks_need_no_truth_values(target):
    bench = Bench(target=target)
    for kind in CODES:
        for size in (8, 150):
            x, places = bench.input((1, 2, size, size), kind), np.arange(size)
            # Its first row is empty. No folding has made a constant of it.
            causal = bench.b.greater(bench.const(places[:, None]), bench.const(places))
            bench.reals[causal] = places[:, None] > places
            for mask in (causal, bench.const(np.ones(x.shape, bool))):
                bench.case(
                    ops.Softmax(), x, mask, out=quantized((), "int8", 2**-8, -128), steps=0.8
                )
    bench.check()
    assert b"xi1>" not in bench.mlir
    assert cost(bench)


def test_a_comparison_of_constants_is_settled_while_they_are_floats():
    bench, places = Bench(), np.arange(300.0)
    mask = bench.b.greater(bench.const(places[:, None]), bench.const(places))
    bench.expect(mask, None)
    apply_rules(bench.graph, TARGETS[U55].early_rewrites)
    np.testing.assert_equal(
        ops.constant(bench.graph.body.outputs[0]), np.tri(300, k=-1, dtype=bool)
    )


def test_a_select_by_a_constant_on_the_u55():
    bench = Bench(target=U55)
    for condition in (np.tri(3, 4, dtype=bool), np.ones((3, 4), bool), np.zeros((3, 4), bool)):
        condition = bench.const(condition)
        for kind in CODES:
            x, y = bench.input((3, 4), kind), bench.input((4,), kind)
            bench.case(ops.Select(), condition, x, y, out=kind)
        bench.case(
            ops.Select(), condition, bench.plain([-(2**31), 2**31 - 1, 0, 5]), bench.plain(9)
        )
    bench.check()
    assert cost(bench)


@pytest.mark.parametrize("target", NPUS)
def test_softmax_of_bytes(target):
    bench = Bench(target=target)
    for count in (2, 16, 63, 64, 1000):
        for spread in (0.1, 6, 60):
            x = bench.input((3, 4, count), "int8", -spread, spread)
            bench.case(ops.Softmax(), x, out=quantized((), "int8", 2**-8, -128), steps=0.76)
    # The worst case: many equal powers, which all round the same way.
    for gap in (100, 111, 118):
        x = bench.feed([gap] + [0] * 62, quantized((63,), "int8", 0.1))
        bench.case(ops.Softmax(), x, out=quantized((), "int8", 2**-8, -128), steps=0.76)
    bench.check()


@pytest.mark.parametrize("target", NPUS)
def test_softmax_over_many_short_rows_holds_no_int32_copy(target):
    bench = Bench(target=target)
    x = bench.input((1, 4, 500, 16), "int8")
    bench.case(ops.Softmax(), x, out=quantized((), "int8", 2**-8, -128), steps=0.76)
    bench.check()
    assert cost(bench)["sram_kib"] * 1024 < 5 * x.type.size


def test_what_is_too_large_for_the_u55_in_one_piece():
    bench = Bench(target=U55)
    pixels = bench.input((1, 270, 480, 2, 2, 1), "int8")
    bench.case(ops.Transpose((0, 1, 3, 2, 4, 5)), pixels, out=pixels.type)
    bench.case(ops.Transpose((1, 0)), bench.input((66_000, 9), "int8"), out="int8")
    bench.case(ops.Transpose((1, 0, 2)), bench.plain(np.arange(68_000).reshape(2, 2, -1)))
    bench.case(ops.ReduceSum((0,)), bench.plain(np.arange(140_000).reshape(2, -1)))
    layer(ops.Conv((2, 1), (1, 1), ((3, 1), (0, 0))), (2, 70, 2, 1), (1, 90, 3, 1))(bench, "int8")
    x = bench.input((1, 300, 2, 2), "int8")
    bench.case(ops.MaxPool((290, 1), (2, 1), NO_PADDING), x, out=x.type)
    bench.case(ops.Resize((600, 4), "nearest"), bench.input((2, 300, 2, 2), "int8"), out="int8")
    x = bench.input((1, 257, 257, 1), "int8")
    bench.case(ops.AvgPool((257, 257), (1, 1), NO_PADDING), x, out=x.type)
    bench.check()
    assert cost(bench)


@pytest.mark.parametrize("kind", CODES)
def test_dilated_convolutions_are_one_op_each(kind):
    bench = Bench(target=U55)
    for step, length, padding in [(3, 40, (3, 3)), (8, 64, (16, 0)), (8, 60, (8, 8)), (16, 64, ())]:
        for groups in (1, 4):
            x = bench.input((1, 1, length, 4), kind)
            conv = ops.Conv((1, 1), (1, step), ((0, 0), padding or (0, 0)), groups)
            weights = bench.weights(x, (4, 1, 3, 4 // groups), False, 7)
            bench.case(conv, x, *weights, out="int8")
    x = bench.input((1, 14, 14, 2), kind)
    bench.case(
        ops.Conv((1, 2), (6, 3), ((6, 6), (0, 2))), x, *bench.weights(x, (3, 3, 2, 2)), out="int8"
    )
    bench.check()
    dilations = [op.attrs["dilation"] for op in bench.graph.walk() if "conv" in op.name]
    assert (len(dilations), np.max(dilations)) == (9, 2)


def test_causal_padding_is_folded_through_a_reshape():
    bench = Bench(target=U55)
    x = bench.input((1, 32, 4), "int8")
    for op in (ops.Pad(((0, 0), (16, 0), (0, 0)), 0), ops.Reshape((1, 1, 48, 4))):
        truth, x = bench.truth(op, [x]), bench.b.emit(op, x, like=x.type)
        bench.reals[x] = truth
    bench.case(ops.Conv((1, 1), (1, 8), NO_PADDING), x, *bench.weights(x, (2, 1, 3, 4)), out="int8")
    bench.check()
    assert "pad" not in bench.kinds()


@pytest.mark.parametrize("target", ["ethos-u85", U55])
@pytest.mark.parametrize("kind", CODES)
def test_prelu_rounds_once(kind, target):
    bench = Bench(target=target)
    for slopes in ([0.1, -0.7, 0, 1], [0.1, -2, 0, 2.5], [[0.3], [-0.2], [0.9]], [0.25]):
        stored = bench.type_for(np.shape(slopes), "int16" if target == U55 else kind, -2.5, 2.5)
        alpha = bench.const(stored.encode(slopes), stored)
        bench.case(ops.Prelu(), bench.input((1, 9, 3, 4), kind), alpha, out="int8")
    bench.check()
    assert bench.kinds().count("depthwise_conv2d") == (3 if (kind, target) == ("int8", U55) else 0)


@pytest.mark.parametrize("steepest", [0.9, 1.4])
@pytest.mark.parametrize("target", ["ethos-u85", U55])
def test_prelu_takes_the_form_that_costs_this_npu_less(target, steepest):
    def cycles(rule):
        bench = Bench(target=target)
        if rule:
            bench.target = replace(bench.target, rewrites=(rule, *bench.target.rewrites))
        x, stored = bench.input((1, 16, 16, 64), "int8"), bench.type_for((64,), "int8", -1.5, 1.5)
        x = bench.b.emit(ops.Dense(), x, *bench.weights(x, (64, 64)), like=x.type)
        alpha = bench.const(stored.encode(np.linspace(-0.7, steepest, 64)), stored)
        y = bench.b.emit(ops.Prelu(), x, alpha, like=bench.type_for((), "int8", -1, 3))
        bench.graph.add_output("y", y)
        return cost(bench.lower())["cycles"]

    forms = [cycles(ethos_rewrites.prelu_by_product), cycles(ethos_rewrites.prelu_by_convolution)]
    assert cycles(None) == min(forms) < max(forms)


@pytest.mark.parametrize(("kind", "result"), MIXES)
def test_a_u55_divides_by_a_reciprocal(kind, result):
    bench = Bench(target=U55)
    x = bench.input((6, 40), kind)
    for shape, low, high in [((6, 40), 0.05, 3), ((6, 1), -3, -2), ((40,), -1, 1)]:
        y = bench.input(shape, kind, low, high)
        bench.case(ops.Div(), x, y, out=bench.type_for((), result, -4, 4), steps=0.55)
    # A divisor of zero counts as one step.
    zero = bench.feed([0], quantized((1,), kind, 2.0))
    bench.expect(bench.b.emit(ops.Div(), x, zero, like=x.type), bench.reals[x] / 2)
    bench.check()
    assert cost(bench)["cycles"] > 0


def test_averages_onto_another_scale():
    bench = Bench(target=U55)
    for window in [(25, 5), (8, 8), (7, 7), (3, 3)]:
        x = bench.input((2, *window, 16), "int8")
        fine = quantized((), "int8", x.type.scale / 5, 3)
        bench.case(ops.AvgPool(window, window, NO_PADDING), x, out=fine, steps=0.56)
    x = bench.input((1, 9, 9, 4), "int8")
    fine = quantized((), "int8", x.type.scale / 2)
    bench.case(ops.AvgPool((3, 2), (2, 1), NO_PADDING), x, out=fine)
    # Rounded on the input's scale, where half a step is a whole one of the result.
    bench.case(ops.AvgPool((3, 3), (1, 1), ((1, 1), (1, 1))), x, out=fine, steps=1.01)
    bench.check()
    assert max(v.type.size for v in bench.graph.values() if v.type.dtype == "int16") == 2 * 4 * 16


def test_enlarging_holds_no_int32_image():
    bench = Bench(target="ethos-u85")
    x = bench.input((1, 16, 16, 16), "int8", -1, 1)
    for high in (0.8, 1.5):
        out = bench.type_for((), "int8", -high, high)
        bench.case(ops.Resize((32, 32), "bilinear", half_pixel=True), x, out=out, steps=1.13)
    bench.case(
        ops.TransposeConv((2, 2), NO_PADDING), x, *bench.weights(x, (16, 2, 2, 16)), out="int8"
    )
    bench.check()
    assert cost(bench)["sram_kib"] * 1024 < 4 * 32 * 32 * 16


def test_a_sum_of_mixed_types_stays_out_of_int32_on_the_u55():
    bench = Bench(target=U55)
    x, y = (bench.input((1, 16, 16, 16), kind) for kind in CODES)
    bench.case(ops.Add(), x, y, out="int8")
    bench.check()
    assert cost(bench)["cycles"] < 3 * x.type.size


def with_and_without_rewrites(build):
    """Both give the same codes."""
    benches = Bench(target=U55), Bench(target=U55)
    benches[1].target = replace(benches[1].target, rewrites=())
    for bench in benches:
        build(bench)
    np.testing.assert_equal(*(bench.lower().run() for bench in benches))
    return [cost(bench) for bench in benches]


def test_a_strided_shortcut_lets_a_residual_sum_work_in_place():
    def build(bench):
        def conv(x, size, stride, padding=NO_PADDING):
            op, weights = ops.Conv(stride, (1, 1), padding), bench.weights(x, (16, size, size, 16))
            return bench.b.emit(op, x, *weights, like=quantized((), "int8", 0.3))

        first = conv(bench.input((1, 32, 32, 16), "int8"), 1, (1, 1))
        x = bench.b.emit(ops.Add(), first, conv(first, 1, (1, 1)), like=quantized((), "int8", 0.5))
        parts = conv(x, 1, (2, 2)), conv(x, 3, (2, 2), ((0, 1), (0, 1)))
        bench.expect(bench.b.emit(ops.Add(), *parts, like=x.type), None)

    ours, plain = with_and_without_rewrites(build)
    assert ours["sram_kib"] < plain["sram_kib"] * 0.8


def test_an_unrolled_cell_projects_one_step_at_a_time():
    def build(bench):
        b, x, wide = bench.b, bench.input((20, 16), "int8"), quantized((), "int16", 2**-10)
        gates = b.emit(ops.Dense(), x, *bench.weights(x, (64, 16)), like=wide)
        cell = shown = bench.input((1, 64), "int16")
        for step in range(20):
            cell = b.emit(ops.Add(), b.narrow(gates, 0, step, 1), cell, like=wide)
            squashed = b.emit(ops.Tanh(), cell, like=quantized((), "int16", 2**-15))
            shown = b.emit(ops.Mul(), shown, squashed, like=shown.type)
            cell = b.emit(ops.Add(), cell, shown, like=wide)
        bench.expect(cell, None)

    ours, plain = with_and_without_rewrites(build)
    assert ours["sram_kib"] < plain["sram_kib"] * 0.7


def test_model_tosa_holds_no_workaround_for_iree():
    bench = Bench()
    x = bench.input((1, 3, 4, 3), "int16")
    bench.case(
        ops.Conv((1, 1), (1, 1), NO_PADDING, 3), x, *bench.weights(x, (3, 1, 1, 1)), out="int8"
    )
    bench.case(
        ops.TransposeConv((2, 2), NO_PADDING), x, *bench.weights(x, (2, 3, 3, 3)), out="int8"
    )
    legalize(bench.graph, bench.target, "auto", False)
    layers = {op.name: op.operands[1].type for op in bench.graph.walk() if "conv" in op.name}
    assert layers["tosa.depthwise_conv2d"] == TensorType((1, 1, 3, 1), "int8")
    assert "tosa.transpose_conv2d" in layers
