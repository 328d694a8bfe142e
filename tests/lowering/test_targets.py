import importlib.util
from dataclasses import replace

import numpy as np
import pytest

from ir import ops
from ir.errors import TosaqError
from ir.graph import GenericOp, Op
from ir.printer import print_graph
from lowering.targets import TARGETS, vela
from lowering.tosa.dry_run import check_target
from lowering.tosa.legalize import conversion_for
from tests.lowering.bench import Bench

NO_PADDING = ((0, 0), (0, 0))
IMAGE = (1, 8, 8, 4)
NPUS = ["ethos-u85", "ethos-u55"]


def test_every_op_has_a_conversion():
    kinds = {k for k in vars(ops).values() if isinstance(k, type) and issubclass(k, Op)}
    concrete = {k for k in kinds if not any(k in other.__mro__[1:] for other in kinds)}
    concrete -= {ops.Const, ops.If, ops.While}
    assert {k for k in concrete if not conversion_for(k, on_codes=False)} == {ops.Chain}
    never_on_codes = {ops.And, ops.Or, ops.Xor, ops.ShiftLeft, ops.ShiftRight}
    never_on_codes |= {ops.ReduceAll, ops.ReduceAny}
    expanded_first = {ops.BatchNorm, ops.BatchToSpace, ops.SpaceToBatch}
    expanded_first |= {ops.LogSoftmax, ops.Pow, ops.Remainder, ops.ReduceProduct, ops.Rfft}
    missing = {k for k in concrete if not conversion_for(k, on_codes=True)}
    assert missing == never_on_codes | expanded_first


def test_all_that_is_left_unconverted_is_named_at_once():
    bench = Bench()
    x = bench.input((4,), "int8")
    bench.b.layer = "first"
    bench.case(ops.Pow(), x, x, out="int8")
    bench.b.layer = "second"
    bench.expect(*bench.b.insert(GenericOp("tf.Unique"), [x], [x.type]), None)
    with pytest.raises(TosaqError, match=r"pow at 'first'.*tf.Unique at 'second'") as refusal:
        bench.lower()
    assert refusal.value.code == "unsupported_ops"


def unary(op, shape=IMAGE):
    def build(bench, kind):
        is_real = not isinstance(op, ops.ArgReduction)
        bench.case(op, bench.input(shape, kind), out=kind if is_real else None, steps=np.inf)

    return build


def binary(op, *shapes):
    def build(bench, kind):
        bench.case(op, *(bench.input(shape, kind) for shape in shapes), out=kind, steps=np.inf)

    return build


def layer(op, weights, shape=IMAGE):
    def build(bench, kind):
        x = bench.input(shape, kind)
        bench.case(op, x, *bench.weights(x, weights), out=kind, steps=1.6)

    return build


def lookup(bench, kind):
    bench.case(ops.Gather(0), bench.input((9, 4), kind), bench.plain([1]), out=kind)


def branch(bench, kind):
    x = bench.input((4,), kind)
    bench.expect(*bench.b.branch(bench.plain(True, "bool"), *[lambda b, _: [x]] * 2), None)


# The smallest graphs that Vela 5.2 cannot compile, and what our refusal says of each.
PAST_THE_U55 = {
    "strides up to 3": layer(ops.Conv((4, 4), (1, 1), NO_PADDING, 4), (4, 4, 4, 1)),
    "1 deep": layer(ops.Conv((1,) * 3, (1,) * 3, ((0, 0),) * 3), (1, 2, 1, 1, 1), (1, 2, 1, 1, 1)),
    "windows up to 8": unary(ops.AvgPool((9, 9), (1, 1), ((4, 4), (4, 4)))),
    "among up to 127": unary(ops.ArgMax((1,)), (1, 128)),
    "GATHER": lookup,
    "truth values": branch,
}
PAST_A_LIMIT = [
    *((words, build, "ethos-u55", "int8") for words, build in PAST_THE_U55.items()),
    ("only in int8", binary(ops.Matmul(), (1, 2, 3), (1, 3, 2)), "ethos-u55", "int16"),
    ("70000 input channels", layer(ops.Dense(), (1, 70_000), (1, 70_000)), "ethos-u85", "int16"),
]
PAST_LEVEL_8K = {
    "window is 8193": layer(ops.Conv((1, 1), (1, 1), NO_PADDING), (1, 1, 8193, 1), (1, 1, 8200, 1)),
    "stride is 9000": unary(ops.MaxPool((1, 1), (1, 9000), NO_PADDING), (1, 1, 9001, 1)),
    "rank 7": unary(ops.Tanh(), (1,) * 7),
}


def refusal_before_calibration(build, target, scheme):
    bench = Bench()
    bench.b.layer = "culprit"
    build(bench, "float32")
    before = print_graph(bench.graph)
    with pytest.raises(TosaqError, match="'culprit'") as refusal:
        check_target(bench.graph, TARGETS[target], scheme)
    assert print_graph(bench.graph) == before
    return refusal.value


@pytest.mark.parametrize(("words", "build", "target", "kind"), PAST_A_LIMIT)
def test_what_we_refuse_for_an_npu_vela_refuses_too(monkeypatch, words, build, target, kind):
    refusal = refusal_before_calibration(build, target, "int8" if kind == "int8" else "int16x8")
    assert (refusal.code, words in refusal.detail) == ("unsupported_on_target", True)

    monkeypatch.setitem(TARGETS, target, replace(TARGETS[target], problems=lambda *_: ()))
    bench = Bench(target=target)
    build(bench, kind)
    with pytest.raises(TosaqError, match=r"Vela cannot compile .* could not run on NPU"):
        vela.estimate(bench.lower().flatbuffer, TARGETS[target])


@pytest.mark.parametrize("scheme", ["int8", "float32"])
@pytest.mark.parametrize("words", PAST_LEVEL_8K)
def test_limits_of_tosa_itself(words, scheme):
    assert words in refusal_before_calibration(PAST_LEVEL_8K[words], "tosa", scheme).detail


def test_an_npu_takes_no_floats():
    with pytest.raises(TosaqError, match="no floating point"):
        check_target(Bench().graph, TARGETS["ethos-u85"], "float32")


# Vela cannot compile these for the Ethos-U55 in the form that they have for other targets.
REWRITTEN_FOR_THE_U55 = [
    unary(ops.Resize((16, 16), "bilinear", half_pixel=True)),
    unary(ops.Resize((5, 11), "nearest")),
    layer(ops.TransposeConv((3, 2), NO_PADDING), (2, 3, 3, 4)),
    layer(ops.Conv((4, 2), (1, 1), ((1, 1), (0, 1))), (4, 3, 3, 4)),
    unary(ops.MaxPool((5, 5), (4, 4), ((2, 2), (2, 2)))),
    unary(ops.Reverse(3)),
]
ON_ANY_NPU = [
    *REWRITTEN_FOR_THE_U55,
    layer(ops.Conv((2, 2), (3, 1), ((3, 3), (0, 1)), 2), (4, 3, 3, 2)),
    layer(ops.Dense(), (3, 4)),
    *(unary(op) for op in (ops.Softmax(), ops.LayerNorm((3,), 1e-5), ops.ReduceMean((1, 2)))),
    *(unary(op) for op in (ops.HardSwish(), ops.AvgPool((3, 3), (2, 2), ((1, 1), (1, 1))))),
    *(binary(op, IMAGE, (4,)) for op in (ops.Add(), ops.Mul(), ops.Prelu(), ops.Maximum())),
    binary(ops.Concat(3), IMAGE, IMAGE),
]


@pytest.mark.parametrize("build", REWRITTEN_FOR_THE_U55)
def test_forms_that_vela_lacks_on_the_u55(build):
    bench = Bench(target="tosa")
    build(bench, "int8")
    with pytest.raises(TosaqError, match="could not run on NPU"):
        vela.estimate(bench.lower().flatbuffer, TARGETS["ethos-u55"])


@pytest.mark.parametrize("kind", ["int8", "int16"])
@pytest.mark.parametrize("target", NPUS)
def test_what_we_accept_vela_compiles(target, kind):
    real, bench = Bench(), Bench(target=target)
    for build in ON_ANY_NPU:
        build(real, "float32")
        build(bench, kind)
    check_target(real.graph, TARGETS[target], "int8" if kind == "int8" else "int16x8")
    bench.check()
    found = vela.estimate(bench.flatbuffer, TARGETS[target])
    assert found["accelerator"].startswith(target)
    assert min(found["cycles"], found["sram_kib"], found["flash_kib"]) > 0


def test_the_u55_reverses_and_searches_any_axis():
    bench = Bench(target="ethos-u55")
    x = bench.input((2, 3, 4, 5), "int8")
    bench.case(ops.Reverse(3), x, out=x.type)
    bench.case(ops.ArgMin((1,)), x)
    bench.case(ops.Gather(2), x, bench.const([[3, 0], [1, 2]]), out="int8")
    bench.check()
    assert vela.estimate(bench.flatbuffer, TARGETS["ethos-u55"])


def test_a_sum_at_equal_scales_is_one_op_on_the_u55():
    def cycles(other_scale):
        bench = Bench(target="ethos-u55")
        x, y = (bench.input(IMAGE, "int8", -high, high) for high in (1, other_scale))
        bench.case(ops.Add(), x, y, out="int8")
        bench.check()
        return vela.estimate(bench.flatbuffer, TARGETS["ethos-u55"])["cycles"]

    assert cycles(1) == cycles(0.7)


def test_no_estimate_without_vela(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert vela.estimate(b"", TARGETS["ethos-u55"]) is None


def test_which_ops_may_be_widened():
    kinds = [ops.Softmax(), ops.Add(), ops.Clamp(), ops.Tanh(), ops.Matmul()]
    assert all(TARGETS["ethos-u85"].capabilities.takes_int16(op) for op in kinds)
    assert [TARGETS["ethos-u55"].capabilities.takes_int16(op) for op in kinds] == [
        True,
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("has_int48", [False, True])
def test_a_mean_of_int16_maps_is_neither_widened_nor_transposed(target, has_int48):
    bench = Bench(target=target)
    bench.case(ops.ReduceMean((1, 2)), bench.input((1, 3, 3, 64), "int16"), out="int8")
    if has_int48:
        layer(ops.Dense(), (3, 4))(bench, "int16")
    bench.check()
    assert "reduce_sum" not in bench.kinds()
    assert (b"i48" in bench.mlir) == has_int48
    assert vela.estimate(bench.flatbuffer, TARGETS[target])["cycles"] > 0


def test_a_refused_layer_goes_by_the_op_that_computes():
    bench = Bench(target="ethos-u55")
    x = bench.input((1, 2, 2), "int16")
    product = bench.case(ops.Matmul(), x, x, out="int16")
    bench.case(ops.Reshape((4,)), product, out=product.type.with_shape((4,)))
    with pytest.raises(TosaqError, match="matmul at 'layer'"):
        bench.lower()
