"""Who may ask, and which jobs are theirs."""

import hashlib
import hmac
import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from service.api.problems import Refusal
from service.backend import Backend
from service.db.jobs import Row
from service.schemas import JOB_ID


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


Shared = Annotated[Backend, Depends(_backend)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def identify(request: Request, backend: Shared, bearer: Bearer) -> str:
    """The digest of the caller's key, or "" where the service has no keys."""
    settings = backend.settings
    if not settings.api_keys:
        _require_own_site(request, settings.allowed_hosts)
        return ""
    offered = _digest(bearer.credentials if bearer else "")
    if not sum(hmac.compare_digest(offered, _digest(key)) for key in settings.api_keys):
        detail = "Send one of the service's keys, as the header 'Authorization: Bearer KEY'."
        raise Refusal(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})
    return offered


Owner = Annotated[str, Depends(identify)]


def find_job(job_id: str, backend: Shared, owner: Owner) -> Row:
    job = backend.jobs.get(job_id) if re.fullmatch(JOB_ID, job_id) else None
    if job is None or job.owner != owner:
        detail = "There is no such job. It may have been removed, or belong to another key."
        raise Refusal(404, "job_not_found", detail)
    return job


OwnJob = Annotated[Row, Depends(find_job)]


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _require_own_site(request: Request, allowed_hosts: list[str]) -> None:
    """Without keys, only this keeps the pages in a user's browser away from the jobs."""
    host = request.headers.get("host", "")
    if not _is_ours(host, allowed_hosts):
        detail = f"{host!r} is not a name of this service. Add it to TOSAQ_ALLOWED_HOSTS."
        raise Refusal(403, "forbidden_host", detail)
    if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        detail = "A page from another origin may not use this service. Use the service's own page."
        raise Refusal(403, "forbidden_origin", detail)


def _is_ours(host: str, allowed_hosts: list[str]) -> bool:
    """A stranger can point a name of their own at us (DNS rebinding), but not an address."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", *map(str.lower, allowed_hosts)) or bool(ip_address(name))
    return False
