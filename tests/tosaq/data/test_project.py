"""Which paths of a project's folder are the model and the samples."""

import io
import re
import zipfile

import pytest

from tests.service.tiny import MODEL
from tosaq import Limits, TosaqError
from tosaq.project.parts import read_project


def zipped(name, content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(name, content)
    return packed.getvalue()


def parts_of(folder, layout):
    """In `layout`, # stands for each of ten numbers, and {a,b} for each of its names."""
    contents = {".tflite": MODEL, ".zip": zipped("m.tflite", MODEL), ".pb": b"\x08\x01\x12"}
    names = layout.replace("#", "{0,1,2,3,4,5,6,7,8,9}").split()
    for name in names:
        if choice := re.search(r"{(.*?)}", name):
            names += [name.replace(choice[0], each, 1) for each in choice[1].split(",")]
        else:
            (path := folder / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents.get(path.suffix, b""))
    found = read_project(folder / "project", folder, Limits())
    paths = (found.model, found.calibration, found.evaluation, *found.left_out)
    return " ".join(str(path.relative_to(folder / "project")) if path else "-" for path in paths)


@pytest.mark.parametrize(
    ("layout", "parts"),
    [
        ("data/{train,test}/{cat,dog}/#.png", "data/train data/test"),
        ("data/{train,val,test}/#.wav", "data/train data/test data/val"),
        ("data/{train,test,raw}/#.png", "data/train data/test data/raw"),
        ("data/{calibration,raw}/#.png", "data/calibration - data/raw"),
        ("calibration.npy loss_curve.png", "calibration.npy -"),
        ("rows.npy training/{loss,accuracy}.png history.csv", "rows.npy - history.csv training"),
        ("{loss,accuracy}.png plots/a.png", "- -"),
        ("photos/{valve,pump,contest}/#.jpg", "photos -"),
        ("photos/{train,truck}/#.jpg", "photos -"),
        ("photos/{a,b,c,d,e,f,g,h}/1.jpg", "photos -"),
        ("{x,y}_{train,test}.npy", "x_train.npy x_test.npy"),
        ("trainData.npz TEST.npz calib.npy", "calib.npy TEST.npz trainData.npz"),
        ("rows/test_#.npy", "rows -"),
        ("#.png", ". -"),
        ("a.npy b.npy", "- - a.npy b.npy"),
        ("test.npz .cache/train.npz", "- test.npz"),
    ],
)
def test_the_samples_beside_a_model(tmp_path, layout, parts):
    assert parts_of(tmp_path, f"m.tflite {layout}") == f"m.tflite {parts}"


@pytest.mark.parametrize(
    ("layout", "parts"),
    [
        ("saved_model.pb", ". - -"),
        ("saved_model.pb assets/table.npy rows.npy", ". rows.npy -"),
        ("out/1/{saved_model.pb,assets/train.npy}", "out/1 - -"),
        ("test/{m.tflite,rows.npy}", "test/m.tflite test/rows.npy -"),
        ("export.zip rows.npy", "export.zip rows.npy -"),
    ],
)
def test_the_model_keeps_its_own_files(tmp_path, layout, parts):
    assert parts_of(tmp_path, layout) == parts


@pytest.mark.parametrize("layout", ["rows.npy", "{a,b}.tflite", "{a,b}.tflite c.zip"])
def test_it_needs_exactly_one_model(tmp_path, layout):
    with pytest.raises(TosaqError):
        parts_of(tmp_path, layout)
