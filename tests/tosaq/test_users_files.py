"""Keras, frozen, CSV and WAV files, from the upload to the result."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.io import wavfile

import tosaq
from service.cli import main
from tosaq.inspection import inspect_model

ROWS = np.random.default_rng(0).integers(-32, 32, (40, 4)).astype("f4") / 32
FAST = {"effort": "fast"}


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    body = keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dense(2, name="scores")
    return keras.Sequential([keras.Input((4,), name="x"), *body])


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    model.save(folder / "model.keras")
    model.save(folder / "model.h5")
    model.export(folder / "exported", verbose=False)
    first, bias, second, last = model.get_weights()

    @tf.function(input_signature=[tf.TensorSpec((1, 4), name="x")])
    def constant(x):
        return tf.nn.relu(x @ first + bias) @ second + last

    graph = constant.get_concrete_function().graph.as_graph_def()
    (folder / "frozen.pb").write_bytes(graph.SerializeToString())
    tf.saved_model.save(tf.Module(), folder / "constant", constant)
    shutil.copy(folder / "constant/saved_model.pb", folder)
    return folder


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("model.keras", "Keras"),
        ("model.h5", "Keras"),
        ("frozen.pb", "Frozen graph"),
        ("saved_model.pb", "SavedModel"),
    ],
)
def test_a_model_file_gives_what_keras_gives(name, format, model, folder, tmp_path):
    content = (folder / name).read_bytes()
    result = tosaq.quantize(content, ROWS, {"scheme": "float32"})
    assert result.report["model"]["source_bytes"] == len(content)
    assert result.report["verification"]["import_check"]["sqnr_db"] > 100
    result.save(tmp_path)
    (found,) = tosaq.load(tmp_path).run_batch(ROWS).values()
    np.testing.assert_allclose(found[:, 0], model(ROWS), atol=1e-5)
    seen = inspect_model(folder / name, tosaq.Options())
    assert (seen.format, [each.name for each in seen.inputs]) == (format, ["x"])


def test_inspect_asks_only_for_what_a_cut_leaves(folder):
    seen = inspect_model(folder / "model.keras", tosaq.Options(inputs=["hidden"]))
    assert [(each.name, each.fed_shape) for each in seen.inputs] == [("hidden", (1, 8))]


def test_a_saved_model_pb_that_needs_its_variables_says_so(folder):
    with pytest.raises(tosaq.TosaqError, match="Send the whole folder"):
        tosaq.quantize((folder / "exported/saved_model.pb").read_bytes(), ROWS)


def test_tables_and_sound_give_the_arrays_model(folder, tmp_path):
    np.savetxt(tmp_path / "a.csv", ROWS, delimiter=",")
    wavfile.write(tmp_path / "a.wav", 8000, ROWS.ravel())
    wavfile.write(tmp_path / "b.wav", 16000, ROWS.ravel())
    path, options = folder / "model.keras", FAST | {"sample_rate": 8000}
    expected = tosaq.quantize(path, ROWS, FAST).artifacts["model.tosa"]
    for name, is_idle in (("a.csv", True), ("a.wav", False)):
        result = tosaq.quantize(path, tmp_path / name, options)
        assert result.artifacts["model.tosa"] == expected
        codes = {each["code"] for each in result.report["warnings"]}
        assert "samples_prepared" in codes and ("option_ignored" in codes) == is_idle
    with pytest.raises(tosaq.TosaqError, match="8000 Hz, and the evaluation data at 16000"):
        tosaq.quantize(folder / "frozen.pb", tmp_path / "a.wav", evaluation=tmp_path / "b.wav")


def test_run_reads_a_table_as_its_job_did(model, folder, tmp_path, capsys):
    names = np.take(["no", "yes"], np.argmax(model(ROWS), axis=1))
    rows = (f"9:{n},{','.join(map(str, ROWS[n]))},{names[n]}\n" for n in range(len(ROWS)))
    (table := tmp_path / "a.csv").write_text("time,a,b,c,d,label\n" + "".join(rows))
    options = {"columns": [*"abcd"], "classes": ["no", "yes"], "scheme": "float32"}
    tosaq.quantize(folder / "frozen.pb", None, options, evaluation=table).save(tmp_path)
    main(["run", str(tmp_path), str(table), "--json"])
    assert json.loads(capsys.readouterr().out)["top1"] == 100
