"""The option `inputs`, and the ways out that a refusal offers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from ir.importers.request import ImportRequest
from ir.importers.savedmodel.import_check import check_import
from ir.refusals import last_words
from tests.ir.importers.savedmodel.importing import editing, evaluate, imported, refusal
from tests.tensorflow_models import reals, save_function, save_graph, weights

KERNEL = weights(np.random.default_rng(0), 9, 5)
X = {"x": reals(1, 16)}


def listener(x):
    spectrum = tf.abs(
        tf.signal.rfft3d(tf.sin(x, "window")[None], [1, 1, 16], "rfft")[0], "spectrum"
    )
    return {"scores": tf.tanh(spectrum @ KERNEL, "squash")}


@pytest.mark.parametrize("save", [save_function, save_graph])
def test_the_suggested_start_converts_and_is_checked(save, tmp_path):
    path = save(tmp_path / "model", listener, X)
    error = refusal(path)
    assert error.suggestion == {"inputs": ["spectrum"]}
    assert 'after with the option {"inputs": ["spectrum"]}' in error.detail
    graph, spectrum = imported(path, **error.suggestion), np.linspace(0, 1, 9, dtype="f")[None]
    assert graph.input_names == ["spectrum"]
    np.testing.assert_allclose(
        evaluate(graph, spectrum=spectrum)["scores"], np.tanh(spectrum @ KERNEL), 1e-5
    )
    assert check_import(path, ImportRequest(**error.suggestion), graph, [[spectrum]]) > 100


def test_a_network_between_refused_ops_is_cut_at_both_ends(tmp_path):
    path = save_function(tmp_path, lambda x: tf.where(listener(x)["scores"] > 0), X)
    cut = refusal(path).suggestion
    assert cut == {"inputs": ["spectrum"], "outputs": ["Greater"]}
    assert imported(path, **cut).output_names == ["Greater"]
    assert refusal(path, inputs=["spectrum"]).suggestion == {"outputs": ["Greater"]}


def test_starts_that_cannot_be(tmp_path):
    path = save_function(tmp_path, listener, X)
    assert "no layer, tensor or output" in refusal(path, inputs=["spectre"]).detail
    assert "holds complex64" in refusal(path, inputs=["rfft"]).detail
    assert "no output depends" in refusal(path, inputs=["window", "spectrum"]).detail


def test_a_wrong_signature_or_tag_gets_the_right_one(tmp_path):
    path = save_graph(tmp_path / "model", lambda x: -x, X, tags=("serve", "gpu"))
    tags = refusal(path).suggestion
    assert tags == {"tags": ["gpu", "serve"]}
    assert refusal(path, signature="serve", **tags).suggestion == {"signature": "serving_default"}


def test_augmentation_converts_once_the_advice_is_taken(tmp_path):
    model = keras.Sequential(
        [keras.Input((4, 4, 1)), keras.layers.RandomFlip(), keras.layers.Dense(2)]
    )
    model.export(str(tmp_path / "training"), verbose=False)
    assert "training=False" in refusal(tmp_path / "training").detail
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda x: model(x, training=False), [tf.TensorSpec((1, 4, 4, 1))])
    archive.write_out(str(tmp_path / "inference"), verbose=False)
    assert imported(tmp_path / "inference").body.outputs[0].shape == (1, 4, 4, 2)


def test_a_program_from_jax_is_sent_through_the_tflite_converter(tmp_path):
    path = save_graph(tmp_path / "model", lambda x: tf.identity_n([x], "jax"), X)
    with editing(path) as model:
        node = next(node for node in model.graph_def.node if node.name == "jax")
        node.op, node.attr["version"].i, node.attr["module"].s = "XlaCallModule", 9, b""
        node.attr["Sout"].list.shape.add()
        for name in ("Tin", "Tout"):
            node.attr[name].CopyFrom(node.attr["T"])
    detail = refusal(path).detail
    assert "TFLiteConverter.from_saved_model" in detail and "without those ops" not in detail


def test_a_long_refusal_gives_each_reason_once(tmp_path):
    kinds = [
        tf.math.digamma,
        tf.math.lgamma,
        tf.math.erfinv,
        tf.math.ndtri,
        tf.math.bessel_i0e,
        tf.math.bessel_i1e,
    ]
    path = save_graph(tmp_path / "model", lambda x: [f(x) for f in kinds for _ in range(9)], X)
    detail = refusal(path).detail
    assert detail.count("no TOSA form") == 1 and detail.count(" and 8 more") == 6
    assert "Digamma (at 'Digamma' and 8 more)" in detail


def test_long_names_keep_whole_words():
    assert (
        last_words("encoder/block_one/dense", 16)
        == last_words("x/block_one/dense", 15)
        == "block_one/dense"
    )
    assert last_words("encoder_block_one", 12) == "block_one"
    assert last_words("abcdef", 3) == "def"
