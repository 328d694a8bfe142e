import asyncio
import threading
from types import SimpleNamespace

from service.api import streams


class QuietJobs:
    """All are running, and have nothing new."""

    def __init__(self):
        self.asked = []

    def get(self, job_id):
        return SimpleNamespace(status="running")

    def events_after(self, job_id, event_id, limit):
        return []

    def last_events(self, job_ids):
        self.asked.append(job_ids)
        return dict.fromkeys(job_ids, 1)


def test_quiet_streams_share_their_queries_stay_alive_and_end_at_closing(monkeypatch):
    monkeypatch.setattr(streams, "_KEEPALIVE_SECONDS", 0.5)
    jobs, closing = QuietJobs(), threading.Event()

    async def follow_three():
        shared = streams.Streams(jobs, closing)
        followed = [shared.follow(job_id, 1) for job_id in "abc"]
        first = await asyncio.gather(*map(anext, followed))
        closing.set()
        return first, [chunk for stream in followed async for chunk in stream]

    first, rest = asyncio.run(follow_three())
    assert [chunk[:1] for chunk in first] == [b":"] * 3
    assert rest == []
    assert {"a", "b", "c"} in jobs.asked
