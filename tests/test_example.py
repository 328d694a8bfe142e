import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tosaq
from tests.tosaq.models import warned


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("digits"), Path(__file__).parents[1] / "examples"
    subprocess.run(
        [sys.executable, script / "train_digits.py", folder, "--epochs", "4"], check=True
    )
    return folder


def test_the_example_keeps_its_accuracy_in_five_fused_layers(digits):
    model, samples = digits / "saved_model", digits / "calibration.npy"
    options = {"verify_samples": 400}
    result = tosaq.quantize(model, samples, options, evaluation=digits / "evaluation.npz")
    top1 = result.report["verification"]["top1"]
    assert top1["float"] > 90
    assert top1["quantized"] >= top1["float"] - 1
    kinds = [layer["op"] for layer in result.report["layers"]]
    assert kinds == ["input", "conv", "depthwise_conv", "conv", "dense", "softmax"]
    assert list(warned(result)) == ["batch_assumed"]


@pytest.mark.parametrize(("gain", "cause"), [(16, "not preprocessed"), (1 / 16, "twice")])
def test_data_that_the_batch_norm_has_not_seen_the_like_of_is_named(digits, gain, cause):
    samples = np.load(digits / "calibration.npy") * gain
    result = tosaq.quantize(
        digits / "saved_model", samples, {"effort": "fast", "verify_samples": 0}
    )
    assert cause in warned(result)["preprocessing_mismatch"]["detail"]
