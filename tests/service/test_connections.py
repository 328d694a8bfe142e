"""Clients that connect and then fall silent harm no job and no other client."""

import resource
import socket
import time
from contextlib import ExitStack

import httpx
import pytest

from tests.service.harness import STEERED, HeldJob, model_digests, serving, until
from tests.service.tiny import MODEL, SAMPLES

FILES, MOST = 448, 32
UPLOAD = (
    b"POST /quantize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
    b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
)


@pytest.fixture
def connect():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 1024), limits[1]))
    with ExitStack() as sockets:

        def open_one(service, first_words=b""):
            address = "127.0.0.1", httpx.URL(service.url).port
            connection = sockets.enter_context(socket.create_connection(address, timeout=30))
            connection.sendall(first_words)
            return connection

        yield open_one
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_more_sockets_than_open_files(tmp_path, connect, undisturbed):
    program = ["sh", "-c", f'ulimit -n {FILES} && exec "$@"', "sh", *STEERED]
    with serving(tmp_path, program, workers=1) as service:
        running = HeldJob(service, tmp_path)
        running.process()
        queued = service.submit(MODEL, SAMPLES)
        for _ in range(FILES + 50):
            connect(service)
        for _ in range(50):
            assert b" 400 " in connect(service, b"\0 junk\r\n\r\n").recv(100)
        service.http = httpx.Client(base_url=service.url, timeout=30)
        running.order()
        for job_id in (running.id, queued, service.submit(MODEL, SAMPLES)):
            assert model_digests(service.wait(job_id)) == undisturbed
        assert len(service.records()) < 40

        until(lambda: not list(service.data_dir.glob("scratch/*/*")))
        for _ in range(MOST):
            connect(service, UPLOAD)
        until(lambda: len(list(service.data_dir.glob("scratch/*/*"))) == MOST)
        turned_away = connect(service).makefile("rb").read()
        assert turned_away.startswith(b"HTTP/1.1 503") and b"too_many_connections" in turned_away


def test_silence_ends_a_connection_but_not_an_event_stream(tmp_path, connect):
    with serving(tmp_path, workers=0, idle_seconds=1) as service:
        job_id = service.submit(MODEL)
        stream = service.events(job_id)
        next(stream)
        asked = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
        mute, halting, stalled = (connect(service, words) for words in (b"", asked, UPLOAD))
        assert b" 200 " in halting.recv(9999)
        time.sleep(0.1)
        halting.sendall(b"GET /hea")
        assert mute.recv(1) == b""
        assert b"HTTP" not in halting.makefile("rb").read()
        assert b"upload_stalled" in stalled.makefile("rb").read()
        assert not list(service.data_dir.glob("scratch/*/*"))

        service.http.post(f"/jobs/{job_id}/cancel")
        assert [data["status"] for _, _, data in stream] == ["canceled"]
