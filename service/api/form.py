"""Streams a multipart body into files, each written once and none held in memory."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack
from pathlib import Path

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ByteSize
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from service.api.problems import Refusal

FILE_PARTS = ("model", "calibration", "evaluation")
PARTS = (*FILE_PARTS, "options")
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
    async for chunk in request.stream():
        if (limit := limit - len(chunk)) < 0:
            raise too_large
        held.append(chunk)
        if (size := size + len(chunk)) >= _CHUNK_BYTES:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)


async def receive_form(request: Request, folder: Path, limit: int) -> dict[str, str]:
    """Writes each part to `folder`, under its own name. Returns the sender's file names by part."""
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or b"boundary" not in parameters:
        raise Refusal(415, "not_multipart", f"Send the job as multipart/form-data, {_EXAMPLE}")
    try:
        with ExitStack() as files:
            form = _Form(parameters[b"boundary"], folder, files)
            way_out = "Send less, or raise TOSAQ_MAX_UPLOAD_BYTES."
            async for chunk in chunks(request, limit, way_out):
                await run_in_threadpool(form.parser.write, chunk)
    except FormParserError as error:
        raise _invalid(f"The multipart body is damaged: {error}") from None
    if not form.is_whole:
        raise _invalid("The multipart body ends before its last boundary. Send it again.")

    # A browser sends a field that was left blank as a part with no name and no content.
    names = {
        part: name for part, name in form.names.items() if name or (folder / part).stat().st_size
    }
    if "model" not in names:
        raise Refusal(422, "missing_model", f"The form needs the part 'model', {_EXAMPLE}")
    for part in form.text_fields & names.keys() & set(FILE_PARTS):
        raise _invalid(f"The part {part!r} came as text. Send it as a file, with an @, {_EXAMPLE}")
    return names


class _Form:
    def __init__(self, boundary: bytes, folder: Path, files: ExitStack) -> None:
        self._folder, self._files = folder, files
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
        if part not in PARTS:
            raise _invalid(f"Unknown part {part!r}. The parts are {', '.join(PARTS)} (as JSON).")
        if part in self.names:
            raise _invalid(f"The part {part!r} came twice. Send one file, or one archive.")
        self.names[part] = _text(parameters.get(b"filename", b""))
        if b"filename" not in parameters:
            self.text_fields.add(part)
        self._file = self._files.enter_context((self._folder / part).open("wb"))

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


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")[:_NAME_LENGTH]


def _invalid(detail: str) -> Refusal:
    return Refusal(422, "invalid_request", detail)
