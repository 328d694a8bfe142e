"""Reads one CSV or TSV file as spreadsheets and loggers save it: finds its header and numbers."""

import csv
import json
import math
import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tosaq.data.archives import head_of
from tosaq.data.columns import BadSamples, TooLarge

_DELIMITERS = "\t;|, "  # a tie goes to the earlier, since a comma may also be a decimal mark
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*|,[0-9]+)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)", re.I)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NO_TWO_INTEGERS = re.compile(r"^-0,|,0[0-9]")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_TOTALS = ("total", "totals", "grand total", "sum", "summe")
_FIRST_ROWS, _FIRST_CELLS = 200, 1_000_000  # how much of a file decides its layout
_LONGEST_LINE = 1 << 24


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def numbers(self) -> int:
        return sum(map(is_number, self.cells))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None or cell.lower() in _TRUTH_VALUES


def is_table(path: Path) -> bool:
    """Whether it is text that has a number in a cell of its own."""
    starts = _line_starts(path)
    is_text = not any("\0" in start for start in starts)
    return is_text and any(_count_numbers(starts, delimiter) for delimiter in _DELIMITERS)


class TableFile:
    """`known` holds names that the header is likely to have, in lower case."""

    def __init__(self, path: Path, name: str | None, known: Collection[str]) -> None:
        self._path, self.name = path, name  # a lone file needs no name
        self._delimiter = _find_delimiter(_line_starts(path))
        rows = self._first_rows()
        if not any(counts := [row.numbers for row in rows]):
            raise BadSamples(f"has no rows of numbers{self.where()}.")
        usual = statistics.median_high(filter(None, counts))

        def names_known(row: Row) -> int:
            return sum(cell.lower() in known and not is_number(cell) for cell in row.cells)

        named = next(filter(names_known, rows), None)

        def is_data(row: Row) -> bool:
            if row is named or (row is rows[0] and _numbers_its_columns(row)):
                return False
            return 2 * row.numbers > usual or row.numbers == sum(map(bool, row.cells))

        start = next((index for index, row in enumerate(rows) if is_data(row)), None)
        if start is None:
            raise BadSamples(f"has no rows of numbers{self.where()}.")
        width = statistics.median_high(len(row.cells) for row in rows[start:])
        wide = [row for row in rows[:start] if len(row.cells) >= width or names_known(row) > 1]
        header = max(reversed(wide), key=names_known, default=None)
        if header and header.numbers and not (names_known(header) or _numbers_its_columns(header)):
            start, header = rows.index(header), None  # a row with a fault, which must be named
        self.header = [cell.removeprefix("# ") for cell in header.cells] if header else []
        self.first_rows = rows[start:]
        self.width = len(self.header) if header else max(len(r.cells) for r in self.first_rows)
        self.width = max(self.width, width)

    def where(self, line: int | None = None) -> str:
        place = "" if line is None else f" in line {line}"
        if self.name is None:
            return place
        return f"{place} of {self.name!r}" if place else f" in {self.name!r}"

    def title(self, column: int) -> str:
        """What the user can call a column by: its name or, without one of its own, its number."""
        name = self.header[column] if column < len(self.header) else ""
        return name if name and self.header.index(name) == column else str(column + 1)

    def read(self, columns: Sequence[int]) -> Iterator[tuple[Row, list[float]]]:
        """Each row of data, and its numbers in those columns."""
        marks = _DecimalMarks(self)
        for row in self._rows():
            if row.line < self.first_rows[0].line or row.cells == self.header:
                continue  # files that were joined repeat their header
            if len(row.cells) > self.width:
                raise BadSamples(
                    f"has {len(row.cells)} cells{self.where(row.line)}, but {self.width} in its "
                    "other rows. Give every row the same columns."
                )
            yield row, [self._number(row, column, marks) for column in columns]
        if row.cells[0].lower().rstrip(":") in _TOTALS:
            raise BadSamples(f"ends in a row of totals{self.where(row.line)}. Remove that row.")
        marks.check(self._delimiter)

    def _number(self, row: Row, column: int, marks: "_DecimalMarks") -> float:
        cell = row.cell(column)
        cell = _TRUTH_VALUES.get(cell.lower(), cell)
        if _NUMBER.fullmatch(cell) and math.isfinite(value := float(cell.replace(",", "."))):
            marks.note(cell, row.line)
            return value
        found = repr(cell[:40]) if cell else "an empty cell"
        raise BadSamples(
            f"has {found}{self.where(row.line)}, in the column {self.title(column)!r}. Write a "
            "finite number there, without a unit or separators for thousands, or remove the row."
        )

    def _first_rows(self) -> list[Row]:
        rows, cells = [], 0
        for row in islice(self._rows(), _FIRST_ROWS):
            rows.append(row)
            if (cells := cells + len(row.cells)) > _FIRST_CELLS and len(rows) > 3:
                break
        return rows

    def _rows(self) -> Iterator[Row]:
        lines = _lines(self._path)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            for stored in reader:
                cells = [cell.strip() for cell in stored]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise BadSamples(
                f"is no sound table{self.where(reader.line_num)}: {error}. Look for a stray "
                "quotation mark there or above."
            ) from None


class _DecimalMarks:
    """A comma or a point is a decimal mark, unless the file lets it separate thousands."""

    def __init__(self, table: TableFile) -> None:
        self._table = table
        self._first: dict[str, str] = {}  # by mark: a number that has it, and where
        self._certain: set[str] = set()

    def note(self, cell: str, line: int) -> None:
        for mark in ".,":
            if mark not in self._certain and mark in cell:
                self._first.setdefault(mark, f"{cell!r}{self._table.where(line)}")
                if not _MAYBE_THOUSANDS.fullmatch(cell):
                    self._certain.add(mark)

    def check(self, delimiter: str) -> None:
        way_out = "Save it with commas between cells, decimal points, and no other separators."
        if len(self._first) > 1:
            raise BadSamples(
                f"has both {self._first['.']} and {self._first[',']}, so one mark may separate "
                f"thousands. {way_out}"
            )
        unusual = "." if delimiter == ";" else ","  # semicolons are there for decimal commas
        if unusual in self._first and unusual not in self._certain:
            raise BadSamples(
                f"has {self._first[unusual]}, and no number that tells whether {unusual!r} marks "
                f"decimals or thousands. {way_out}"
            )


def _lines(path: Path) -> Iterator[str]:
    encoding = json.detect_encoding(head_of(path))  # UTF-8, or what a byte order mark says
    with path.open(encoding=encoding, errors="replace") as file:
        for line in iter(partial(file.readline, _LONGEST_LINE), ""):
            if len(line) == _LONGEST_LINE:
                raise TooLarge(f"has a line of more than {_LONGEST_LINE:,} characters.")
            yield line.replace("\N{MINUS SIGN}", "-")


def _line_starts(path: Path) -> list[str]:
    return [line[:2000] for line in islice(filter(str.strip, _lines(path)), _FIRST_ROWS)]


def _find_delimiter(lines: Sequence[str]) -> str:
    """The one that gives the most numbers. A lone column with decimal commas has none."""
    best = max(_DELIMITERS, key=partial(_count_numbers, lines))
    rows = [line.strip() for line in lines if _count_numbers([line], best)]
    if best == "," and all(map(is_number, rows)) and any(map(_NO_TWO_INTEGERS.search, rows)):
        return ";"
    return best


def _count_numbers(lines: Iterable[str], delimiter: str) -> int:
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
    return sum(is_number(cell.strip()) for row in rows for cell in row)


def _numbers_its_columns(row: Row) -> bool:
    """pandas heads the columns of an array with 0, 1, 2."""
    numbers = [cell for cell in row.cells if is_number(cell)]
    return len(numbers) > 1 and numbers == [str(index) for index in range(len(numbers))]
