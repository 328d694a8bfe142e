"""The ops of ai.onnx.ml: what is refused, and a whole pipeline."""

import numpy as np
import pytest

import tosaq
from tests.ir.importers.onnx.cases import LINE, classical, classifier
from tests.onnx_files import imported, model_of, on_runtime, save


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (classifier('classlabels_strings=["a", "b"]'), "labels are text"),
        (classifier("classlabels_ints=[0, 1, 2]"), "for each class"),
        (classical('Scaler<offset="one">(x)'), "no list of numbers"),
        (classical("LinearRegressor<coefficients=[1.0, 2.0]>(x)"), "do not fit"),
        (classical("ArrayFeatureExtractor(x, places)", places=[3]), "outside"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, model, words):
    with pytest.raises(tosaq.TosaqError, match=words):
        imported(save(tmp_path, model))


def test_a_pipeline_with_its_dictionary_of_probabilities(tmp_path):
    text = f"""(float[N,3] x) => (int64[] label, seq(map(int64, float)) chances) {{
        unit = ai.onnx.ml.Scaler<offset=[1000.0, 0.02, 5.0], scale=[0.1, 200.0, 1.0]>(x)
        label, row = ai.onnx.ml.LinearClassifier
            <{LINE}, classlabels_ints=[3, 7], post_transform="SOFTMAX">(unit)
        chances = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 7]>(row)
    }}"""
    path = save(tmp_path, model_of(text))
    rows = np.random.default_rng(0).normal([1000, 0.02, 5], [10, 0.005, 1], (230, 3))
    tosaq.quantize(path, rows[:200].astype("float32")).save(tmp_path / "out")
    found = tosaq.load(tmp_path / "out").run_batch(rows[200:, None].astype("float32"))
    labels, chances = on_runtime(path, {"x": rows[200:]})
    truth = np.array([[each[3], each[7]] for each in chances])
    np.testing.assert_allclose(found["chances"].reshape(-1, 2), truth, atol=0.03)
    is_clear = abs(truth[:, 0] - 0.5) > 0.03
    np.testing.assert_array_equal(found["label"].ravel()[is_clear], labels[is_clear])
