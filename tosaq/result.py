"""What a job gives back."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    """`artifacts` holds each file's bytes by name; `report` is report.json, parsed."""

    artifacts: dict[str, bytes] = field(repr=False)
    report: dict[str, Any] = field(repr=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, content in self.artifacts.items():
            Path(folder, name).write_bytes(content)
