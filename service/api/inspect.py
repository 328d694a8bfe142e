"""The routes that look at files without making a job. A worker reads them while we wait."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, Request
from fastapi.concurrency import run_in_threadpool

from service.api.access import OwnJob, Shared, identify
from service.api.form import Form, form_schema, receive_form
from service.api.problems import RETRY_LATER, Refusal, require_workers
from service.backend import OUTAGES, Backend
from service.db.inspections import SURVEYED
from service.schemas import options_of
from service.store import upload_key
from tosaq import TosaqError
from tosaq.options import Options, check_goal

router = APIRouter(tags=["jobs"], dependencies=[Depends(identify)])

_PARTS = ("model", "options")
_SURVEYED_PARTS = ("project", "calibration", "evaluation")
_MOST_AT_ONCE = 16  # a worker takes a second or so for each, and a person waits for the answer
_POLL_SECONDS = 0.05


@router.post("/inspect", openapi_extra={"requestBody": form_schema(_PARTS, ["model"])})
async def inspect(request: Request, backend: Shared) -> dict[str, Any]:
    """A model's inputs, outputs and ops, whether it needs calibration, and what blocks it."""
    async with _receiving(request, backend, _PARTS) as (id, form):
        model = {upload_key(id, "model"): form.require_model()}
        options = _stated(form.options())
        await run_in_threadpool(backend.store.move_in, model, durable=False)
        return await _findings(request, backend, id, options)


@router.post("/jobs/{job_id}/inspect", openapi_extra={"requestBody": form_schema(["options"], [])})
async def inspect_again(request: Request, backend: Shared, job: OwnJob) -> dict[str, Any]:
    """The same for the model of a job, with these options in place of the job's."""
    async with _receiving(request, backend, ["options"]) as (id, form):
        options = _stated(form.options(options_of(job)))
        keys = upload_key(job.id, "model"), upload_key(id, "model")
        try:
            await run_in_threadpool(backend.store.copy, *keys)
        except FileNotFoundError:
            detail = "The job's model is no longer in the store. Send that file again."
            raise Refusal(410, "file_gone", detail) from None
        return await _findings(request, backend, id, options)


@router.post("/survey", openapi_extra={"requestBody": form_schema(_SURVEYED_PARTS, [])})
async def survey(request: Request, backend: Shared) -> dict[str, Any]:
    """Which paths of a packed `project` are the model and the samples, or what samples hold."""
    async with _receiving(request, backend, _SURVEYED_PARTS) as (id, form):
        if len(form.names) != 1:
            detail = f"Send exactly one of the parts {', '.join(_SURVEYED_PARTS)}."
            raise Refusal(422, "invalid_request", detail)
        (part,) = form.names
        upload = {upload_key(id, part): form.folder / part}
        await run_in_threadpool(backend.store.move_in, upload, durable=False)
        return await _findings(request, backend, id, {SURVEYED: part})


@asynccontextmanager
async def _receiving(
    request: Request, backend: Backend, parts: Sequence[str]
) -> AsyncIterator[tuple[str, Form]]:
    """The id of a new inspection, and the request's form. Nothing of either is kept."""
    await run_in_threadpool(_require_room, backend)
    id, limit = uuid.uuid4().hex, backend.settings.max_upload_bytes
    try:
        with backend.scratch.folder() as name:
            yield id, await receive_form(request, Path(name), limit, parts)
    finally:
        with suppress(*OUTAGES):  # the workers' upkeep removes what is left
            await run_in_threadpool(backend.remove_inspection, id)


def _stated(options: Options) -> dict[str, Any]:
    check_goal(options)
    return options.model_dump(mode="json", exclude_unset=True)


def _require_room(backend: Backend) -> None:
    require_workers(backend)
    if backend.inspections.count() >= _MOST_AT_ONCE:
        detail = f"{_MOST_AT_ONCE} models are being inspected already. Send this one again later."
        raise Refusal(429, "queue_full", detail, RETRY_LATER)


async def _findings(
    request: Request, backend: Backend, id: str, options: dict[str, Any]
) -> dict[str, Any]:
    patience = 2 * backend.settings.max_inspect_seconds  # as long to wait for a worker as to run
    await run_in_threadpool(_require_room, backend)
    await run_in_threadpool(backend.inspections.add, id, options, patience)
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and not await request.is_disconnected():
        await asyncio.sleep(_POLL_SECONDS)
        match (row := await run_in_threadpool(backend.inspections.get, id)) and row.outcome:
            case {"failure": {"code": "storage_failed", "detail": detail}}:
                raise Refusal(503, "store_unavailable", detail, RETRY_LATER)
            case {"failure": failure}:
                raise TosaqError(**failure)
            case {"found": dict(found)}:
                return found
    raise Refusal(503, "no_workers", "No worker answered in time. Try again later.", RETRY_LATER)
