"""The process of one job. It knows no database and no store: it writes files, and tells of them."""

import errno
import faulthandler
import fcntl
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from abc import ABC, abstractmethod
from ctypes import c_int
from dataclasses import asdict, dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import tosaq
from service.isolation import forbid_sockets
from tosaq.events import Event
from tosaq.options import parse_options

# A terminal and systemd send these to all our processes, but only the main one may act on them.
DRAIN_SIGNALS = (signal.SIGINT, signal.SIGTERM)
OUTPUT_FILE = "output.txt"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Task(ABC):
    folder: Path
    uploads: dict[str, Path]
    options: dict[str, Any]
    limits: tosaq.Limits

    @abstractmethod
    def do(self, parent: Connection) -> None: ...


@dataclass(frozen=True)
class Quantize(Task):
    cores: int
    running_jobs: c_int  # in shared memory

    def do(self, parent: Connection) -> None:
        if self.running_jobs.value > 1:
            os.nice(5)  # a busy pool must not starve the API
        result = tosaq.quantize(
            self.uploads["model"],
            self.uploads.get("calibration"),
            parse_options(self.options),
            partial(_pass_on, self.folder, parent),
            evaluation=self.uploads.get("evaluation"),
            limits=self.limits,
            threads=self.threads,
            scratch=self.folder,
        )
        _send(parent, "verdict", result.report["verdict"])

    def threads(self) -> int:
        return max(1, self.cores // max(1, self.running_jobs.value))


class Inspect(Task):
    def do(self, parent: Connection) -> None:
        from tosaq.inspection import inspect_model  # loads the compiler, which the API must not

        model, options = self.uploads["model"], parse_options(self.options)
        found = inspect_model(model, options, limits=self.limits, scratch=self.folder)
        _send(parent, "found", asdict(found))


class Survey(Task):
    def do(self, parent: Connection) -> None:
        from tosaq.project.survey import survey_project, survey_samples

        match list(self.uploads.items()):
            case [("calibration" | "evaluation" as role, upload)]:
                found = survey_samples(upload, role, self.folder, self.limits)
            case _:
                found = survey_project(self.uploads["project"], self.folder, self.limits)
        _send(parent, "found", found)


def run(task: Task, parent: Connection) -> None:
    """Sends [name, data] for each event, and last ["end", the failure or null]."""
    failure = None
    try:
        _settle_in(task.folder)
        task.do(parent)
    except Exception as error:
        failure = _explain(error)
    _send(parent, "end", failure)


def receive(process: Connection) -> tuple[str, Any] | None:
    """For the parent: the next message, or None if the process is gone."""
    try:
        name, data = json.loads(process.recv_bytes(), parse_constant=lambda _: None)
    except (EOFError, OSError):
        return None
    return name, data


def try_isolation() -> None:
    """The exit code tells whether this system lets a job give up the network."""
    sys.exit(not forbid_sockets())


def _settle_in(folder: Path) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, DRAIN_SIGNALS)
    _die_with_parent()
    forbid_sockets()
    tempfile.tempdir = str(folder)
    with (folder / OUTPUT_FILE).open("wb") as output:  # native libraries print what they like
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    faulthandler.enable(2)


def _die_with_parent() -> None:
    """The kernel sends SIGKILL when the parent's pipe closes, which ends native code too."""
    if sys.platform == "linux" and (parent := multiprocessing.parent_process()):
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
        if not parent.is_alive():
            os._exit(1)


def _pass_on(folder: Path, parent: Connection, event: Event) -> None:
    """Large content goes through files, so that the job never waits at a full pipe."""
    data = dict(event.data)
    if event.name == "pass":
        (folder / f"{data['index']}.diff").write_bytes(data.pop("diff").encode(errors="replace"))
        (folder / f"{data['index']}.ir").write_bytes(event.content)
    elif event.name == "artifact":
        (folder / data["name"]).write_bytes(event.content)
    _send(parent, event.name, data)


def _send(parent: Connection, name: str, data: object) -> None:
    # JSON, since nothing from a process that has read an upload may be unpickled.
    parent.send_bytes(json.dumps([name, data], ensure_ascii=False).encode(errors="replace"))


def _explain(error: Exception) -> dict[str, Any]:
    if isinstance(error, tosaq.TosaqError):
        return {"code": error.code, "detail": error.detail, "suggestion": error.suggestion}
    if isinstance(error, MemoryError):
        detail = "The job asked for more memory than its machine has. Use smaller input shapes."
        return {"code": "memory_limit", "detail": detail}
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        detail = "The worker's disk is full. Run the job again when there is room."
        return {"code": "storage_failed", "detail": detail}
    traceback.print_exception(error)
    detail = f"A fault of tosaq, which the service's log shows in full: {error!r:.500}"
    return {"code": "internal", "detail": detail}
