"""Branches and loops, in which the samples of a batch may go different ways."""

from collections.abc import Callable, Sequence

import numpy as np

from ir.errors import TosaqError
from ir.types import Array
from lowering.tosa.executor.array_ops import for_all

Body = Callable[..., Sequence[Array]]


def _of(chosen: Array, values: Sequence[Array]) -> list[Array]:
    return [x if len(x) == 1 else x[chosen] for x in values]


def _merged(parts: list[tuple[Array, Sequence[Array]]]) -> list[Array]:
    """Puts the values of groups of samples, each given with their places, back in order."""
    order = np.argsort(np.concatenate([places for places, _ in parts]))
    columns = zip(*([for_all(x, len(at)) for x in values] for at, values in parts), strict=True)
    return [np.concatenate(column)[order] for column in columns]


def cond_if(then: Body, otherwise: Body) -> Body:
    def run(condition: Array, *values: Array) -> Sequence[Array]:
        taken = condition.reshape(-1)
        if taken.all() or not taken.any():
            return (then if taken[0] else otherwise)(*values)
        ways = ((taken, then), (~taken, otherwise))
        return _merged([(np.flatnonzero(way), body(*_of(way, values))) for way, body in ways])

    return run


def while_loop(condition: Body, body: Body, most_steps: int) -> Body:
    def run(*initial: Array) -> Sequence[Array]:
        values: Sequence[Array] = initial
        places, finished, steps = np.arange(max(map(len, values))), [], 0
        while (goes_on := condition(*values)[0].reshape(-1)).any():
            if not goes_on.all():
                finished.append((places[~goes_on], _of(~goes_on, values)))
                places, values = places[goes_on], _of(goes_on, values)
            if (steps := steps + 1) > most_steps:
                detail = f"A loop of model.tosa ran for more than {most_steps} steps. "
                raise TosaqError("limit_exceeded", detail + "Check the samples that it counts on.")
            values = body(*values)
        return _merged([*finished, (places, values)]) if finished else values

    return run
