"""Runs a job on a server: uploads, follows its events across dropped connections, downloads."""

import hashlib
import json
import os
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import httpx

from service.cli.progress import JobDisplay
from tosaq import Options, Result, TosaqError
from tosaq.data.archives import walk
from tosaq.data.columns import some_of

_PATIENCE_SECONDS = 120  # without a connection, before a job that is under way is left to itself
_TIMEOUT = httpx.Timeout(300, connect=10)
_STREAM_TIMEOUT = httpx.Timeout(45, connect=5)  # the server sends a comment every 15 s


def run_remotely(
    url: str, uploads: dict[str, Path], options: Options, display: JobDisplay
) -> Result:
    url = (url if "://" in url else f"http://{url}").rstrip("/")
    key = os.environ.get("TOSAQ_API_KEY", "").strip()
    headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
    try:
        with httpx.Client(base_url=url, headers=headers, timeout=_TIMEOUT) as http:
            display.stage("uploading")
            job_id = _submit(http, uploads, options, display)
            job = _follow(http, f"/jobs/{job_id}", display)
            if job["status"] != "succeeded":
                error = job["error"] or {"code": "canceled", "detail": "The job was canceled."}
                raise TosaqError(error["code"], error["detail"], error.get("suggestion"))
            display.stage("downloading")
            return _download(http, job)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        detail = f"No answer from {url} ({error}). Check the address, and that tosaq serves there."
        raise TosaqError("server_unreachable", detail) from None


def _submit(
    http: httpx.Client, uploads: dict[str, Path], options: Options, display: JobDisplay
) -> str:
    with ExitStack() as stack:
        files = {
            part: (path.resolve().name, stack.enter_context(_content_of(path, display)))
            for part, path in uploads.items()
        }
        fields = {"options": options.model_dump_json(exclude_unset=True)}
        answer = _checked(http.post("/quantize", files=files, data=fields), 202)
    return str(answer.json()["id"])


def _content_of(path: Path, display: JobDisplay) -> IO[bytes]:
    if not path.is_dir():
        return path.open("rb")
    files, passed_over = walk(path)
    if passed_over:
        names = some_of([str(each) for each in passed_over])
        display.note(f"Left out, as they lead to no new file: {names}.")
    packed = tempfile.TemporaryFile()  # noqa: SIM115
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for file in files:
            archive.add(file, file.relative_to(path))
    packed.seek(0)
    return packed


def _follow(http: httpx.Client, job_url: str, display: JobDisplay) -> Any:
    """The job as it ended. Ctrl-C cancels it."""
    last_id, deadline = "0", None
    try:
        display.note(f"Job {str(http.base_url).rstrip('/')}/#{job_url}")
        while True:
            with suppress(httpx.TransportError):
                for event_id, name, data in _events(http, job_url, last_id):
                    if name == "status" and data["status"] not in ("queued", "running"):
                        return data
                    if display.diffs and data.get("truncated"):
                        whole = http.get(f"{job_url}/passes/{data['index']}/diff")
                        data["diff"] = whole.text if whole.is_success else data["diff"]
                    display.show(name, data)
                    last_id, deadline = event_id, None
            if deadline is None:
                display.note("The connection dropped. Resuming.")
                deadline = time.monotonic() + _PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise httpx.ConnectError(f"the job may still be running, at {job_url}")
            time.sleep(0.5)
    except KeyboardInterrupt:
        _checked(http.post(f"{job_url}/cancel", timeout=5))
        display.note("Canceled the job.")
        raise


def _events(http: httpx.Client, job_url: str, last_id: str) -> Iterator[tuple[str, str, Any]]:
    headers = {"Last-Event-ID": last_id}
    with http.stream(
        "GET", f"{job_url}/events", headers=headers, timeout=_STREAM_TIMEOUT
    ) as answer:
        if answer.is_server_error:  # a restart behind a proxy, or an outage
            return
        pending = b""
        # Not iter_lines(), which also splits at characters that JSON text may hold.
        for chunk in _checked(answer).iter_bytes():
            *blocks, pending = (pending + chunk).split(b"\n\n")
            for block in blocks:
                fields = dict(row.partition(": ")[::2] for row in block.decode().split("\n"))
                if "data" in fields:
                    yield fields["id"], fields["event"], json.loads(fields["data"])


def _download(http: httpx.Client, job: Any) -> Result:
    artifacts = {}
    for artifact in job["artifacts"]:
        name = Path(artifact["name"]).name
        artifacts[name] = _checked(http.get(f"/jobs/{job['id']}/artifacts/{name}")).content
        if hashlib.sha256(artifacts[name]).hexdigest() != artifact["sha256"]:
            raise TosaqError("damaged_download", f"{name} came damaged. Fetch it again.")
    return Result(artifacts, json.loads(artifacts["report.json"]))


def _checked(answer: httpx.Response, status: int = 200) -> httpx.Response:
    if answer.status_code == status:
        return answer
    if answer.status_code == httpx.codes.UNAUTHORIZED:
        raise TosaqError("unauthorized", "Set TOSAQ_API_KEY to one of the server's keys.")
    if answer.headers.get("content-type") == "application/problem+json":
        problem = json.loads(answer.read())
        raise TosaqError(problem["code"], problem["detail"], problem.get("suggestion"))
    detail = f"{answer.url} answered {answer.status_code} {answer.reason_phrase}, unlike tosaq."
    raise TosaqError("server_unreachable", f"{detail} Check the address, and any proxy.")
