import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ir import ops
from ir.printer import print_graph
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.mlir import write_mlir
from lowering.tosa.scf import convert_to_scf
from tests.lowering import consumers
from tests.lowering.bench import Bench


def awkward_interface():
    bench = Bench()
    bench.input((3,), "int8")  # that nothing reads
    x, scalar = bench.input((2, 3), "int8"), bench.plain(7)
    y = bench.case(ops.Tanh(), x, out="int16")
    constants = [bench.const(data) for data in ([True, False] * 6, 5, np.arange(12))]
    for value in (y, x, x, scalar, *constants):
        bench.expect(value, bench.reals[value])
    bench.case(ops.Greater(), scalar, constants[1])
    return bench


def test_outputs_that_repeat_or_are_inputs_or_constants():
    awkward_interface().check()


def test_the_file_says_tosa_1_0_and_its_bytes_never_vary():
    first, second = (awkward_interface().lower() for _ in range(2))
    assert (first.flatbuffer, first.mlir) == (second.flatbuffer, second.mlir)
    assert first.flatbuffer == write_flatbuffer(first.graph.clone())
    assert b'tosa.fbs_version = "1.0.0"' in consumers.read_back(first.flatbuffer)


@pytest.mark.parametrize("name", ['a") : () -> () //', "back\\slash\n\0", "层/名\ud800", "%0", "7"])
def test_a_layer_name_stays_text(name):
    bench = Bench()
    bench.b.layer = name
    bench.case(ops.Tanh(), bench.input((3,), "int8"), out="int8")
    bench.check()
    assert bench.mlir.isascii()
    assert len(bench.mlir.splitlines()) == 8


def test_every_consumer_reads_the_interface(tmp_path):
    import iree.compiler.ir as mlir

    bench = Bench()
    bench.case(ops.Add(), bench.input((1, 2), "int8"), bench.input((1, 2), "int8"), out="int8")
    graph = bench.lower().graph
    graph.input_names, graph.output_names = ['a"}, {b', "层\\1"], ["scores:0"]
    first, second, scores = ({"name": name} for name in graph.input_names + graph.output_names)
    first |= {"scale": 1 / 3, "zero_point": -7, "channel_scales": [1e-9, 2.0]}
    text = write_mlir(graph, {"inputs": [first, second], "outputs": [scores | {"scale": None}]})

    consumers.validate(text, integer_only=True)
    with mlir.Context():
        module = mlir.Module.parse(text)
        attributes = module.body.operations[0].attributes
        found = [*attributes["arg_attrs"], *attributes["res_attrs"]]
        assert [port["tosaq.name"].value for port in found] == ['a"}, {b', "层\\1", "scores:0"]
        assert (found[0]["tosaq.scale"].value, found[0]["tosaq.zero_point"].value) == (1 / 3, -7)
        assert list(found[0]["tosaq.channel_scales"]) == [1e-9, 2.0]
    converter = Path(sys.executable).with_name("model-converter")
    options = ["--require-static-shape", "-o", tmp_path / "model.vgf"]
    subprocess.run([converter, *options], input=text, check=True, capture_output=True)
    converted = (tmp_path / "model.vgf").read_bytes()
    assert all(name.encode() in converted for name in ['a"}_ {b', "层\\1", "scores:0"])


def test_new_ops_keep_the_name_and_the_layer():
    bench = Bench()
    x = bench.input((2, 3), "int8")
    bench.b.layer = "head/dense"
    name = bench.case(ops.Dense(clamp=(1, 2)), x, *bench.weights(x, (4, 3)), out="int8").name
    bench.lower()
    assert [value.name for value in bench.graph.body.outputs] == [name]
    lines = [line for line in print_graph(bench.graph) if "tosa." in line]
    assert len(lines) == 5
    assert all(line.endswith('at "head/dense"') for line in lines)


def test_iree_gives_the_bits_of_the_reference_model():
    bench = Bench(seed=3)
    x, y = bench.input((1, 3, 4, 3), "int8"), bench.input((3,), "int8")
    for op in [
        ops.Softmax(),
        ops.Gelu(),
        ops.AvgPool((2, 2), (1, 2), ((0, 1), (1, 1))),
        ops.Resize((5, 7), "bilinear", half_pixel=True),
    ]:
        bench.case(op, x, out="int8", steps=0.8)
    bench.case(ops.Add(), x, y, out="int8")
    # IREE needs help with these: one-tap depthwise kernels, and whatever sums in int48.
    for source in (x, bench.input(x.shape, "int16")):
        depthwise = ops.Conv((1, 1), (1, 1), ((1, 0), (0, 1)), 3)
        weights, _ = bench.weights(source, (3, 1, 1, 1))
        bench.case(
            depthwise, source, weights, bench.bias(source, weights, [-900, 0, 70]), out="int8"
        )
    upward = ops.TransposeConv((2, 1), ((0, 1), (0, 0)))
    bench.case(upward, source, *bench.weights(source, (2, 3, 1, 3)), out="int16", steps=1.6)

    expected = bench.check(rounding="double")
    assert convert_to_scf(bench.graph) == {
        "add_idle_tap": 2,
        "convolve_spread_input": 1,
        "raise_int48_bias": 2,
    }
    found = consumers.compile_on_iree(write_mlir(bench.graph))(bench.feeds)
    cases = zip(bench.expected, found, expected, strict=True)
    assert not [label for (label, *_), got, wanted in cases if not np.array_equal(got, wanted)]
