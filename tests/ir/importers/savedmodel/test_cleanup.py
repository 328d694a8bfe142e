"""Side effects, refusals, layer names, `outputs`, shapes and state."""

import numpy as np
import pytest
import tensorflow as tf

from ir import ops
from ir.types import quantized
from tests.ir.importers.savedmodel.importing import evaluate, imported, refusal
from tests.tensorflow_models import (
    dataflow_control,
    integers,
    reals,
    save_function,
    save_graph,
    v1,
)

X = {"x": reals(1, 4)}
SAMPLE = np.float32([[-2, -1, 1, 2]])


@pytest.mark.parametrize(
    ("name", "effect"),
    [
        ("WriteFile", lambda: tf.io.write_file("never-written", "")),
        ("ReadFile", lambda: tf.io.read_file("never-read")),
        ("RandomUniform", lambda: tf.random.uniform([1])),
        ("PyFuncStateless", lambda: v1.py_func(int, [], tf.int64, stateful=False)),
    ],
)
def test_a_side_effect_behind_a_control_edge_is_refused(tmp_path, name, effect):
    def forward(x):
        with tf.control_dependencies([effect()]):
            return x * 2

    error = refusal(save_graph(tmp_path / "m", forward, X))
    assert error.code == "unsupported_ops" and f"{name} at" in error.detail


def test_a_side_effect_in_a_loop_that_nothing_reads_is_refused(tmp_path):
    def step(i):
        tf.io.write_file("never-written", "")
        return [i + 1]

    def forward(x):
        tf.while_loop(lambda i: i < 2, step, [0])
        return -x

    assert "WriteFile" in refusal(save_function(tmp_path, forward, X)).detail


@pytest.mark.parametrize("style", [dataflow_control, lambda: tf.name_scope("functional")])
def test_training_branches_and_asserts_go(tmp_path, style):
    def forward(x):
        training = v1.placeholder_with_default(False, ())
        with tf.control_dependencies([tf.debugging.assert_less(x, 9.0, "too large")]):
            return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: tf.abs(x))

    with style():
        path = save_graph(tmp_path / "m", forward, X)
    assert [op.name for op in imported(path).body.ops] == ["abs"]


def test_all_that_is_unsupported_is_listed_before_shapes_are_asked_for(tmp_path):
    def forward(x, text):
        y = tf.tanh(x, "sound")
        return tf.unique(y, name="first")[0], tf.math.lgamma(y, "second"), tf.size(text)

    inputs = {"x": reals(None), "text": reals(None, None, dtype="string")}
    path = save_graph(tmp_path / "n", forward, inputs)
    detail = refusal(path).detail
    for part in ("Unique at 'first'", "Lgamma at 'second'", "'text'", "string", '["sound"]'):
        assert part in detail
    assert refusal(path, outputs=["sound:1"]).code == "invalid_options"
    graph = imported(path, outputs=["sound"], input_shapes={"text": [1, 1]})
    assert (graph.input_names, graph.output_names) == (["x"], ["sound"])


def test_all_that_is_not_static_is_listed_at_once(tmp_path):
    def forward(x, n):
        return tf.range(n, name="first") + 1, tf.tile(x, [n, 1], name="second")

    detail = refusal(save_graph(tmp_path / "m", forward, X | {"n": integers(high=3)})).detail
    assert "Range at 'first'" in detail and "Tile at 'second'" in detail and "run time" in detail


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda x: tf.cast(x, tf.int64) * 2**33, "32 bits"),
        (lambda x: tf.cast(x, tf.uint8) * 2, "wraps around"),
        (lambda x: tf.cast(x, tf.complex64), "complex64"),
        (lambda x: x[:, :0], "empty"),
        (lambda x: x + v1.placeholder(tf.float32, ()), "signature does not list"),
        (lambda x: x + v1.Variable(1.0, collections=["local"]), "checkpoint holds no value"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(tmp_path, forward, cause):
    assert cause in refusal(save_graph(tmp_path / "m", forward, X)).detail


def test_a_loop_that_grows_for_an_unknown_time_is_refused(tmp_path):
    def forward(x, n):
        shapes = (tf.TensorShape(()), tf.TensorShape((None, 4)))
        grow = lambda i, y: (i + 1, tf.concat([y, x], 0))  # noqa: E731
        return tf.while_loop(lambda i, y: i < n, grow, (0, x), shapes, name="grow")[1]

    detail = refusal(save_graph(tmp_path / "m", forward, X | {"n": integers(high=3)})).detail
    assert "'grow'" in detail and "shapes change" in detail


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    block = tf.function(lambda x: tf.nn.relu(x - 1), autograph=False)

    def forward(x):
        with tf.name_scope("net"):
            for name in ("first", "second"):
                with tf.name_scope(name):
                    x = block(x * 2)
        tf.io.write_file("never-written", "")
        return {"scores": x, "ids": tf.unique(x[0])[1]}

    return save_function(tmp_path_factory.mktemp("layered"), forward, X)


@pytest.mark.parametrize("name", ["net/first/Relu", "net/first/Relu:0", "net/first", "first"])
def test_outputs_cut_inside_functions(layered, name):
    graph = imported(layered, outputs=[name])
    assert graph.body.ops[-1].layer == "net/first/Relu"
    np.testing.assert_array_equal(evaluate(graph, x=SAMPLE)[name], [[0, 0, 1, 3]])


def test_an_unknown_output_gets_the_nearest_names(layered):
    error = refusal(layered, outputs=["net/second/relu"])
    assert error.code == "invalid_options" and "'net/second/Relu'" in error.detail


def test_outputs_may_name_the_signature(tmp_path):
    path = save_function(tmp_path, lambda x: {"scores": -x, "ids": tf.unique(x[0])[1]}, X)
    assert imported(path, outputs=["scores"]).output_names == ["scores"]


def test_open_shapes(tmp_path):
    path = save_graph(tmp_path / "m", lambda x: tf.shape(x), {"x": reals(None, None, 3)})
    assert refusal(path).code == "unknown_shape"
    (shape,) = evaluate(imported(path, input_shapes={"x": [2, 5, 3]}), x=None).values()
    assert shape.tolist() == [2, 5, 3]


def test_input_types(tmp_path):
    inputs = {name: reals(2, dtype=name) for name in ("uint8", "int64", "float16", "bool")}
    graph = imported(save_graph(tmp_path / "m", lambda **fed: fed, inputs))
    types = dict(zip(graph.input_names, (arg.type for arg in graph.body.args), strict=True))
    assert types.pop("uint8") == quantized((2,), "int8", 1.0, -128)
    assert [each.dtype for each in types.values()] == ["bool", "float32", "int32"]


@pytest.mark.parametrize("style", [dataflow_control, lambda: tf.name_scope("functional")])
def test_a_loop_carries_only_what_changes(tmp_path, style):
    def forward(x):
        kernel = tf.Variable(np.eye(4, dtype="float32"))
        step = lambda i, h, same, idle: (i + 1, h @ kernel + same, same, idle * 2)  # noqa: E731
        return tf.while_loop(lambda i, *_: i < 3, step, (0, x, x, x))[1]

    with style():
        path = save_graph(tmp_path / "m", forward, X)
    (loop,) = (op for op in imported(path).body.ops if isinstance(op, ops.While))
    assert [str(value.type) for value in loop.results] == ["i32", "1x4xf32"]


def test_only_a_written_variable_becomes_state(tmp_path):
    gain, total = tf.Variable(2.0, name="gain"), tf.Variable(SAMPLE, name="total")
    path = save_function(tmp_path, lambda x: {"y": total.assign_add(x) * gain}, X, [gain, total])
    graph = imported(path)
    (state,) = graph.states
    assert (graph.input_names, graph.output_names) == (["x", "total"], ["y", state.output])
    np.testing.assert_array_equal(state.initial, SAMPLE)
    results = evaluate(graph, x=SAMPLE, total=SAMPLE + 1)
    np.testing.assert_array_equal(results[state.output], 2 * SAMPLE + 1)
    np.testing.assert_array_equal(results["y"], 4 * SAMPLE + 2)
