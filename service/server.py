"""Runs the API, the workers or both, until SIGTERM or Ctrl-C."""

import math
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from ipaddress import ip_address

import uvicorn
from alembic.util import CommandError

from service import connections, isolation, logs
from service.api.app import create_app
from service.backend import OUTAGES, Backend
from service.settings import Settings
from service.worker.pool import Pool

_LAST_REQUEST_SECONDS = 2


def serve(settings: Settings) -> None:
    """The API and the page, with `settings.workers` workers."""
    _run(settings, _listen(settings))


def work(settings: Settings) -> None:
    """Workers only."""
    if not settings.workers:
        sys.exit("tosaq: a worker process needs --workers of 1 or more.")
    _run(settings, None)


def _run(settings: Settings, listener: socket.socket | None) -> None:
    logs.start()
    isolation.hide_own_memory()
    draining = _stop_signal()
    try:
        backend = Backend(settings)
    except CommandError as error:
        sys.exit(f"tosaq: a later release wrote this database. Upgrade tosaq. ({error})")
    except OUTAGES as error:
        sys.exit(f"tosaq: cannot open the data directory, the database or the store: {error}")

    # The API outlasts the workers, so that clients see the last jobs end.
    with _api(backend, listener, draining) if listener else nullcontext():
        pool = Pool(backend) if settings.workers else None
        if pool:
            pool.start()
        draining.wait()
        logs.info("draining")
        if pool:
            pool.drain()
    backend.engine.dispose()
    logs.info("stopped")


def _stop_signal() -> threading.Event:
    """Set by the first SIGTERM or Ctrl-C. A second Ctrl-C ends the process at once."""
    received = threading.Event()

    def handle(number: int, _: object) -> None:
        if received.is_set() and number == signal.SIGINT:
            os._exit(130)
        received.set()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return received


def _listen(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        address = socket.getaddrinfo(settings.host, settings.port, family)[0][4]
        if not (
            ip_address(address[0]).is_loopback or settings.api_keys or settings.allow_anonymous
        ):
            sys.exit(
                f"tosaq: {settings.host} can be reached from other machines. Set TOSAQ_API_KEYS,"
                " or TOSAQ_ALLOW_ANONYMOUS=true to let anyone there run and read jobs."
            )
        listener = socket.create_server(address, family=family)
    except OSError as error:
        sys.exit(f"tosaq: cannot listen on {settings.host}:{settings.port}: {error.strerror}")
    return connections.Listener(listener, settings.idle_seconds)


@contextmanager
def _api(backend: Backend, listener: socket.socket, draining: threading.Event) -> Iterator[None]:
    closing = threading.Event()
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        create_app(backend, draining, closing, ip_address(host).is_loopback),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        loop="asyncio",
        http=connections.bounded_protocol(),
        backlog=connections.ACCEPTED_AT_ONCE,
        timeout_keep_alive=math.ceil(backend.settings.idle_seconds),
        timeout_graceful_shutdown=_LAST_REQUEST_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    logs.info(
        "listening", url=f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    )
    try:
        yield
    finally:
        closing.set()
        server.should_exit = True
        thread.join()
