"""Models that start from raw audio: a float front end, and an integer network behind it."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tosaq
from lowering.tosa.executor.reader import read_blocks
from lowering.tosa.reference_model import ReferenceModel
from service.cli import main
from tests.tensorflow_models import reals, run_tensorflow, save_graph, sqnr_db, weights
from tosaq.inspection import inspect_model

LENGTH = 1200
layers = keras.layers


def sounds(count, seed=0):
    """Tones over faint noise, 60 dB apart in level."""
    rng = np.random.default_rng(seed)
    tones = np.sin(rng.uniform(0.05, 3, (count, 1, 1)) * np.arange(LENGTH))
    levels = 10 ** rng.uniform(-3, 0, (count, 1, 1))
    return (levels * (tones + rng.normal(0, 0.01, tones.shape))).astype("float32")


FRONT_ENDS = {
    "mel": lambda: [layers.MelSpectrogram(128, 64, 100, num_mel_bins=16), layers.Permute((2, 1))],
    "stft": lambda: [layers.Reshape((-1, 1)), layers.STFTSpectrogram("log", 64, 32)],
}


@pytest.fixture(scope="module", params=FRONT_ENDS)
def spotter(request, tmp_path_factory):
    """Its path, the Keras model, and the result of a job with no option but its checks."""
    keras.utils.set_random_seed(0)
    body = layers.Conv1D(8, 3, activation="relu"), layers.GlobalAveragePooling1D(), layers.Dense(4)
    model = keras.Sequential(
        [layers.Input((LENGTH,), name="x"), *FRONT_ENDS[request.param](), *body]
    )
    model.export(path := tmp_path_factory.mktemp("spotter") / "model", verbose=False)
    return path, model, tosaq.quantize(path, sounds(60), {"check_passes": True}, threads=1)


def on_keras(model, audio):
    """One at a time, as MelSpectrogram floors a batch under its loudest sample."""
    return np.stack([model(x) for x in audio])


def on_arms_model(content, ports, reals):
    """Real outputs for one sample, by the ports' own scales."""
    stored = [
        np.clip(np.rint(x / p["scale"]) + p["zero_point"], *limits(p)).astype(p["dtype"])
        if p["scale"]
        else x
        for p in ports["inputs"]
        for x in [reals[p["name"]]]
    ]
    with ReferenceModel(content) as reference:
        found = zip(ports["outputs"], reference.run(stored), strict=True)
    return {
        p["name"]: (x.astype("float32") - (p["zero_point"] or 0)) * (p["scale"] or 1)
        for p, x in found
    }


def limits(port):
    return np.iinfo(port["dtype"]).min, np.iinfo(port["dtype"]).max


def test_both_parts_follow_keras_on_arms_reference_model(spotter):
    _, model, result = spotter
    report, audio, found = result.report, sounds(3, seed=1), []
    for x in audio:
        features = on_arms_model(result.artifacts["front_end.tosa"], report["front_end"], {"x": x})
        found += on_arms_model(result.artifacts["model.tosa"], report, features).values()
    assert sqnr_db(on_keras(model, audio), np.stack(found)) > 30
    assert report["verdict"]["grade"] == "good"
    assert b"xf32>" not in result.artifacts["model.tosa.mlir"]
    assert "front_end_split" in [warning["code"] for warning in report["warnings"]]


def test_the_front_end_has_one_fft_and_no_fourier_matrix(spotter):
    content = spotter[2].artifacts["front_end.tosa"]
    assert [op.kind for op in read_blocks(content)[b"main"].operators].count(
        "rfft2d"
    ) == 1  # for both parts
    assert len(content) < 16_000


def test_load_and_run_start_from_audio(spotter, tmp_path, capsys):
    _, model, result = spotter
    result.save(tmp_path)
    audio = sounds(8, seed=2)
    (loaded,) = tosaq.load(tmp_path).run_batch(audio).values()
    assert sqnr_db(on_keras(model, audio), loaded) > 30
    np.save(tmp_path / "audio.npy", audio)
    assert not main(["run", str(tmp_path), str(tmp_path / "audio.npy"), "--json"])
    (ran,) = json.loads(capsys.readouterr().out)["outputs"].values()
    np.testing.assert_allclose(ran, loaded, 1e-6)
    (tmp_path / "front_end.tosa").unlink()
    with pytest.raises(tosaq.TosaqError, match=r"front_end\.tosa"):
        tosaq.load(tmp_path)


def test_inspect_shows_the_split_without_samples(spotter):
    found = inspect_model(spotter[0], tosaq.Options())
    assert found.front_end == spotter[2].report["front_end"]
    assert found.needs_calibration and not found.blocker


def listener(a_state, b_gain, c_audio):
    """The audio is its last input, so the parts take the inputs in another order."""
    rng = np.random.default_rng(0)
    spectrum = tf.abs(tf.signal.stft(c_audio, 100, 80, pad_end=True))
    bands = tf.math.log(spectrum @ tf.signal.linear_to_mel_weight_matrix(12, 65) + 1e-4)
    cepstrum = tf.signal.mfccs_from_log_mel_spectrograms(bands)[..., :8]
    level = tf.tanh(tf.reduce_mean(cepstrum @ weights(rng, 8, 4), 1) / 20) + a_state / 2
    return {"next": level, "y": level * b_gain}


@pytest.fixture(scope="module")
def with_other_inputs(tmp_path_factory):
    inputs = {"a_state": reals(1, 4), "b_gain": reals(1, 4), "c_audio": reals(1, LENGTH)}
    path = save_graph(tmp_path_factory.mktemp("listener") / "model", listener, inputs)
    gains = np.random.default_rng(0).uniform(1, 2, (40, 1, 4)).astype("float32")
    return path, {"b_gain": gains, "c_audio": sounds(40)}


def test_states_and_other_inputs_reach_the_network(with_other_inputs):
    result = tosaq.quantize(
        *with_other_inputs, {"states": [{"input": "a_state", "output": "next"}]}
    )
    assert [port["name"] for port in result.report["inputs"]] == ["features", "a_state", "b_gain"]
    assert result.report["inputs"][0]["shape"][-1] == 8  # the cosine transform is an FFT too
    assert result.report["verification"]["worst"]["sqnr_db"] > 28


def test_float32_is_exact_with_the_split_and_without(with_other_inputs, tmp_path):
    path, samples = with_other_inputs
    samples = samples | {"a_state": -samples["b_gain"]}
    for state in ("enabled", "disabled"):
        options = {"scheme": "float32", "passes": {"split-front-end": state}, "verify_samples": 0}
        (result := tosaq.quantize(path, None, options)).save(tmp_path)
        assert (result.report["front_end"] is None) == (state == "disabled")
        found = tosaq.load(tmp_path).run_batch(samples)["y"]
        assert sqnr_db(run_tensorflow(path, samples)["y"], found) > 80


def test_an_fft_inside_the_network_is_quantized_with_a_warning(tmp_path):
    kernel = weights(np.random.default_rng(0), LENGTH, 16)
    path = save_graph(
        tmp_path / "m", lambda x: tf.abs(tf.signal.rfft(x @ kernel)), {"x": reals(1, LENGTH)}
    )
    report = tosaq.quantize(path, sounds(20), {"effort": "fast"}).report
    assert report["front_end"] is None
    assert "fft_quantized" in [warning["code"] for warning in report["warnings"]]
