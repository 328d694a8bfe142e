"""Takes the class of each sample from the folder that its file lies in."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tosaq.data.columns import BadSamples, Note, some_of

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
        known = "one of preprocess.classes" if classes else "a class id"
        detail = (
            f"has {len(strays)} of its {len(names)} samples outside the folders that are named "
            f"by {known}, so they are left out: {some_of(strays)}."
        )
        notes.append(("files_left_out", detail))
    return Labelled(list(found), list(found.values()), notes)


def _by_number(paths: list[PurePosixPath]) -> Sequence[int | None]:
    folders = [path.parent.name for path in paths]
    ids = [int(name) if name.isdecimal() and len(name) <= _LONGEST_ID else None for name in folders]
    # One numbered folder is a version or a year, and so are a few among many that are not.
    is_by_class = len(set(ids) - {None}) > 1 and 2 * ids.count(None) < len(ids)
    return ids if is_by_class else [None] * len(ids)


def _by_name(paths: list[PurePosixPath], classes: Sequence[str]) -> Sequence[int | None]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(classes):  # macOS writes accents as letters of their own
        positions.setdefault(unicodedata.normalize("NFC", name), []).append(position)

    def class_of(path: PurePosixPath) -> int | None:
        folder = next((name for name in path.parent.parts[::-1] if name in positions), None)
        if folder is not None and len(positions[folder]) > 1:
            raise BadSamples(
                f"has the folder {folder!r}, which preprocess.classes lists at the positions "
                f"{positions[folder]}. Give each class a name of its own."
            )
        return None if folder is None else positions[folder][0]

    return [class_of(path) for path in paths]


def _why_no_labels(paths: list[PurePosixPath], classes: Sequence[str]) -> list[Note]:
    folders = sorted({path.parent.name for path in paths} - {""})
    if classes:
        has = f"its folders are {some_of(folders)}" if folders else "it has no folders"
        why = f"no folder is named as in preprocess.classes ({some_of(classes)}): {has}."
    elif len(folders) > 1:
        example = json.dumps(folders[:3], ensure_ascii=False)
        why = (
            f"its folders ({some_of(folders)}) are not named by class id. List the names in the "
            f"order of the model's scores in preprocess.classes, as in {example}."
        )
    else:
        return []
    return [("no_labels", f"gives no top-1 accuracy, as {why}")]
