"""Models that start from raw audio: a float front end, and an integer network behind it."""

import io
import json
import subprocess
import zipfile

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


STRICT = "cc -std=c99 -O1 -Wall -Wextra -Werror -pedantic -fsanitize=address,undefined"
HEAR = """
#include <stdio.h>
#include "kws_model.h"
static uint64_t own[KWS_FRONT_END_ARENA_BYTES / 8 + 1];
static unsigned char arena[KWS_ARENA_BYTES] __attribute__((aligned(KWS_ARENA_ALIGNMENT)));
int main(void) {
    float audio[KWS_FRONT_END_ELEMENTS_IN_X], scores[4];
    if (kws_init(arena)) return 1;
    while (fread(audio, sizeof audio, 1, stdin)) {
        kws_quantize(&kws_front_end_inputs[0], audio, kws_front_end_input(own, 0));
        if (kws_front_end_run(own, arena) || kws_invoke(arena)) return 1;
        kws_dequantize(&kws_outputs[0], kws_output(arena, 0), scores);
        fwrite(scores, sizeof scores, 1, stdout);
    }
    return 0;
}
"""
WITHOUT_MICRO = """
#include "front_end_test.h"
static uint64_t inputs[TOSAQ_INPUT_COUNT][1024];
void *tosaq_input(void *arena, int index) { return arena ? arena : inputs[index]; }
int main(void) { return tosaq_test_front_end(NULL) != 0; }
"""


def firmware(folder, *job, **options):
    result = tosaq.quantize(*job, {"effort": "fast", "verify_samples": 0} | options)
    zipfile.ZipFile(io.BytesIO(result.artifacts["firmware.zip"])).extractall(folder)
    return result


def compile_and_run(folder, *sources, given=b""):
    subprocess.run([*STRICT.split(), *sources, "-lm"], cwd=folder, check=True)
    return subprocess.run(folder / "a.out", input=given, capture_output=True)


def test_generated_c_hears_what_keras_does_and_its_self_test_can_fail(spotter, tmp_path):
    path, model, _ = spotter
    firmware(tmp_path, path, sounds(60), target="c", c_name="kws")
    library = [file for file in tmp_path.glob("*.c") if file.name not in ("main.c", "vectors.c")]
    (tmp_path / "hear.c").write_text(HEAR)
    audio = sounds(6, seed=3)
    heard = compile_and_run(tmp_path, *library, "hear.c", given=audio.tobytes()).stdout
    assert sqnr_db(on_keras(model, audio), np.frombuffer(heard, "f").reshape(-1, 1, 4)) > 28
    assert compile_and_run(tmp_path, *library, "main.c", "vectors.c").stdout.startswith(b"PASS")
    kernel = tmp_path / "kernels" / "fft.h"
    kernel.write_text(kernel.read_text().replace("w.im = -", "w.im = -0.9f * "))
    assert compile_and_run(tmp_path, *library, "main.c", "vectors.c").stdout.startswith(b"FAIL")


@pytest.mark.parametrize("target", ["tflite", "ethos-u55"])
def test_other_targets_get_the_front_end_as_c(target, with_other_inputs, tmp_path):
    states = [{"input": "a_state", "output": "next"}]
    report = firmware(tmp_path, *with_other_inputs, target=target, states=states).report
    (tmp_path / "test.c").write_text(WITHOUT_MICRO)
    sources = "test.c", "model.c", "front_end.c", "tosaq_front_end_network.c"
    assert compile_and_run(tmp_path, *sources).returncode == 0
    memory = report["firmware"]
    assert memory["ram_bytes"] > memory["arena_bytes"] + memory["state_bytes"] + 4 * LENGTH


def test_a_budget_for_generated_c_counts_the_front_end(spotter, tmp_path):
    report = firmware(tmp_path, spotter[0], sounds(20), target="c", max_sram_kib=6).report
    assert not report["budget"]["met"]
    assert report["firmware"]["arena_bytes"] < 6 * 1024 < report["firmware"]["ram_bytes"]
