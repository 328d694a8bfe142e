"""Takes the class of each sample from its file's folder, or from a label that is a name."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from tosaq.data.columns import BadSamples, Column, Note, in_memory, some_of

_LONGEST_ID = 6  # digits; a longer number is a date or a serial number


@dataclass(frozen=True)
class Labelled:
    rows: Sequence[int]  # the files to use
    ids: list[int] | None
    notes: list[Note]


def label_by_folder(names: Sequence[str], classes: Sequence[str]) -> Labelled:
    """Folders are named by class id, or as in `classes`. Files outside them are left out."""
    paths = [PurePosixPath(unicodedata.normalize("NFC", name)) for name in names]
    ids = _by_name(paths, classes) if classes else _by_number(paths)
    found = {row: id for row, id in enumerate(ids) if id is not None}
    if not found:
        return Labelled(range(len(names)), None, _why_no_labels(paths, classes))
    notes = []
    if strays := [name for row, name in enumerate(names) if row not in found]:
        known = "one of the classes" if classes else "a class id"
        detail = (
            f"has {len(strays)} of its {len(names)} samples outside the folders that are named "
            f"by {known}, so they are left out: {some_of(list(dict.fromkeys(strays)))}."
        )
        notes.append(("files_left_out", detail))
    return Labelled(list(found), list(found.values()), notes)


def label_by_name(labels: Column, classes: Sequence[str]) -> tuple[Column | None, list[Note]]:
    """Class ids for labels that are text: as in `classes`, or else the numbers that they spell."""
    names = [unicodedata.normalize("NFC", name) for name in text_of(labels, "labels")]
    if not any(names):
        return None, [("no_labels", "gives no top-1 accuracy, as its labels are empty.")]
    if not all(names):
        raise BadSamples(f"has an empty label in sample {names.index('')}. Mend or drop it.")
    positions = _positions(classes)
    if unknown := sorted(set(names) - positions.keys()):
        if all(re.fullmatch(rf"[0-9]{{1,{_LONGEST_ID}}}([.,]0*)?", name) for name in names):
            ids = [int(float(name.replace(",", "."))) for name in names]
            return in_memory(ids, "labels"), []
        if not classes:
            return None, [_unordered("labels", unknown)]
        raise BadSamples(
            f"has the label(s) {some_of(unknown)}, which are not among the classes "
            f"({some_of(classes)}). List every class, in the order of the model's scores."
        )
    return in_memory([_position(name, positions) for name in names], "labels"), []


def text_of(column: Column, key: str) -> list[str]:
    if column.dtype.kind not in "US":
        raise BadSamples(
            f"holds neither numbers nor plain text in the array {key!r}, and nothing is "
            f"unpickled. Save it as np.array({key}, dtype=str)."
        )
    rows = column.read(0, column.shape[0]) if column.shape else np.empty(0)
    return [
        x.decode(errors="replace") if isinstance(x, bytes) else x for x in rows.ravel().tolist()
    ]


def _positions(classes: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(classes):  # macOS writes accents as letters of their own
        positions.setdefault(unicodedata.normalize("NFC", name), []).append(position)
    return positions


def _position(name: str, positions: dict[str, list[int]]) -> int:
    if len(positions[name]) > 1:
        raise BadSamples(
            f"has the class {name!r}, which is listed at the positions {positions[name]}. "
            "Give each class a name of its own."
        )
    return positions[name][0]


def _by_number(paths: list[PurePosixPath]) -> Sequence[int | None]:
    folders = [path.parent.name for path in paths]
    ids = [int(name) if name.isdecimal() and len(name) <= _LONGEST_ID else None for name in folders]
    # One numbered folder is a version or a year, and so are a few among many that are not.
    is_by_class = len(set(ids) - {None}) > 1 and 2 * ids.count(None) < len(ids)
    return ids if is_by_class else [None] * len(ids)


def _by_name(paths: list[PurePosixPath], classes: Sequence[str]) -> Sequence[int | None]:
    positions = _positions(classes)

    def class_of(path: PurePosixPath) -> int | None:
        folder = next((name for name in path.parent.parts[::-1] if name in positions), None)
        return None if folder is None else _position(folder, positions)

    return [class_of(path) for path in paths]


def _why_no_labels(paths: list[PurePosixPath], classes: Sequence[str]) -> list[Note]:
    folders = sorted({path.parent.name for path in paths} - {""})
    if not classes:
        return [_unordered("folders", folders)] if len(folders) > 1 else []
    has = f"its folders are {some_of(folders)}" if folders else "it has no folders"
    why = f"no folder is named as one of the classes ({some_of(classes)}): {has}."
    return [("no_labels", f"gives no top-1 accuracy, as {why}")]


def _unordered(what: str, names: list[str]) -> Note:
    detail = (
        f"gives no top-1 accuracy, as its {what} ({some_of(names)}) are no class ids. List the "
        "names in the order of the model's scores in the option classes, as in "
        f"{json.dumps(names[:3], ensure_ascii=False)}."
    )
    return "no_labels", detail
