"""Collects everything that cannot be converted, so that the user hears of it all at once."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ir.errors import InvalidOp, TosaqError, Unsupported

_LAYERS_NAMED = 8


def way_around(last_sound: Sequence[str]) -> str:
    """Advice, given the last tensors before the refused ops. The page makes a button of it."""
    if not last_sound:
        return "Export the model without those ops."
    option = json.dumps({"outputs": last_sound}, ensure_ascii=False)
    return f"Convert what comes before with the option {option}, or export it without those ops."


class Refusals:
    def __init__(self) -> None:
        self._layers: dict[tuple[str, str], dict[str, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._layers)

    def add(self, layer: str, op: str, reason: str) -> None:
        self._layers.setdefault((op, reason), {})[layer] = None

    @contextmanager
    def catching(self, layer: str, op: str) -> Iterator[None]:
        try:
            yield
        except (Unsupported, InvalidOp) as error:
            self.add(layer, op, str(error))

    def raise_any(
        self,
        way_out: str,
        code: str = "unsupported_ops",
        suggestion: Mapping[str, Any] | None = None,
    ) -> None:
        found = []
        for (op, reason), layers in self._layers.items():
            names = ", ".join(map(repr, list(layers)[:_LAYERS_NAMED]))
            more = f" and {len(layers) - _LAYERS_NAMED} more" * (len(layers) > _LAYERS_NAMED)
            found.append(f"{op} at {names}{more}: {reason}")
        if found:
            raise TosaqError(code, f"Cannot convert {'; '.join(found)}. {way_out}", suggestion)
