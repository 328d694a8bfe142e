"""Reads a SavedModel's variables. TensorFlow's own reader aborts on some damaged files.

The index is a LevelDB table from keys to BundleEntryProto, which point into the data shards.
"""

import io
from collections.abc import Iterator
from pathlib import Path

import cramjam
import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

from ir.errors import TosaqError
from ir.importers.request import ImportRequest
from ir.importers.savedmodel import protos
from ir.importers.savedmodel.source import STORED_AS, damaged
from ir.types import Array, Shape

Extents = list[tuple[int, int]]
"""A slice's start and length on each axis, where a length of -1 is the whole axis."""

_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_LONGEST_KEY = 4096
_MOST_EXPANSION = 32  # more than Snappy can give


def _checksum(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 63, 7):
        (byte,) = stream.read(1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("a number does not end")


def _block(table: bytes, start: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    block, stored = table[start : start + size + 1], table[start + size + 1 : start + size + 5]
    if _checksum(block) != int.from_bytes(stored, "little"):
        raise ValueError("a block fails its checksum")
    block, is_compressed = block[:size], block[size:] != b"\0"
    if is_compressed:
        if cramjam.snappy.decompress_raw_len(block) > _MOST_EXPANSION * size:
            raise ValueError("a block claims more than it can hold")
        block = bytes(cramjam.snappy.decompress_raw(block))
    restarts = int.from_bytes(block[-4:], "little")
    stream, key = io.BytesIO(block), b""
    while stream.tell() < len(block) - 4 - 4 * restarts:
        shared, fresh, length = _varint(stream), _varint(stream), _varint(stream)
        key = (key[:shared] + stream.read(fresh))[:_LONGEST_KEY]
        yield key, stream.read(length)


def _entries(table: bytes) -> dict[bytes, bytes]:
    if not table.endswith(_TABLE_MAGIC):
        raise ValueError("it is cut short, or no checkpoint index")
    footer = io.BytesIO(table[-_FOOTER_BYTES:])
    _, _, *index = (_varint(footer) for _ in range(4))
    entries: dict[bytes, bytes] = {}
    done = 0
    for _, place in _block(table, *index):
        handle = io.BytesIO(place)
        start, size = _varint(handle), _varint(handle)
        if start < done:
            raise ValueError("its blocks overlap")
        entries.update(_block(table, start, size))
        done = start + size
    return entries


def _ordered(number: int) -> bytes:
    """A slice's start or length, in the sortable code that keys use."""
    if number < 0:
        return b"\x7f"
    length = number.bit_length() // 7 + 1
    return (number | ((1 << length) - 1) << 7 * length).to_bytes(length, "big")


def _slice_key(name: bytes, extents: Extents) -> bytes:
    numbers = (_ordered(number) for extent in extents for number in extent)
    return b"".join([b"\0", name, b"\0\1\1", bytes([len(extents)]), *numbers])


def _extents(slices: str) -> Extents:
    """From the saver's text for one part of a partitioned variable, such as "8 4 0,2:-"."""
    texts = slices.rpartition(" ")[2].replace("-", "0,-1").split(":")
    return [(int(start), int(length)) for start, length in (text.split(",") for text in texts)]


def _box(extents: Extents, shape: Shape) -> tuple[slice, ...]:
    pairs = zip(extents, shape, strict=True)
    box = tuple(slice(start, n if length < 0 else start + length) for (start, length), n in pairs)
    if not all(0 <= s.start <= s.stop <= n for s, n in zip(box, shape, strict=True)):
        raise ValueError("a slice lies outside its variable")
    return box


class Checkpoint:
    def __init__(self, folder: Path, request: ImportRequest) -> None:
        self._folder, self._request = folder / "variables", request
        self._shards: dict[int, tuple[Path, int]] = {}
        try:
            self._entries = _entries(self._file("variables.index").read_bytes())
            self._header = BundleHeaderProto.FromString(self._entries.get(b"", b""))
            if self._header.endianness != BundleHeaderProto.LITTLE:
                raise ValueError("it was written on a big-endian machine")
        except (ValueError, OverflowError, DecodeError, cramjam.DecompressionError) as error:
            raise damaged(f"variables/variables.index cannot be read ({error})") from None

    def _file(self, name: str) -> Path:
        if not (self._folder / name).is_file():
            raise TosaqError(
                "missing_variables",
                f"The SavedModel has variables, but no file variables/{name}. "
                "Send the whole folder that holds saved_model.pb, with its variables folder.",
            )
        return self._folder / name

    def _shard(self, index: int) -> tuple[Path, int]:
        if index not in self._shards:
            path = self._file(f"variables.data-{index:05}-of-{self._header.num_shards:05}")
            self._shards[index] = path, path.stat().st_size
        return self._shards[index]

    def read(self, key: bytes, slices: str, layer: str) -> Array | None:
        """None unless it holds plain numbers or truth values."""
        try:
            entry = BundleEntryProto.FromString(self._entries[key])
            if protos.dtype_name(entry.dtype) not in STORED_AS:
                return None
            if not entry.slices:
                return self._values(entry, layer)
            if slices and _slice_key(key, _extents(slices)) in self._entries:
                return self._part(key, _extents(slices), layer)
            whole = self._joined(key, entry, layer)
            return whole[_box(_extents(slices), whole.shape)] if slices else whole
        except (KeyError, ValueError, OverflowError, DecodeError):
            raise damaged(f"its checkpoint lacks the variable {layer!r}") from None

    def _part(self, key: bytes, extents: Extents, layer: str) -> Array:
        entry = BundleEntryProto.FromString(self._entries[_slice_key(key, extents)])
        if protos.dtype_name(entry.dtype) not in STORED_AS:
            raise ValueError("a slice holds no numbers")
        return self._values(entry, layer)

    def _joined(self, key: bytes, entry: protos.Proto, layer: str) -> Array:
        """A policy that bounds the size of shards cuts variables wherever a shard is full."""
        shape = protos.stored_shape(entry.shape, layer, self._request)
        whole = np.zeros(shape, protos.numpy_dtype(protos.dtype_name(entry.dtype)))
        filled = np.zeros(shape, bool)
        for each in entry.slices:
            extents = [(e.start, e.length if e.HasField("length") else -1) for e in each.extent]
            box, part = _box(extents, shape), self._part(key, extents, layer)
            if filled[box].any() or (part.shape, part.dtype) != (whole[box].shape, whole.dtype):
                raise ValueError("its slices do not fit together")
            whole[box], filled[box] = part, True
        if not filled.all():
            raise ValueError("a slice is missing")
        return whole

    def _values(self, entry: protos.Proto, layer: str) -> Array:
        dtype = protos.dtype_name(entry.dtype)
        shape = protos.stored_shape(entry.shape, layer, self._request)
        shard, size = self._shard(entry.shard_id)
        if not 0 <= entry.offset <= entry.offset + entry.size <= size:
            raise damaged(f"variables/{shard.name} is cut short before the end of {layer!r}")
        with shard.open("rb") as data:
            data.seek(entry.offset)
            content = data.read(entry.size)
        if _checksum(content) != entry.crc32c:
            raise damaged(f"the values of {layer!r} in variables/{shard.name} fail their checksum")
        return protos.from_bytes(content, dtype, shape, layer)
