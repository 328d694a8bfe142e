import gzip
import io
import itertools
import random
import tracemalloc

import numpy as np
import pytest

from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.data.samples import Port, SampleSource
from tosaq.options import Options
from tosaq.options.preprocess import Preprocess

X = np.random.default_rng(0).normal(size=(7, 4, 3, 1)).astype("f4")
IDS = np.arange(14).reshape(7, 2)
IMAGE = Port("x", (1, 4, 3, 1), np.dtype("f4"))
TOKENS = Port("ids", (1, 2), np.dtype("i4"))


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def changed(array, index, value):
    array = array.astype("f8")
    array[index] = value
    return array


@pytest.fixture
def source(tmp_path):
    def make(data, role="calibration", preprocess=None, **limits):
        return SampleSource(data, role, Options(preprocess=preprocess), tmp_path, Limits(**limits))

    return make


FORMS = {
    "npy": saved(np.save, X),
    "batch axis": saved(np.save, X[:, None]),
    "no channel axis": saved(np.save, X[..., 0]),
    "float64": saved(np.save, X.astype("f8")),
    "big-endian": saved(np.save, X.astype(">f4")),
    "fortran": saved(np.save, np.asfortranarray(X)),
    "npz": saved(np.savez, other=IDS, x=X),
    "any name": saved(np.savez, X, labels=np.zeros(3)),
    "compressed": saved(np.savez_compressed, x=np.asfortranarray(X)),
    "gzipped npy": gzip.compress(saved(np.save, X)),
    "gzipped npz": gzip.compress(saved(np.savez, x=X)),
    "an array a sample": saved(np.savez, *X),
    "array": X,
    "dict": {"x": X},
    "list": list(X),
    "nested lists": X.tolist(),
    "representative dataset": lambda: ([x[None]] for x in X),
    "dicts": lambda: ({"x": x} for x in X),
    "signature": lambda: (("serving_default", {"x": x[None]}) for x in X),
    "one batch": lambda: [[X]],
    "uneven batches": lambda: ([X[start : start + 3]] for start in (0, 3, 6)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(source, form):
    samples = source(FORMS[form]).bind([IMAGE])
    assert len(samples) == 7
    assert samples.labels is None
    for (found,), expected in zip(samples, X, strict=True):
        np.testing.assert_array_equal(found, expected[None], strict=True)
        assert found.flags.c_contiguous


def test_inputs_bind_by_name(source):
    twin = Port("y", IMAGE.shape, IMAGE.dtype)
    samples = source(saved(np.savez, y=-X, ids=IDS, x=X, z=IDS)).bind([IMAGE, TOKENS, twin])
    x, ids, y = samples[-1]
    np.testing.assert_array_equal(ids, np.array([[12, 13]], "i4"), strict=True)
    np.testing.assert_array_equal([x[0], y[0]], [X[6], -X[6]])
    ((code, detail),) = samples.warnings
    assert code == "unused_arrays" and "'z'" in detail


def test_lists_bind_only_where_shapes_leave_no_choice(source):
    x, ids = source(zip(IDS, X, strict=True)).bind([IMAGE, TOKENS])[2]
    assert (x.tolist(), ids.tolist()) == ([X[2].tolist()], [[4, 5]])
    with pytest.raises(TosaqError, match=r"yield dicts with the keys \['x', 'y'\]"):
        source(zip(X, X, strict=True)).bind([IMAGE, Port("y", IMAGE.shape, IMAGE.dtype)])


def test_scalar_inputs(source):
    (flag,) = source(np.array([0, 1, 1])).bind([Port("flag", (), np.dtype(bool))])[1]
    np.testing.assert_array_equal(flag, np.array(True), strict=True)


@pytest.mark.parametrize(
    ("data", "port", "words"),
    [
        (b"", IMAGE, "is empty"),
        (X[:0], IMAGE, "is empty"),
        (saved(np.savez), IMAGE, "is empty"),
        ([], IMAGE, "is empty"),
        (7, IMAGE, "of type int"),
        (b"hello\n", IMAGE, "no known format"),
        (b"version https://git-lfs.github.com/spec/v1", IMAGE, "git lfs pull"),
        (FORMS["npy"][:-1], IMAGE, "cut short"),
        (FORMS["npy"][:20], IMAGE, "damaged header"),
        (FORMS["npz"][:-40], IMAGE, "cut short"),
        (saved(np.save, {"x": X}), IMAGE, "never unpickled"),
        (np.array(["a"]), IMAGE, "holds text"),
        (np.float32(1), IMAGE, "shape ()"),
        (X[:, :2], IMAGE, "(7, 2, 3, 1) for the input 'x', which needs (N, 4, 3, 1)"),
        (X[0], IMAGE, "one sample"),
        (X.swapaxes(1, 2), IMAGE, "transpose"),
        ({"a": X, "b": X}, IMAGE, "no array for the input 'x': it holds ['a', 'b']"),
        (saved(np.savez, a=X, b=X), IMAGE, "no array for the input 'x': it holds ['a', 'b']"),
        (saved(np.savez, X[0], X[1, :2]), IMAGE, "(2, 3, 1) in 'arr_1'"),
        (saved(np.savez, a=X[0], b=X[1] * np.nan), IMAGE, "NaN in sample 1 ('b')"),
        ([X[0], X[1, :, :2]], IMAGE, "in sample 1"),
        ([{"x": X[0]}, {"y": X[0]}], IMAGE, "['y'] in sample 1"),
        ([("a", {"x": X[0]}), ("b", {"x": X[0]})], IMAGE, "signatures ['a', 'b']"),
        (X * 0, IMAGE, "all zero"),
        (changed(X, 5, np.nan), IMAGE, "NaN in sample 5 of the input 'x'"),
        (changed(X, 6, -np.inf), IMAGE, "infinity in sample 6"),
        (changed(X, 1, 1e300), IMAGE, "1e+300 in sample 1"),
        (changed(IDS, 3, 0.5), TOKENS, "0.5 in sample 3"),
        (IDS << 30, TOKENS, "2147483648 in sample 1"),
        (IDS - 1, Port("pixels", (2,), np.dtype("u1")), "-1 in sample 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(source, data, port, words):
    with pytest.raises(TosaqError) as raised:
        source(data).bind([port])
    assert raised.value.code == "invalid_calibration"
    assert words in raised.value.detail


def test_inputs_need_equal_counts(source):
    with pytest.raises(TosaqError, match="'x': 7, 'ids': 6"):
        source({"x": X, "ids": IDS[1:]}).bind([IMAGE, TOKENS])


def test_arrays_stay_as_they_are_where_preprocess_is_for_the_other_data(source):
    arrays = source(X, preprocess=Preprocess(resize="none", scale=0.5, channels="grey"))
    np.testing.assert_array_equal(arrays.bind([IMAGE])[0], [X[:1]])
    assert not arrays.holds_images


@pytest.mark.parametrize(
    ("data", "warns"),
    [(X, False), (X[:1], False), (X * 1e-6, False), (X + 1000, True), (X[[0, 0]], True)],
)
def test_data_that_hardly_varies_gets_a_warning(source, data, warns):
    codes = [code for code, _ in source(data).bind([IMAGE]).warnings]
    assert codes == ["constant_data"] * warns


def test_a_fixed_input_beside_a_varied_one_gets_none(source):
    mask = Port("mask", IMAGE.shape, IMAGE.dtype)
    assert source({"x": X, "mask": np.ones_like(X)}).bind([IMAGE, mask]).warnings == []


def test_an_endless_iterable_meets_the_limit(source):
    with pytest.raises(TosaqError) as raised:
        source(itertools.repeat(X[0]), unpacked_bytes=10_000).bind([IMAGE])
    assert raised.value.code == "limit_exceeded"


CLASSES = np.array([2, 0, 1, 1, 2, 0, 1])


@pytest.mark.parametrize("labels", [CLASSES, CLASSES[:, None] * 1.0, np.eye(3)[CLASSES]])
def test_labels_become_class_ids(source, labels):
    samples = source(saved(np.savez, x=X, labels=labels), "evaluation").bind([IMAGE])
    np.testing.assert_array_equal(samples.labels, CLASSES, strict=True)


@pytest.mark.parametrize("labels", [CLASSES[1:], CLASSES / 2, -CLASSES, np.ones((7, 3))])
def test_bad_labels_are_refused(source, labels):
    with pytest.raises(TosaqError, match="label") as raised:
        source({"x": X, "labels": labels}, "evaluation").bind([IMAGE])
    assert raised.value.code == "invalid_evaluation"


@pytest.mark.parametrize("form", ["npy", "batch axis", "one batch", "uneven batches"])
def test_open_dimensions_come_from_the_samples(source, form):
    data = source(FORMS[form])
    assert data.shape_for("x", (1, None, None, 1), ["x"]) == IMAGE.shape
    assert len(data.bind([IMAGE])) == 7
    with pytest.raises(TosaqError, match="input_shapes"):
        data.shape_for("x", (1, None, 5, 1), ["x"])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_memory_stays_far_below_the_data(source, save, tmp_path):
    values = np.ones((400, 20_000), "f4")
    values[399, 5] = 3
    save(tmp_path / "large.npz", x=values)
    tracemalloc.start()
    samples = source(tmp_path / "large.npz").bind([Port("x", (1, 20_000), np.dtype("f4"))])
    largest = [x.max() for (x,) in samples]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert largest == [1] * 399 + [3]
    assert peak < values.nbytes / 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["npy", "npz", "compressed"])
def test_damage_ends_in_samples_or_a_refusal(source, form):
    rng, codes = random.Random(0), set()
    for _ in range(400):
        damaged = bytearray(FORMS[form])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            list(source(bytes(damaged)).bind([IMAGE]))
        except TosaqError as error:
            codes.add(error.code)
    assert {"invalid_calibration"} <= codes <= {"invalid_calibration", "limit_exceeded"}


@pytest.mark.parametrize("form", ["npz", "compressed"])
def test_an_npz_is_held_to_its_checksum(source, form):
    values = np.random.default_rng(0).random((2000, *IMAGE.shape), np.float32)
    damaged = bytearray(saved(np.savez if form == "npz" else np.savez_compressed, x=values))
    damaged[len(damaged) // 2] ^= 1
    with pytest.raises(TosaqError, match="damaged"):
        source(bytes(damaged)).bind([IMAGE])
