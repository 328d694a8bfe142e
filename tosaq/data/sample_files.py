"""Joins .npy files that each hold one sample, from a folder, an archive or a .npz."""

import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np

from ir.types import Array, Shape
from tosaq.data.columns import BadSamples, Column, Key, some_of


def by_input(
    files: dict[Key, Column], inputs: Sequence[str], fits: Callable[[str, Shape], bool]
) -> dict[Key, Column]:
    """One array for each input where `files` are single samples, and otherwise `files` again.

    Nothing but the model tells the two apart: a zip of .npy files is a .npz.
    """
    if any(name in files for name in inputs):
        return files
    root = posixpath.commonpath([posixpath.dirname(str(key)).lstrip("/") for key in files])
    paths = {str(key).removeprefix(f"{root}/"): column for key, column in files.items()}
    extras = [key for key, column in paths.items() if key == "labels" or column.dtype.kind in "US"]
    labels = {key: paths.pop(key) for key in extras}
    if len(paths) < 2 or any(name in paths for name in inputs):
        return dict([*paths.items(), *labels.items()])
    groups = _groups(sorted(paths, key=counting_order), inputs)
    if not all(any(fits(name, paths[path].shape) for path in groups[name]) for name in inputs):
        return files
    _require_partners(groups)
    taken = {path for group in groups.values() for path in group}
    spare = {path: column for path, column in paths.items() if path not in taken}
    stacks = {name: _stack({path: paths[path] for path in groups[name]}) for name in inputs}
    return dict([*spare.items(), *labels.items(), *stacks.items()])


def _stack(samples: dict[str, Column]) -> Column:
    (first_name, first), *_ = samples.items()
    for name, column in samples.items():
        column.require_numbers(name)
        if column.shape != first.shape:
            raise BadSamples(
                f"has the shape {first.shape} in {first_name!r}, but {column.shape} in {name!r}. "
                "Each array is taken as one sample, so all need one shape."
            )
    files, rows = list(samples.values()), first.shape[0] if first.shape else 1

    def read(start: int, stop: int) -> Array:
        return np.stack([file.read(0, rows).reshape(first.shape) for file in files[start:stop]])

    return Column((len(files), *first.shape), read, names=list(samples))


def _groups(paths: list[str], inputs: Sequence[str]) -> dict[str, list[str]]:
    """Several inputs each have a folder of their name."""
    if len(inputs) == 1:
        return {inputs[0]: paths}
    return {name: [path for path in paths if path.rpartition("/")[0] == name] for name in inputs}


def _require_partners(groups: dict[str, list[str]]) -> None:
    names = [{PurePosixPath(path).name for path in group} for group in groups.values()]
    if lonely := sorted(set.union(*names) - set.intersection(*names)):
        raise BadSamples(
            f"has {some_of(lonely)} for only some of the inputs {list(groups)}. Give each "
            "sample a file of the same name in every input's folder."
        )


def counting_order(path: str) -> tuple[list[tuple[int, str]], str]:
    """Puts 2 before 10, as a stream's samples and an array of labels go by that order."""
    parts = re.split(r"0*([0-9]+)", path)
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(parts)], path
