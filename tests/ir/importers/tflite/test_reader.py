"""Ports, names, shapes, cuts, states and the ways in which weights are stored."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.importers.tflite import convert_uint8_to_int8
from tests.ir.importers.tflite.helpers import (
    WEIGHTS,
    assert_close,
    dense,
    evaluate,
    on_litert,
    read,
    refusal,
)
from tests.tflite_cases import CASES
from tests.tflite_files import LiteFile, options, run_on_litert

X = np.float32([[0.5, -1, 2, 0.25]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def layers(graph):
    return [op.layer for op in graph.body.ops if op.operands]


@pytest.mark.parametrize("name", CASES)
def test_means_what_litert_computes(tmp_path, name):
    for seed in range(10, 14):
        made = CASES[name].make(tmp_path, name, seed=seed)
        assert_close(evaluate(read(made.path), made.samples), made.expected)


def two_signatures(path):
    file = LiteFile()
    x = file.input("first_x:0", (1, 4))
    file.returns(y := file.op("TANH", x))
    file.signature("first", {"x": x}, {"y": y})
    second = file.subgraph()
    b, a = second.input("second_b:0", (1, 4)), second.input("second_a:0", (None, 4))
    second.returns(y := second.op("SUB", a, b, options=options("Sub")))
    file.signature("second", {"a": a, "b": b}, {"gap": y, "again": y}, second)
    return file.save(path)


def test_a_signature_gives_the_graph_and_the_names(path):
    request = {"signature": "second", "input_shapes": {"a": [2, 4]}}
    graph, a = read(two_signatures(path), **request), np.ones((2, 4), "float32")
    assert (graph.input_names, graph.output_names) == (["a", "b"], ["gap", "again"])
    assert_close(evaluate(graph, [{"a": a, "b": X}]), [{"gap": a - X, "again": a - X}])
    found = on_litert(path, **request).run([a, X])
    np.testing.assert_array_equal(found, [a - X, a - X])


def test_several_signatures_need_a_choice(path):
    error = refusal(two_signatures(path))
    assert error.code == "unknown_signature"
    assert "['first', 'second']" in error.detail


def test_open_sizes_are_not_taken_from_their_placeholders(path):
    file = LiteFile()
    file.save(path, dense(file, file.input("x", (None, None, 4))))
    assert refusal(path).code == "unknown_shape"
    assert read(path, input_shapes={"x": [2, 7, 4]}).body.outputs[0].shape == (2, 7, 3)


def test_layers_get_short_distinct_names(path):
    file = LiteFile()
    x = file.input("x", (1, 4))
    for name in ("net/act;net/bias;net/conv", "net/act;other", "", b"\xff<b>\n" + b"a" * 9):
        x = file.op("TANH", x, name=name)
    x = file.op("TANH", x, name="deep/" * 1000 + "end")
    *names, long = layers(read(file.save(path, x)))
    assert names == ["net/act", "net/act_2", "tensor", "\ufffd<b>\naaaaaaaaa"]
    assert long.endswith("deep/end")
    assert len(long) <= 160


def detector(path):
    file = LiteFile()
    x = file.input("image", (None, 4))
    boxes, scores = dense(file, x, name="boxes;fused"), file.op("LOGISTIC", x, name="scores")
    found = file.op("TFLite_Detection_PostProcess", boxes, scores, WEIGHTS, name="post")
    return file.save(path, file.op("TANH", found, name="last"), file.op("RELU", x, name="fine"))


def test_the_suggested_cut_works_on_both_sides(path):
    detail = refusal(detector(path)).detail
    assert "TFLite_Detection_PostProcess at 'post'" in detail
    request = json.loads(re.search(r"\{.*\}", detail)[0])
    assert request == {"outputs": ["fine", "boxes", "scores"]}
    graph, expected = read(path, **request), [X.clip(0), X @ WEIGHTS.T, 1 / (1 + np.exp(-X))]
    named = [dict(zip(request["outputs"], expected, strict=True))]
    assert_close(evaluate(graph, [{"image": X}]), named)
    found = on_litert(path, **request).run([X])
    assert_close([dict(zip(graph.output_names, found, strict=True))], named)


def test_an_unknown_cut_suggests_near_names(path):
    error = refusal(detector(path), outputs=["score"])
    assert error.code == "invalid_options"
    assert "'scores'" in error.detail


def test_a_cut_drops_the_inputs_that_it_does_not_reach(path):
    file = LiteFile()
    kept = file.op("TANH", file.input("x", (1, 4)), name="kept")
    file.save(path, file.op("Lookup", kept, file.input("words", (1,), "string")))
    assert read(path, outputs=["kept"]).input_names == ["x"]


def test_all_that_is_unsupported_is_listed_before_shapes_are_asked_for(path):
    file = LiteFile()
    x = file.input("x", (None, None))
    file.op("RANDOM_UNIFORM", x, name="unreached")
    file.op("FlexAssert", x, results=[])
    file.op("FlexWriteFile", x, results=[])
    outputs = file.op("UNIQUE", x, name="a"), file.op("CAST", x, name="b", dtype="complex64")
    error = refusal(file.save(path, *outputs))
    assert error.code == "unsupported_ops"
    for part in ("UNIQUE at 'a'", "CAST at 'b': TOSA has no complex64", "FlexWriteFile"):
        assert part in error.detail
    assert "unreached" not in error.detail
    assert "FlexAssert" not in error.detail


def test_run_time_shapes_are_listed_together(path):
    file = LiteFile()
    x, sizes = file.input("x", (4,)), file.input("sizes", (1,), "int32")
    first = file.op("TANH", file.op("TILE", x, sizes, name="a"), name="after")
    error = refusal(file.save(path, first, file.op("SLICE", x, [1], sizes, name="b")))
    assert error.code == "unsupported_ops"
    assert re.findall(r"\w+ at '\w+'", error.detail) == ["TILE at 'a'", "SLICE at 'b'"]


def test_integers_past_32_bits_are_refused(path):
    file = LiteFile()
    ids, factor = file.input("ids", (4,), "int64"), np.int64([10**10])
    file.save(path, file.op("MUL", ids, factor, options=options("Mul"), dtype="int64"))
    assert "do not fit in 32 bits" in refusal(path).detail


def test_weights_stay_constants_inside_a_loop(tmp_path):
    graph = read(CASES["loop_of_unknown_length"].make(tmp_path, "loop").path)
    (loop,) = (op for op in graph.walk() if isinstance(op, ops.While))
    (layer,) = (op for op in graph.walk() if isinstance(op, ops.Dense))
    assert len(loop.operands) == 2
    assert isinstance(layer.weights.op, ops.Const)


def test_only_written_variables_become_states(tmp_path):
    graph = read(CASES["variables"].make(tmp_path, "variables").path)
    assert [(state.input, state.output) for state in graph.states] == [("total", "total_next")]


@pytest.mark.parametrize("name", ["sequence_lstm", "bidirectional_rnn", "svdf"])
def test_stateful_carries_a_fused_layers_state(tmp_path, name):
    made = CASES[name].make(tmp_path, name)
    expected = run_on_litert(made.path, made.samples, streaming=True)
    assert not read(made.path).states
    assert_close(evaluate(read(made.path, stateful=True), made.samples), expected)


@pytest.mark.parametrize("name", ["conv", "concatenation", "cast_pixels_to_float"])
def test_uint8_becomes_int8_with_the_same_values(tmp_path, name):
    made = CASES[name].make(tmp_path, name, "float32" if "pixels" in name else "uint8")
    graph = read(made.path)
    before = evaluate(graph, made.samples)
    assert convert_uint8_to_int8(graph)["activation"]
    assert "uint8" not in {value.type.dtype for value in graph.values()}
    assert_close(evaluate(graph, made.samples), before, within=0)
    if "pixels" in name:
        assert (graph.body.args[0].type.scale, graph.body.args[0].type.zero_point) == (1, -128)


CODES = np.int8([[-127, 3, 60, 0], [5, -7, 127, 90], [1, 2, -3, 4]])
SCALES = np.float32([0.01, 0.02, 0.5])


def in_blocks(file):
    scales = file.constant(np.repeat(SCALES, 2).astype("float16"))
    blocks = schema.BlockwiseQuantizationT(scales.index, -1, 2)
    grid = schema.QuantizationParametersT(detailsType=2, details=blocks)
    return file.constant(CODES, quantization=grid)


@pytest.mark.parametrize(
    ("store", "scales"),
    [
        (lambda file: file.constant(CODES, scale=SCALES), SCALES),
        (lambda file: file.constant(CODES.view("uint8"), scale=0.02), [0.02]),
        (in_blocks, SCALES.astype("float16")),
    ],
)
def test_dynamic_range_weights_give_a_plain_float_graph(path, store, scales):
    file = LiteFile()
    graph = read(file.save(path, dense(file, file.input("x", (1, 4)), store(file), name="y")))
    assert {value.type.dtype for value in graph.values()} == {"float32"}
    assert_close(evaluate(graph, [{"x": X}]), [{"y": X @ CODES.T * np.float32(scales)}])


def test_a_table_of_codes_in_a_float_file_is_widened(path):
    file, table = LiteFile(), {"dtype": "int8", "scale": 0.02}
    operands = file.constant(CODES, scale=0.02), file.input("ids", (2,), "int32")
    rows = file.op("GATHER", *operands, options=options("Gather"), **table)
    graph = read(file.save(path, file.op("DEQUANTIZE", rows, name="y")))
    assert not any(value.type.quant for value in graph.values())
    assert_close(evaluate(graph, [{"ids": [2, 0]}]), [{"y": CODES[[2, 0]] * 0.02}])


def test_weights_after_the_flatbuffer(path):
    file = LiteFile()
    file.returns(dense(file, file.input("x", (1, 4)), name="y"))
    file.model.buffers[1] = schema.BufferT(offset=4096, size=WEIGHTS.nbytes)
    path.write_bytes(file.content().ljust(4096, b"\0") + WEIGHTS.tobytes())
    graph = read(path)
    assert not graph.body.outputs[0].op.weights.op.data.flags.owndata
    assert_close(evaluate(graph, [{"x": X}]), run_on_litert(path, [{"x": X}]))
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in refusal(path).detail


def test_never_imports_tensorflow():
    script = "import sys, ir.importers.tflite.litert; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
