import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.data.samples import Port, SampleSource
from tosaq.options import Options
from tosaq.options.preprocess import Preprocess

PIXELS = np.random.default_rng(0).integers(1, 256, (4, 6, 3), "u1")
GREY = PIXELS[..., 0]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(PIXELS).save(tmp_path / "photos" / "a.png")
    return tmp_path / "photos"


def source(path, role="calibration", **steps):
    preprocess = Preprocess(**{"resize": "none", "scale": 1, "channels": "rgb"} | steps)
    return SampleSource(path, role, Options(preprocess=preprocess), path.parent, Limits())


def read(path, shape=(1, 4, 6, 3), dtype="f4", **steps):
    return [x[0] for (x,) in source(path, **steps).bind([Port("x", shape, np.dtype(dtype))])]


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_files_as_people_have_them(folder, packing):
    Image.fromarray(np.dstack([PIXELS, GREY])).save(folder / "b alpha.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save(folder / "c turned.png", exif=exif)
    Image.fromarray(PIXELS).quantize(24).save(folder / "d palette", "PNG")
    Image.fromarray(GREY).save(folder / "e grey.PNG")
    Image.fromarray(GREY.astype("u2") * 257).save(folder / "f deep.png")
    Image.new("CMYK", (6, 4), (255, 0, 255, 0)).save(folder / "g print.jpg")
    for stray in ("Thumbs.db", "labels.csv", "._a.png"):
        (folder / stray).write_text("stray")
    path = folder.parent / shutil.make_archive(folder, packing, folder) if packing else folder
    grey, green = np.dstack([GREY] * 3), np.broadcast_to([0, 255, 0], PIXELS.shape)
    np.testing.assert_array_equal(read(path, dtype="u1"), [PIXELS] * 4 + [grey, grey, green])


def test_values_follow_the_stated_formula(folder):
    (found,) = read(folder, (1, 3, 4, 6), channels="bgr", scale=0.5, mean=[1, 2, 3], std=[4])
    np.testing.assert_allclose(found[0], (PIXELS[..., 2] * 0.5 - 1) / 4)
    np.testing.assert_allclose(found[2], (PIXELS[..., 0] * 0.5 - 3) / 4)


@pytest.mark.parametrize("shape", [(1, 4, 6, 1), (1, 1, 4, 6), (1, 4, 6)])
def test_grey_is_luma(folder, shape):
    (found,) = read(folder, shape, channels="grey")
    np.testing.assert_allclose(found.reshape(4, 6), PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


def test_ways_to_resize(folder):
    np.testing.assert_array_equal(read(folder, (1, 4, 4, 3), resize="crop"), [PIXELS[:, 1:5]])
    padded = np.pad(PIXELS, [(1, 1), (0, 0), (0, 0)])
    np.testing.assert_array_equal(read(folder, (1, 6, 6, 3), resize="pad"), [padded])
    (stretched,) = read(folder, (1, 8, 6, 3), resize="stretch")
    np.testing.assert_allclose(stretched[1], 0.75 * PIXELS[0] + 0.25 * PIXELS[1], atol=0.51)


def test_numbered_folders_are_labels(folder):
    for name in ("10", "2"):
        (folder / name).mkdir()
        shutil.copy(folder / "a.png", folder / name)
    (folder / "a.png").unlink()
    samples = source(folder, "evaluation").bind([Port("x", (4, 6, 3), np.dtype("f4"))])
    assert samples.labels.tolist() == [10, 2]


def test_only_unresized_images_settle_an_open_shape(folder):
    assert source(folder).shape_for("x", (1, 3, None, None), ["x"]) == (1, 3, 4, 6)
    with pytest.raises(TosaqError, match="input_shapes"):
        source(folder, resize="crop").shape_for("x", (1, None, None, 3), ["x"])


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"shape": (1, 8, 8, 3)}, "'a.png' at 6x4 pixels"),
        ({"shape": (1, 4, 6, 1)}, "preprocess.channels"),
        ({"channels": "grey"}, "preprocess.channels"),
        ({"mean": [1, 2]}, "preprocess.mean has 2 values"),
        ({"dtype": "u1", "scale": 1 / 255}, "whole numbers, 0 to 255"),
    ],
)
def test_a_mismatch_is_refused(folder, asked, words):
    with pytest.raises(TosaqError, match=words):
        read(folder, **asked)


@pytest.mark.parametrize("kept", [0, 60])
def test_a_broken_image_is_named(folder, kept):
    (folder / "b.png").write_bytes((folder / "a.png").read_bytes()[:kept])
    with pytest.raises(TosaqError, match=r"cannot be read, 'b\.png'"):
        read(folder)


def test_preprocessing_is_never_guessed(folder):
    with pytest.raises(TosaqError, match="`preprocess` must state"):
        SampleSource(folder, "calibration", Options(), folder, Limits()).shape_for("x", None, ["x"])


def test_mean_and_std_may_be_plain_numbers(folder):
    np.testing.assert_allclose(read(folder, mean=127.5, std=2), [(PIXELS - 127.5) / 2])


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ({"mean": 127.5, "std": 127.5}, "between -1 and -0.992"),
        ({"mean": [123.7, 116.3, 103.5], "std": 58}, "between -2.133 and -1.76"),
        ({"std": 255}, "and 0.0039"),
        ({"mean": [0.485, 0.456, 0.406], "std": 0.225}, None),
    ],
)
def test_pixels_that_were_scaled_twice_get_a_warning(folder, steps, words):
    Image.fromarray(255 - PIXELS).save(folder / "b.png")
    port = Port("x", PIXELS.shape, np.dtype("f4"))
    warnings = source(folder, scale=0.00392157, **steps).bind([port]).warnings
    assert [code for code, _ in warnings] == ["constant_data"] * bool(words)
    assert all(words in detail and "pixel * 0.00392157" in detail for _, detail in warnings)


@pytest.mark.filterwarnings("error")
def test_a_photograph_of_200_megapixels_is_read(folder):
    photograph = Image.new("L", (16320, 12240), 50)
    photograph.paste(200, (0, 0, 16320, 6120))
    photograph.save(folder / "a.png", "JPEG")
    (found,) = read(folder, (1, 16, 16, 3), resize="crop")
    np.testing.assert_allclose([found[:7] - 200, found[9:] - 50], 0, atol=1)


def test_an_image_past_the_limit_is_refused_for_its_size(folder):
    steps = Preprocess(resize="none", scale=1, channels="rgb")
    small = SampleSource(
        folder, "calibration", Options(preprocess=steps), folder, Limits(tensor_bytes=80)
    )
    with pytest.raises(TosaqError, match=r"'a\.png' at 6x4 pixels") as raised:
        small.shape_for("x", None, ["x"])
    assert raised.value.code == "limit_exceeded"


@pytest.mark.parametrize("kind", ["BMP", "WEBP"])
def test_other_formats_are_known_by_their_content(folder, kind):
    Image.fromarray(PIXELS).save(folder / "b", kind, lossless=True)
    (folder / "c").write_text("BMI of each patient, in the order of the photographs")
    np.testing.assert_array_equal(read(folder), [PIXELS] * 2)
