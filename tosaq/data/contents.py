"""Finds out what calibration or evaluation data is, by its content: arrays or images."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ir.limits import Limits
from tosaq.data import archives, columns
from tosaq.data.columns import BadSamples, Column, Key, Note, some_of
from tosaq.data.images import Images, is_image, reader_for
from tosaq.options.preprocess import Preprocess

_NPY = b"\x93NUMPY"


@dataclass(frozen=True)
class Contents:
    data: dict[Key, Column] | Images
    is_from_files: bool = False  # each array had a file, which may hold just one sample
    notes: list[Note] = field(default_factory=list)


def read_contents(
    source: Any, role: str, preprocess: Preprocess | None, scratch: Path, limits: Limits
) -> Contents:
    source = source() if callable(source) else source
    if isinstance(source, str | os.PathLike | bytes):
        path = archives.as_path(source, role, scratch)
        contents = _Files(role, preprocess, scratch, limits).read(path)
    else:
        contents = Contents(_arrays_in_memory(source, scratch, limits))
    data = contents.data
    if not isinstance(data, Images) and (not data or any(0 in c.shape for c in data.values())):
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
    preprocess: Preprocess | None
    scratch: Path
    limits: Limits

    def read(self, path: Path) -> Contents:
        if path.is_dir():
            return self._read_folder(path)
        head = archives.head_of(path)
        if not head:
            return Contents({})
        if head.startswith(_NPY):
            return Contents({0: columns.from_npy(path, 0, self.scratch)})
        if contents := self._read_npz(path):
            return contents
        if archives.is_archive(head):
            return self._read_folder(archives.unpack(path, self.role, self.scratch, self.limits))
        if head.startswith(archives.GIT_LFS):
            raise BadSamples("is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        if reader_for(head):
            return Contents(Images(path.parent, [path.name], self.preprocess, self.limits))
        raise BadSamples(
            "is of no known format. Send a .npy or .npz file from NumPy, or a zip or tar of images."
        )

    def _read_npz(self, path: Path) -> Contents | None:
        if not archives.is_zip(archives.head_of(path)):
            return None
        with archives.open_zip(path, self.role, self.limits) as archive:
            arrays = columns.from_npz(archive, path, self.scratch)
        return None if arrays is None else Contents(arrays, is_from_files=True)

    def _read_folder(self, root: Path) -> Contents:
        """Its images or its .npy files, whichever are more; failing both, its lone .npz."""
        files, passed_over = archives.walk(root)
        names = {path: path.relative_to(root).as_posix() for path in files + passed_over}
        used = [file for file in files if file.suffix == ".npy" or _is_npy(file)]
        images = [file for file in files if is_image(file)]
        if images and len(images) >= len(used):
            used, ordered = images, [names[file] for file in images]
            contents = Contents(Images(root, ordered, self.preprocess, self.limits))
        elif used:
            keys = {file: names[file].removesuffix(".npy") for file in used}
            arrays = {key: columns.from_npy(file, key, self.scratch) for file, key in keys.items()}
            contents = Contents(dict(arrays.items()), is_from_files=True)
        elif len(files) == 1 and (npz := self._read_npz(files[0])):
            used, contents = files, npz
        else:
            found = f", only {some_of(list(names.values()))}" if names else ""
            raise BadSamples(
                f"holds no images and no .npy files{found}. Send a .npy or .npz file as it is, "
                "or a folder or archive of JPEG, PNG or .npy files."
            )
        if not (left_out := sorted(names[path] for path in names.keys() - used)):
            return contents
        kind = "images" if isinstance(contents.data, Images) else "arrays"
        detail = (
            f"is {len(used)} file(s) of {kind}. These others are left out: {some_of(left_out)}."
        )
        return replace(contents, notes=[("files_left_out", detail)])


def _is_npy(file: Path) -> bool:
    return archives.head_of(file).startswith(_NPY)
