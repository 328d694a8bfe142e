"""Just enough of the FlatBuffers format for our tables, at a fraction of the libraries' cost.

A file is built from its end, since an object may point only at what follows it. Large arrays are
kept by reference, and copied once.
"""

import struct
from collections.abc import Sequence
from functools import cache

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

    def vector(self, table: Place, field: int) -> list[Place]:
        start = self.place(table, field)
        return [self._follow(start - 4 - 4 * index) for index in range(self._word(start))]


@cache
def _layout(count: int) -> bytes:
    """The vtable of a table with that many fields."""
    entries = [4 + 2 * count, 4 + 4 * count, *range(4, 4 + 4 * count, 4), *[0] * (count % 2)]
    return struct.pack(f"<{len(entries)}H", *entries)
