"""Streams a multipart body into files, each written once and none held in memory."""

import asyncio
import hashlib
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ByteSize
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from service.api.problems import Refusal
from tosaq.options import InvalidOptions, Options, parse_options

FILE_PARTS = ("model", "calibration", "evaluation")
_BINARY_PARTS = (*FILE_PARTS, "project")
OPTIONS_BYTES = 1 << 20
_DROPPABLE = ("calibration", "evaluation")
_SCHEMAS: dict[str, Any] = {
    **{part: {"type": "string", "format": "binary"} for part in _BINARY_PARTS},
    "options": {"type": "string", "description": "JSON; see /options."},
    "without": {"type": "array", "items": {"type": "string", "enum": list(_DROPPABLE)}},
}
_NAME_LENGTH = 255
_CHUNK_BYTES = 1 << 20  # enough to be worth handing to a thread
_FLUSH_BYTES = 2 << 20
_EXAMPLE = "as in: curl -F model=@model.tflite -F calibration=@samples.npz"


async def chunks(request: Request, limit: int, way_out: str) -> AsyncIterator[bytes]:
    """The body, refused as soon as it is known to be longer than `limit`."""
    detail = f"The request is larger than {ByteSize(limit).human_readable()}. {way_out}"
    too_large = Refusal(413, "upload_too_large", detail)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    held: list[bytes] = []
    size = 0
    async for chunk in _unless_stalled(request):
        if (limit := limit - len(chunk)) < 0:
            raise too_large
        held.append(chunk)
        if (size := size + len(chunk)) >= _CHUNK_BYTES:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)


async def _unless_stalled(request: Request) -> AsyncIterator[bytes]:
    seconds, stream = request.app.state.backend.settings.idle_seconds, request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream), seconds):  # the last is empty
            yield chunk
    except TimeoutError:
        detail = f"Nothing more of the request came for {seconds:g} s. Send it again."
        raise Refusal(408, "upload_stalled", detail, {"Connection": "close"}) from None


@dataclass(frozen=True)
class Form:
    folder: Path  # holds each part, under the part's name
    names: dict[str, str]  # the sender's file names, by part

    @property
    def uploads(self) -> dict[str, str]:
        return {part: name for part, name in self.names.items() if part in FILE_PARTS}

    def require_model(self) -> Path:
        if "model" not in self.names:
            raise Refusal(422, "missing_model", f"The form needs the part 'model', {_EXAMPLE}")
        return self.folder / "model"

    def options(self, otherwise: dict[str, Any] | None = None) -> Options:
        if "options" not in self.names:
            return parse_options(otherwise)
        if (self.folder / "options").stat().st_size > OPTIONS_BYTES:
            raise InvalidOptions({"options": "They are longer than 1 MiB. Send fewer."})
        return parse_options(self._text_of("options"))

    def without(self) -> list[str]:
        dropped = sorted(set(self._text_of("without").split())) if "without" in self.names else []
        for part in dropped:
            if part not in _DROPPABLE:
                raise _invalid(f"'without' takes calibration or evaluation, not {part[:40]!r}.")
            if part in self.names:
                raise _invalid(f"The part {part!r} came, and 'without' drops it. Send only one.")
        return dropped

    def digests(self) -> dict[str, str]:
        return {part: _file_digest(self.folder / part) for part in self.uploads}

    def _text_of(self, part: str) -> str:
        with (self.folder / part).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(OPTIONS_BYTES)


def form_schema(parts: Sequence[str], required: list[str]) -> dict[str, Any]:
    """The request body, for OpenAPI."""
    schema = {
        "type": "object",
        "required": required,
        "additionalProperties": False,
        "properties": {part: _SCHEMAS[part] for part in parts},
    }
    return {"required": bool(required), "content": {"multipart/form-data": {"schema": schema}}}


def boundary_of(request: Request) -> bytes | None:
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    return parameters.get(b"boundary") if media_type.lower() == b"multipart/form-data" else None


async def receive_form(request: Request, folder: Path, limit: int, parts: Sequence[str]) -> Form:
    if (boundary := boundary_of(request)) is None:
        raise Refusal(415, "not_multipart", f"Send the files as multipart/form-data, {_EXAMPLE}")
    try:
        with ExitStack() as files:
            reader = _Reader(boundary, parts, folder, files)
            way_out = "Send less, or raise TOSAQ_MAX_UPLOAD_BYTES."
            async for chunk in chunks(request, limit, way_out):
                await run_in_threadpool(reader.parser.write, chunk)
    except FormParserError as error:
        raise _invalid(f"The multipart body is damaged: {error}") from None
    if not reader.is_whole:
        raise _invalid("The multipart body ends before its last boundary. Send it again.")

    # A browser sends a field that was left blank as a part with no name and no content.
    names = {
        part: name for part, name in reader.names.items() if name or (folder / part).stat().st_size
    }
    for part in reader.text_fields & names.keys() & set(_BINARY_PARTS):
        raise _invalid(f"The part {part!r} came as text. Send it as a file, with an @, {_EXAMPLE}")
    return Form(folder, names)


class _Reader:
    def __init__(
        self, boundary: bytes, parts: Sequence[str], folder: Path, files: ExitStack
    ) -> None:
        self._parts, self._folder, self._files = parts, folder, files
        self._header, self._value, self._disposition = bytearray(), bytearray(), b""
        self.names: dict[str, str] = {}
        self.text_fields: set[str] = set()
        self.is_whole = False
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._write,
                "on_end": self._end,
            },
        )

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = bytes(self._value)
        self._header.clear()
        self._value.clear()

    def _begin_part(self) -> None:
        _, parameters = parse_options_header(self._disposition)
        self._disposition = b""
        part = _text(parameters.get(b"name", b""))
        if part not in self._parts:
            raise _invalid(f"Unknown part {part!r}. The parts are {', '.join(self._parts)}.")
        if part in self.names and part != "without":
            raise _invalid(f"The part {part!r} came twice. Send one file, or one archive.")
        self.names[part] = _text(parameters.get(b"filename", b""))
        if b"filename" not in parameters:
            self.text_fields.add(part)
        self._files.close()  # a connection may hold one file open, and no more
        self._file = self._files.enter_context((self._folder / part).open("ab"))
        if self._file.tell():
            self._file.write(b"\n")

    def _write(self, data: bytes, start: int, end: int) -> None:
        before = self._file.tell() // _FLUSH_BYTES
        self._file.write(memoryview(data)[start:end])
        if sys.platform == "linux" and self._file.tell() // _FLUSH_BYTES > before:
            # Starts writing to disk without waiting, which leaves little for the final fsync.
            os.posix_fadvise(
                self._file.fileno(), before * _FLUSH_BYTES, _FLUSH_BYTES, os.POSIX_FADV_DONTNEED
            )

    def _end(self) -> None:
        self.is_whole = True


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")[:_NAME_LENGTH]


def _invalid(detail: str) -> Refusal:
    return Refusal(422, "invalid_request", detail)
