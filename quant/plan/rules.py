"""The user's rules, resolved to the layers of a graph."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ir import ops
from ir.errors import TosaqError
from ir.graph import Graph, Op


@dataclass(frozen=True)
class Overrides:
    """By setting and layer: the place of the rule that gave a value, and that value.

    A layer goes by its name or, where names repeat, by `#` and the name of its result.
    """

    chosen: Mapping[tuple[str, str], tuple[int, Any]] = field(default_factory=dict)

    def of(self, setting: str, layers: Iterable[str], ids: Iterable[str] = ()) -> Any:
        keys = [*layers, *(f"#{name}" for name in ids)]
        found = [self.chosen[setting, key] for key in keys if (setting, key) in self.chosen]
        return max(found)[1] if found else None

    def places_of(self, setting: str, layers: Iterable[Op]) -> set[int]:
        """Of the rules whose value for a setting holds for one of those layers."""
        keys = {key for op in layers for key in (op.layer, f"#{op.result.name}")}
        return {self.chosen[setting, key][0] for key in keys if (setting, key) in self.chosen}


def resolve_rules(graph: Graph, rules: Sequence[Mapping[str, Any]]) -> Overrides:
    names = _names_by_layer(graph) if rules else {}
    ids = {f"#{value.name}" for value in graph.values()} if rules else set()
    chosen: dict[tuple[str, str], tuple[int, Any]] = {}
    for place, rule in enumerate(rules):
        pattern = rule["match"]
        layers = [pattern] if pattern in names or pattern in ids else []
        layers = layers or [k for k, v in names.items() if any(_matches(n, pattern) for n in v)]
        if not layers:
            known = sorted({name for each in names.values() for name in each})
            nearest = difflib.get_close_matches(pattern, known, 3, cutoff=0)
            detail = f"rules: {pattern!r} matches no layer or op type. The nearest are {nearest}."
            raise TosaqError("invalid_options", detail)
        for setting in rule.keys() - {"match"}:
            chosen |= {(setting, layer): (place, rule[setting]) for layer in layers}
    return Overrides(chosen)


def _matches(name: str, pattern: str) -> bool:
    """A pattern may also stand for some whole parts of a name, as a Keras layer's name does."""
    return name == pattern or fnmatchcase(f"/{name}/", f"*/{pattern}/*")


def _names_by_layer(graph: Graph) -> dict[str, set[str]]:
    names = {name: {name, "input"} for name in graph.input_names}
    for op in graph.walk():
        in_chain = op.parent is not None and isinstance(op.parent.owner, ops.Chain)
        if op.results and not isinstance(op, ops.Const):
            owner = op.parent.owner if in_chain and op.parent and op.parent.owner else op
            names.setdefault(owner.layer, set()).update((op.layer, op.name))
    for name, value in zip(graph.output_names, graph.body.outputs, strict=True):
        if value.op and value.op.layer in names:
            names[value.op.layer].add(name)
    for merged in graph.merged_layers:
        layer, passed = merged, set()
        while layer not in names and layer in graph.merged_layers and layer not in passed:
            passed.add(layer)
            layer = graph.merged_layers[layer]
        if layer in names:
            names[layer].add(merged)
    return names
