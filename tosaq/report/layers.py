"""The report's `layers`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ir.graph import Graph
from quant.plan.layers import Finding, describe_layers
from tosaq.backends.costs import Costs


def layers_section(
    quantized: Graph, findings: Mapping[str, Finding], costs: Costs
) -> list[dict[str, Any]]:
    """A back end knows a layer by its name alone, so rows that share one share its cycles."""
    layers, cycles = describe_layers(quantized, findings), Counter[str]()
    rows = Counter(layer["name"] for layer in layers)
    for each in costs.layers:
        cycles[each["name"]] += each["cycles"]
    return [
        layer | {"cycles": round(cycles[layer["name"]] / rows[layer["name"]]) if cycles else None}
        for layer in layers
    ]
