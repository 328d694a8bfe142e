"""The routes that read, stop and remove jobs."""

import json
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from service.api.access import Owner, OwnJob, Shared, find_job
from service.api.problems import Refusal
from service.backend import Backend
from service.db.jobs import Row
from service.schemas import ACTIVE, JOB_ID, Job, JobPage
from service.store import output_key

router = APIRouter(prefix="/jobs", tags=["jobs"])

_CURSOR = rf"^[0-9]{{1,12}}\.[0-9]{{1,20}}-{JOB_ID}$"
_TEXT, _BYTES, _EVENTS = "text/plain", "application/octet-stream", "text/event-stream"
_MEDIA_TYPES = {"json": "application/json", "mlir": _TEXT, "zip": "application/zip"}


def _streams(*media_types: str) -> dict[str, Any]:
    content: dict[str, Any] = {media_type: {} for media_type in media_types}
    return {"response_class": StreamingResponse, "responses": {200: {"content": content}}}


@router.get("")
def list_jobs(
    backend: Shared,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    cursor: Annotated[str | None, Query(pattern=_CURSOR)] = None,
) -> JobPage:
    """The caller's jobs, newest first."""
    moment, _, job_id = (cursor or "").partition("-")
    rows = backend.jobs.page(owner, (float(moment), job_id) if cursor else None, limit + 1)
    following = f"{rows[-2].created_at!r}-{rows[-2].id}" if len(rows) > limit else None
    return JobPage(jobs=[Job.of(row) for row in rows[:limit]], next=following)


@router.get("/{job_id}")
async def get_job(job: OwnJob) -> Job:
    return Job.of(job)


@router.post("/{job_id}/cancel")
def cancel(backend: Shared, job: OwnJob) -> Job:
    """Stops a queued or running job. One that is over stays as it is."""
    backend.jobs.cancel(job.id)
    return Job.of(find_job(job.id, backend, job.owner))


@router.delete("/{job_id}", status_code=204)
def delete(backend: Shared, job: OwnJob) -> None:
    """Stops the job, and removes it with its files."""
    backend.remove(job.id)


@router.get(
    "/{job_id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {_EVENTS: {}}}, 204: {"description": "No event is left."}},
)
async def events(
    request: Request, job: OwnJob, last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0
) -> Response:
    """Replays the job's events, follows them live, and closes after the last."""
    if job.status not in ACTIVE and last_event_id >= job.last_event:
        return Response(status_code=204)  # the only answer that stops an EventSource quietly
    headers = {"X-Accel-Buffering": "no"}  # or nginx holds events back
    stream = request.app.state.streams.follow(job.id, last_event_id)
    return StreamingResponse(stream, headers=headers, media_type=_EVENTS)


@router.get("/{job_id}/passes")
def passes(backend: Shared, job: OwnJob) -> list[dict[str, Any]]:
    """The data of the `pass` events so far, of the last attempt."""
    return [json.loads(record) for record in backend.jobs.passes(job)]


@router.get("/{job_id}/passes/{index}/diff", **_streams(_TEXT))
def pass_diff(backend: Shared, job: OwnJob, index: int) -> Response:
    """The whole unified diff of one pass."""
    return _pass_file(backend, job, index, "diff")


@router.get("/{job_id}/passes/{index}/ir", **_streams(_TEXT))
def pass_ir(backend: Shared, job: OwnJob, index: int) -> Response:
    """The graph after one pass."""
    return _pass_file(backend, job, index, "ir")


@router.get("/{job_id}/artifacts/{name}", **_streams(_BYTES, *_MEDIA_TYPES.values()))
def artifact(backend: Shared, job: OwnJob, name: str) -> Response:
    names = [artifact["name"] for artifact in job.artifacts]
    if name not in names:
        detail = (
            f"The job ({job.status}) has no such artifact. It has: {', '.join(names) or 'none'}."
        )
        raise Refusal(404, "artifact_not_found", detail)
    try:
        response = _download(backend, job, name, _MEDIA_TYPES.get(name.rpartition(".")[2], _BYTES))
    except FileNotFoundError:
        find_job(job.id, backend, job.owner)  # a 404 if it was just removed
        detail = f"{name} is no longer in the store. Rerun the job to make it again."
        raise Refusal(410, "file_gone", detail) from None
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response


def _pass_file(backend: Backend, job: Row, index: int, kind: str) -> Response:
    with suppress(FileNotFoundError):
        if 0 <= index < 2**31:
            return _download(backend, job, f"{index}.{kind}", _TEXT)
    raise Refusal(404, "pass_not_found", f"There is no such pass. See /jobs/{job.id}/passes.")


def _download(backend: Backend, job: Row, name: str, media_type: str) -> Response:
    size, content = backend.store.read(output_key(job.id, job.attempt, name))
    return StreamingResponse(content, headers={"Content-Length": str(size)}, media_type=media_type)
