"""Unpacks zip and tar files within the limits, and never outside the folder that it is given."""

import errno
import io
import lzma
import os
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ir.errors import TosaqError
from ir.limits import Limits

GIT_LFS = b"version https://git-lfs"
_CHUNK = 1 << 20
_INDEX_BYTES_PER_ENTRY = 256
_COMPRESSED_TAR = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,  # an encrypted member, or an unknown compression
    ValueError,
)
_HOST_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE, errno.ENOMEM)


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_archive(head: bytes) -> bool:
    return is_zip(head) or head.startswith(_COMPRESSED_TAR) or head[257:262] == b"ustar"


def is_litter(name: str) -> bool:
    """What macOS, Jupyter and Git leave among a user's files."""
    return name.startswith("._") or name in ("__MACOSX", ".DS_Store", ".git", ".ipynb_checkpoints")


def files_under(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_litter(name)]
        found += [Path(parent, name) for name in names if not is_litter(name)]
    return sorted(path for path in found if path.is_file())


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
            "Pack it again, without a password.",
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
        yield archive


def unpack(path: Path, role: str, scratch: Path, limits: Limits) -> Path:
    """A new folder in `scratch` with the archive's files."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    members = _zip_members if is_zip(head_of(path)) else _tar_members
    with refusing_damage(role):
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
