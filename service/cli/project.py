"""What a command takes from a MODEL that is a project's folder."""

import tempfile
from pathlib import Path

from service.cli.terminal import Rows
from tosaq import Limits
from tosaq.project.parts import Project, read_project

PARTS = ("model", "calibration", "evaluation")


def project_in(path: Path) -> Project:
    """A file, or a folder that is itself the model, is a project without samples."""
    if path.is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            project = read_project(path, Path(scratch), Limits())
        if project.model != path:
            return project
    return Project(path, None, None, [])


def found_rows(project: Project, given: Path) -> Rows:
    if project.model == given:
        return
    for part in PARTS:
        if path := getattr(project, part):
            yield "found", f"{part}: {path}"
    for path in project.left_out:
        yield "found", f"not used: {path}"
