"""Follows jobs' events. One query a tick serves all open streams, so a quiet one costs nothing."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi.concurrency import run_in_threadpool
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from service.db.engine import DATABASE_ERRORS
from service.db.jobs import Jobs, Row
from service.schemas import ACTIVE

_EVENTS_AT_ONCE = 32
_TICK_SECONDS, _KEEPALIVE_SECONDS = 0.05, 15


class Streams:
    """They outlast a database outage, and end once `closing` is set."""

    def __init__(self, jobs: Jobs, closing: threading.Event) -> None:
        self._jobs, self._closing = jobs, closing
        self._waiting: dict[asyncio.Event, tuple[str, int]] = {}
        self._lookout: asyncio.Task[None] | None = None

    async def follow(self, job_id: str, last_id: int) -> AsyncIterator[bytes]:
        while not self._closing.is_set():
            rows, is_over = list[Row](), False
            with suppress(*DATABASE_ERRORS):
                rows, is_over = await run_in_threadpool(self._news, job_id, last_id)
            if rows:
                last_id = rows[-1].id
                yield b"".join(
                    format_sse_event(id=str(row.id), event=row.name, data_str=row.data)
                    for row in rows
                )
            if is_over:
                return
            if len(rows) < _EVENTS_AT_ONCE and not await self._has_news(job_id, last_id):
                yield KEEPALIVE_COMMENT

    def _news(self, job_id: str, last_id: int) -> tuple[list[Row], bool]:
        """The next events, and whether they are the last."""
        job = self._jobs.get(job_id)
        if job is None:
            return [], True
        rows = list(self._jobs.events_after(job_id, last_id, _EVENTS_AT_ONCE))
        return rows, job.status not in ACTIVE and len(rows) < _EVENTS_AT_ONCE

    async def _has_news(self, job_id: str, last_id: int) -> bool:
        """Waits for some, until the client should hear that the connection is alive."""
        woken = asyncio.Event()
        self._waiting[woken] = job_id, last_id
        if self._lookout is None or self._lookout.done():
            self._lookout = asyncio.create_task(self._look_out())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), _KEEPALIVE_SECONDS)
        finally:
            del self._waiting[woken]
        return woken.is_set()

    async def _look_out(self) -> None:
        while self._waiting:
            await asyncio.sleep(_TICK_SECONDS)
            waiting, latest = dict(self._waiting), {}
            with suppress(*DATABASE_ERRORS):
                if not self._closing.is_set():
                    followed = {job_id for job_id, _ in waiting.values()}
                    latest = await run_in_threadpool(self._jobs.last_events, followed)
                for woken, (job_id, last_id) in waiting.items():
                    if job_id not in latest or latest[job_id] > last_id:
                        woken.set()
