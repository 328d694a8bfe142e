"""Just enough of the FlatBuffers format for our tables, at a fraction of the libraries' cost.

A file is built from its end, since an object may point only at what follows it. Large arrays are
kept by reference, and copied once.
"""

import struct
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from ir.types import Array

_ALIGNMENT = 16


class Place(int):
    """Where an object starts, in bytes before the file's end."""


@cache
def _words(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}i")


class FlatWriter:
    def __init__(self, before: int = 0) -> None:
        """What it writes may go `before` that many bytes of another file, and point into them."""
        self.size = before
        self._chunks: list[bytes | memoryview] = []
        self._shared: dict[bytes, Place] = {}

    def _add(self, chunk: bytes | memoryview) -> Place:
        self._chunks.append(chunk)
        self.size += len(chunk)
        return Place(self.size)

    def _add_once(self, chunk: bytes) -> Place:
        place = self._shared.get(chunk)
        if place is None:
            place = self._shared[chunk] = self._add(chunk)
        return place

    def string(self, text: str) -> Place:
        data = text.encode()
        return self._add_once(_words(1).pack(len(data)) + data + bytes(4 - len(data) % 4))

    def integers(self, values: Sequence[int]) -> Place:
        return self._add_once(_words(len(values) + 1).pack(len(values), *values))

    def data(self, values: Array | bytes) -> Place:
        """A vector of bytes, aligned."""
        stored = (
            values if isinstance(values, bytes) else np.ascontiguousarray(values).data.cast("B")
        )
        self._add(bytes(-(self.size + len(stored)) % _ALIGNMENT))
        self._add(stored)
        return self._add(_words(1).pack(len(stored)))

    def vector(self, places: Sequence[Place]) -> Place:
        first = self.size + 4 * len(places)
        offsets = [first - 4 * i - place for i, place in enumerate(places)]
        return self._add(_words(len(places) + 1).pack(len(places), *offsets))

    def table(self, *fields: int) -> Place:
        """Its first fields, in the schema's order. Each takes four bytes, so narrower ones fit."""
        layout = self._add_once(_layout(len(fields)))
        first = self.size + 4 * len(fields)
        words = [first - 4 * i - f if type(f) is Place else f for i, f in enumerate(fields)]
        return self._add(_words(len(fields) + 1).pack(layout - first - 4, *words))

    def finish(self, root: Place, identifier: bytes) -> bytes:
        self._add(bytes(-(self.size + 8) % _ALIGNMENT))
        self._add(_words(1).pack(self.size + 8 - root) + identifier)
        return b"".join(reversed(self._chunks))


class FlatReader:
    """Reads what `FlatWriter` wrote, by the numbers of the fields."""

    def __init__(self, content: bytes) -> None:
        self._bytes = np.frombuffer(content, np.uint8)
        self._words = memoryview(content).cast("i")
        self.root = self._follow(len(content))

    def _word(self, place: int) -> int:
        return self._words[-place // 4]

    def _follow(self, place: int) -> Place:
        return Place(place - self._word(place))

    def number(self, table: Place, field: int) -> int:
        return self._word(table - 4 - 4 * field)

    def place(self, table: Place, field: int) -> Place:
        return self._follow(table - 4 - 4 * field)

    def data(self, place: Place) -> Array:
        return self._bytes[len(self._bytes) - place + 4 :][: self._word(place)]

    def integers(self, table: Place, field: int) -> list[int]:
        start = self.place(table, field)
        return [self._word(start - 4 - 4 * index) for index in range(self._word(start))]

    def vector(self, table: Place, field: int) -> list[Place]:
        start = self.place(table, field)
        return [self._follow(start - 4 - 4 * index) for index in range(self._word(start))]


class Table:
    """A table of any writer's file, read through its vtable. An absent field is 0 or empty."""

    __slots__ = ("_content", "_fields", "_start")

    def __init__(self, content: bytes, pointer: int = 0) -> None:
        """`pointer` is where the offset to it is stored, which for the root is at 0."""
        self._content = content
        self._start = start = pointer + _word(content, pointer)[0]
        vtable = start - _word(content, start)[0]
        self._fields = _entries(content[vtable : vtable + _half(content, vtable)[0]])

    def _at(self, field: int) -> int:
        offset = self._fields[field] if field < len(self._fields) else 0
        return offset and self._start + offset

    def _span(self, field: int) -> tuple[int, int]:
        """Where a vector's elements start, and how many there are."""
        if not (at := self._at(field)):
            return 0, 0
        at += _word(self._content, at)[0]
        return at + 4, _word(self._content, at)[0]

    def number(self, field: int) -> int:
        return (at := self._at(field)) and _word(self._content, at)[0]

    def flag(self, field: int) -> bool:
        return bool((at := self._at(field)) and self._content[at])

    def table(self, field: int) -> "Table | None":
        return Table(self._content, at) if (at := self._at(field)) else None

    def string(self, field: int) -> bytes:
        start, count = self._span(field)
        return self._content[start : start + count]

    def data(self, field: int) -> Array:
        start, count = self._span(field)
        return np.frombuffer(self._content, np.uint8, count, start)

    def integers(self, field: int) -> tuple[int, ...]:
        start, count = self._span(field)
        return _words(count).unpack_from(self._content, start)

    def tables(self, field: int) -> list["Table"]:
        start, count = self._span(field)
        return [Table(self._content, at) for at in range(start, start + 4 * count, 4)]

    def strings(self, field: int) -> list[bytes]:
        (start, count), content, found = self._span(field), self._content, []
        for index, offset in enumerate(_words(count).unpack_from(content, start)):
            at = start + 4 * index + offset + 4
            found.append(content[at : at + _word(content, at - 4)[0]])
        return found


_word, _half = struct.Struct("<i").unpack_from, struct.Struct("<H").unpack_from


@lru_cache(256)
def _entries(vtable: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(vtable) // 2}H", vtable)[2:]


@cache
def _layout(count: int) -> bytes:
    """The vtable of a table with that many fields."""
    entries = [4 + 2 * count, 4 + 4 * count, *range(4, 4 + 4 * count, 4), *[0] * (count % 2)]
    return struct.pack(f"<{len(entries)}H", *entries)
