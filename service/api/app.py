"""Puts the routes, the page and the refusals together."""

import threading
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import about, inspect, jobs, problems, submit
from service.api.streams import Streams
from service.backend import Backend

_PAGE = Path(__file__).parents[1] / "page"
_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none';"
    " form-action 'self'; frame-ancestors 'none'"
)
_SWAGGER_POLICY = f"{_POLICY}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


def create_app(
    backend: Backend, draining: threading.Event, closing: threading.Event, is_on_loopback: bool
) -> FastAPI:
    """Once `draining` is set the app says that it is not ready; `closing` ends event streams."""
    app = FastAPIOffline(
        title="tosaq",
        version="1",
        summary="Quantizes TensorFlow, TFLite and ONNX models to verified integer TOSA 1.0.",
        redoc_url=None,
        static_url="/docs/static",
        responses=problems.DOCUMENTED,
        separate_input_output_schemas=False,
    )
    app.state.backend, app.state.draining = backend, draining
    app.state.is_private = is_on_loopback and not backend.settings.api_keys
    app.state.streams = Streams(backend.jobs, closing)
    problems.install(app)
    app.add_middleware(_GuardHeaders)
    for routes in (submit, inspect, jobs, about):
        app.include_router(routes.router)
    app.mount("/page", StaticFiles(directory=_PAGE, check_dir=False))
    app.add_route("/", lambda _: FileResponse(_PAGE / "index.html"), include_in_schema=False)
    return app


class _GuardHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = _SWAGGER_POLICY if scope["path"] == "/docs" else _POLICY
                MutableHeaders(scope=message).update(_HEADERS | {"Content-Security-Policy": policy})
            await send(message)

        await self._app(scope, receive, send_guarded)
