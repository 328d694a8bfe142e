"""Tells which paths of a project's folder are its model, its calibration and its evaluation data.

Each part is one file or one folder, so that a command can name it and get the same job. What a
part holds is then read by content, as if the user had named it. Where two paths are as likely,
neither is chosen.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.data import tables
from tosaq.data.archives import walk
from tosaq.data.images import is_image
from tosaq.data.sounds import is_sound
from tosaq.formats.locate import locate_model

# The words of a name that give its role, the surest first.
_WORDS = {
    "calibration": ("calibration", "calib", "representative", "train", "training"),
    "evaluation": ("evaluation", "eval", "test", "testing", "validation", "valid", "val"),
}
_LABEL_WORDS = {"y", "label", "labels", "targets"}
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
_COLLECTIONS = (
    ".npy",
    ".npz",
    *_ARCHIVES,
    *tables.SUFFIXES,
)  # one such file may hold all the samples
_FEWEST_FILES = 8  # fewer pictures than this are more likely plots than samples


@dataclass(frozen=True)
class Project:
    model: Path
    calibration: Path | None
    evaluation: Path | None
    left_out: list[Path]  # these look like samples too


@dataclass(frozen=True)
class _Candidate:
    path: Path
    files: Sequence[Path]
    role: str | None = None
    word_rank: int = max(map(len, _WORDS.values()))

    @property
    def is_scant(self) -> bool:
        has_collection = any(map(_is_collection, self.files))
        return len(self.files) < _FEWEST_FILES and not has_collection

    @property
    def rank(self) -> tuple[bool, int, bool]:
        """The least is the likeliest. A table with no role in its name is often a training log."""
        return self.is_scant, self.word_rank, self.path.suffix.lower() in tables.SUFFIXES


def read_project(root: Path, scratch: Path, limits: Limits) -> Project:
    """Raises TosaqError unless the folder holds exactly one model."""
    files, _ = walk(root)
    model = _find_model(root, files, scratch, limits)
    samples = [file for file in files if _may_be_sample(file, root, model)]
    found = list(_candidates(root, samples, model, is_root=True))
    found = [each for each in found if each.role or not each.is_scant]
    calibration = _likeliest([each for each in found if each.role != "evaluation"])
    evaluation = _likeliest([each for each in found if each.role == "evaluation"])
    left_out = sorted({each.path for each in found} - {calibration, evaluation})
    return Project(model, calibration, evaluation, left_out)


def _find_model(root: Path, files: Sequence[Path], scratch: Path, limits: Limits) -> Path:
    """Also where it lies packed beside its samples."""
    try:
        return locate_model(root, scratch, limits)
    except TosaqError:
        models = []
        if any(file.suffix.lower() in _ARCHIVES for file in files):
            for path in root.iterdir():
                with suppress(TosaqError):
                    locate_model(path, scratch, limits)
                    models.append(path)
        if len(models) != 1:
            raise
        return models[0]


def _may_be_sample(file: Path, root: Path, model: Path) -> bool:
    parts = file.relative_to(root).parts
    if model == root:
        is_the_models = parts[0] in ("assets", "assets.extra", "variables")
    else:
        is_the_models = file.is_relative_to(model)
    if is_the_models or any(part.startswith(".") for part in parts):
        return False
    if _is_collection(file):
        return not _LABEL_WORDS & _words_of(file)
    return is_sound(file) or is_image(file)


def _candidates(
    folder: Path, files: Sequence[Path], model: Path, is_root: bool = False
) -> Iterator[_Candidate]:
    """The sets of samples among the `files` under a folder whose own name gives no role."""
    by_child = defaultdict[Path, list[Path]](list)
    for file in files:
        by_child[folder / file.relative_to(folder).parts[0]].append(file)
    own = [child for child, inside in by_child.items() if inside == [child]]
    singles = _single_samples(own)
    inner = [_named(file, [file]) for file in own if file not in singles]

    folders = [_named(child, by_child[child]) for child in by_child if child.is_dir()]
    roles_count = is_root or not _are_classes(folders)
    for each in folders:
        if each.role and roles_count and not model.is_relative_to(each.path):
            inner.append(each)
        else:
            inner += _candidates(each.path, each.files, model)

    has_classes = len(folders) > 1 and not any(each.role or each.path.is_file() for each in inner)
    if has_classes and not is_root:
        yield _Candidate(folder, files)
        return
    yield from inner
    if singles:
        yield _Candidate(folder, sorted(singles))


def _single_samples(files: Sequence[Path]) -> set[Path]:
    """Pictures, sounds, and files in a numbered series such as test_1.npy and test_2.npy."""
    series = {file: re.sub(r"\d+", "", file.name) for file in files}
    lengths = Counter(series.values())
    return {file for file in files if not _is_collection(file) or lengths[series[file]] > 1}


def _are_classes(folders: Sequence[_Candidate]) -> bool:
    """`train` beside `test` is a split of the data, but `train` beside `truck` is a class."""
    roles = {each.role for each in folders}
    is_surely_named = any(each.word_rank == 0 for each in folders)
    return None in roles and not roles >= _WORDS.keys() and not is_surely_named


def _named(path: Path, files: Sequence[Path]) -> _Candidate:
    words = _words_of(path)
    matches = [
        (rank, role)
        for role, known in _WORDS.items()
        for rank, word in enumerate(known)
        if word in words
    ]
    if not matches:
        return _Candidate(path, files)
    rank, role = min(matches)
    return _Candidate(path, files, role, rank)


def _likeliest(candidates: Sequence[_Candidate]) -> Path | None:
    best = min((each.rank for each in candidates), default=None)
    paths = [each.path for each in candidates if each.rank == best]
    return paths[0] if len(paths) == 1 else None


def _words_of(path: Path) -> set[str]:
    """Whole words, so that `valve` is no `val`."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path.name)}


def _is_collection(file: Path) -> bool:
    return file.suffix.lower() in _COLLECTIONS
