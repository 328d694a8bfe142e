"""Stores what a job's process tells of, in batches, while the job goes on."""

import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from service.backend import Backend
from service.db.jobs import Row
from service.schemas import Failure, Verdict
from service.store import output_key
from service.worker.child import receive
from service.worker.patience import StorePatience, patiently

BATCH_SECONDS = 0.1
EVENT_DIFF_BYTES = 256 << 10


class Recorder:
    def __init__(self, backend: Backend, job: Row, folder: Path, patience: StorePatience) -> None:
        self._patience = patience
        self._backend, self._job, self._folder = backend, job, folder
        self._news: list[tuple[str, dict[str, Any]]] = []
        self._values: dict[str, Any] = {"artifacts": []}
        self._verdict: dict[str, str] | None = None
        self.ended = False  # the process said its last word
        self.failure: Failure | None = None

    def follow(self, child: Connection) -> None:
        """Records events until the job ends, and finishes it; or until its process is gone."""
        jobs, is_open = self._backend.jobs, True
        while is_open and not self.ended:
            child.poll(None)
            is_open = self._gather(child)
            self._store_pass_files()
            if self.ended:
                self._values["verdict"] = self._verdict
                patiently(jobs.finish, self._job, self.failure, self._news, **self._values)
            elif self._news:
                patiently(jobs.record, self._job, self._news, **self._values)
            self._news = []

    def _gather(self, child: Connection) -> bool:
        deadline = time.monotonic() + BATCH_SECONDS
        while (left := deadline - time.monotonic()) > 0 and child.poll(left):
            if (message := receive(child)) is None:
                return False
            name, data = message
            if name == "end":
                self.ended, self.failure = True, data and Failure(**data)
                break
            if name == "verdict":
                self._verdict = data and Verdict.model_validate(data).model_dump()
            else:
                self._note(name, data)
        return True

    def _note(self, name: str, data: dict[str, Any]) -> None:
        if name == "pass":
            self._values |= {"stage": data["name"], "progress": None}
            data |= _diff_for_event(self._folder / f"{data['index']}.diff")
        elif name == "progress":
            self._values |= {"stage": data["stage"], "progress": data}
            last_name, last = self._news[-1] if self._news else ("", {})
            if last_name == name and last["stage"] == data["stage"]:
                self._news.pop()
        elif name == "artifact":
            self._patience(self._backend.store.move_in, self._files([data["name"]]))
            data["url"] = f"/jobs/{self._job.id}/artifacts/{data['name']}"
            self._values["artifacts"].append(data)
        self._news.append((name, data))

    def _store_pass_files(self) -> None:
        indices = [data["index"] for name, data in self._news if name == "pass"]
        names = [f"{index}.{kind}" for index in indices for kind in ("diff", "ir")]
        self._patience(self._backend.store.move_in, self._files(names), durable=False)

    def _files(self, names: list[str]) -> dict[str, Path]:
        return {output_key(self._job.id, self._job.attempt, n): self._folder / n for n in names}


def _diff_for_event(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        head, truncated = file.read(EVENT_DIFF_BYTES), bool(file.read(1))
    if truncated:
        head = head[: head.rfind(b"\n") + 1]
    return {"diff": head.decode(), "truncated": truncated}
