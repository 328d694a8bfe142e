"""The route that tells what a model needs. A worker parses the model while the request waits."""

import asyncio
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, Request
from fastapi.concurrency import run_in_threadpool

from service.api.access import Shared, identify
from service.api.form import form_schema, receive_form
from service.api.problems import RETRY_LATER, Refusal, require_workers
from service.backend import OUTAGES, Backend
from service.store import upload_key
from tosaq import TosaqError

router = APIRouter(tags=["jobs"], dependencies=[Depends(identify)])

_PARTS = ("model", "options")
_MOST_AT_ONCE = 16  # a worker takes a second or so for each, and a person waits for the answer
_POLL_SECONDS = 0.05


@router.post("/inspect", openapi_extra={"requestBody": form_schema(_PARTS, ["model"])})
async def inspect(request: Request, backend: Shared) -> dict[str, Any]:
    """A model's inputs, outputs and ops, whether it needs calibration, and what blocks it."""
    await run_in_threadpool(_require_room, backend)
    id, settings = uuid.uuid4().hex, backend.settings
    patience = 2 * settings.max_inspect_seconds  # as long to wait for a worker as to run
    try:
        with backend.scratch.folder() as name:
            form = await receive_form(request, Path(name), settings.max_upload_bytes, _PARTS)
            model = {upload_key(id, "model"): form.require_model()}
            options = form.options().model_dump(mode="json", exclude_unset=True)
            await run_in_threadpool(backend.store.move_in, model, durable=False)
        await run_in_threadpool(_require_room, backend)
        await run_in_threadpool(backend.inspections.add, id, options, patience)
        return await _findings(request, backend, id, time.monotonic() + patience)
    finally:
        with suppress(*OUTAGES):  # the workers' upkeep removes what is left
            await run_in_threadpool(backend.remove_inspection, id)


def _require_room(backend: Backend) -> None:
    require_workers(backend)
    if backend.inspections.count() >= _MOST_AT_ONCE:
        detail = f"{_MOST_AT_ONCE} models are being inspected already. Send this one again later."
        raise Refusal(429, "queue_full", detail, RETRY_LATER)


async def _findings(request: Request, backend: Backend, id: str, deadline: float) -> dict[str, Any]:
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
