"""What an upload holds, told before any job."""

import tempfile
from pathlib import Path
from typing import Any, Literal

from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.data.archives import head_of, is_archive, unpack
from tosaq.data.samples import SampleSource
from tosaq.options import parse_options
from tosaq.project.parts import read_project

Role = Literal["calibration", "evaluation"]
_ROLES: tuple[Role, ...] = ("calibration", "evaluation")


def survey_project(upload: Path, scratch: Path, limits: Limits) -> dict[str, Any]:
    """The parts of a packed folder, by their paths in it. Raises TosaqError if it has no model."""
    if not is_archive(head_of(upload)):
        raise TosaqError("invalid_model", "The project is no archive. Send its folder as a tar.")
    root = unpack(upload, "model", scratch, limits)
    project = read_project(root, scratch, limits)

    def name(path: Path) -> str:
        return path.relative_to(root).as_posix()

    found: dict[str, Any] = {"model": {"path": name(project.model)}}
    for role in _ROLES:
        path = getattr(project, role)
        found[role] = path and {"path": name(path), **survey_samples(path, role, scratch, limits)}
    return found | {"left_out": list(map(name, project.left_out))}


def survey_samples(upload: Path, role: Role, scratch: Path, limits: Limits) -> dict[str, Any]:
    """Whether they need the option `preprocess`, and why no job could read them, if so."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        source = SampleSource(upload, role, parse_options(None), Path(folder), limits)
        try:
            return {"holds_images": source.holds_images, "blocker": None}
        except TosaqError as error:
            return {"holds_images": False, "blocker": {"code": error.code, "detail": error.detail}}
