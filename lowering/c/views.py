"""Where numbers are kept, and strided ways to read them, which make most movement free."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ir.types import Array, Shape


@dataclass(eq=False)
class Buffer:
    """A run of numbers: in flash if it has `data`, and else in the arena."""

    dtype: str
    size: int
    data: Array | None = None
    bound: int | None = None  # on the magnitude of its numbers, where their type's is too wide

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize


@dataclass(frozen=True)
class Lookup:
    """Moves each element of a view by `stride` times the index at the same position."""

    indices: "View"
    stride: int
    limit: int | None  # which an index must be checked against, unless it is known to be under


@dataclass(frozen=True)
class View:
    """Strides count elements. That of an axis of one element is 0, so equal views compare equal."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    lookups: tuple[Lookup, ...] = ()

    def __post_init__(self) -> None:
        strides = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", tuple(strides))

    @staticmethod
    def of(buffer: Buffer, shape: Shape) -> "View":
        return View(buffer, shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    @staticmethod
    def new(dtype: str, shape: Shape) -> "View":
        return View.of(Buffer(dtype, math.prod(shape)), shape)

    @staticmethod
    def constant(values: Array) -> "View":
        return View.of(Buffer(values.dtype.name, values.size, values.ravel()), values.shape)

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return not self.lookups and self.strides == View.of(self.buffer, self.shape).strides

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.is_contiguous and self.size == self.buffer.size

    @property
    def values(self) -> Array | None:
        """What it reads, if that is known now."""
        if self.buffer.data is None or self.lookups:
            return None
        strides = [stride * self.buffer.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(self.buffer.data[self.offset :], self.shape, strides)

    def with_indices(self) -> Iterator["View"]:
        yield self
        for lookup in self.lookups:
            yield lookup.indices

    def _changed(self, change: Callable[["View"], "View"]) -> "View":
        lookups = tuple(replace(each, indices=change(each.indices)) for each in self.lookups)
        return replace(change(self), lookups=lookups)

    def broadcast(self, shape: Shape) -> "View":
        missing = (0,) * (len(shape) - len(self.shape))
        return self._changed(lambda x: replace(x, shape=shape, strides=missing + x.strides))

    def transposed(self, order: Sequence[int]) -> "View":
        def permuted(x: View) -> View:
            shape, strides = (tuple(each[i] for i in order) for each in (x.shape, x.strides))
            return replace(x, shape=shape, strides=strides)

        return self._changed(permuted)

    def sliced(self, start: Sequence[int], shape: Shape) -> "View":
        def cut(x: View) -> View:
            skipped = sum(i * stride for i, stride in zip(start, x.strides, strict=True))
            return replace(x, shape=shape, offset=x.offset + skipped)

        return self._changed(cut)

    def narrowed(self, axis: int, start: int, size: int) -> "View":
        starts, shape = [0] * len(self.shape), list(self.shape)
        starts[axis], shape[axis] = start, size
        return self.sliced(starts, tuple(shape))

    def flipped(self, axis: int) -> "View":
        def flip(x: View) -> View:
            strides = list(x.strides)
            strides[axis] *= -1
            last = x.offset + (x.shape[axis] - 1) * x.strides[axis]
            return replace(x, strides=tuple(strides), offset=last)

        return self._changed(flip)

    def can_reshape(self, shape: Shape) -> bool:
        return all(_strides_for(x, shape) is not None for x in self.with_indices())

    def reshaped(self, shape: Shape) -> "View":
        def reshape(x: View) -> View:
            strides = _strides_for(x, shape)
            assert strides is not None, f"{x.shape} by {x.strides} cannot be read as {shape}"
            return replace(x, shape=shape, strides=strides)

        return self._changed(reshape)


def _strides_for(view: View, shape: Shape) -> Shape | None:
    """Each new axis must lie within a run of old ones that are evenly spaced."""
    runs: list[tuple[int, int]] = []  # (elements, stride), the innermost last
    for size, stride in zip(view.shape, view.strides, strict=True):
        if runs and runs[-1][1] == size * stride and size > 1:
            runs[-1] = runs[-1][0] * size, stride
        elif size > 1:
            runs.append((size, stride))
    strides, left, stride = [], 1, 0
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))
