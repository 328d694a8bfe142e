"""Each .tflite op, through the whole pipeline and Arm's reference model, against LiteRT."""

import numpy as np
import pytest

import tosaq
from ir.importers.tflite import SUPPORTED_OPS
from tests.tflite_cases import CASES, recurrent
from tests.tflite_files import run_on_litert
from tests.tosaq.models import on_reference_model
from tosaq.runtime.artifact import Artifact

FLOOR_DB = {"float32": 90, "int8": 24, "int16x8": 34}
INT16_FLOOR_DB = 46  # LiteRT's own 16-bit tables and resizing are tens of steps off
FAST = {"effort": "fast", "verify_samples": 0, "stateful": False}


def convert_and_run(made, calibration, **options):
    """For each output, (name, LiteRT's values, ours)."""
    result = tosaq.quantize(made.path, calibration, FAST | options, threads=1)
    artifact = Artifact.of_job(result.report, result.artifacts.get)
    found = artifact.run(made.samples, streaming=True)
    return [
        (name, *(np.stack([row[name] for row in rows]) for rows in (made.expected, found)))
        for name in made.expected[0]
    ]


def sqnr_db(expected, found):
    assert found.shape == expected.shape
    noise = np.sum((expected.astype(float) - found) ** 2)
    return 10 * np.log10(max(np.sum(expected.astype(float) ** 2), 1e-3) / max(noise, 1e-30))


@pytest.mark.parametrize(("seed", "scheme"), list(enumerate(FLOOR_DB)))
@pytest.mark.parametrize("name", CASES)
def test_float_file(tmp_path, name, scheme, seed):
    made = CASES[name].make(tmp_path, name, seed=seed)
    calibration = None if scheme == "float32" else made.samples
    for _, expected, found in convert_and_run(made, calibration, scheme=scheme):
        if expected.dtype.kind == "f":
            assert sqnr_db(expected, found) >= FLOOR_DB[scheme]
        else:
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "storage", "seed"),
    [(k, s, seed) for k, case in CASES.items() for seed, s in enumerate(case.storages) if seed],
)
def test_quantized_file(tmp_path, name, storage, seed):
    made = CASES[name].make(tmp_path, name, storage, seed)
    for output, expected, found in convert_and_run(made, None):
        assert found.shape == expected.shape
        if made.steps[output] is None:
            np.testing.assert_array_equal(found, expected)
        elif storage != "int16" or sqnr_db(expected, found) < INT16_FLOOR_DB:
            steps = np.abs(found - expected).max() / made.steps[output]
            assert round(steps) <= CASES[name].steps


def test_every_supported_op_has_a_case(tmp_path):
    tested = {
        op
        for name, case in CASES.items()
        for storage in case.storages[:2]
        for op in case.make(tmp_path, name, storage).ops
    }
    assert tested == set(SUPPORTED_OPS)


@pytest.mark.parametrize("seed", range(3))
def test_an_integer_lstm_streams_to_the_very_codes(tmp_path, seed):
    plain = {"cifg": False, "peephole": False, "projection": False}
    made = recurrent.lstm("LSTM", "LSTM", **plain).make(tmp_path, "lstm", "int8", seed)
    ((name, first),), rng = made.samples[0].items(), np.random.default_rng(seed)
    stream = [{name: x} for x in rng.uniform(-2, 2, (100, *first.shape)).astype("float32")]
    result = tosaq.quantize(made.path, None, {"verify_samples": 0})
    truth = run_on_litert(made.path, stream, streaming=True)
    for ours, theirs in zip(on_reference_model(result, stream, True), truth, strict=True):
        for output, codes in theirs.items():
            np.testing.assert_allclose(ours[output], codes, atol=1e-6)
