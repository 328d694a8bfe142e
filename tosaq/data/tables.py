"""Turns the rows of CSV and TSV files into samples, or into the steps of windows."""

import json
import math
import re
import sys
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from ir.limits import Limits
from ir.types import Array, Shape
from tosaq.data import columns
from tosaq.data.archives import new_file
from tosaq.data.columns import BadSamples, Column, Key, Note, TooLarge, some_of, squeezed
from tosaq.data.table_file import TableFile, is_number
from tosaq.options import Options

SUFFIXES = (".csv", ".tsv")
_LABEL_NAMES = ("label", "labels")
_RISES = "only rises, as a time stamp does"
_STAMP_NAME = re.compile(r"t|ts|ms|id|index|millis|seconds.*|.*time.*", re.I)


class Tables:
    """The tables under `root` that have these `names`. No window spans two of them."""

    def __init__(self, root: Path, names: list[str], options: Options, limits: Limits) -> None:
        self._root, self._names, self._options, self._limits = root, names, options, limits
        named = [*options.columns, *filter(None, [options.label_column])]
        self._known = {*_LABEL_NAMES, *map(str.lower, named)}
        self._first = self._open(names[0])

    def own_shapes(self, rank: int) -> list[Shape]:
        """Of an input of that rank, batch included. Files of one length are a window each."""
        width = len(self._offered(self._first))
        if rank <= 2:
            return [(width,)]
        if len(self._names) == 1:
            return []
        lengths = {sum(1 for _ in self._open(name).read(())) for name in self._names}
        return [(*lengths, width), (width, *lengths)] if len(lengths) == 1 else []

    def arrays(
        self, shapes: dict[str, Shape], is_judged: bool, scratch: Path
    ) -> tuple[dict[Key, Column], list[Note]]:
        """One array for each input, and any labels."""
        if is_judged and self._options.label_column:
            _require(self._first, self._options.label_column, "the option label_column")
        chosen, steps, is_channels_first = self._fit(shapes)
        path, names, labels, left_over = self._spool(chosen, steps, scratch)
        if not names:
            raise BadSamples(
                f"is too short: the model takes {steps} consecutive rows at once, and no file "
                "has that many. Send a longer recording."
            )
        windows = columns.on_disk(path, 0, (len(names), steps, len(chosen)), np.dtype(np.float64))
        windows = replace(windows, names=names if len(self._names) > 1 else ())
        arrays: dict[Key, Column] = {}
        for index, (name, shape) in enumerate(shapes.items()):
            part = slice(None) if len(shapes) == 1 else slice(index, index + 1)
            arrays[name] = _arranged(windows, part, is_channels_first, shape)
        if labels:
            arrays["labels"] = columns.in_memory(labels, "labels")
        return arrays, [("samples_prepared", self._account(chosen, steps, len(names), left_over))]

    def _open(self, name: str) -> TableFile:
        return TableFile(self._root / name, name if len(self._names) > 1 else None, self._known)

    def _label(self, table: TableFile) -> int | None:
        """The column of labels. Data that is not judged may lack the one that the option names."""
        wanted = [self._options.label_column] if self._options.label_column else _LABEL_NAMES
        return next((at for name in wanted if (at := _find(table, name)) is not None), None)

    def _offered(self, table: TableFile) -> list[int]:
        """The columns that the user chose, or else all that hold something but labels."""
        if self._options.columns:
            return [_require(table, name, "the option columns") for name in self._options.columns]
        label = self._label(table)
        return [at for at in range(table.width) if at != label and not _is_filler(table, at)]

    def _fit(self, shapes: dict[str, Shape]) -> tuple[list[int], int, bool]:
        """The columns to read, the rows of one sample, and whether the input has them last."""
        table = self._first
        if len(shapes) > 1:
            sizes = {math.prod(shape) for shape in shapes.values()}
            if len(sizes) > 1 or any(len(squeezed(shape)) > 1 for shape in shapes.values()):
                raise BadSamples(
                    f"is a table, but the model has the inputs {shapes}, which do not take one "
                    "column each. Send a .npz with an array for each."
                )
            return [_require(table, name, "an input") for name in shapes], sizes.pop(), False
        ((name, shape),) = shapes.items()
        chosen, layouts = self._offered(table), _layouts(shape)
        has_text = any(_holds_text(table, column) for column in chosen)
        # A time stamp can make the columns as many as a window's rows.
        stamps = [] if self._options.columns else [at for at in chosen if _is_stamp(table, at)]
        fits_without = bool(stamps) and len(chosen) - len(stamps) in layouts
        if has_text or fits_without or len(chosen) not in layouts:
            raise _misfit(table, chosen, name, shape)
        return chosen, math.prod(shape) // len(chosen), layouts[len(chosen)]

    def _spool(
        self, chosen: list[int], steps: int, scratch: Path
    ) -> tuple[Path, list[str], list[str], int]:
        """Writes whole windows. Gives each one's file and label, and the rows that are left."""
        names: list[str] = []
        labels: list[str] = []
        left_over, most = 0, self._limits.unpacked_bytes
        is_labelled = self._label(self._first) not in (None, *chosen)
        with new_file(scratch) as spool:
            for name in self._names:
                table, window, votes = self._open(name), array("d"), Counter[str]()
                label = self._label(table)
                for row, numbers in table.read(self._same_columns(table, chosen)):
                    window.extend(numbers)
                    votes["" if label is None else row.cell(label)] += 1
                    if len(window) < steps * len(chosen):
                        continue
                    spool.write(window)
                    if spool.tell() > most:
                        raise TooLarge(f"holds more than {most:,} bytes of numbers. Send less.")
                    names.append(name)
                    labels.append(sys.intern(votes.most_common(1)[0][0]))
                    window, votes = array("d"), Counter()
                left_over += len(window) // len(chosen)
        return Path(spool.name), names, labels if is_labelled else [], left_over

    def _same_columns(self, table: TableFile, chosen: list[int]) -> list[int]:
        """Where another file has the first one's columns: by name, if both have names."""
        first = self._first
        if table.header == first.header or not (table.header and first.header):
            if table.width != first.width:
                raise BadSamples(
                    f"has {first.width} columns{first.where()}, but {table.width}{table.where()}. "
                    "Give all files the same columns."
                )
            return chosen
        return [_require(table, first.title(at), repr(first.name)) for at in chosen]

    def _account(self, chosen: list[int], steps: int, count: int, left_over: int) -> str:
        table = self._first
        what = "a table" if len(self._names) == 1 else f"{len(self._names)} tables"
        each = "one row" if steps == 1 else f"{steps} consecutive rows"
        detail = (
            f"is {what}, read from line {table.first_rows[0].line} on as {count} sample(s) of "
            f"{each}, with the columns {some_of([table.title(at) for at in chosen], 8)}."
        )
        if left_over:
            detail += f" The last {left_over} row(s) fill no window, and are left out."
        return detail


def _find(table: TableFile, name: str) -> int | None:
    for names, wanted in ((table.header, name), ([*map(str.lower, table.header)], name.lower())):
        if wanted in names:
            return names.index(wanted)
    is_position = name.isdecimal() and len(name) < 10 and 1 <= int(name) <= table.width
    return int(name) - 1 if is_position else None


def _require(table: TableFile, name: str, asker: str) -> int:
    if (column := _find(table, name)) is not None:
        return column
    has = f"Its header has {some_of(table.header, 12)}."
    if not table.header:
        has = f"It has no header, so its columns go by their numbers, 1 to {table.width}."
    raise BadSamples(f"has no column {name!r}{table.where()}, which {asker} calls for. {has}")


def _is_filler(table: TableFile, column: int) -> bool:
    """A column without a name that is empty, or that is the index which pandas writes first."""
    if column < len(table.header) and table.header[column]:
        return False
    cells = [row.cell(column) for row in table.first_rows]
    return not any(cells) or (column == 0 and bool(table.header) and all(map(str.isdecimal, cells)))


def _holds_text(table: TableFile, column: int) -> bool:
    return not any(is_number(row.cell(column)) for row in table.first_rows)


def _only_rises(table: TableFile, column: int) -> bool:
    cells = [row.cell(column) for row in table.first_rows]
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    return all(a <= b for a, b in pairwise(values)) and values[0] < values[-1]


def _is_stamp(table: TableFile, column: int) -> bool:
    return bool(_STAMP_NAME.fullmatch(table.title(column))) and _only_rises(table, column)


def _layouts(shape: Shape) -> dict[int, bool]:
    """The numbers of columns that fit an input, and whether each has its channels first."""
    sizes = squeezed(shape)
    layouts = {math.prod(sizes[axis:]): False for axis in range(max(len(sizes), 1))}
    if len(sizes) == 1:
        layouts[1] = False  # a window of one signal
    if len(sizes) == 2:
        layouts.setdefault(sizes[0], True)
    return layouts


def _arranged(windows: Column, part: slice, is_channels_first: bool, shape: Shape) -> Column:
    def read(start: int, stop: int) -> Array:
        values = windows.read(start, stop)[..., part]
        return (values.swapaxes(1, 2) if is_channels_first else values).reshape(-1, *shape)

    return replace(windows, shape=(windows.shape[0], *shape), read=read)


def _misfit(table: TableFile, chosen: Sequence[int], name: str, shape: Shape) -> BadSamples:
    """Names the columns that are in the way, and suggests the others if those fit."""
    layouts, size = _layouts(shape), math.prod(shape)
    faults = {}
    for column in chosen:
        if _holds_text(table, column):
            example = next(filter(None, (row.cell(column) for row in table.first_rows)), "")
            faults[column] = f"holds text, such as {example[:40]!r}" if example else "is empty"
        elif _is_stamp(table, column):
            faults[column] = _RISES
    if len(chosen) - len(faults) not in layouts:
        rising = [at for at in chosen if at not in faults and _only_rises(table, at)]
        faults |= dict.fromkeys(rising, _RISES)
    needs = [f"{n} for a window of {size // n} rows" for n in layouts if n != size]
    detail = (
        f"has the {len(chosen)} column(s) {some_of([table.title(at) for at in chosen], 12)}"
        f"{table.where()}, and the input {name!r} of shape {shape} takes {size}"
        f"{''.join(f', or {need}' for need in needs)}."
    )
    for column, fault in sorted(faults.items())[:5]:
        detail += f" The column {table.title(column)!r} {fault}."
    others = [table.title(at) for at in chosen if at not in faults]
    way_out = "Choose what to feed with the option columns"
    labels = "Labels go in a column called 'label', or the one that label_column names."
    if len(others) not in layouts:
        return BadSamples(f"{detail} {way_out}. {labels}")
    example = f", as in {json.dumps(others, ensure_ascii=False)}" if len(others) <= 12 else ""
    return BadSamples(f"{detail} {way_out}{example}. {labels}", {"columns": others})
