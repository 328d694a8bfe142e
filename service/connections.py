"""Bounds the open connections, so that clients can never take the files that jobs need."""

import asyncio
import resource
import socket
import sys
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service import logs
from service.api.problems import MEDIA_TYPE, Refusal

# asyncio accepts this many before we may look at one, and four such batches can be under way.
ACCEPTED_AT_ONCE = 8
_BACKLOG = 1024
_WANTED_FILES = 8192
# Up to 80 database connections of two files each, the store's, the workers' pipes, those batches.
_RESERVED_FILES = 384
_FILES_A_CONNECTION = 2  # its socket, and an upload or a download

_BUSY = Refusal(503, "too_many_connections", "The service has no connection free. Try again later.")


class Listener(socket.socket):
    def __init__(self, listening: socket.socket, idle_seconds: float) -> None:
        super().__init__(fileno=listening.detach())
        self.listen()
        # Connections inherit both. The second drops a client that has stopped reading.
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "linux":
            self.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(idle_seconds * 1000))

    def listen(self, _: int = 0, /) -> None:
        """asyncio would cut the kernel's queue, which costs us no files, to ACCEPTED_AT_ONCE."""
        super().listen(_BACKLOG)


def bounded_protocol() -> type[asyncio.Protocol]:
    """uvicorn's protocol, with as many connections as the limit on open files leaves room for."""
    most = max(16, (_raise_file_limit() - _RESERVED_FILES) // _FILES_A_CONNECTION)

    class Bounded(HttpToolsProtocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            if len(admitted) >= most and not make_room():
                transport.write(_busy_answer())
                transport.close()
                return
            admitted.add(self)
            self._await_request()

        def on_headers_complete(self) -> None:
            self._stop_waiting()
            super().on_headers_complete()

        def on_response_complete(self) -> None:
            if self in admitted and not self.pipeline:
                self._await_request()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._leave()
            super().connection_lost(exc)

        def _await_request(self) -> None:
            """uvicorn's own timer starts only after an answer, and any one byte stops it."""
            self._stop_waiting()
            silent[self] = self.loop.call_later(self.timeout_keep_alive, self.transport.close)

        def _stop_waiting(self) -> None:
            if timer := silent.pop(self, None):
                timer.cancel()

        def _leave(self) -> None:
            self._stop_waiting()
            admitted.discard(self)

    admitted: set[Bounded] = set()
    silent: dict[Bounded, asyncio.TimerHandle] = {}  # those with no request, the longest first

    def make_room() -> bool:
        """Anyone can open a silent connection, so those must not keep real clients out."""
        logs.warning("connections are at their bound", most=most)
        for oldest in silent:
            if not oldest.transport.get_write_buffer_size():
                oldest._leave()
                oldest.transport.abort()
                return True
        return False

    return Bounded


def _raise_file_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(_WANTED_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return max(soft, wanted)


def _busy_answer() -> bytes:
    body = _BUSY.problem.model_dump_json()
    return (
        f"HTTP/1.1 503 Service Unavailable\r\nContent-Type: {MEDIA_TYPE}\r\nRetry-After: 5\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}"
    ).encode()
