"""Signatures, tags, checkpoints, limits and damaged files."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function

from ir import ops
from ir.importers.savedmodel import checkpoint
from ir.limits import Limits
from ir.printer import print_graph
from tests.ir.importers.savedmodel.importing import editing, evaluate, imported, refusal
from tests.tensorflow_models import reals, run_tensorflow, save_function, save_graph, v1

X = {"x": reals(1, 4)}
ONES = np.ones((1, 4), "float32")
KERNEL = np.arange(12, dtype="float32").reshape(4, 3)
DATA = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    kernel = tf.Variable(KERNEL, name="kernel")
    return save_function(tmp_path_factory.mktemp("dense"), lambda x: {"y": x @ kernel}, X, kernel)


@pytest.fixture
def dense(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def test_the_list_of_ops_needs_no_tensorflow():
    code = "import sys, ir.importers.savedmodel; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nothing_of_the_source_format_is_left(dense):
    graph = imported(dense)
    assert (graph.kind, graph.functions, graph.metadata) == ("function", {}, {})
    assert not any(op.name.startswith("tf.") for op in graph.walk())
    np.testing.assert_array_equal(evaluate(graph, x=ONES)["y"], ONES @ KERNEL)


@pytest.mark.parametrize("exported", [True, False])
def test_keras_3_by_export_and_by_tf_saved_model_save(tmp_path, exported):
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Input((4,), name="x"), layers.Dense(3), layers.Dense(2)])
    if exported:
        model.export(tmp_path, verbose=False)
    else:
        save_function(tmp_path, lambda x: model(x), X, model)
    (found,) = evaluate(imported(tmp_path), x=ONES).values()
    np.testing.assert_allclose(found, model(ONES), atol=1e-5)


def test_signatures_and_tags(tmp_path):
    module, spec = tf.Module(), tf.TensorSpec((1, 4), name="x")
    signatures = {
        "double": tf.function(lambda x: {"y": x * 2}, autograph=False).get_concrete_function(spec),
        "triple": tf.function(lambda x: {"y": x * 3}, autograph=False).get_concrete_function(spec),
    }
    tf.saved_model.save(module, tmp_path / "two", signatures)
    assert evaluate(imported(tmp_path / "two", signature="triple"), x=ONES)["y"].sum() == 12
    assert "['double', 'triple']" in refusal(tmp_path / "two").detail

    path = save_graph(tmp_path / "tagged", lambda x: -x, X, tags=("gpu", "serve"))
    assert imported(path, tags=["serve", "gpu"]).kind == "tf1"
    assert refusal(path).code == "unknown_tags" and "['gpu', 'serve']" in refusal(path).detail


def test_a_signature_may_feed_an_inner_tensor(tmp_path):
    path = save_graph(tmp_path / "m", lambda x: tf.abs(tf.unique(x[0])[0], "inner") * 2, X)
    with editing(path) as model:
        port = model.signature_def["serving_default"].inputs["x"]
        port.name = "inner:0"
    assert [op.name for op in imported(path).body.ops] == ["const", "mul"]


def test_partitioned_and_typed_variables(tmp_path):
    def forward(x):
        parts = v1.fixed_size_partitioner(3)
        table = v1.get_variable("table", (9000, 4), partitioner=parts)
        others = [
            tf.cast(tf.Variable(np.array([0, 1, 2, 3]).astype(dtype)), tf.float32)
            for dtype in ("float16", "float64", "int64", "uint8", "bool")
        ]
        return {"y": x * table + tf.add_n(others)}

    path = save_graph(tmp_path / "m", forward, X)
    (truth,) = run_tensorflow(path, {"x": ONES[None]})["y"]
    np.testing.assert_allclose(evaluate(imported(path), x=ONES)["y"], truth, 1e-6)


def test_a_checkpoint_in_several_shards(tmp_path):
    kernel, module = tf.Variable(KERNEL), tf.Module()
    module.keep = [tf.Variable(np.zeros(40, "float32")), kernel]
    forward = tf.function(lambda x: {"y": x @ kernel}, autograph=False)
    by_tensor = _OneShardEach()
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=by_tensor)
    concrete = forward.get_concrete_function(tf.TensorSpec((1, 4), name="x"))
    tf.saved_model.save(module, tmp_path, concrete, options)
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 1
    np.testing.assert_array_equal(evaluate(imported(tmp_path), x=ONES)["y"], ONES @ KERNEL)


class _OneShardEach(tf.train.experimental.ShardingCallback):
    description = "one shard a tensor"

    def __call__(self, tensors):
        return [{each.checkpoint_key: {each.slice_spec: each.tensor}} for each in tensors]


def test_an_index_block_that_tf1_compressed():
    entry = b"\0\1\3" + b"k" + b"abc" + bytes(4) + (1).to_bytes(4, "little")
    literal = bytes([len(entry), len(entry) - 1 << 2]) + entry + b"\1"
    table = literal + checkpoint._checksum(literal).to_bytes(4, "little")
    assert list(checkpoint._block(table, 0, len(literal) - 1)) == [(b"k", b"abc")]


@pytest.mark.parametrize("name", [INDEX, DATA])
def test_missing_variables(dense, name):
    (dense / name).unlink()
    error = refusal(dense)
    assert error.code == "missing_variables" and name in error.detail


@pytest.mark.parametrize("name", ["saved_model.pb", INDEX, DATA])
@pytest.mark.parametrize("kept", [0, 30])
def test_a_file_that_is_cut_short(dense, name, kept):
    (dense / name).write_bytes((dense / name).read_bytes()[:kept])
    error = refusal(dense)
    assert error.code == "invalid_model" and name in error.detail


def test_one_wrong_bit_in_the_weights_is_noticed(dense):
    data = bytearray((dense / DATA).read_bytes())
    data[data.index(KERNEL.tobytes()) + 9] ^= 1
    (dense / DATA).write_bytes(data)
    assert "'kernel'" in refusal(dense).detail and "checksum" in refusal(dense).detail


def test_the_oldest_kind_of_call(tmp_path):
    square = function.Defun(tf.float32, func_name="square")(lambda x: x * x)
    graph = imported(save_graph(tmp_path / "m", lambda x: {"y": square(x + 1)}, X))
    assert evaluate(graph, x=ONES)["y"].sum() == 16


def test_a_chain_of_five_thousand_ops(tmp_path):
    path = save_graph(tmp_path / "m", lambda x: {"y": tf.negative(x, "n5000")}, X)
    with editing(path) as model:
        model.graph_def.node[-1].input[0] = "n4999"
        for index in reversed(range(5000)):
            node = model.graph_def.node.add(name=f"n{index}", op="Neg")
            node.input.append(f"n{index - 1}" if index else "x")
            node.attr["T"].type = tf.float32.as_datatype_enum
    assert evaluate(imported(path), x=ONES)["y"].sum() == -4
    assert refusal(path, limits=Limits(graph_ops=4000)).code == "limit_exceeded"


def test_calls_that_multiply_or_recurse(tmp_path):
    def doubled(inner):
        return tf.function(lambda x: inner(inner(x)), autograph=False)

    forward = tf.negative
    for _ in range(8):
        forward = doubled(forward)
    path = save_graph(tmp_path / "m", forward, X)
    assert len(imported(path).body.ops) == 256
    assert "500 ops" in refusal(path, limits=Limits(graph_ops=500)).detail
    assert "nested" in refusal(path, limits=Limits(nesting=4)).detail
    with editing(path) as model:
        for each in model.graph_def.library.function:
            for node in each.node_def:
                if "f" in node.attr:
                    node.attr["f"].func.name = each.signature.name
    assert "nested" in refusal(path).detail


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.fill([2**20, 2**20], 1.0),
        lambda: tf.range(2.0**40),
        lambda: tf.one_hot([[0]] * 64, 2**30),
        lambda: tf.eye(tf.identity(2**20)),
    ],
)
def test_huge_tensors_are_refused_before_they_exist(tmp_path, make):
    path = save_graph(tmp_path / "m", lambda x: x + tf.reduce_sum(make()), X)
    assert refusal(path).code == "limit_exceeded"


def test_a_small_constant_that_claims_a_huge_shape(tmp_path):
    path = save_graph(tmp_path / "m", lambda x: x + tf.constant([1.0, 2.0], name="c")[0], X)
    with editing(path) as model:
        tensor = next(n for n in model.graph_def.node if n.name == "c").attr["value"].tensor
        tensor.tensor_content = b""
        tensor.float_val.extend([1, 2])
        tensor.tensor_shape.dim[0].size = 2**40
    assert refusal(path).code == "limit_exceeded"


def test_a_cycle(tmp_path):
    path = save_graph(tmp_path / "m", lambda x: tf.negative(tf.abs(x, "a"), "b"), X)
    with editing(path) as model:
        next(node for node in model.graph_def.node if node.name == "a").input[0] = "b"
    assert "depends on itself" in refusal(path).detail


def test_hostile_names_stay_text(tmp_path):
    name = '"}\n%x = <script>\u202e\x00'
    path = save_graph(tmp_path / "m", lambda x: {name: tf.abs(x)}, X)
    with editing(path) as model:
        model.graph_def.node[-1].name = name
        model.signature_def["serving_default"].outputs[name].name = f"{name}:0"
    graph = imported(path)
    assert [(type(op), op.layer) for op in graph.body.ops] == [(ops.Abs, name)]
    assert all(line.isascii() and line.isprintable() for line in print_graph(graph))
    with editing(path) as model:
        model.graph_def.node[-1].op = name
    assert refusal(path).detail.isprintable()
