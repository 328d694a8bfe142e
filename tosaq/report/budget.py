"""The report's `budget`: whether the job's own files keep to it, and the curve that was tried."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ir import ops
from ir.graph import Graph
from tosaq.backends.costs import CYCLES, FLASH, KINDS, SRAM, Costs, rounded_up
from tosaq.compile.compiler import Built
from tosaq.events import Event
from tosaq.report.verification import Verifier
from tosaq.runtime.artifact import Artifact
from tosaq.search.budget import Point
from tosaq.search.widening import not_widened

_UNITS = {FLASH: "KiB of flash", SRAM: "KiB of SRAM", CYCLES: "cycles"}
_MOST_NAMED = 5


@dataclass(frozen=True)
class Curve:
    """Tells the user of each point, on the verdict's samples. The search never learns of those."""

    verifier: Verifier
    points: dict[Point, dict[str, Any]] = field(default_factory=dict)

    def add(self, point: Point, model: Artifact) -> None:
        shown: dict[str, Any] = {"sqnr_db": None, "top1": None}
        if self.verifier.samples:
            scores = self.verifier.judge(model).scores
            shown["sqnr_db"] = round(scores.worst_db, 2)
            shown["top1"] = None if scores.right is None else round(scores.top1[1], 2)
        self.points[point] = shown | point.costs.figures() | {"options": _options(point)}
        self.verifier.job.reporter.emit(Event("point", self.points[point]))


def _options(point: Point) -> dict[str, Any]:
    """A goal stays only if this point's int16 tensors come from it."""
    options: dict[str, Any] = {"max_cycles": None, "minimize": None}
    if point.led_by == SRAM:
        options["max_flash_kib"] = None
    if not_widened(point.candidate) == point.candidate:
        options |= {"min_sqnr_db": None, "max_top1_drop": None}
    return options | {
        f"max_{point.led_by}": rounded_up(point.led_by, point.costs.totals[point.led_by])
    }


def budget_section(curve: Curve, built: Built, costs: Costs) -> dict[str, Any]:
    job, candidate = curve.verifier.job, built.context.candidate
    limits, weights = job.backend.limits(job.options), _stored_weights(built.quantized)
    over = costs.exceeding(limits)
    layers = [name for kind in over for name in _limiting(kind, limits[kind], costs, weights)]
    layers = list(dict.fromkeys(layers))

    def against(kinds: Sequence[str]) -> str:
        return " and ".join(
            f"{_number(k, costs.totals[k])} {_UNITS[k]}"
            + (f" against {_number(k, limits[k])}" if k in limits else "")
            for k in kinds
        )

    if over:
        sentences = [f"The budget is not met: the nearest model takes {against(over)}."]
        if layers:
            sentences.append(f"The limit is set most of all by {', '.join(map(repr, layers))}.")
        job.warn("budget_not_met", " ".join(sentences), layers[0] if layers else None)
    elif limits:
        sentences = [f"The budget is met: the model takes {against(list(limits))}."]
    else:
        sentences = [f"The model takes {against(list(costs.totals))}."]
    narrowed = [name for name, dtype in candidate.retyped if dtype == "int8"]
    if narrowed and not candidate.widths.made_for_int16:
        sentences.append(f"To save SRAM, {len(narrowed)} int16 tensors are int8.")
    sentences.append(candidate.backend.changes_from(job.backend))
    points = sorted(curve.points, key=lambda point: -point.costs.totals[FLASH])
    return {
        "asked": job.options.model_dump(include={"minimize", *(f"max_{k}" for k in KINDS)}),
        "reached": costs.figures(),
        "met": not over,
        "detail": " ".join(sentences).strip(),
        "limiting_layers": layers,
        "points": [curve.points[p] | {"chosen": p.candidate == candidate} for p in points],
    }


def _stored_weights(graph: Graph) -> Counter[str]:
    """How many weights each layer has."""
    counts = Counter[str]()
    for op in graph.walk():
        if isinstance(op, ops.Weighted) and isinstance(op.weights.op, ops.Const):
            counts[op.layer] += op.weights.type.size
    return counts


def _number(kind: str, cost: float) -> str:
    return f"{rounded_up(kind, cost if kind == CYCLES else cost - 1e-9):,.12g}"


def _limiting(kind: str, limit: float, costs: Costs, weights: Counter[str]) -> list[str]:
    """For SRAM the layers that pass the limit, and for a sum those that make up half of it."""
    if kind == SRAM and costs.fullest_layer:
        return [costs.fullest_layer]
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
