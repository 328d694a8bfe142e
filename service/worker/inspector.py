"""Answers inspections and surveys, one at a time, beside the jobs so as never to wait for one."""

import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from service import logs
from service.backend import OUTAGES, Backend
from service.db.inspections import SURVEYED
from service.db.jobs import Row
from service.schemas import Failure
from service.store import upload_key
from service.worker import child
from service.worker.supervision import Supervisor, last_output, worker_fault


class Inspector:
    def __init__(self, backend: Backend, must_stop: threading.Event) -> None:
        self._backend, self._must_stop = backend, must_stop

    def inspect_waiting(self) -> None:
        while not self._must_stop.is_set() and (asked := self._backend.inspections.take()):
            try:
                with self._backend.scratch.folder() as folder:
                    outcome = self._inspect(asked, Path(folder))
            except Exception as error:
                outcome = {"failure": worker_fault(error, asked.id).model_dump()}
            if not self._is_unwanted(asked):
                self._backend.inspections.answer(asked.id, outcome)

    def _inspect(self, asked: Row, folder: Path) -> dict[str, Any]:
        settings = self._backend.settings
        part = asked.options.get(SURVEYED, "model")
        upload = self._backend.store.local_path(upload_key(asked.id, part), folder)
        kind = child.Survey if SURVEYED in asked.options else child.Inspect
        task = kind(folder, {part: upload}, asked.options, settings.limits())
        too_slow = (
            f"Reading the model took more than {settings.max_inspect_seconds:g} s. Send it as a"
            " job, which has longer, or raise TOSAQ_MAX_INSPECT_SECONDS."
        )
        supervisor = Supervisor(
            settings.max_inspect_seconds,
            too_slow,
            settings.max_job_memory_bytes,
            lambda: self._is_unwanted(asked),
        )
        said: dict[str, Any] = {}

        def follow(process: Connection) -> None:
            while "end" not in said and (message := child.receive(process)):
                said.update([message])

        failure = supervisor.run(task, follow) or (said.get("end") and Failure(**said["end"]))
        if not failure and "found" in said:
            return {"found": said["found"]}
        detail = "The process that read the model died: a fault of tosaq, which its log shows."
        failure = failure or Failure(code="crashed", detail=detail)
        if failure.code in ("crashed", "internal") and not self._is_unwanted(asked):
            output = last_output(folder)
            logs.warning("inspection faulted", exit_code=supervisor.exit_code, output=output)
        return {"failure": failure.model_dump()}

    def _is_unwanted(self, asked: Row) -> bool:
        with suppress(*OUTAGES):
            return self._must_stop.is_set() or not self._backend.inspections.get(asked.id)
        return False
