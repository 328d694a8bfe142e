"""Binds calibration or evaluation data to a model's inputs, and checks every value."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from ir.errors import TosaqError
from ir.importers.request import OpenShape
from ir.limits import Limits
from ir.types import Array, Shape
from tosaq.uploads import archives, columns
from tosaq.uploads.columns import BadSamples, Column, Key, TooLarge
from tosaq.uploads.images import Images
from tosaq.uploads.preprocess import Preprocess

Data = str | os.PathLike[str] | bytes | Iterable[Any] | Callable[[], Iterable[Any]]
Sample = tuple[Array, ...]


@dataclass(frozen=True)
class Port:
    """An input as the user feeds it: float32 for real values, also where it is quantized."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]


class Samples(Sequence[Sample]):
    """One array for each port in every item, read when it is asked for, from any thread."""

    def __init__(
        self,
        bound: Sequence[tuple[Port, Column]],
        labels: Array | None,
        unused: list[str],
        warnings: list[tuple[str, str]],
    ) -> None:
        self.warnings = warnings  # (code, detail), for the job to tell its user
        self._bound = bound
        self.labels = labels  # class ids; those of calibration data are not read
        self.unused = unused  # names of arrays that no input took

    def __len__(self) -> int:
        return self._bound[0][1].shape[0]

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        return tuple(
            np.array(column.read(row, row + 1), port.dtype, order="C").reshape(port.shape)
            for port, column in self._bound
        )


class SampleSource:
    """Reads nothing until it is asked, so that a model's faults are reported first."""

    def __init__(
        self,
        source: Data,
        role: Literal["calibration", "evaluation", "input"],
        preprocess: Preprocess | None,
        scratch: Path,
        limits: Limits,
    ) -> None:
        self._source, self._role, self._preprocess = source, role, preprocess
        self._scratch, self._limits = scratch, limits

    @property
    def holds_images(self) -> bool:
        with self._refusing():
            return isinstance(self._content, Images)

    def shape_for(self, name: str, declared: OpenShape, input_names: Sequence[str]) -> Shape:
        """`declared`, with its open dimensions as the samples have them."""
        with self._refusing():
            if isinstance(self._content, Images):
                found = self._content.own_shapes()
                shapes = [shape for own in found if (shape := _fill(declared, (1, *own)))][:1]
            else:
                candidates = _candidates(self._content, name, input_names).values()
                found = [column.shape[1:] for column in candidates]
                filled = [_fill_from(declared, column) for column in candidates]
                shapes = [shape for shape in filled if shape is not None]
            if len(set(shapes)) != 1:
                has = f" (its samples have the shape {found[0]})" if len(found) == 1 else ""
                raise BadSamples(
                    f"does not settle the shape of the input {name!r}, which the model gives as "
                    f"{'unknown' if declared is None else declared}{has}. "
                    "Give the whole shape in the option `input_shapes`."
                )
            return shapes[0]

    def bind(self, ports: Sequence[Port]) -> Samples:
        with self._refusing():
            if not ports:
                raise BadSamples("has nothing to go to: the model has no inputs.")
            arrays = self._arrays(ports)
            keys = _assign(arrays, ports)
            bound = [(port, _fit(arrays[key], port)) for port, key in zip(ports, keys, strict=True)]
            counts = {port.name: column.shape[0] for port, column in bound}
            if len(set(counts.values())) > 1:
                raise BadSamples(f"needs as many samples for each input, but has {counts}.")
            nonzero = [_check_values(port, column) for port, column in bound]
            if not any(nonzero) and self._role != "input":
                raise BadSamples("is all zero. Send real inputs, prepared as in training.")
            spare = {key: column for key, column in arrays.items() if key not in keys}
            labels = spare.pop("labels", None)
            is_labelled = labels is not None and self._role != "calibration"
            ids = _class_ids(labels, bound[0][1].shape[0]) if labels and is_labelled else None
            unused = [str(key) for key in spare]
            detail = f"No input takes these arrays of the {self._role} data: {unused[:12]}."
            return Samples(bound, ids, unused, [("unused_arrays", detail)] if unused else [])

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except BadSamples as fault:
            code = "limit_exceeded" if isinstance(fault, TooLarge) else f"invalid_{self._role}"
            raise TosaqError(code, f"The {self._role} data {fault}") from None

    def _arrays(self, ports: Sequence[Port]) -> dict[Key, Column]:
        if not isinstance(self._content, Images):
            return self._content
        if len(ports) > 1:
            raise BadSamples(
                f"is images, but the model has the inputs {[port.name for port in ports]}. "
                "Send a .npz with an array for each."
            )
        pixels = self._content.column(ports[0].name, ports[0].shape, self._scratch, self._limits)
        if (labels := self._content.labels()) is None:
            return {0: pixels}
        return {0: pixels, "labels": columns.in_memory(labels, "labels")}

    @cached_property
    def _content(self) -> dict[Key, Column] | Images:
        content = self._read()
        if isinstance(content, Images):
            return content
        if not content or any(0 in column.shape for column in content.values()):
            raise BadSamples("is empty. Send about a hundred typical inputs.")
        if self._preprocess and self._role == "calibration":
            raise BadSamples(
                "is arrays, which are used as they are, and `preprocess` applies only to image "
                "files. Prepare the arrays yourself, and leave that option out."
            )
        return content

    def _read(self) -> dict[Key, Column] | Images:
        source: Any = self._source() if callable(self._source) else self._source
        if isinstance(source, str | os.PathLike | bytes):
            return self._read_path(archives.as_path(source, self._role, self._scratch))
        if isinstance(source, Mapping):
            return {str(name): columns.in_memory(values, name) for name, values in source.items()}
        if hasattr(source, "__array__"):
            return {0: columns.in_memory(source, 0)}
        if not isinstance(source, Iterable):
            raise BadSamples(
                f"is of type {type(source).__name__}. Give a path, an array, a dict of arrays, "
                "or an iterable of samples."
            )
        return columns.from_items(source, self._scratch, self._limits)

    def _read_path(self, path: Path) -> dict[Key, Column] | Images:
        if path.is_dir():
            return Images(path, archives.files_under(path), self._preprocess)
        head = archives.head_of(path)
        if not head:
            return {}
        if head.startswith(b"\x93NUMPY"):
            return {0: columns.from_npy(path, 0, self._scratch)}
        if archives.is_zip(head):
            with archives.open_zip(path, self._role, self._limits) as archive:
                if (arrays := columns.from_npz(archive, path, self._scratch)) is not None:
                    return arrays
        if archives.is_archive(head):
            return self._read_path(archives.unpack(path, self._role, self._scratch, self._limits))
        if head.startswith(archives.GIT_LFS):
            raise BadSamples("is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        if head.startswith((b"\x89PNG", b"\xff\xd8\xff")):
            return Images(path.parent, [path], self._preprocess)
        raise BadSamples(
            "is of no known format. Send a .npy or .npz file from NumPy, or a zip or tar of images."
        )


def _candidates(arrays: dict[Key, Column], name: str, names: Sequence[str]) -> dict[Key, Column]:
    """The arrays that could be meant for an input: more than one only if none has a name."""
    if name in arrays:
        return {name: arrays[name]}
    data = {key: column for key, column in arrays.items() if key != "labels"}
    is_unnamed = all(isinstance(key, int) for key in data)
    if len(data) == len(names) and (is_unnamed or len(names) == 1):
        return data
    found = f"{len(data)} unnamed array(s)" if data and is_unnamed else str(list(arrays)[:12])
    raise BadSamples(
        f"has no array for the input {name!r}: it holds {found}. Inputs bind by name, so give a "
        f".npz or dicts with the keys {list(names)}, and any class ids as 'labels'."
    )


def _assign(arrays: dict[Key, Column], ports: Sequence[Port]) -> list[Key]:
    """Each port's array. Unnamed ones bind only where their shapes leave no choice."""
    names = [port.name for port in ports]
    keys: list[Key] = []
    for port in ports:
        found = _candidates(arrays, port.name, names)
        if len(found) > 1:
            found = {key: column for key, column in found.items() if _fitted(column, port.shape)}
        if len(found) != 1 or found.keys() & set(keys):
            raise BadSamples(
                f"is lists of arrays, whose shapes do not tell which is the input {port.name!r} "
                f"of shape {port.shape}. Converters reorder inputs, so positions cannot be "
                f"trusted: yield dicts with the keys {names}."
            )
        keys += found
    return keys


def _fill(declared: OpenShape, found: Shape) -> Shape | None:
    if declared is None:
        return found
    for shape in (found, (1, *found), *([found[1:]] if found[:1] == (1,) else [])):
        if len(shape) == len(declared) and all(
            known in (None, size) for known, size in zip(declared, shape, strict=True)
        ):
            return shape
    return None


def _fill_from(declared: OpenShape, column: Column) -> Shape | None:
    shape = _fill(declared, column.shape[1:])
    if shape is None and column.batch > 1:
        return _fill(declared, column.shape[2:])
    return shape


def _squeezed(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _fitted(column: Column, shape: Shape) -> Column | None:
    """Axes of 1 move no value, so samples may have or lack them."""
    if column.shape and _squeezed(column.shape[1:]) == _squeezed(shape):
        return column
    if column.batch > 1 and (1, *column.shape[2:]) == shape:
        return column.unbatched()
    return None


def _fit(column: Column, port: Port) -> Column:
    if fitted := _fitted(column, port.shape):
        return fitted
    sample = port.shape[1:] if port.shape[:1] == (1,) else port.shape
    if _squeezed(column.shape) == _squeezed(port.shape):
        hint = "This looks like one sample: stack several on a new first axis."
    elif sorted(_squeezed(column.shape[1:])) == sorted(_squeezed(port.shape)):
        hint = "The axes seem to be in another order: transpose them."
    else:
        hint = "Axis 0 counts the samples."
    raise BadSamples(
        f"has the shape {column.shape} for the input {port.name!r}, which needs "
        f"({', '.join(map(str, ('N', *sample)))}). {hint}"
    )


def _check_values(port: Port, column: Column) -> bool:
    """Refuses what the port's type cannot hold. Returns whether any value is not zero."""
    dtype = np.dtype(port.dtype)
    is_real = dtype.kind == "f"
    bounds = np.finfo(dtype) if is_real else None if dtype.kind == "b" else np.iinfo(dtype)
    low, high = (float(bounds.min), float(bounds.max)) if bounds else (0.0, 1.0)
    is_nonzero = False
    for start, rows in column.chunks():
        least, most = float(rows.min()), float(rows.max())
        is_nonzero |= bool(least or most)
        may_be_fractional = not is_real and rows.dtype.kind == "f"
        if low <= least and most <= high and not may_be_fractional:
            continue
        wide = rows.astype(np.float64)
        is_good = (low <= wide) & (wide <= high) & (is_real | (wide == np.trunc(wide)))
        if not is_good.all():
            row, position = np.argwhere(~is_good)[0]
            value = wide[row, position]
            takes = (
                "finite float32 values" if is_real else f"whole numbers, {low:.0f} to {high:.0f}"
            )
            shown = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:.10g}"
            raise BadSamples(
                f"holds {shown} in sample {start + row} of the input {port.name!r}, which takes "
                f"{takes}. Mend or drop that sample."
            )
    return is_nonzero


def _class_ids(column: Column, count: int) -> Array:
    if column.shape[:1] != (count,) and column.batch > 1:
        column = column.unbatched()
    if column.shape[:1] != (count,) or len(_squeezed(column.shape[1:])) > 1:
        raise BadSamples(
            f"has {count} samples, but 'labels' of shape {column.shape}. "
            "Give one class id, or one one-hot row, for each sample."
        )
    ids = []
    for start, rows in column.chunks():
        if rows.shape[1] == 1:
            found = rows[:, 0].astype(np.float64)
            is_good = (found >= 0) & (found < 2**31) & (found == np.trunc(found))
        else:
            found = rows.argmax(axis=1)
            is_good = (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1
        if not is_good.all():
            raise BadSamples(
                f"has a label that is neither a class id nor one-hot, in sample "
                f"{start + is_good.argmin()}."
            )
        ids.append(found.astype(np.int64))
    return np.concatenate(ids)
