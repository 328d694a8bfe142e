"""The files of jobs, in a folder or a bucket. A file is whole or absent."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from service.schemas import JOB_ID

if TYPE_CHECKING:
    from obstore import GetResult

STORE_ERRORS = (OSError, BaseError)
_CHUNK_BYTES = 1 << 20


def upload_key(job_id: str, part: str) -> str:
    return f"{job_id}/{part}"


def output_key(job_id: str, attempt: int, name: str) -> str:
    """Apart by attempt, so that a worker wrongly taken for dead overwrites nothing."""
    return f"{job_id}/{attempt}/{name}"


class Store(Protocol):
    _objects: LocalStore | S3Store

    def move_in(self, files: dict[str, Path], durable: bool = True) -> None:
        """Stores files by key, and may take them away. `durable` ones survive a power cut.

        After a failure, the same call goes on where it stopped. So does `local_path`.
        """

    def local_path(self, key: str, folder: Path) -> Path:
        """The file, for reading. It is fetched into `folder` unless it is on this machine."""

    def copy(self, source: str, target: str) -> None:
        self._objects.copy(source, target)

    def read(self, key: str, start: int = 0) -> tuple[int, Iterator[memoryview]]:
        """The whole size and the content from `start`, or FileNotFoundError."""
        found = self._get(key, start)
        return found.meta["size"], self._resuming(key, start, found)

    def _get(self, key: str, start: int) -> "GetResult":
        return self._objects.get(key, options={"range": {"offset": start}} if start else None)

    def _resuming(self, key: str, start: int, found: "GetResult") -> Iterator[memoryview]:
        """obstore resumes a cut download only within its `retry_timeout` of the first byte."""
        size, position = found.meta["size"], start
        while True:
            try:
                for chunk in found.stream(_CHUNK_BYTES):
                    position += len(chunk)
                    yield memoryview(chunk)
                return
            except STORE_ERRORS:
                if position == size:
                    return
                if position == start:
                    raise
            start, found = position, self._get(key, position)

    def remove(self, job_id: str) -> None:
        for batch in self._objects.list(job_id):
            with suppress(FileNotFoundError):  # another process is removing them too
                self._objects.delete([found["path"] for found in batch])

    def job_ids(self) -> list[str]:
        folders = self._objects.list_with_delimiter()["common_prefixes"]
        return [name for name in folders if re.fullmatch(JOB_ID, name)]

    def changed_since(self, job_id: str, moment: datetime) -> bool:
        return any(
            found["last_modified"] > moment for found in self._objects.list(job_id).collect()
        )

    def check(self) -> None:
        self._objects.put("ready", b"ready")


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self._root = root
        self._objects = LocalStore(root, mkdir=True)

    def move_in(self, files: dict[str, Path], durable: bool = True) -> None:
        for key, path in files.items():
            target = self._root / key
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() or not target.exists():
                shutil.move(path, target)
        if durable:
            self._sync(*files)

    def local_path(self, key: str, folder: Path) -> Path:
        return (self._root / key).resolve(strict=True)

    def copy(self, source: str, target: str) -> None:
        super().copy(source, target)
        self._sync(target)

    def remove(self, job_id: str) -> None:
        """A worker may still be adding files, and another process may be removing them too."""
        while (folder := self._root / job_id).exists():
            try:
                shutil.rmtree(folder)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                    raise

    def _sync(self, *keys: str) -> None:
        for name in {*keys, *(folder for key in keys for folder in map(str, Path(key).parents))}:
            descriptor = os.open(self._root / name, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


class BucketStore(Store):
    """Takes its endpoint and keys from the usual AWS_* variables."""

    def __init__(self, url: str) -> None:
        self._objects = S3Store.from_url(
            url,
            client_options={
                "allow_http": True,  # matters only where AWS_ENDPOINT_URL asks for it
                "timeout": timedelta(hours=1),
                "read_timeout": timedelta(minutes=1),
            },
            # Brief, since a request waits for these. A job has its own, longer patience.
            retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=10)},
        )

    def move_in(self, files: dict[str, Path], durable: bool = True) -> None:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self._objects.put, files, files.values()))

    def local_path(self, key: str, folder: Path) -> Path:
        path = folder / Path(key).name
        with path.open("ab") as file:
            file.writelines(self.read(key, file.tell())[1])
        return path


def open_store(url: str) -> Store:
    parts = urlsplit(url)
    return FolderStore(Path(unquote(parts.path))) if parts.scheme == "file" else BucketStore(url)
