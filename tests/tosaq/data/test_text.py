"""Arrays of text beside the samples."""

import io

import numpy as np
import pytest

from tests.tosaq.data.binding import bound, refusal, said, values
from tosaq.options import Options

X = np.arange(6, dtype="f4").reshape(3, 2)
NAMES = ["dog", "cat", "dog"]


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize("dtype", [str, bytes, object])
def test_text_that_no_input_takes_is_left_alone(dtype, tmp_path):
    files = npz(features=X, files=np.array(NAMES, dtype), note=np.array("v2", dtype))
    samples = bound(tmp_path, files, (1, 2))
    np.testing.assert_array_equal(values(samples), X)
    assert "'files', 'note'" in said(samples, "unused_arrays")
    assert "in the array 'x'" in refusal(tmp_path, npz(x=np.array(NAMES, dtype)), (1,)).detail


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"labels": NAMES}, {"classes": ["dog", "cat"]}),
        ({"labels": np.array(NAMES, bytes)}, {"classes": ["dog", "cat"]}),
        ({"labels": NAMES, "class_names": ["dog", "cat"]}, {}),
        ({"labels": ["0", "1", "0"]}, {}),
    ],
)
def test_labels_may_be_names(arrays, options, tmp_path):
    samples = bound(tmp_path, npz(x=X, **arrays), (1, 2), "evaluation", **options)
    assert samples.labels.tolist() == [0, 1, 0] and not samples.warnings


def test_two_orders_are_refused():
    preprocess = {"resize": "none", "scale": 1, "channels": "rgb", "classes": ["a", "b"]}
    with pytest.raises(ValueError, match="differ"):
        Options(classes=["b", "a"], preprocess=preprocess)


def test_their_order_is_not_guessed_and_nothing_is_unpickled(tmp_path):
    samples = bound(tmp_path, npz(x=X, labels=NAMES), (1, 2), "evaluation")
    assert samples.labels is None and "option classes" in said(samples, "no_labels")
    pickled = npz(x=X, labels=np.array(NAMES, object))
    assert "dtype=str" in refusal(tmp_path, pickled, (1, 2), "evaluation").detail
