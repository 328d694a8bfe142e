"""An input that decides a shape or a branch, in each format."""

import numpy as np
import pytest
import tensorflow as tf

import tosaq
from tests.onnx_files import model_of, save

X = np.random.default_rng(0).uniform(-1, 1, (96, 1, 6)).astype("float32")
IN_FLOAT = {"scheme": "float32"}


class Head(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([1, 6], name="x"), tf.TensorSpec([], "int32", "n")])
    def __call__(self, x, n):
        return {"y": tf.tanh(x[:, :n])}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, head = tmp_path_factory.mktemp("fixed"), Head()
    tf.saved_model.save(head, folder / "saved_model", head.__call__.get_concrete_function())
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved_model"))
    (folder / "model.tflite").write_bytes(converter.convert())
    text = """(float[1,6] x, int64 n) => (float[] y) {
        end = Unsqueeze(n, zero) head = Slice(x, zero, end, one) y = Tanh(head) }"""
    save(folder, model_of(text, zero=[0], one=[1]))
    return folder


def refusal(model, options):
    with pytest.raises(tosaq.TosaqError) as caught:
        tosaq.quantize(model, None, IN_FLOAT | options)
    return caught.value


@pytest.mark.parametrize("name", ["saved_model", "model.tflite", "model.onnx"])
def test_the_refusal_names_the_option_that_cures_it(files, name, tmp_path):
    assert "input 'n' alone" in (detail := refusal(files / name, {}).detail)
    assert "fixed_inputs" in detail
    result = tosaq.quantize(files / name, list(X), IN_FLOAT | {"fixed_inputs": {"n": 4}})
    assert [port["name"] for port in result.report["inputs"]] == ["x"]
    assert not [w for w in result.report["warnings"] if w["code"].endswith("_unavailable")]
    assert result.report["verification"]["worst"]["sqnr_db"] > 100
    result.save(tmp_path / "out")
    np.testing.assert_allclose(
        tosaq.load(tmp_path / "out").run(X[0])["y"], np.tanh(X[0, :, :4]), 1e-5
    )


@pytest.mark.parametrize(
    ("fixed", "words"),
    [
        ({"m": 4}, "names 'm', but the inputs are ['x', 'n']"),
        ({"n": 4.5}, "no int64"),
        ({"n": 2**40}, "more than 32 bits"),
        ({"n": [4, 5]}, "the shape [2], but it has []"),
        ({"n": 4, "x": 0}, "every input"),
    ],
)
def test_values_that_do_not_fit(files, fixed, words):
    error = refusal(files / "model.onnx", {"fixed_inputs": fixed})
    assert error.code == "invalid_options" and words in error.detail


def test_the_only_sound_branch_is_suggested(tmp_path):
    text = """(float[1,6] x, int64 rate) => (float[] y) {
        fast = Equal(rate, high)
        y = If(fast) <then_branch = a () => (float[] p) { p = MatMul(x, w) },
                      else_branch = b () => (float[] q) { q = MatMul(x, v) }> }"""
    path = save(tmp_path, model_of(text, high=16000, w=(6, 2), v=(3, 2)))
    suggestion = refusal(path, {}).suggestion
    assert suggestion == {"fixed_inputs": {"rate": 16000}}
    assert tosaq.quantize(path, list(X), suggestion).report["verification"]["worst"]["sqnr_db"] > 25
