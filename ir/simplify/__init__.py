"""Rules that make a graph plainer and keep its meaning."""

from collections import Counter

from ir.graph import Graph
from ir.rewrite import apply_rules, drop_dead_code
from ir.simplify import control, layout, movement

RULES = (*movement.RULES, *layout.RULES, *control.RULES)


def canonicalize(graph: Graph) -> Counter[str]:
    """Drops idle data movement, cancels layout changes, and trims what loops carry."""
    return drop_dead_code(graph) + apply_rules(graph, RULES)
