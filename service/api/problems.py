"""Every refusal, as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from service import logs
from service.backend import OUTAGES, Backend
from service.db.engine import DATABASE_ERRORS
from service.db.jobs import QueueFull
from service.schemas import Problem
from tosaq import TosaqError
from tosaq.options import InvalidOptions

MEDIA_TYPE = "application/problem+json"
RETRY_LATER = {"Retry-After": "5"}

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    statuses: {
        "description": description,
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for statuses, description in (("4XX", "Refused"), ("503", "Unavailable for now"))
}


class Refusal(Exception):
    def __init__(
        self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.problem = Problem(
            title=HTTPStatus(status).phrase, status=status, code=code, detail=detail
        )
        self.headers = headers


def require_workers(backend: Backend) -> None:
    if not any(backend.heartbeats.alive().values()):
        detail = "No worker is ready. Wait for one to load, or start one with `tosaq worker`."
        raise Refusal(503, "no_workers", detail, RETRY_LATER)


def install(app: FastAPI) -> None:
    expected = (Refusal, TosaqError, QueueFull, HTTPException, RequestValidationError)
    for kind in (*expected, ClientDisconnect, *OUTAGES, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    refusal = _refusal(error)
    if isinstance(error, OUTAGES):
        logs.warning(
            refusal.problem.code, **request.path_params, cause=str(error.__cause__ or error)
        )
    return Response(
        refusal.problem.model_dump_json(), refusal.problem.status, refusal.headers, MEDIA_TYPE
    )


def _refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case TosaqError():
            refusal = Refusal(422, error.code, error.detail)
            refusal.problem.suggestion = error.suggestion
            refusal.problem.fields = error.fields if isinstance(error, InvalidOptions) else None
            return refusal
        case QueueFull():
            detail = "The queue is full (TOSAQ_MAX_QUEUED_JOBS). Send the job again later."
            return Refusal(429, "queue_full", detail, RETRY_LATER)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return Refusal(error.status_code, code, f"{error.detail}. See /docs.", error.headers)
        case RequestValidationError():
            causes = (f"{cause['loc'][-1]}: {cause['msg']}" for cause in error.errors())
            return Refusal(422, "invalid_request", "; ".join(causes))
        case ClientDisconnect():
            return Refusal(400, "invalid_request", "The request ended early. Send it again.")
    if isinstance(error, DATABASE_ERRORS):
        detail = "The database is out of reach or out of space. Try again later."
        return Refusal(503, "database_unavailable", detail, RETRY_LATER)
    if isinstance(error, OUTAGES):
        detail = "The file store is out of reach or out of space. Try again later."
        return Refusal(503, "store_unavailable", detail, RETRY_LATER)
    return Refusal(500, "internal", "A fault of tosaq, which the service's log shows in full.")
