"""Saving a result where other files are, and telling two results apart."""

import hashlib
import json
import resource
from contextlib import contextmanager

import pytest

import tosaq
from tests.service.tiny import MODEL, ROWS, SAMPLES


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def result_of(artifacts, /, **report):
    return tosaq.Result(artifacts | {"report.json": json.dumps(report).encode()}, report)


def listing(artifacts):
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in artifacts.items()}
    return result_of(artifacts, artifacts=digests)


@contextmanager
def no_room_past(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("target", ["tflite", "ethos-u55"])
def test_a_folder_holds_one_jobs_artifacts_and_the_users_files(tmp_path, target):
    first, second = (tosaq.quantize(MODEL, SAMPLES, {"target": each}) for each in (target, "tosa"))
    assert "firmware.zip" in first.artifacts.keys() - second.artifacts.keys()
    (tmp_path / "notes.txt").write_bytes(b"mine")
    for result in (first, first, second):
        result.save(tmp_path)
        assert files_in(tmp_path) == result.artifacts | {"notes.txt": b"mine"}


def test_a_report_that_lists_no_files_is_cleared_by_its_sections(tmp_path):
    result_of({"model.tflite": b"old", "firmware.zip": b"old"}, tflite={"bytes": 3}).save(tmp_path)
    result_of({"model.tosa": b"new"}).save(tmp_path)
    assert sorted(files_in(tmp_path)) == ["model.tosa", "report.json"]


def test_a_users_file_with_an_artifacts_name_is_neither_removed_nor_overwritten(tmp_path):
    listing({"firmware.zip": b"ours"}).save(tmp_path)
    own = {"model.tflite": MODEL, "firmware.zip": b"since rebuilt by its user"}
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    plain = listing({"model.tosa": b"new"})
    plain.save(tmp_path)
    with pytest.raises(tosaq.TosaqError, match="would overwrite it"):
        listing({"model.tosa": b"newer", "model.tflite": b"quantized"}).save(tmp_path)
    assert files_in(tmp_path) == plain.artifacts | own


@pytest.mark.parametrize(
    "report", [b"", b"[1]", b'{"artifacts": 3}', b'{"artifacts": {"../a": null}}']
)
def test_another_tools_report_claims_nothing(tmp_path, report):
    (tmp_path / "a").touch()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.json").write_bytes(report)
    result_of({}).save(tmp_path / "out")
    assert (tmp_path / "a").exists()


def test_a_full_disk_leaves_the_old_files_whole(tmp_path):
    old = listing({"model.tosa": b"good", "firmware.zip": b"good"})
    old.save(tmp_path)
    new = listing({"model.tosa": b"fits", "model.tosa.mlir": bytes(2 << 20)})
    with pytest.raises(tosaq.TosaqError, match="could not be written"), no_room_past(1 << 20):
        new.save(tmp_path)
    assert files_in(tmp_path) == old.artifacts


def test_the_datas_digest_follows_values_and_labels_but_not_the_options_or_the_packing():
    def digest(evaluation, **options):
        result = tosaq.quantize(MODEL, SAMPLES, options, evaluation=evaluation)
        return result.report["verification"]["data_sha256"]

    assert digest(SAMPLES) == digest({"x": ROWS.astype(float)}, effort="fast", scheme="int16x8")
    labelled = [{"x": ROWS, "labels": [label] * len(ROWS)} for label in (0, 1)]
    assert len(set(map(digest, [ROWS, ROWS * 0.9, *labelled]))) == 4
