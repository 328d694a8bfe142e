"""Samples that each have a file: which are used, in what order, and with which labels."""

import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.data.samples import Port, SampleSource
from tosaq.options import Options
from tosaq.options.preprocess import Preprocess

PORT = Port("x", (1, 2, 3, 1), np.dtype("f4"))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def write(root, *names):
    """Each sample's values are its position among `names`, plus one."""
    for value, name in enumerate(names, 1):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(root / name, np.full((2, 3, 1), value))
        else:
            Image.new("L", (3, 2), value).save(root / name)


def source(path, role="evaluation", classes=()):
    steps = Preprocess(resize="none", scale=1, channels="grey", classes=classes)
    return SampleSource(path, role, Options(preprocess=steps), path.parent, Limits())


def read(path, *arguments, **keywords):
    samples = source(path, *arguments, **keywords).bind([PORT])
    labels = None if samples.labels is None else samples.labels.tolist()
    return [x.max() for (x,) in samples], labels, samples.warnings


def packed(root, packing):
    if packing is None:
        return root
    return root.parent / shutil.make_archive(root, packing, root.parent, root.name)


def test_linked_class_folders_are_read_and_dead_ends_are_named(root, tmp_path):
    write(tmp_path, "data/0/a.png", "cats/b.png", "dogs/c.png")
    for link, target in {"1": "../cats", "2": "../dogs", "3": "../gone", "0/up": "../.."}.items():
        (root / link).symlink_to(target)
    values, labels, ((code, detail),) = read(root)
    assert (values, labels, code) == ([1, 2, 3], [0, 1, 2], "files_left_out")
    assert "'0/up', '3'" in detail


@pytest.mark.parametrize("kind", ["png", "npy"])
def test_a_stray_sample_is_left_out_of_evaluation_only(root, kind):
    write(root, f"0/a.{kind}", f"0 stray.{kind}", f"5/b.{kind}")
    values, labels, ((code, detail),) = read(root)
    assert (values, labels, code) == ([1, 3], [0, 5], "files_left_out")
    assert "1 of its 3 samples" in detail and "'0 stray" in detail
    for role in ("calibration", "input"):
        values, labels, warnings = read(root, role)
        assert (sorted(values), labels, warnings) == ([1, 2, 3], None, [])


@pytest.mark.parametrize("packing", [None, "zip"])
def test_named_folders_take_their_order_from_classes(root, packing):
    write(root, "cat/more/a.png", "dog/b.png", unicodedata.normalize("NFD", "émeu/c.png"))
    path = packed(root, packing)
    assert read(path, classes=["émeu", "ant", "dog", "cat"]) == ([1, 2, 3], [3, 2, 0], [])

    values, labels, ((code, detail),) = read(path, classes=["dog", "cat"])
    assert (values, labels, code) == ([1, 2], [1, 0], "files_left_out") and "c.png" in detail
    for classes in ([], ["Cat"]):
        values, labels, ((code, detail),) = read(path, classes=classes)
        assert (values, labels, code) == ([1, 2, 3], None, "no_labels")
        assert "classes" in detail and "'dog'" in detail
    with pytest.raises(TosaqError, match=r"positions \[0, 2\]"):
        read(path, classes=["dog", "cat", "dog"])


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_one_npy_for_each_sample_in_counting_order(root, packing):
    write(root, *(f"sample_{index}.npy" for index in range(12)))
    np.save(root / "labels.npy", np.arange(12) % 3)
    path = packed(root, packing)
    assert read(path) == (list(range(1, 13)), [0, 1, 2] * 4, [])
    assert source(path).shape_for("x", (1, None, None, 1), ["x"]) == PORT.shape
    assert not source(path).holds_images


def test_the_rarer_kind_of_file_is_left_out_by_name(root):
    write(root, "a.npy", "b.npy", "preview.png")
    values, _, ((code, detail),) = read(root)
    assert (values, code) == ([1, 2], "files_left_out") and "'preview.png'" in detail


@pytest.mark.parametrize("packing", [None, "zip"])
def test_several_inputs_have_a_file_or_a_folder_each(root, packing):
    ports = [Port("y", PORT.shape, PORT.dtype), PORT]

    def pairs():
        return [(y.max(), x.max()) for y, x in source(packed(root, packing)).bind(ports)]

    write(root, "x/a.npy", "x/b.npy", "y/a.npy", "y/b.npy")
    assert pairs() == [(3, 1), (4, 2)]
    (root / "y/b.npy").rename(root / "y/c.npy")
    with pytest.raises(TosaqError, match="'b', 'c' for only some of the inputs"):
        pairs()
    for name, value in (("x", 7), ("y", 8)):
        shutil.rmtree(root / name)
        np.save(root / name, np.full((2, 2, 3, 1), value))
    assert pairs() == [(8, 7)] * 2
