"""What a job gives back, and how it takes the place of an earlier job in a folder."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ir.errors import TosaqError

_REPORT = "report.json"
_TFLITE = "model.tflite"


@dataclass(frozen=True)
class Result:
    """`artifacts` holds each file's bytes by name; `report` is report.json, parsed."""

    artifacts: dict[str, bytes] = field(repr=False)
    report: dict[str, Any] = field(repr=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Replaces all the artifacts of the job that was saved there before, and no other file.

        Raises TosaqError if the files cannot be written, and then the old ones are whole.
        """
        out = Path(folder)
        try:
            earlier = _earlier_artifacts(out)
            if _TFLITE not in earlier:
                self._spare_the_source(out / _TFLITE)
            stale = [
                name
                for name, digest in earlier.items()
                if name not in self.artifacts and digest in (None, _digest(out / name))
            ]
            write_whole(out, self.artifacts)
            for name in stale:
                (out / name).unlink()
        except OSError as error:
            detail = (
                f"The result could not be written to {str(out)!r}: {error.strerror}."
                " Make room there, or choose another folder."
            )
            raise TosaqError("storage_failed", detail) from error

    def _spare_the_source(self, path: Path) -> None:
        """A float model is often called model.tflite too."""
        content = self.artifacts.get(path.name)
        if content is not None and path.exists() and path.read_bytes() != content:
            detail = (
                f"{str(path)!r} is not from an earlier job, and the result would overwrite it."
                " Move it, or choose another folder."
            )
            raise TosaqError("storage_failed", detail)


def write_whole(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces no file in the folder before all the new ones are on its disk."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tosaq-", dir=folder) as staging:
        for name, content in files.items():
            with Path(staging, name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # some file systems tell of a full disk only now
        for name in files:
            Path(staging, name).replace(folder / name)


def _earlier_artifacts(folder: Path) -> dict[str, str | None]:
    """The files there that the folder's report claims, with their SHA-256 where it gives that."""
    try:
        report = json.loads((folder / _REPORT).read_bytes())
        claimed = dict(report.get("artifacts") or dict.fromkeys(_implied_artifacts(report)))
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
    # Taken from the listing, so that a report cannot name a file elsewhere.
    present = [path.name for path in folder.iterdir() if path.is_file()]
    return {name: claimed[name] for name in present if name in claimed}


def _implied_artifacts(report: Mapping[str, Any]) -> set[str]:
    """For a stored report that does not list its job's files: those that not every job has."""
    by_section = {
        "tflite": (_TFLITE, "firmware.zip"),
        "vela": ("model_vela.tflite", "firmware.zip"),
    }
    return {name for section, names in by_section.items() if report.get(section) for name in names}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
