"""The routes that make a job. A 202 means that the files and the job are durable."""

import hashlib
import json
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, ValidationError

from service.api.access import Owner, OwnJob, Shared, find_job
from service.api.form import (
    FILE_PARTS,
    OPTIONS_BYTES,
    Form,
    boundary_of,
    chunks,
    form_schema,
    receive_form,
)
from service.api.problems import Refusal
from service.backend import OUTAGES
from service.db.jobs import Row, Submission
from service.schemas import Job, options_of
from service.store import upload_key
from service.worker.pool import wake
from tosaq.options import Options, check_goal, parse_options

router = APIRouter(tags=["jobs"])

_PARTS = (*FILE_PARTS, "options")
_RERUN_PARTS = (*_PARTS, "without")
_RERUN_BODY = form_schema(_RERUN_PARTS, [])
_RERUN_BODY["content"]["application/json"] = {
    "schema": {
        "type": "object",
        "additionalProperties": False,
        "properties": {"options": {"$ref": "#/components/schemas/Options"}},
    }
}


class _Rerun(BaseModel):
    model_config = ConfigDict(extra="forbid")
    options: dict[str, Any] = {}


class _Intake:
    """One request for a new job. FastAPI makes it before any of the body is read."""

    def __init__(
        self,
        backend: Shared,
        owner: Owner,
        request: Request,
        response: Response,
        idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
    ) -> None:
        self._backend, self._owner, self._response = backend, owner, response
        # Only this process knows who can reach it. Other APIs may share its workers.
        self._runs_tensorflow = backend.settings.run_tensorflow
        if self._runs_tensorflow is None and request.app.state.is_private:
            self._runs_tensorflow = True
        self._key = _digest([owner, idempotency_key]) if idempotency_key else None
        self._first = backend.jobs.by_idempotency_key(self._key) if self._key else None
        if self._first is None:
            backend.jobs.require_room()

    def accept(self, options: Options, form: Form, parent: Row | None = None) -> Job:
        """A rerun keeps those files of its `parent` that the form neither replaces nor drops."""
        check_goal(options)
        dropped = form.without()
        inherited = parent.uploads if parent else {}
        files: object = form.digests() if self._key else None
        if parent:
            files = [parent.id, files, dropped] if files or dropped else parent.id
        submission = Submission(
            id=uuid.uuid4().hex,
            owner=self._owner,
            options=options.model_dump(mode="json", exclude_unset=True)
            | {"scheme": options.scheme},
            uploads={k: v for k, v in inherited.items() if k not in dropped} | form.uploads,
            idempotency_key=self._key,
            request_digest=_digest([options.model_dump(), files]) if self._key else None,
            parent_id=parent.id if parent else None,
            runs_tensorflow=self._runs_tensorflow,
        )
        job = self._first or self._queue(submission, form)
        if job.id != submission.id and not self._is_repeat(job, options, files):
            detail = f"This Idempotency-Key made job {job.id} from another request. Use a new key."
            raise Refusal(422, "idempotency_key_reused", detail)
        self._response.headers["Location"] = f"/jobs/{job.id}"
        return Job.of(job)

    def _is_repeat(self, first: Row, options: Options, files: object) -> bool:
        """The first request's digest may be that of a release with fewer options."""
        digest = _digest([self._backend.jobs.options_as_accepted(first.id), files])
        return parse_options(first.options) == options and digest == first.request_digest

    def _queue(self, submission: Submission, form: Form) -> Row:
        backend, job = self._backend, None
        try:
            if submission.parent_id:
                kept = submission.uploads.keys() - form.uploads
                self._copy_files(submission.parent_id, submission.id, kept)
            backend.store.move_in(
                {upload_key(submission.id, part): form.folder / part for part in form.uploads}
            )
            job = backend.jobs.add(submission)
            wake()
            return job
        finally:
            # A commit may have gone through although its answer was lost, so look first.
            with suppress(*OUTAGES):
                if not (job and job.id == submission.id) and not backend.jobs.get(submission.id):
                    backend.store.remove(submission.id)

    def _copy_files(self, parent_id: str, job_id: str, parts: set[str]) -> None:
        for part in sorted(parts):
            try:
                self._backend.store.copy(upload_key(parent_id, part), upload_key(job_id, part))
            except FileNotFoundError:
                find_job(parent_id, self._backend, self._owner)  # a 404 if it was just removed
                detail = f"The job's {part} is no longer in the store. Send that file again."
                raise Refusal(410, "file_gone", detail) from None


Intake = Annotated[_Intake, Depends()]


@router.post(
    "/quantize", status_code=202, openapi_extra={"requestBody": form_schema(_PARTS, ["model"])}
)
async def quantize(request: Request, backend: Shared, intake: Intake) -> Job:
    """Queues a job for a model file, or for a model's folder as zip, tar or tar.gz."""
    with backend.scratch.folder() as name:
        form = await receive_form(request, Path(name), backend.settings.max_upload_bytes, _PARTS)
        form.require_model()
        return await run_in_threadpool(intake.accept, form.options(), form)


@router.post("/jobs/{job_id}/rerun", status_code=202, openapi_extra={"requestBody": _RERUN_BODY})
async def rerun(request: Request, backend: Shared, job: OwnJob, intake: Intake) -> Job:
    """Queues a new job like this one. Each file that is sent, and `options`, replaces the old."""
    with backend.scratch.folder() as name:
        if boundary_of(request) is None:
            form, options = Form(Path(name), {}), await _options_in_json(request, job)
        else:
            limit = backend.settings.max_upload_bytes
            form = await receive_form(request, Path(name), limit, _RERUN_PARTS)
            options = form.options(options_of(job))
        return await run_in_threadpool(intake.accept, options, form, job)


async def _options_in_json(request: Request, parent: Row) -> Options:
    body = [chunk async for chunk in chunks(request, OPTIONS_BYTES, "Send fewer options.")]
    try:
        asked = _Rerun.model_validate_json(b"".join(body) or b"{}")
    except ValidationError as error:
        detail = f'Send JSON of the form {{"options": {{...}}}}. {error.errors()[0]["msg"]}.'
        raise Refusal(422, "invalid_request", detail) from None
    return parse_options(asked.options if asked.model_fields_set else options_of(parent))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
