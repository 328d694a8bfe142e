"""The check against TensorFlow passes sound imports, names faults, and runs only accepted nodes."""

import numpy as np
import pytest
import tensorflow as tf

from ir import ops
from ir.errors import TosaqError
from ir.importers.request import ImportRequest
from ir.importers.savedmodel import protos
from ir.importers.savedmodel.converters import CONVERTERS
from ir.importers.savedmodel.import_check import check_import
from tests.ir.importers.savedmodel.importing import imported
from tests.tensorflow_models import dataflow_control, reals, save_function, save_graph, v1

X = {"x": reals(2, 8)}


def checked(path, sample=None, **asked):
    graph, rng = imported(path, **asked), np.random.default_rng(0)
    drawn = [[rng.uniform(-1, 1, v.shape).astype("float32") for v in graph.body.args] for _ in "ab"]
    return check_import(
        path, ImportRequest(**asked), graph, [[sample]] if sample is not None else drawn
    )


def failure(path, **asked):
    with pytest.raises(TosaqError) as caught:
        checked(path, **asked)
    return caught.value


def three_layers(x):
    return tf.tanh(tf.nn.leaky_relu(tf.sin(x, "first"), 0.3, "second"), "third")


@pytest.mark.parametrize("save", [save_function, save_graph])
def test_a_wrong_converter_is_caught_and_named(save, tmp_path, monkeypatch):
    path = save(tmp_path / "model", three_layers, X)
    assert checked(path) > 100
    monkeypatch.setitem(
        CONVERTERS, "LeakyRelu", lambda b, x: b.emit(ops.LeakyRelu(b.attrs["alpha"] * 1.05), x)
    )
    error = failure(path)
    assert (error.code, error.suggestion) == ("import_mismatch", None)
    assert "layer 'second'" in error.detail and "import_check" not in error.detail
    assert checked(path, outputs=["first"]) > 100


def test_a_batched_product_that_onednn_overruns_is_checked(tmp_path):
    weights = np.random.default_rng(0).normal(size=(8, 8)).astype("float32")

    def forward(x):
        return tf.raw_ops.BatchMatMulV2(x=x, y=weights)

    assert checked(save_function(tmp_path, forward, {"x": reals(2, 1, 11, 8)})) > 100


def test_a_misread_attribute_is_caught(tmp_path, monkeypatch):
    path, decode = save_function(tmp_path, three_layers, X), protos._decode
    monkeypatch.setattr(
        protos, "_decode", lambda x, field: 0.2 if field == "f" else decode(x, field)
    )
    assert "layer 'second'" in failure(path).detail


def test_a_fault_inside_a_dataflow_loop_names_the_loop(tmp_path, monkeypatch):
    def forward(x):
        step = lambda idle, i, y: (idle + 1, i + 1, tf.sin(y) + 0.5)  # noqa: E731
        return v1.while_loop(lambda idle, i, y: i < 3, step, (0, 0, x), name="steps")[2] * 2

    with dataflow_control():
        path = save_graph(tmp_path / "model", forward, X)
    assert checked(path) > 100
    monkeypatch.setitem(CONVERTERS, "Sin", CONVERTERS["Cos"])
    assert "layer 'steps'" in failure(path).detail


def test_a_wrong_write_to_a_variable_is_caught(tmp_path, monkeypatch):
    total = tf.Variable(np.ones((2, 8), "float32"))

    def forward(x):
        before = total * x
        total.assign_add(x, name="write")
        return before

    path = save_function(tmp_path, forward, X, [total])
    assert checked(path) > 100
    monkeypatch.setitem(CONVERTERS, "AssignAddVariableOp", CONVERTERS["AssignSubVariableOp"])
    assert "layer 'write'" in failure(path).detail


def test_rounding_that_tips_a_step_is_no_fault(tmp_path, monkeypatch):
    path = save_function(tmp_path, lambda x: tf.floor(tf.abs(x)), X)
    monkeypatch.setitem(CONVERTERS, "Abs", lambda b, x: b.mul(b.emit(ops.Abs(), x), 1 - 1e-7))
    assert checked(path, np.full((2, 8), 2, "float32")) == pytest.approx(6.02, abs=0.01)


def test_what_the_importer_dropped_never_runs(tmp_path):
    def forward(x):
        tf.print(x, output_stream=f"file://{tmp_path}/printed")
        tf.debugging.assert_less(x, -5.0)
        y = tf.sin(x, "kept")
        tf.io.write_file(str(tmp_path / "written"), "text")
        return tf.while_loop(lambda y: y[0, 0] < 9, lambda y: [y * 0], [y])

    assert checked(save_function(tmp_path / "model", forward, X), outputs=["kept"]) > 100
    assert [each.name for each in tmp_path.iterdir()] == ["model"]
    assert tf.executing_eagerly()


def test_a_missing_kernel_is_not_our_fault(tmp_path):
    def forward(x):
        return tf.nn.depth_to_space(x, 2, data_format="NCHW")

    error = failure(save_function(tmp_path, forward, {"x": reals(1, 4, 2, 2)}))
    assert error.code == "reference_failed" and "DepthToSpace" in error.detail
