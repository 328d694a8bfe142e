"""Takes jobs from the queue, as many at once as there are workers."""

import os
import signal
import threading
from contextlib import suppress
from ctypes import c_int
from multiprocessing import forkserver, resource_tracker, util

from dbos import DBOS, DBOSPortableJSONSerializer, error

from service import isolation, logs
from service.backend import OUTAGES, Backend
from service.db.jobs import APPLICATION, QUEUE, QUEUE_VERSION, WORKFLOW
from service.worker.attempt import Attempt
from service.worker.child import DRAIN_SIGNALS, try_isolation
from service.worker.patience import patiently
from service.worker.supervision import FORKSERVER
from service.worker.upkeep import Upkeep

# Each child runs the imports of the main script again, so the command line is among these.
PRELOADED = ["tosaq.preload", "tosaq.inspection", "service.worker.child", "service.cli"]
_POLL_SECONDS = 0.25
_HAND_BACK_SECONDS = 3


class _LeavePending(BaseException):
    """Ends a workflow without an outcome, so that the next worker to look takes it over."""


def wake() -> None:
    """Spares a new job the wait for the next poll, if this process has workers."""
    with suppress(error.DBOSException):
        DBOS.wake_queue(QUEUE)


class Pool:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._upkeep = Upkeep(backend)
        self._running = FORKSERVER.RawValue(c_int, 0)
        self._changed = threading.Condition()
        self._must_stop = threading.Event()

    def start(self) -> None:
        backend = self._backend
        _start_forkserver()
        DBOS(
            config={
                "name": APPLICATION,
                "system_database_engine": backend.engine,
                "application_version": QUEUE_VERSION,
                "executor_id": backend.scratch.process_id,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "log_level": "WARNING",
            }
        )

        # The job's row counts the crashes, since DBOS would count a plain restart too.
        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None)
        def run_job(job_id: str) -> None:
            self._run(job_id)

        backend.heartbeats.beat(backend.scratch.process_id)
        backend.jobs.open_queue(backend.settings.workers, _POLL_SECONDS)
        DBOS.launch()
        self._upkeep.start()
        logs.info("workers ready", worker_id=backend.scratch.process_id)

    def drain(self) -> None:
        """Takes no more jobs, lets the running ones finish for a while, and hands back the rest."""
        self._upkeep.draining.set()
        DBOS.destroy()
        with self._changed:
            self._changed.wait_for(self._is_idle, self._backend.settings.drain_seconds)
            self._must_stop.set()
            if not self._changed.wait_for(self._is_idle, _HAND_BACK_SECONDS):
                logs.warning("stopped without handing jobs back; they will be taken over")
                os._exit(1)  # their threads wait for the database, and would keep us alive
        self._upkeep.stop()
        with suppress(*OUTAGES):
            self._backend.heartbeats.forget(self._backend.scratch.process_id)

    def _is_idle(self) -> bool:
        return not self._running.value

    def _run(self, job_id: str) -> None:
        backend, draining = self._backend, self._upkeep.draining
        with self._changed:  # the queue's own limit is that of the worker that started last
            self._changed.wait_for(lambda: self._running.value < backend.settings.workers)
            self._running.value += 1
        try:
            job = None
            while not draining.is_set() and (job := patiently(backend.jobs.start, job_id, job)):
                Attempt(backend, job, self._running, self._must_stop).run()
        finally:
            with self._changed:
                self._running.value -= 1
                self._changed.notify_all()
        if draining.is_set():
            raise _LeavePending
        threading.Timer(0.02, wake).start()  # by then DBOS has seen that this slot is free


def _start_forkserver() -> None:
    """Returns when its imports are done."""
    _spawn_without_secrets()
    FORKSERVER.set_forkserver_preload(PRELOADED)
    resource_tracker.ensure_running()  # first, as it resets the signal mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, DRAIN_SIGNALS)
    forkserver.ensure_running()  # inherits the mask, and ends when we do
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    first = FORKSERVER.Process(target=try_isolation)
    first.start()
    first.join()
    if first.exitcode:
        logs.warning("jobs keep the network, as this system allows no seccomp filter")


def _spawn_without_secrets() -> None:
    """multiprocessing has no way to give its fork server an environment, so `env -i` does.

    Clearing os.environ in a job would be too late: /proc/self/environ and the memory keep it.
    """
    spawn = util.spawnv_passfds
    command = ["/usr/bin/env", "-i", *map("=".join, isolation.job_environment().items())]
    util.spawnv_passfds = lambda path, args, passfds: spawn(
        os.fsencode(command[0]), [*command, *args], passfds
    )
