"""Binds calibration or evaluation data to a model's inputs, and checks every value."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from tosaq.data import columns, matching, sample_files
from tosaq.data.classes import label_by_folder, label_by_name, text_of
from tosaq.data.columns import BadSamples, Column, Key, Note, TooLarge, some_of, squeezed
from tosaq.data.contents import Contents, read_contents
from tosaq.data.images import Images
from tosaq.data.sounds import Sounds
from tosaq.data.tables import Tables
from tosaq.data.values import Extent, check_values, class_ids
from tosaq.options import Options

Data = str | os.PathLike[str] | bytes | Iterable[Any] | Callable[[], Iterable[Any]]
Sample = tuple[Array, ...]
_LISTS_OF_CLASSES = ("classes", "class_names")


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
        warnings: list[tuple[str, str]],
    ) -> None:
        self.warnings = warnings  # (code, detail), for the job to tell its user
        self._bound = bound
        self.labels = labels  # class ids; those of calibration data are not read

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
        options: Options,
        scratch: Path,
        limits: Limits,
    ) -> None:
        self._source, self._role, self._options = source, role, options
        self._scratch, self._limits = scratch, limits

    @property
    def holds_images(self) -> bool:
        with self._refusing():
            return isinstance(self._contents.data, Images)

    @property
    def holds_tables(self) -> bool:
        with self._refusing():
            return isinstance(self._contents.data, Tables)

    @property
    def sample_rate(self) -> int | None:
        """None unless it is sound."""
        with self._refusing():
            return data.rate if isinstance(data := self._contents.data, Sounds) else None

    def shape_for(self, name: str, declared: OpenShape, input_names: Sequence[str]) -> Shape:
        """`declared`, with its open dimensions as the samples have them."""

        def fits(input_name: str, shape: Shape) -> bool:
            return input_name != name or matching.fill(declared, shape) is not None

        with self._refusing():
            if not isinstance(data := self._contents.data, dict):
                rank = len(declared or ())
                found = data.own_shapes(rank) if isinstance(data, Tables) else data.own_shapes()
                shapes = [shape for own in found if (shape := matching.fill(declared, (1, *own)))][
                    :1
                ]
            else:
                if self._contents.is_from_files:
                    data = sample_files.by_input(data, input_names, fits)
                candidates = matching.candidates(data, name, input_names).values()
                found = [column.shape[1:] for column in candidates]
                filled = [matching.fill_from(declared, column) for column in candidates]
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
            arrays, notes = self._arrays(ports)
            keys = matching.assign(arrays, {port.name: port.shape for port in ports})
            bound = [
                (port, matching.fit(arrays[key], port.name, port.shape))
                for port, key in zip(ports, keys, strict=True)
            ]
            counts = {port.name: column.shape[0] for port, column in bound}
            if len(set(counts.values())) > 1:
                raise BadSamples(f"needs as many samples for each input, but has {counts}.")
            extents = {p: check_values(p.name, np.dtype(p.dtype), column) for p, column in bound}
            if self._role != "input":
                notes += self._judge(extents)
            spare = {key: column for key, column in arrays.items() if key not in keys}
            ids, about_labels = self._labels(spare, bound[0][1].shape[0])
            notes += about_labels
            if unused := [str(key) for key in spare]:
                lacks_labels = self._role == "evaluation" and "labels" not in arrays
                hint = " Class ids must be named 'labels'." if lacks_labels else ""
                detail = f"has arrays that no input takes, so they are not used: {some_of(unused)}."
                notes.append(("unused_arrays", detail + hint))
            warnings = [(code, f"The {self._role} data {detail}") for code, detail in notes]
            return Samples(bound, ids, warnings)

    def _judge(self, extents: dict[Port, Extent]) -> Iterator[Note]:
        """Refuses data that is all zero, and warns of data that hardly varies."""
        if not any(extent.least or extent.most for extent in extents.values()):
            raise BadSamples("is all zero. Send real inputs, prepared as in training.")
        usual_size, way_out = 0, "Send varied inputs, prepared as in training."
        if isinstance(images := self._contents.data, Images):
            steps, usual_size = images.preprocess, 1  # no usual recipe gives pixels less range
            way_out = (
                f"Pixels of 0 to 255 become (pixel * {steps.scale:g} - {steps.mean}) / {steps.std}:"
                " check that preprocess.mean and std are meant for pixels after that scale."
            )
        any_varies = any(extent.spread for extent in extents.values())
        for port, extent in extents.items():
            is_fixed_on_purpose = any_varies and not extent.spread  # as a mask or a gain may be
            is_real = np.dtype(port.dtype).kind == "f"
            if is_real and not is_fixed_on_purpose and extent.is_nearly_constant(usual_size):
                detail = (
                    f"is nearly constant for the input {port.name!r}: its values lie between "
                    f"{extent.least:.4g} and {extent.most:.4g}, and none varies by more than "
                    f"{extent.spread:.2g}. {way_out}"
                )
                yield "constant_data", detail

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except BadSamples as fault:
            code = "limit_exceeded" if isinstance(fault, TooLarge) else f"invalid_{self._role}"
            raise TosaqError(code, f"The {self._role} data {fault}", fault.suggestion) from None

    def _arrays(self, ports: Sequence[Port]) -> tuple[dict[Key, Column], list[Note]]:
        data, notes = self._decoded(ports)
        notes, files = self._contents.notes + notes, next(iter(data.values()))
        if self._role == "calibration" or "labels" in data or len(data) > 1 or not files.names:
            return data, notes
        found = label_by_folder(files.names, self._options.class_names)
        if self._role == "input" and found.notes:  # a run gives an output for every file
            return data, notes
        if found.ids:
            data = {key: files.only(found.rows) for key in data}
            data["labels"] = columns.in_memory(found.ids, "labels")
        return data, notes + found.notes

    def _decoded(self, ports: Sequence[Port]) -> tuple[dict[Key, Column], list[Note]]:
        data, shapes = self._contents.data, {port.name: port.shape for port in ports}
        if isinstance(data, Tables):
            return data.arrays(shapes, self._role == "evaluation", self._scratch)
        if isinstance(data, dict):
            if self._contents.is_from_files:
                sizes = {name: squeezed(shape) for name, shape in shapes.items()}
                data = sample_files.by_input(data, [*sizes], lambda n, s: squeezed(s) == sizes[n])
            return data, []
        port, *others = ports
        if others:
            raise BadSamples(
                f"is {'images' if isinstance(data, Images) else 'sound'}, but the model has the "
                f"inputs {list(shapes)}. Send a .npz with an array for each, or declare those "
                "that an output feeds in the option states."
            )
        if isinstance(data, Images):
            return {port.name: data.column(port.name, port.shape, self._scratch)}, []
        is_real = np.dtype(port.dtype).kind == "f"
        column, notes = data.column(port.name, port.shape, is_real, self._scratch)
        return {port.name: column}, notes

    def _labels(self, spare: dict[Key, Column], count: int) -> tuple[Array | None, list[Note]]:
        """Takes the labels out of the spare arrays, and with them any list of class names."""
        labels, notes = spare.pop("labels", None), list[Note]()
        if labels is None or self._role == "calibration":
            return None, notes
        if not labels.holds_numbers:
            classes = self._options.class_names
            for key in _LISTS_OF_CLASSES:
                if not classes and key in spare and not spare[key].holds_numbers:
                    classes = text_of(spare.pop(key), key)
            labels, notes = label_by_name(labels, classes)
        return None if labels is None else class_ids(labels, count), notes

    @cached_property
    def _contents(self) -> Contents:
        return read_contents(self._source, self._role, self._options, self._scratch, self._limits)


def require_one_rate(calibration: SampleSource | None, evaluation: SampleSource | None) -> None:
    first, second = (data.sample_rate if data else None for data in (calibration, evaluation))
    if first and second and first != second:
        raise TosaqError(
            "invalid_evaluation",
            f"The calibration data is sound at {first} Hz, and the evaluation data at {second} Hz. "
            "Set the option sample_rate to the rate that the model was trained at.",
            {"sample_rate": first},
        )
