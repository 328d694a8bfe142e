"""Unpacks zip and tar files within the limits, and never outside the folder that it is given."""

import bz2
import errno
import gzip
import io
import lzma
import os
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ir.errors import TosaqError
from ir.limits import Limits

GIT_LFS = b"version https://git-lfs"
_CHUNK = 1 << 20
_INDEX_BYTES_PER_ENTRY = 256
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_FOREIGN_PACKINGS = {
    b"\x28\xb5\x2f\xfd": "Zstandard (.zst)",
    b"\x50\x2a\x4d\x18": "Zstandard (.zst)",  # as pzstd begins a file
    b"\x04\x22\x4d\x18": "LZ4",
    b"7z\xbc\xaf": "7-Zip",
    b"Rar!": "RAR",
}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_FOREIGN_ZIP_METHODS = {9: "Deflate64, as Windows packs large files", 93: "Zstandard", 98: "PPMd"}
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,  # a feature that zipfile lacks
    ValueError,
)
_HOST_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE, errno.ENOMEM)


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_archive(head: bytes) -> bool:
    packings = (*_DECOMPRESSORS, *_FOREIGN_PACKINGS)
    return is_zip(head) or head.startswith(packings) or head[257:262] == b"ustar"


def is_litter(name: str) -> bool:
    """What macOS, Jupyter and Git leave among a user's files."""
    return name.startswith("._") or name in ("__MACOSX", ".DS_Store", ".git", ".ipynb_checkpoints")


def walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files, also behind links; and what was passed over, such as links that lead nowhere."""
    found: list[Path] = []
    passed_over: list[Path] = []
    trees = [folder.resolve()]

    def leads_somewhere_new(link: Path) -> bool:
        """Not so a link in a circle, or one like `latest`, whose files we get anyway."""
        target = link.resolve()
        if any(target.is_relative_to(tree) or tree.is_relative_to(target) for tree in trees):
            return False
        trees.append(target)
        return True

    def note_unreadable(error: OSError) -> None:
        passed_over.append(Path(error.filename))

    for parent, folders, names in os.walk(folder, onerror=note_unreadable, followlinks=True):
        inner = [Path(parent, name) for name in sorted(folders) if not is_litter(name)]
        folders[:] = [p.name for p in inner if not p.is_symlink() or leads_somewhere_new(p)]
        passed_over += [path for path in inner if path.is_symlink() and path.name not in folders]
        for path in (Path(parent, name) for name in names if not is_litter(name)):
            (found if path.is_file() else passed_over).append(path)
    return sorted(found), sorted(passed_over)


def as_path(source: str | os.PathLike[str] | bytes, role: str, scratch: Path) -> Path:
    """The readable file or folder that holds an upload."""
    if isinstance(source, bytes):
        with new_file(scratch) as file:
            file.write(source)
        return Path(file.name)
    if not os.access(source, os.R_OK):
        raise TosaqError(f"invalid_{role}", f"The {role} {str(source)!r} is missing or unreadable.")
    return Path(source)


def new_file(scratch: Path) -> IO[bytes]:
    return tempfile.NamedTemporaryFile(dir=scratch, delete=False)


@contextmanager
def refusing_damage(role: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in _HOST_FAULTS:
            raise
        cause = getattr(error, "strerror", None) or str(error)[:200]
        raise TosaqError(
            f"invalid_{role}",
            f"The {role} archive is cut short, damaged, or not a plain zip or tar ({cause}). "
            "Pack it again.",
        ) from None


@contextmanager
def open_zip(path: Path, role: str, limits: Limits) -> Iterator[zipfile.ZipFile]:
    """A zip whose stated sizes, which zipfile never reads past, are within the limits."""
    largest_index = limits.archive_entries * _INDEX_BYTES_PER_ENTRY + _CHUNK

    class Bounded(io.BufferedReader):
        def read(self, size: int | None = -1) -> bytes:
            if size and size > largest_index:  # zipfile takes its whole index in one read
                _check_limits(limits.archive_entries + 1, 0, role, limits)
            return super().read(size)

    with refusing_damage(role), Bounded(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        _check_limits(len(members), sum(member.file_size for member in members), role, limits)
        for member in members:
            if member.flag_bits & 1:
                raise _unreadable_packing(role, "a password")
            if (method := member.compress_type) not in _ZIP_METHODS:
                name = _FOREIGN_ZIP_METHODS.get(method, f"zip's method {method}")
                raise _unreadable_packing(role, name)
        yield archive


def _unreadable_packing(role: str, packing: str) -> TosaqError:
    return TosaqError(
        f"invalid_{role}",
        f"The {role} is packed with {packing}, which tosaq does not read. Unpack it, and send "
        "the file itself or a tar.gz: tar -czf files.tar.gz FOLDER.",
    )


def unpack(path: Path, role: str, scratch: Path, limits: Limits) -> Path:
    """A new folder in `scratch` with the archive's files, or the one compressed file."""
    folder, head = Path(tempfile.mkdtemp(dir=scratch)), head_of(path)
    for magic, packing in _FOREIGN_PACKINGS.items():
        if head.startswith(magic):
            raise _unreadable_packing(role, packing)
    members = _zip_members if is_zip(head) else _tar_members
    with refusing_damage(role):
        if _decompress_lone_file(path, folder / role, role, limits):
            return folder
        for name, content in members(path, role, limits):
            parts = [part for part in name.replace("\\", "/").split("/") if part.strip(".")]
            if not parts or any(map(is_litter, parts)):
                continue
            if content is None:
                raise TosaqError(
                    f"invalid_{role}",
                    f"{name!r} in the {role} archive is a link or a device. Pack the files "
                    "themselves: tar --dereference --hard-dereference, or zip without -y.",
                )
            if len(parts) > limits.nesting:
                raise TosaqError(
                    "limit_exceeded",
                    f"The {role} archive nests folders more than {limits.nesting} deep.",
                )
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file, _CHUNK)
    return folder


def _decompress_lone_file(path: Path, target: Path, role: str, limits: Limits) -> bool:
    """False for anything but a compressed file that is no tar, such as model.tflite.gz."""
    head = head_of(path)
    opener = next((each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic)), None)
    if opener is None:
        return False
    with opener(path) as content:
        with suppress(tarfile.HeaderError):
            tarfile.TarInfo.frombuf(content.read(tarfile.BLOCKSIZE), "utf-8", "replace")
            return False
        content.seek(0)
        with target.open("wb") as file:
            while chunk := content.read(_CHUNK):
                _check_limits(1, file.tell() + len(chunk), role, limits)
                file.write(chunk)
    return True


def _zip_members(path: Path, role: str, limits: Limits) -> Iterator[tuple[str, IO[bytes] | None]]:
    with open_zip(path, role, limits) as archive:
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                yield member.filename, None
            elif not member.filename.endswith(("/", "\\")):
                with archive.open(member) as content:
                    yield member.filename, content


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile's hook for subclasses. It would read an extended header of any size at once.
        if self.size < 0 or (self.size > _CHUNK // 16 and not self.isreg()):
            raise tarfile.ReadError("a header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_members(path: Path, role: str, limits: Limits) -> Iterator[tuple[str, IO[bytes] | None]]:
    with tarfile.open(path, tarinfo=_BoundedHeader) as archive:
        size = 0
        for count, member in enumerate(archive, 1):
            size += abs(member.size)
            _check_limits(count, size, role, limits)
            if not member.isdir():
                yield member.name, archive.extractfile(member) if member.isreg() else None
        archive.fileobj.read(_CHUNK)  # gzip checks its CRC only past the padding


def _check_limits(entries: int, size: int, role: str, limits: Limits) -> None:
    if entries > limits.archive_entries:
        excess = f"has more than {limits.archive_entries:,} entries"
    elif size > limits.unpacked_bytes:
        excess = f"unpacks to more than {limits.unpacked_bytes:,} bytes"
    else:
        return
    raise TosaqError(
        "limit_exceeded", f"The {role} archive {excess}. Pack only what the job needs."
    )
