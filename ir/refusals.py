"""Collects everything that cannot be converted, so that the user hears of it all at once."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ir.errors import InvalidOp, TosaqError, Unsupported

DRAWS_RANDOM_NUMBERS = (
    "it draws random numbers, as augmentation and dropout do in training, so export the model for "
    "inference: call it with training=False, or leave those layers out"
)
_LAYERS_NAMED = 8
_GROUPS_IN_FULL = 5  # about a screen of text


def last_words(name: str, most: int) -> str:
    """The end of a layer's name, in at most that many characters and from the start of a word."""
    if len(name) <= most:
        return name
    tail = name[-most - 1 :]
    start = re.search(r"/.", tail) or re.search(r"[\W_].", tail)
    return tail[start.start() + 1 if start else 1 :]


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
        """A long refusal gives each reason once, and each op's first layer."""
        if len(self._layers) <= _GROUPS_IN_FULL:
            found = [
                f"{op} at {_listed(layers, _LAYERS_NAMED)}: {reason}"
                for (op, reason), layers in self._layers.items()
            ]
        else:
            by_reason: dict[str, list[str]] = {}
            for (op, reason), layers in self._layers.items():
                by_reason.setdefault(reason, []).append(f"{op} (at {_listed(layers, 1)})")
            found = [f"{', '.join(ops)}: {reason}" for reason, ops in by_reason.items()]
        if found:
            raise TosaqError(code, f"Cannot convert {'; '.join(found)}. {way_out}", suggestion)


def _listed(layers: Collection[str], most: int) -> str:
    names = ", ".join(map(repr, list(layers)[:most]))
    return names + f" and {len(layers) - most} more" * (len(layers) > most)
