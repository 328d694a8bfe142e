"""Bounds on what an upload may ask for."""

from dataclasses import dataclass

from ir.errors import TosaqError


@dataclass(frozen=True)
class Limits:
    """Input past any of the sizes is refused with the code `limit_exceeded`.

    Without `runs_tensorflow`, no part of a SavedModel is ever run, so its import is not checked.
    """

    unpacked_bytes: int = 8 << 30
    archive_entries: int = 100_000
    graph_ops: int = 200_000
    nesting: int = 32
    tensor_bytes: int = 2 << 30
    loop_steps: int = 100_000
    runs_tensorflow: bool = True


def past_limit(what: str, limit: int) -> TosaqError:
    detail = f"The model is past the limit of {limit} {what}. Convert it in parts."
    return TosaqError("limit_exceeded", detail)
