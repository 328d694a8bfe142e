"""Finds out what calibration or evaluation data is, by its content."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ir.limits import Limits
from tosaq.data import archives, columns, tables
from tosaq.data.columns import BadSamples, Column, Key, Note, some_of
from tosaq.data.images import Images, is_image, reader_for
from tosaq.data.sample_files import counting_order
from tosaq.data.sounds import Sounds, has_sound_header, is_sound
from tosaq.data.table_file import is_table
from tosaq.data.tables import Tables
from tosaq.options import Options

_NPY = b"\x93NUMPY"
_FEW = 8
_EXPECTED = "Send .npy, .npz, CSV, WAV, JPEG or PNG: one file, or a folder or archive of them."


@dataclass(frozen=True)
class Contents:
    data: dict[Key, Column] | Images | Sounds | Tables
    is_from_files: bool = False  # each array had a file, which may hold just one sample
    notes: list[Note] = field(default_factory=list)


def read_contents(
    source: Any, role: str, options: Options, scratch: Path, limits: Limits
) -> Contents:
    source = source() if callable(source) else source
    if isinstance(source, str | os.PathLike | bytes):
        path = archives.as_path(source, role, scratch)
        contents = _Files(role, options, scratch, limits).read(path)
    else:
        contents = Contents(_arrays_in_memory(source, scratch, limits))
    data = contents.data
    if isinstance(data, dict) and (not data or any(map(_is_empty, data.values()))):
        raise BadSamples("is empty. Send about a hundred typical inputs.")
    return contents


def _arrays_in_memory(source: Any, scratch: Path, limits: Limits) -> dict[Key, Column]:
    if isinstance(source, Mapping):
        return {str(name): columns.in_memory(values, name) for name, values in source.items()}
    if hasattr(source, "__array__"):
        return {0: columns.in_memory(source, 0)}
    if not isinstance(source, Iterable):
        raise BadSamples(
            f"is of type {type(source).__name__}. Give a path, an array, a dict of arrays, "
            "or an iterable of samples."
        )
    return columns.from_items(source, scratch, limits)


@dataclass(frozen=True)
class _Files:
    role: str
    options: Options
    scratch: Path
    limits: Limits

    def read(self, path: Path) -> Contents:
        if path.is_dir():
            return self._read_folder(path)
        head = archives.head_of(path)
        if not head:
            return Contents({})
        if contents := self._read_file(path):
            return contents
        if archives.is_archive(head):
            return self._read_folder(archives.unpack(path, self.role, self.scratch, self.limits))
        raise BadSamples(f"is of no known format, nor a table with rows of numbers. {_EXPECTED}")

    def _read_file(self, path: Path) -> Contents | None:
        """None for an archive, and for what is of no known format."""
        head = archives.head_of(path)
        if head.startswith(_NPY):
            return Contents({0: columns.from_npy(path, 0, self.scratch)})
        if archives.is_archive(head):
            return self._read_npz(path)
        if head.startswith(archives.GIT_LFS):
            raise BadSamples("is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        if reader_for(head):
            return self._images(path.parent, [path.name])
        if has_sound_header(head):
            return self._sounds(path.parent, [path.name])
        return self._tables(path.parent, [path.name]) if is_table(path) else None

    def _read_npz(self, path: Path) -> Contents | None:
        if not archives.is_zip(archives.head_of(path)):
            return None
        with archives.open_zip(path, self.role, self.limits) as archive:
            arrays = columns.from_npz(archive, path, self.scratch)
        return None if arrays is None else Contents(arrays, is_from_files=True)

    def _read_folder(self, root: Path) -> Contents:
        files, passed_over = archives.walk(root)
        names = {path: path.relative_to(root).as_posix() for path in files + passed_over}
        kind, used = self._choose_kind(files)
        ordered = [names[file] for file in used]
        if not used or kind == ".npz":
            used = used or files
            contents = self._read_file(used[0]) if len(used) == 1 else None
        elif kind == "arrays":
            keys = {file: names[file].removesuffix(".npy") for file in used}
            arrays = {key: columns.from_npy(file, key, self.scratch) for file, key in keys.items()}
            contents = Contents(dict(arrays.items()), is_from_files=True)
        elif kind == "images":
            contents = self._images(root, ordered)
        else:
            read = self._sounds if kind == "sound" else self._tables
            contents = read(root, sorted(ordered, key=counting_order))
        if contents is None:
            if root / "xl/workbook.xml" in files or root / "content.xml" in files:
                raise BadSamples("is a spreadsheet's workbook. Save the sheet as CSV.")
            found = f", only {some_of(list(names.values()))}" if names else ""
            raise BadSamples(f"holds no images, sound, tables or .npy files{found}. {_EXPECTED}")
        if not (left_out := sorted(names[path] for path in names.keys() - used)):
            return contents
        detail = (
            f"is {len(used)} file(s) of {kind}. These others are left out: {some_of(left_out)}."
        )
        return replace(contents, notes=[("files_left_out", detail)])

    def _choose_kind(self, files: list[Path]) -> tuple[str, list[Path]]:
        """The kind with the most files, unless those are likely to be a few plots or logs."""
        npz = [file for file in files if file.suffix == ".npz"]
        kinds = {
            "images": [file for file in files if is_image(file)],
            "arrays": [file for file in files if file.suffix == ".npy" or _is_npy(file)],
            ".npz": npz if len(npz) == 1 else [],
            "sound": [file for file in files if is_sound(file)],
            "tables": [file for file in files if file.suffix.lower() in tables.SUFFIXES],
        }

        def rank(kind: str) -> tuple[int, int]:
            count = len(kinds[kind])
            if not count:
                return 0, 0
            if kind == "images" and self.options.preprocess is None:
                return (3 if count > _FEW else 1), count
            if kind in ("sound", "tables"):
                is_about_images = self.options.preprocess is not None and bool(kinds["images"])
                return (3 if count > _FEW and not is_about_images else 2), count
            return 3, count

        kind = max(kinds, key=rank)
        return kind, kinds[kind]

    def _images(self, root: Path, names: list[str]) -> Contents:
        return Contents(Images(root, names, self.options.preprocess, self.limits))

    def _sounds(self, root: Path, names: list[str]) -> Contents:
        return Contents(Sounds(root, names, self.options.sample_rate, self.limits))

    def _tables(self, root: Path, names: list[str]) -> Contents:
        return Contents(Tables(root, names, self.options, self.limits))


def _is_empty(column: Column) -> bool:
    return column.holds_numbers and 0 in column.shape


def _is_npy(file: Path) -> bool:
    return archives.head_of(file).startswith(_NPY)
