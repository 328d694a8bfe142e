"""One attempt at a job: starts its process, and watches for cancel, time, memory and crash."""

import multiprocessing
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from ctypes import c_int
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from service import logs
from service.backend import OUTAGES, Backend
from service.db.jobs import Row
from service.schemas import Failure
from service.store import STORE_ERRORS, upload_key
from service.worker import child
from service.worker.recorder import Recorder, patiently

FORKSERVER = multiprocessing.get_context("forkserver")
_WATCH_SECONDS = 0.2


class Attempt:
    def __init__(
        self, backend: Backend, job: Row, running_jobs: c_int, must_stop: threading.Event
    ) -> None:
        self._backend, self._job = backend, job
        self._running_jobs, self._must_stop = running_jobs, must_stop

    def run(self) -> None:
        """Leaves the job `running` only if its process crashed, or another worker has it."""
        jobs = self._backend.jobs
        try:
            with self._backend.scratch.folder() as folder:
                failure = self._run_in(Path(folder))
        except STORE_ERRORS as error:
            logs.warning("storage failed", job_id=self._job.id, cause=str(error))
            detail = "The job's files could not be read or written. Run it again later."
            failure = Failure(code="storage_failed", detail=detail)
        except Exception as error:
            failure = Failure(code="internal", detail=f"A fault of tosaq's worker: {error!r:.500}")

        if failure:
            patiently(jobs.finish, self._job, failure)
        elif self._must_stop.is_set():
            patiently(jobs.hand_back, self._job)
        with suppress(*OUTAGES):
            if jobs.get(self._job.id) is None:  # removed while we were still writing
                self._backend.store.remove(self._job.id)

    def _run_in(self, folder: Path) -> Failure | None:
        job, store, settings = self._job, self._backend.store, self._backend.settings
        uploads = {part: store.local_path(upload_key(job.id, part), folder) for part in job.uploads}
        task = child.Task(
            folder, uploads, job.options, settings.limits, settings.cores, self._running_jobs
        )
        recorder = Recorder(self._backend, job, folder)
        ours, theirs = FORKSERVER.Pipe(duplex=False)
        process = FORKSERVER.Process(target=child.run, args=(task, theirs))
        with ours, ThreadPoolExecutor(1) as thread:
            with theirs:
                process.start()
            head = _find(process)
            recording = thread.submit(recorder.follow, ours)
            try:
                failure = self._watch(head, recording)
            finally:
                _kill(head)
                process.join()
            recording.result()

        crashed = not (recorder.ended or failure or self._is_unwanted())
        if crashed or (recorder.failure and recorder.failure.code == "internal"):
            output = _last_output(folder)
            logs.warning("job faulted", job_id=job.id, exit_code=process.exitcode, output=output)
        return failure

    def _watch(self, head: psutil.Process | None, recording: Future[None]) -> Failure | None:
        settings = self._backend.settings
        deadline = time.monotonic() + settings.max_job_seconds
        while not wait([recording], _WATCH_SECONDS).done and not self._is_unwanted():
            if time.monotonic() > deadline and _family(head):
                detail = (
                    f"The job ran for more than {settings.max_job_seconds:g} s. Use fewer samples"
                    " or a lower effort, or raise TOSAQ_MAX_JOB_SECONDS."
                )
                return Failure(code="time_limit", detail=detail)
            if _resident_bytes(head) > settings.max_job_memory_bytes:
                detail = (
                    f"The job took more than {settings.max_job_memory_bytes.human_readable()} of"
                    " memory. Use smaller input shapes, or raise TOSAQ_MAX_JOB_MEMORY_BYTES."
                )
                return Failure(code="memory_limit", detail=detail)
        return None

    def _is_unwanted(self) -> bool:
        with suppress(*OUTAGES):
            return self._must_stop.is_set() or not self._backend.jobs.still_runs(self._job)
        return False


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


def _last_output(folder: Path) -> str:
    with suppress(OSError):
        return (folder / child.OUTPUT_FILE).read_bytes()[-8000:].decode(errors="replace")
    return ""
