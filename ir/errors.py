"""The exceptions that a job can end in."""

from collections.abc import Mapping
from typing import Any


class TosaqError(Exception):
    """A refusal: `code` is stable, and `detail` names the cause and the way out.

    `suggestion` holds the options that take that way out, where there are such.
    """

    def __init__(self, code: str, detail: str, suggestion: Mapping[str, Any] | None = None) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail
        self.suggestion = dict(suggestion) if suggestion else None

    def __str__(self) -> str:
        return self.detail


class InvalidOp(Exception):
    """Operands or attributes that an op cannot take. Its catcher knows the layer to name."""


class Unsupported(Exception):
    """A sound op that cannot be converted. Its catcher knows the layer to name."""
