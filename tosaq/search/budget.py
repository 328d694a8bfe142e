"""A budget of flash, SRAM and cycles: whether a model keeps to it, and the report's `budget`."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ir import ops
from ir.graph import Graph
from lowering.targets.vela import VelaSettings
from quant.plan.weights import INT4_BITS
from tosaq.job import Job
from tosaq.search.costs import CYCLES, FLASH, KINDS, SRAM, Costs

_UNITS = {FLASH: "KiB of flash", SRAM: "KiB of SRAM", CYCLES: "cycles"}
_MOST_NAMED = 5


@dataclass(frozen=True)
class Found:
    """What a search leaves for the final compile and the report."""

    settings: VelaSettings
    points: Sequence[dict[str, Any]] = ()
    narrowed: int = 0  # tensors that went from int16 to int8


def limits_of(job: Job) -> dict[str, float]:
    """By kind of cost. Without an NPU only flash can be known."""
    asked = {kind: getattr(job.options, f"max_{kind}") for kind in (KINDS if job.npu else [FLASH])}
    return {kind: limit for kind, limit in asked.items() if limit is not None}


def stores_int4(job: Job) -> bool:
    """It is an extension of TOSA, so it must be asked for. Vela packs int8 just as tightly."""
    options = job.options
    saves_bytes = not job.npu and bool(options.max_flash_kib or options.minimize == "flash")
    is_wanted = saves_bytes or options.fewest_weight_bits <= INT4_BITS
    return is_wanted and job.target.has_int4 and not job.gives_tflite


def exceeded(limits: Mapping[str, float], costs: Costs) -> list[str]:
    return [kind for kind, limit in limits.items() if costs.totals[kind] > limit]


def rounded_up(kind: str, cost: float) -> float:
    """A limit that this cost just keeps to."""
    return int(cost) if kind == CYCLES else math.ceil(cost * 100) / 100


def stored_weights(graph: Graph) -> Counter[str]:
    """How many weights each layer has."""
    counts = Counter[str]()
    for op in graph.walk():
        if isinstance(op, ops.Weighted) and isinstance(op.weights.op, ops.Const):
            counts[op.layer] += op.weights.type.size
    return counts


def budget_section(job: Job, found: Found, costs: Costs, weights: Counter[str]) -> dict[str, Any]:
    """It is judged on the costs of the job's own files, whatever the search saw."""
    limits = limits_of(job)
    over = exceeded(limits, costs)
    layers = [name for kind in over for name in _limiting(kind, limits[kind], costs, weights)]
    layers = list(dict.fromkeys(layers))

    def against(kinds: Sequence[str]) -> str:
        return " and ".join(
            f"{_number(k, costs.totals[k])} {_UNITS[k]}"
            + (f" against {_number(k, limits[k])}" if k in limits else "")
            for k in kinds
        )

    if over:
        detail = f"The budget is not met: the nearest model takes {against(over)}."
        detail += f" The limit is set most of all by {', '.join(map(repr, layers))}." * bool(layers)
        job.warn("budget_not_met", detail, layers[0] if layers else None)
    elif limits:
        detail = f"The budget is met: the model takes {against(list(limits))}."
    else:
        detail = f"The model takes {against(list(costs.totals))}."
    return {
        "asked": job.options.model_dump(include={"minimize", *(f"max_{k}" for k in KINDS)}),
        "reached": costs.figures(),
        "met": not over,
        "detail": detail + _measures_for_sram(job, found),
        "limiting_layers": layers,
        "points": list(found.points),
    }


def _number(kind: str, cost: float) -> str:
    return f"{rounded_up(kind, cost - 1e-9 * (kind != CYCLES)):,.12g}"


def _measures_for_sram(job: Job, found: Found) -> str:
    text = f" To save SRAM, {found.narrowed} int16 tensors are int8." * bool(found.narrowed)
    if (settings := found.settings) == job.vela_settings:
        return text
    if settings.optimise == "size":
        return f"{text} Vela optimises for size, and must do so if you run it yourself."
    return (
        f"{text} Vela's arena_cache_size is {settings.arena_cache_size}, and must be so if you run "
        "it yourself."
    )


def _limiting(kind: str, limit: float, costs: Costs, weights: Counter[str]) -> list[str]:
    """For SRAM the layers that pass the limit, and for a sum those that make up half of it."""
    if costs.layers:
        weights = Counter()
        for each in costs.layers:
            own = {FLASH: each["weight_bytes"], SRAM: each["sram_bytes"], CYCLES: each["cycles"]}
            weights[each["name"]] = own[kind]
    named, total = list[str](), 0
    for name, cost in (+weights).most_common(_MOST_NAMED):
        if named and (cost <= limit * 1024 if kind == SRAM else 2 * total >= weights.total()):
            break
        named.append(name)
        total += cost
    return named
