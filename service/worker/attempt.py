"""One attempt at a job: starts its process, and watches for cancel, time, memory and crash."""

import threading
from contextlib import suppress
from ctypes import c_int
from pathlib import Path

from service import logs
from service.backend import OUTAGES, Backend
from service.db.jobs import Row
from service.schemas import Failure, options_of
from service.store import upload_key
from service.worker import child
from service.worker.patience import StorePatience, patiently
from service.worker.recorder import Recorder
from service.worker.supervision import Supervisor, last_output, worker_fault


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
        except Exception as error:
            # A job that was waiting for the store when we had to stop is not to blame.
            failure = None if self._must_stop.is_set() else worker_fault(error, self._job.id)

        if failure:
            patiently(jobs.finish, self._job, failure)
        elif self._must_stop.is_set():
            patiently(jobs.hand_back, self._job)
        with suppress(*OUTAGES):
            if jobs.get(self._job.id) is None:  # removed while we were still writing
                self._backend.store.remove(self._job.id)

    def _run_in(self, folder: Path) -> Failure | None:
        job, store, settings = self._job, self._backend.store, self._backend.settings
        patience = StorePatience(settings.store_patience_seconds, self._is_unwanted)
        uploads = {
            part: patience(store.local_path, upload_key(job.id, part), folder)
            for part in job.uploads
        }
        limits = settings.limits(job.runs_tensorflow)
        task = child.Quantize(
            folder, uploads, options_of(job), limits, settings.cores, self._running_jobs
        )
        too_slow = (
            f"The job ran for more than {settings.max_job_seconds:g} s. Use fewer samples"
            " or a lower effort, or raise TOSAQ_MAX_JOB_SECONDS."
        )
        supervisor = Supervisor(
            settings.max_job_seconds, too_slow, settings.max_job_memory_bytes, self._is_unwanted
        )
        recorder = Recorder(self._backend, job, folder, patience)
        failure = supervisor.run(task, recorder.follow)

        crashed = not (recorder.ended or failure or self._is_unwanted())
        if crashed or (recorder.failure and recorder.failure.code == "internal"):
            exit_code, output = supervisor.exit_code, last_output(folder)
            logs.warning("job faulted", job_id=job.id, exit_code=exit_code, output=output)
        return failure

    def _is_unwanted(self) -> bool:
        with suppress(*OUTAGES):
            return self._must_stop.is_set() or not self._backend.jobs.still_runs(self._job)
        return False
