import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import cramjam
import pytest

from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.formats.locate import locate_model

TFLITE = b"\x1c\0\0\0TFL3" + bytes(range(64))
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
H5 = b"\x89HDF\r\n\x1a\n model_config"
FROZEN = b"\x0a\x38\x0a\x05input\x12\x0bPlaceholder"
SAVED = {"saved_model.pb": b"\x08\x01\x12\x00", "variables/variables.index": b"index" * 300}


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def zip_marked(offset, value):
    """With another byte in its index entry, where the flags are at 8 and the method is at 10."""
    packed = bytearray(zipped({"m.tflite": TFLITE}))
    packed[packed.index(b"PK\x01\x02") + offset] = value
    return bytes(packed)


def tarred(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def gzipped_tar(files):
    return tarred(files, "w:gz")


def under(prefix, separator="/"):
    return {(prefix + name).replace("/", separator): content for name, content in SAVED.items()}


def refusal(source, scratch, **limits):
    with pytest.raises(TosaqError) as raised:
        locate_model(source, scratch, Limits(**limits))
    return raised.value


@pytest.mark.parametrize("pack", [zipped, tarred, gzipped_tar])
@pytest.mark.parametrize(
    "files",
    [
        SAVED,
        under("./"),
        under("name/1/"),
        under("model/", "\\"),
        under("../../outside/"),
        under("/absolute/"),
        under("m/") | under("__MACOSX/m/") | {"m/._saved_model.pb": b"x", "notes.txt": b"hi"},
        under("m/") | {"source.h5": H5, "frozen.pb": FROZEN, "m.onnx": b"\x08\x08\x12\x07pytorch"},
        under("m/") | {"m/assets/old.tflite": TFLITE, "z.npz": zipped({"x.npy": b""})},
    ],
)
def test_every_layout_gives_the_same_folder_inside_the_scratch(pack, files, tmp_path):
    scratch = tmp_path / "a" / "scratch"
    scratch.mkdir(parents=True)
    folder = locate_model(pack(files), scratch, Limits())
    assert {name: (folder / name).read_bytes() for name in SAVED} == SAVED
    assert folder.resolve().is_relative_to(scratch)
    assert all(path.is_relative_to(scratch) for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "upload",
    [TFLITE, TFLITE + zipped({"labels.txt": b"cat"}), gzipped_tar({"1.bin": TFLITE, "a": b""})],
)
def test_a_tflite_is_known_by_its_content(upload, tmp_path):
    assert locate_model(upload, tmp_path, Limits()).read_bytes().startswith(TFLITE)


@pytest.mark.parametrize("packing", [gzip, bz2, lzma])
def test_a_compressed_tflite_is_unpacked_within_the_limit(packing, tmp_path):
    assert locate_model(packing.compress(TFLITE), tmp_path, Limits()).read_bytes() == TFLITE
    assert refusal(packing.compress(TFLITE), tmp_path, unpacked_bytes=9).code == "limit_exceeded"


def test_a_model_that_yields_to_another_is_named(tmp_path):
    notes, upload = [], zipped({"old.tflite": TFLITE, "new.h5": H5})
    found = locate_model(upload, tmp_path, Limits(), lambda *note: notes.append(note))
    ((code, detail, _),) = notes
    assert (found.name, code) == ("old.tflite", "files_left_out") and "out: 'new.h5'" in detail


def test_a_link_to_a_version_is_no_second_model(tmp_path):
    zipfile.ZipFile(io.BytesIO(zipped(under("name/7/")))).extractall(tmp_path)
    (tmp_path / "name/0 latest").symlink_to("7")
    assert locate_model(tmp_path / "name", tmp_path, Limits()) == tmp_path / "name/7"


def test_a_folder_is_used_in_place(tmp_path):
    zipfile.ZipFile(io.BytesIO(zipped(under("name/7/")))).extractall(tmp_path)
    assert locate_model(str(tmp_path / "name"), tmp_path, Limits()) == tmp_path / "name/7"


@pytest.mark.parametrize(
    ("upload", "code", "words"),
    [
        (b"", "invalid_model", "empty"),
        (b"hello", "invalid_model", "no known format"),
        ("no/such/file", "invalid_model", "missing"),
        (zipped(SAVED)[:-30], "invalid_model", "cut short"),
        (tarred(SAVED)[:1700], "invalid_model", "cut short"),
        (gzipped_tar(SAVED)[:-12], "invalid_model", "cut short"),
        (gzip.compress(TFLITE)[:-6], "invalid_model", "cut short"),
        (gzip.compress(b"\x89HDF\r\n"), "unsupported_format", "HDF5"),
        (bytes(cramjam.zstd.compress(tarred(SAVED))), "invalid_model", "packed with Zstandard"),
        (b"7z\xbc\xaf\x27\x1c", "invalid_model", "packed with 7-Zip"),
        (zip_marked(10, 9), "invalid_model", "packed with Deflate64"),
        (zip_marked(8, 1), "invalid_model", "packed with a password"),
        (zipped({}), "invalid_model", "no files"),
        (zipped({"a": b"", "a/b": b""}), "invalid_model", "damaged"),
        (zipped({"inner.zip": zipped(SAVED)}), "invalid_model", "'inner.zip'"),
        (zipped(under("m/1/") | under("m/2/")), "invalid_model", "'m/1', 'm/2'"),
        (zipped(under("m/") | {"m.tflite": TFLITE}), "invalid_model", "2 models"),
        (tarred(SAVED | {"variables/data": "../../other"}), "invalid_model", "is a link"),
        (POINTER, "unsupported_format", "git lfs pull"),
        (zipped(SAVED | {"variables/data": POINTER}), "unsupported_format", "'variables/data'"),
        (zipped({"m.tflite": POINTER}), "unsupported_format", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n", "unsupported_format", "save_weights()"),
        (zipped({"a.h5": H5, "b.pb": FROZEN}), "invalid_model", "2 models"),
        (b'node {\n  name: "x"', "unsupported_format", "text form"),
        (b"\x14\0\0\0ORTM", "unsupported_format", ".ort format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(upload, code, words, tmp_path):
    error = refusal(upload, tmp_path)
    assert error.code == code
    assert words in error.detail


@pytest.mark.parametrize("pack", [zipped, gzipped_tar])
@pytest.mark.parametrize("limit", [{"unpacked_bytes": 999}, {"archive_entries": 1}, {"nesting": 1}])
def test_limits_hold_before_anything_large_is_written(pack, limit, tmp_path):
    assert refusal(pack(SAVED), tmp_path, **limit).code == "limit_exceeded"
    assert not list(tmp_path.rglob("variables.index"))


def test_oversized_indexes_and_headers_are_not_read(tmp_path, monkeypatch):
    crowded = zipped({f"{index:0200}": b"" for index in range(5000)})
    monkeypatch.setattr(zipfile.ZipFile, "infolist", None)
    assert refusal(crowded, tmp_path, archive_entries=10).code == "limit_exceeded"
    assert "impossible size" in refusal(tarred(SAVED | {"x" * 99_999: b""}), tmp_path).detail


@pytest.mark.parametrize("pack", [zipped, tarred, gzipped_tar])
def test_damage_ends_in_a_model_or_a_refusal(pack, tmp_path):
    rng, clean, codes = random.Random(0), pack(SAVED), set()
    for _ in range(300):
        damaged = bytearray(clean)
        for _ in range(3):
            damaged[rng.randrange(min(len(clean), 1600))] = rng.randrange(256)
        try:
            locate_model(bytes(damaged), tmp_path, Limits())
        except TosaqError as error:
            codes.add(error.code)
    assert {"invalid_model"} <= codes <= {"invalid_model", "unsupported_format", "limit_exceeded"}
