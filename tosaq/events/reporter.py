"""Tells a job's caller what happens, and keeps what the report and the result need."""

import hashlib
import time
from collections.abc import Callable
from typing import Any

from tosaq.events import Event

_SECONDS_BETWEEN_PROGRESS = 0.2

# `high` says that the result may well be wrong, whatever its figures; `low` is for the record.
_SEVERITIES = {
    "high": (
        *("preprocessing_mismatch", "inputs_saturate", "constant_data"),
        *("non_finite_output", "source_near_chance", "low_accuracy", "goal_not_met"),
        "budget_not_met",
    ),
    "low": (
        "batch_assumed",
        "front_end_split",
        "method_dropped",
        "too_few_for_top1",
        "unused_arrays",
        "samples_prepared",
        "fewer_samples_judged",
    ),
}
_ORDER = ("high", "medium", "low")


class Reporter:
    def __init__(self, emit: Callable[[Event], None] | None = None) -> None:
        self.emit = emit or (lambda event: None)
        self.artifacts: dict[str, bytes] = {}
        self.digests: dict[str, str] = {}
        self._warnings: list[dict[str, Any]] = []
        self._last_progress = "", 0.0

    def warn(self, code: str, detail: str, layer: str | None = None) -> None:
        severity = next((k for k, codes in _SEVERITIES.items() if code in codes), "medium")
        warning = {"code": code, "detail": detail, "layer": layer, "severity": severity}
        if warning not in self._warnings:
            self._warnings.append(warning)
            self.emit(Event("warning", warning))

    @property
    def warnings(self) -> list[dict[str, Any]]:
        """The gravest first. A cause comes before its effect, as it is found earlier."""
        return sorted(self._warnings, key=lambda warning: _ORDER.index(warning["severity"]))

    def progress(self, stage: str, done: int, total: int) -> None:
        last_stage, last_time = self._last_progress
        if stage != last_stage or time.monotonic() - last_time > _SECONDS_BETWEEN_PROGRESS:
            self._last_progress = stage, time.monotonic()
            self.emit(Event("progress", {"stage": stage, "done": done, "total": total}))

    def publish(self, name: str, content: bytes) -> None:
        self.artifacts[name], self.digests[name] = content, hashlib.sha256(content).hexdigest()
        data = {"name": name, "size": len(content), "sha256": self.digests[name]}
        self.emit(Event("artifact", data, content))
