"""Arithmetic on orders of axes. Where an axis of size 1 stands makes no difference in memory."""

import itertools
import math
import operator

from ir.types import Order, Shape


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def long_axes(shape: Shape, order: Order) -> Order:
    """Two orders with the same long axes put the elements in the same sequence."""
    return tuple(axis for axis in order if shape[axis] > 1)


def moves_elements(shape: Shape, order: Order) -> bool:
    axes = long_axes(shape, order)
    return list(axes) != sorted(axes)


def for_rank(order: Order, rank: int) -> Order:
    """The order of the last `rank` axes, for an operand that broadcasts."""
    missing = len(order) - rank
    return tuple(axis - missing for axis in order if axis >= missing)


def across_reshape(shape: Shape, order: Order, new_shape: Shape) -> Order | None:
    """The order of `new_shape` that stores the elements as `order` does those of `shape`.

    [1, C, H, W] stored as [1, H, W, C] is [1, C, H W] stored as [1, H W, C]. None if the reshape
    merges axes that the order separates, as a flatten would.
    """
    # A run is a sequence of axes that are neighbours both before and after the transpose.
    stored = long_axes(shape, order)
    runs: list[list[int]] = []
    for axis in sorted(stored):
        if runs and stored.index(axis) == stored.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    ends = [math.prod(shape[: run[-1] + 1]) for run in runs]
    new_ends = list(itertools.accumulate(new_shape, operator.mul))
    if not set(ends) <= set(new_ends):
        return None

    def place(axis: int) -> int:
        """Leading axes of size 1 stay first. Other ones go with the next long axis."""
        if new_ends[axis] == 1:
            return -1
        reach = new_ends[axis] + (new_shape[axis] == 1)
        run = next((run for run, end in zip(runs, ends, strict=True) if reach <= end), runs[-1])
        return stored.index(run[0])

    return tuple(sorted(range(len(new_shape)), key=place))
