"""What a model costs on its target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowering.targets.vela_layers import LayerCost

FLASH, SRAM, CYCLES = KINDS = ("flash_kib", "sram_kib", "cycles")


@dataclass(frozen=True)
class Costs:
    """`totals` has the kinds that the back end measures. Few back ends know their `layers`."""

    totals: Mapping[str, float]
    layers: Sequence[LayerCost] = ()
    fullest_layer: str = ""  # which needs the most RAM, where `layers` does not tell

    def figures(self) -> dict[str, float | None]:
        return {kind: self.totals.get(kind) for kind in KINDS}

    def exceeding(self, limits: Mapping[str, float]) -> list[str]:
        return [kind for kind, limit in limits.items() if self.totals[kind] > limit]


def rounded_up(kind: str, cost: float) -> float:
    """A limit that this cost just keeps to."""
    return int(cost) if kind == CYCLES else math.ceil(cost * 100) / 100
