import numpy as np
import pytest

from quant.methods.refit import _correction
from tests.tosaq.models import convert, judged, uneven_cnn


def test_later_layers_make_up_for_a_coarse_first_one(tmp_path):
    path = uneven_cnn(tmp_path / "cnn.tflite")
    chosen = {"rules": [{"match": "stem", "weight_bits": 3}]}
    plain = judged(path, convert(path, **chosen))
    assert judged(path, convert(path, passes={"refit-weights": "enabled"}, **chosen)) > plain + 0.5


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"effort": "best"}, True),
        ({}, False),
        ({"effort": "best", "min_sqnr_db": 20}, False),
        ({"effort": "best", "passes": {"correct-biases": "disabled"}}, False),
    ],
)
def test_it_runs_at_best_unless_something_speaks_against_it(tmp_path, options, runs):
    report = convert(uneven_cnn(tmp_path / "cnn.tflite"), **options).report
    (state,) = (each["state"] for each in report["passes"] if each["name"] == "refit-weights")
    assert (state == "ran") == runs


def test_an_error_that_follows_from_the_inputs_is_taken_out():
    rng = np.random.default_rng(0)
    rows, slopes = rng.normal(size=(2, 4000, 12)), rng.normal(size=(2, 5, 12))
    errors = rows @ slopes.transpose(0, 2, 1) + rng.normal(3, 0.5, (2, 4000, 5))
    np.testing.assert_allclose(_correction(rows, errors), slopes, atol=0.15)


def test_noise_is_not_learned_from_few_rows():
    rng = np.random.default_rng(0)
    rows, errors = rng.normal(size=(1, 80, 64)), rng.normal(size=(1, 80, 40))
    by_heart = np.linalg.lstsq(rows[0], errors[0], rcond=None)[0]
    assert np.abs(_correction(rows, errors)).mean() < 0.02 * np.abs(by_heart).mean()
