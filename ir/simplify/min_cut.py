"""The cheapest way to put each of some items on one of two sides."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item", bound=Hashable)
Group = tuple[Sequence[Item], int]  # its members, and its cost

_SOURCE, _SINK = 0, 1
_UNCUTTABLE = 2**30  # SciPy's capacities are int32


def choose(
    items: Sequence[Item],
    unless_all: Sequence[Group[Item]],
    if_any: Sequence[Group[Item]],
    prefers_more: bool,
) -> list[Item]:
    """The items to choose, for the least total cost.

    A group of `unless_all` costs unless all its members are chosen, and one of `if_any` costs if
    any is. Among equally cheap choices, this gives the largest or the smallest.
    """
    # Late: most models never need SciPy.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    # The chosen items are the source's side of a minimum cut. Each group has a node too.
    nodes = {item: index for index, item in enumerate(items, start=2)}
    edges, count = [], len(nodes) + 2
    for members, cost in unless_all:
        edges += [(_SOURCE, count, cost), *((count, nodes[m], _UNCUTTABLE) for m in members)]
        count += 1
    for members, cost in if_any:
        edges += [(count, _SINK, cost), *((nodes[m], count, _UNCUTTABLE) for m in members)]
        count += 1
    tails, heads, costs = np.array(edges, np.int32).reshape(-1, 3).T
    capacity = csr_array((costs, (tails, heads)), shape=(count, count))
    spare = capacity - maximum_flow(capacity, _SOURCE, _SINK).flow > 0
    if prefers_more:
        left_out = set(breadth_first_order(spare.T, _SINK, return_predecessors=False))
        return [item for item, node in nodes.items() if node not in left_out]
    reached = set(breadth_first_order(spare, _SOURCE, return_predecessors=False))
    return [item for item, node in nodes.items() if node in reached]
