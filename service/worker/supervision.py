"""Runs work on an upload in a process of its own, within bounds of time and memory."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil
from pydantic import ByteSize

from service import logs
from service.schemas import Failure
from service.store import STORE_ERRORS
from service.worker import child

FORKSERVER = multiprocessing.get_context("forkserver")
_WATCH_SECONDS = 0.2


@dataclass
class Supervisor:
    seconds: float
    too_slow: str  # what to tell the user past `seconds`
    memory_bytes: ByteSize
    is_unwanted: Callable[[], bool]
    exit_code: int | None = None

    def run(self, task: child.Task, follow: Callable[[Connection], None]) -> Failure | None:
        """The bound that the process passed, if any. `follow` reads what the process sends."""
        ours, theirs = FORKSERVER.Pipe(duplex=False)
        process = FORKSERVER.Process(target=child.run, args=(task, theirs))
        with ours, ThreadPoolExecutor(1) as thread:
            with theirs:
                process.start()
            head = _find(process)
            following = thread.submit(follow, ours)
            try:
                failure = self._watch(head, following)
            finally:
                _kill(head)
                process.join()
            following.result()
        self.exit_code = process.exitcode
        return failure

    def _watch(self, head: psutil.Process | None, following: Future[None]) -> Failure | None:
        deadline = time.monotonic() + self.seconds
        while not wait([following], _WATCH_SECONDS).done and not self.is_unwanted():
            if time.monotonic() > deadline and _family(head):
                return Failure(code="time_limit", detail=self.too_slow)
            if _resident_bytes(head) > self.memory_bytes:
                detail = (
                    f"The job took more than {self.memory_bytes.human_readable()} of"
                    " memory. Use smaller input shapes, or raise TOSAQ_MAX_JOB_MEMORY_BYTES."
                )
                return Failure(code="memory_limit", detail=detail)
        return None


def worker_fault(error: Exception, job_id: str) -> Failure:
    """What to tell the user of an error on our side of the process."""
    if not isinstance(error, STORE_ERRORS):
        return Failure(code="internal", detail=f"A fault of tosaq's worker: {error!r:.500}")
    logs.warning("storage failed", job_id=job_id, cause=str(error))
    detail = "The job's files could not be read or written. Run it again later."
    if isinstance(error, FileNotFoundError):
        detail = "A file of the job is no longer in the store. Send the files again."
    return Failure(code="storage_failed", detail=detail)


def _find(process: BaseProcess) -> psutil.Process | None:
    """Unlike a bare id, this never comes to mean another process."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid)
    return None


def _family(head: psutil.Process | None) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        if head and head.is_running():
            return [head, *head.children(recursive=True)]
    return []


def _resident_bytes(head: psutil.Process | None) -> int:
    with suppress(psutil.NoSuchProcess):
        return sum(member.memory_info().rss for member in _family(head))
    return 0


def _kill(head: psutil.Process | None) -> None:
    for member in _family(head):
        with suppress(psutil.NoSuchProcess):
            member.kill()


def last_output(folder: Path) -> str:
    with suppress(OSError):
        return (folder / child.OUTPUT_FILE).read_bytes()[-8000:].decode(errors="replace")
    return ""
