"""What a job tells its caller while it runs."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Event:
    """`data` is JSON, as in the HTTP event of the same name, but with the diff never cut.

    `content` is the IR after a `pass` in UTF-8, or the bytes of an `artifact`.
    """

    name: Literal["pass", "progress", "warning", "point", "artifact"]
    data: dict[str, Any]
    content: bytes = b""
