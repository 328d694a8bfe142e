"""The routes that make a job. A 202 means that the files and the job are durable."""

import hashlib
import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, ValidationError

from service.api.access import Owner, OwnJob, Shared
from service.api.form import FILE_PARTS, chunks, receive_form
from service.api.problems import Refusal
from service.backend import OUTAGES
from service.db.jobs import Row, Submission
from service.schemas import Job
from service.store import upload_key
from service.worker.pool import wake
from tosaq.options import Options, parse_options

router = APIRouter(tags=["jobs"])

_OPTIONS_BYTES = 1 << 20
_FILE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "required": ["model"],
    "additionalProperties": False,
    "properties": dict.fromkeys(FILE_PARTS, _FILE)
    | {"options": {"type": "string", "description": "JSON; see /options.", "default": "{}"}},
}
_RERUN = {
    "type": "object",
    "additionalProperties": False,
    "properties": {"options": {"$ref": "#/components/schemas/Options"}},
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
        response: Response,
        idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
    ) -> None:
        self._backend, self._owner, self._response = backend, owner, response
        self._key = _digest([owner, idempotency_key]) if idempotency_key else None
        self._first = backend.jobs.by_idempotency_key(self._key) if self._key else None
        if self._first is None:
            backend.jobs.require_room()

    def accept(
        self,
        options: Options,
        uploads: dict[str, str],
        store_files: Callable[[str], None],
        identify_files: Callable[[], object],
    ) -> Job:
        digest = _digest([options.model_dump(), identify_files()]) if self._key else None
        given = options.model_dump(mode="json", exclude_unset=True)
        submission = Submission(uuid.uuid4().hex, self._owner, given, uploads, self._key, digest)
        job = self._first or self._queue(submission, store_files)
        if job.request_digest != digest:
            detail = f"This Idempotency-Key made job {job.id} from another request. Use a new key."
            raise Refusal(422, "idempotency_key_reused", detail)
        self._response.headers["Location"] = f"/jobs/{job.id}"
        return Job.of(job)

    def _queue(self, submission: Submission, store_files: Callable[[str], None]) -> Row:
        backend, job = self._backend, None
        try:
            store_files(submission.id)
            job = backend.jobs.add(submission)
            wake()
            return job
        finally:
            # A commit may have gone through although its answer was lost, so look first.
            with suppress(*OUTAGES):
                if not (job and job.id == submission.id) and not backend.jobs.get(submission.id):
                    backend.store.remove(submission.id)


Intake = Annotated[_Intake, Depends()]


def _body(media_type: str, schema: dict[str, Any], required: bool) -> dict[str, Any]:
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema}}}}


@router.post("/quantize", status_code=202, openapi_extra=_body("multipart/form-data", _FORM, True))
async def quantize(request: Request, backend: Shared, intake: Intake) -> Job:
    """Queues a job for a `.tflite`, or for a SavedModel as zip, tar or tar.gz."""
    with backend.scratch.folder() as name:
        folder = Path(name)
        uploads = await receive_form(request, folder, backend.settings.max_upload_bytes)
        text = None if uploads.pop("options", None) is None else _read(folder / "options")
        options = parse_options(text)

        def move_files(job_id: str) -> None:
            backend.store.move_in({upload_key(job_id, part): folder / part for part in uploads})

        def hash_files() -> dict[str, str]:
            return {part: _file_digest(folder / part) for part in uploads}

        return await run_in_threadpool(intake.accept, options, uploads, move_files, hash_files)


@router.post(
    "/jobs/{job_id}/rerun", status_code=202, openapi_extra=_body("application/json", _RERUN, False)
)
async def rerun(request: Request, backend: Shared, job: OwnJob, intake: Intake) -> Job:
    """Queues a new job on this job's files. `options` replaces all of the old options."""
    body = [chunk async for chunk in chunks(request, _OPTIONS_BYTES, "Send fewer options.")]
    try:
        asked = _Rerun.model_validate_json(b"".join(body) or b"{}")
    except ValidationError as error:
        detail = f'Send JSON of the form {{"options": {{...}}}}. {error.errors()[0]["msg"]}.'
        raise Refusal(422, "invalid_request", detail) from None
    options = parse_options(asked.options if asked.model_fields_set else job.options)

    def copy_files(job_id: str) -> None:
        for part in job.uploads:
            backend.store.copy(upload_key(job.id, part), upload_key(job_id, part))

    return await run_in_threadpool(intake.accept, options, job.uploads, copy_files, lambda: job.id)


def _read(options: Path) -> str:
    if options.stat().st_size > _OPTIONS_BYTES:
        raise Refusal(422, "invalid_options", "The options are longer than 1 MiB. Send fewer.")
    return options.read_text("utf-8-sig", errors="replace")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
