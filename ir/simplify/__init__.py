"""Rules that make a graph plainer and keep its meaning."""

from collections import Counter
from collections.abc import Sequence

from ir.graph import Graph
from ir.rewrite import Rule, apply_rules, drop_dead_code
from ir.simplify import control, movement, transposed_weights
from ir.simplify.layout import choose_layouts

RULES = (*movement.RULES, *transposed_weights.RULES, *control.RULES)


def apply_with_layouts(graph: Graph, rules: Sequence[Rule]) -> Counter[str]:
    """Applies the rules, and once more if new layouts have given ops new neighbours."""
    counts = apply_rules(graph, rules)
    if changes := choose_layouts(graph):
        counts += changes + apply_rules(graph, rules)
    return counts


def canonicalize(graph: Graph) -> Counter[str]:
    """Drops idle data movement, cancels layout changes, and trims what loops carry."""
    return drop_dead_code(graph) + apply_with_layouts(graph, RULES)
