"""What every worker does beside its jobs: the heartbeat, takeovers, inspections and retention."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from dbos import DBOS

from service import logs
from service.backend import Backend
from service.db.jobs import QUEUE
from service.worker.inspector import Inspector

_BATCH = 1000
_INSPECTION_POLL_SECONDS = 0.2


class Upkeep:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._patience = backend.settings.takeover_seconds
        self._retention = timedelta(days=backend.settings.retention_days)
        self._last_beat = self._connected_since = time.monotonic()
        self.draining, self._stopped = threading.Event(), threading.Event()

    def start(self) -> None:
        beat_seconds = min(1, self._patience / 8)
        sweep_seconds = min(60, self._retention.total_seconds() / 2)
        self._heart = _repeat(self._beat, beat_seconds, self._stopped)
        inspector = Inspector(self._backend, self._stopped)
        _repeat(inspector.inspect_waiting, _INSPECTION_POLL_SECONDS, self.draining)
        _repeat(self._take_over, beat_seconds, self.draining)
        _repeat(self._remove_old_jobs, sweep_seconds, self.draining)
        _repeat(self._remove_stray_files, sweep_seconds * 60, self.draining)

    def stop(self) -> None:
        self._stopped.set()
        self._heart.join()

    def _beat(self) -> None:
        self._backend.heartbeats.beat(self._backend.scratch.process_id)
        now = time.monotonic()
        if now - self._last_beat > self._patience / 2:
            self._connected_since = now
        self._last_beat = now

    def _take_over(self) -> None:
        heartbeats = self._backend.heartbeats
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        known = heartbeats.alive()
        # After an outage every heartbeat is old, so the others get time to come back.
        now = time.monotonic()
        if now - self._last_beat < self._patience / 2 < now - self._connected_since:
            for silent in [name for name, alive in known.items() if not alive]:
                logs.warning("worker is silent", worker_id=silent)
                heartbeats.forget(silent)
        gone = {workflow.executor_id or "" for workflow in pending} - known.keys()
        if gone and DBOS.recover_workflows(list(gone)):
            DBOS.wake_queue(QUEUE)

    def _remove_old_jobs(self) -> None:
        oldest = time.time() - self._retention.total_seconds()
        for job_id in self._backend.jobs.finished_before(oldest, _BATCH):
            self._backend.remove(job_id)
        for id in self._backend.inspections.expired():
            self._backend.remove_inspection(id)
        done = DBOS.list_workflows(
            status="SUCCESS", limit=_BATCH, load_input=False, load_output=False
        )
        if done:
            DBOS.delete_workflows([workflow.workflow_id for workflow in done])

    def _remove_stray_files(self) -> None:
        """A process killed between storing an upload and queueing its job leaves these."""
        store = self._backend.store
        oldest = datetime.now(UTC) - max(self._retention, timedelta(days=1))
        for job_id in set(store.job_ids()) - self._backend.jobs.ids():
            if not store.changed_since(job_id, oldest):
                store.remove(job_id)


def _repeat(chore: Callable[[], None], seconds: float, until: threading.Event) -> threading.Thread:
    def loop() -> None:
        while not until.is_set():
            try:
                chore()
            except Exception as error:
                if not until.is_set():
                    logs.warning("upkeep failed", chore=chore.__name__, cause=str(error))
            until.wait(seconds)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    return thread
