"""Arrays whose axis 0 counts samples, read a few rows at a time wherever they are kept."""

import math
import shutil
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ir.limits import Limits
from ir.types import Array, Shape
from tosaq.data.archives import is_litter, new_file

Key = str | int  # an array's name or, where it has none, its position
Note = tuple[str, str]  # a warning's code, and a sentence like that of BadSamples
_CHUNK = 1 << 20
_NUMBERS = np.dtype(np.float64)


class BadSamples(Exception):
    """What is wrong with the data, as a sentence that goes on from "The calibration data"."""

    def __init__(self, detail: str, suggestion: Mapping[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.suggestion = suggestion  # the options that would mend it


class TooLarge(BadSamples):
    """The data is past a limit."""


@dataclass(frozen=True)
class Column:
    shape: Shape
    read: Callable[[int, int], Array]  # rows from start to stop
    batch: int = 1  # of an iterable's items: how many samples each could be a batch of
    names: Sequence[str] = ()  # of the samples' files, where each has its own
    dtype: np.dtype[Any] = _NUMBERS  # it only matters where the array holds no numbers

    @property
    def holds_numbers(self) -> bool:
        return self.dtype.kind in "biuf"

    def require_numbers(self, key: Key) -> None:
        """Arrays of anything else are harmless until they are used."""
        _check_dtype(self.dtype, key)

    def chunks(self) -> Iterator[tuple[int, Array]]:
        """(index of the first row, flattened rows), in pieces that stay in the cache."""
        count, size = self.shape[0], math.prod(self.shape[1:])
        step = max(1, _CHUNK // 4 // size)
        for start in range(0, count, step):
            yield start, self.read(start, min(start + step, count)).reshape(-1, size)

    def only(self, rows: Sequence[int]) -> "Column":
        """Of samples that each have a file."""
        if len(rows) == self.shape[0]:
            return self

        def read(start: int, stop: int) -> Array:
            return np.concatenate([self.read(row, row + 1) for row in rows[start:stop]])

        names = [self.names[row] for row in rows]
        return replace(self, shape=(len(rows), *self.shape[1:]), read=read, names=names)

    def unbatched(self) -> "Column":
        def read(start: int, stop: int) -> Array:
            first, skipped = divmod(start, self.batch)
            rows = self.read(first, math.ceil(stop / self.batch)).reshape(-1, *self.shape[2:])
            return rows[skipped : skipped + stop - start]

        return Column((self.shape[0] * self.batch, *self.shape[2:]), read, dtype=self.dtype)


def in_memory(values: Any, key: Key) -> Column:
    array = _as_array(values, key)
    if array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat):
        array = array.astype(str)  # as pandas holds text
    return Column(array.shape, lambda start, stop: array[start:stop], dtype=array.dtype)


def on_disk(path: Path, offset: int, shape: Shape, dtype: np.dtype[Any], batch: int = 1) -> Column:
    size = math.prod(shape[1:])

    def read(start: int, stop: int) -> Array:
        position = offset + start * size * dtype.itemsize
        values = np.fromfile(path, dtype, (stop - start) * size, offset=position)
        return values.reshape(-1, *shape[1:])

    return Column(shape, read, batch, dtype=dtype)


def from_npy(path: Path, key: Key, scratch: Path, start: int = 0, size: int = -1) -> Column:
    """The .npy file that takes up `size` bytes of `path` from `start`, by default all of it."""
    with path.open("rb") as file:
        file.seek(start)
        try:
            is_short = npy.read_magic(file) == (1, 0)  # type: ignore[no-untyped-call]
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(file)  # type: ignore[no-untyped-call]
        except Exception:  # NumPy hands the header to Python's parser, which can raise anything
            raise BadSamples(f"has a damaged header in {describe(key)}. Save it again.") from None
        offset = file.tell()
    if dtype.hasobject or not dtype.itemsize:  # it can only be refused, or left unused
        return on_disk(path, offset, shape, np.dtype(object))
    end = path.stat().st_size if size < 0 else min(start + size, path.stat().st_size)
    if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > end:
        raise BadSamples(f"is cut short in {describe(key)}, of shape {shape}. Send it again.")
    if not is_fortran or len(shape) < 2 or 0 in shape:
        return on_disk(path, offset, shape, dtype)
    with new_file(scratch) as spool:
        for _, rows in in_memory(np.memmap(path, dtype, "r", offset, shape, "F"), key).chunks():
            spool.write(rows.tobytes())
    return on_disk(Path(spool.name), 0, shape, dtype)


def from_npz(archive: zipfile.ZipFile, path: Path, scratch: Path) -> dict[Key, Column] | None:
    """The arrays of a zip, or None if it holds anything else."""
    members = [
        member
        for member in archive.infolist()
        if not member.filename.endswith("/") and not any(map(is_litter, member.filename.split("/")))
    ]
    if not all(member.filename.endswith(".npy") for member in members):
        return None
    columns: dict[Key, Column] = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        with archive.open(member) as content:
            if member.compress_type == zipfile.ZIP_STORED:
                while content.read(_CHUNK):  # zipfile checks the CRC at the end
                    pass
                start = _data_offset(path, member)
                columns[name] = from_npy(path, name, scratch, start, member.file_size)
                continue
            with new_file(scratch) as spool:
                shutil.copyfileobj(content, spool, _CHUNK)
        columns[name] = from_npy(Path(spool.name), name, scratch)
    return columns


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    """A zip's local header is 30 bytes that end in the lengths of the two fields after it."""
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths: tuple[int, int] = struct.unpack("<26xHH", file.read(30))
    return member.header_offset + 30 + sum(lengths)


def from_items(items: Iterable[Any], scratch: Path, limits: Limits) -> dict[Key, Column]:
    """Spools an iterable, such as TFLiteConverter's representative_dataset, in one pass."""
    spools: dict[Key, _Spool] = {}
    signatures: set[str] = set()
    try:
        for index, item in enumerate(items):
            arrays = _arrays_of(item, signatures)
            spools = spools or {key: _Spool(new_file(scratch), key) for key in arrays}
            if arrays.keys() != spools.keys():
                raise BadSamples(
                    f"has the arrays {list(spools)} in sample 0, but {list(arrays)} in sample "
                    f"{index}. Give every input in every sample."
                )
            for key, values in arrays.items():
                spools[key].add(_as_array(values, key))
            if sum(spool.file.tell() for spool in spools.values()) > limits.unpacked_bytes:
                raise TooLarge(
                    f"is more than {limits.unpacked_bytes:,} bytes. Does the iterable never end?"
                )
    finally:
        for spool in spools.values():
            spool.file.close()
    return {key: spool.column() for key, spool in spools.items()}


def _arrays_of(item: Any, signatures: set[str]) -> Mapping[Key, Any]:
    match item:
        case (str(signature), Mapping() as arrays):
            signatures.add(signature)
            if len(signatures) > 1:
                raise BadSamples(
                    f"is for the signatures {sorted(signatures)}, and a job converts one. "
                    "Yield only that one's samples."
                )
            return arrays
        case Mapping():
            return item
        case list() | tuple() if all(hasattr(part, "__array__") for part in item):
            return dict(enumerate(item))
    return {0: item}


class _Spool:
    """Items of one shape, or batches that differ only in their size."""

    def __init__(self, file: IO[bytes], key: Key) -> None:
        self.file, self.key = file, key
        self.count, self.rows, self.is_ragged = 0, 0, False

    def add(self, array: Array) -> None:
        _check_dtype(array.dtype, self.key)
        if not self.count:
            self.shape, self.dtype = array.shape, array.dtype
        is_alike = array.ndim == len(self.shape) and array.shape[1:] == self.shape[1:]
        if not is_alike or not np.can_cast(array.dtype, self.dtype, self._casting()):
            raise BadSamples(
                f"has {self.dtype} {self.shape} for {describe(self.key)} in sample 0, but "
                f"{array.dtype} {array.shape} in sample {self.count}. TOSA's shapes are static: "
                "pad or crop all samples to one shape, of one type."
            )
        self.is_ragged |= array.shape != self.shape
        self.count += 1
        self.rows += len(array) if array.ndim else 1
        self.file.write(array.astype(self.dtype, copy=False).tobytes())

    def _casting(self) -> Any:
        return "same_kind" if self.dtype in (np.float32, np.float64) else "safe"

    def column(self) -> Column:
        path = Path(self.file.name)
        if self.is_ragged:
            return on_disk(path, 0, (self.rows, *self.shape[1:]), self.dtype)
        return on_disk(path, 0, (self.count, *self.shape), self.dtype, self.rows // self.count)


def squeezed(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def some_of(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def describe(key: Key) -> str:
    return f"the array {key!r}" if isinstance(key, str) else f"array {key}" if key else "its array"


def _as_array(values: Any, key: Key) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise BadSamples(f"has rows of different lengths in {describe(key)}.") from None


def _check_dtype(dtype: np.dtype[Any], key: Key) -> None:
    if dtype.kind not in "biuf":
        kinds = {"O": "Python objects, which are never unpickled,", "U": "text", "S": "text"}
        found = kinds.get(dtype.kind, dtype)
        raise BadSamples(
            f"holds {found} in {describe(key)}. Save plain numbers, one array for each input: "
            "np.savez(file, name=np.stack(samples))."
        )
