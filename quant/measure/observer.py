"""Streams samples through a graph, and hands out summaries of the values on the way."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

import numpy as np

from ir.graph import Graph, Value
from ir.types import Array
from quant.measure.memory import for_watching
from quant.measure.runner import Runner
from quant.measure.samples import Subset
from quant.measure.workers import Workers

Summary = TypeVar("Summary")

_JOINED_ELEMENTS = 1 << 18  # a megabyte, which still fits the cache


def observe(
    graph: Graph,
    names: Collection[str],
    summarize: Callable[[str, Array], Summary],
    samples: Subset,
    workers: Workers,
    stage: str,
    parallel: bool,
) -> Iterator[list[tuple[str, Summary]]]:
    """For each sample in order, summaries of the named values.

    What a loop computes comes joined along axis 0, since a summary of each step would cost more
    than the step.
    """
    watched = {value for value in graph.values() if value.name in names}
    looped = watched - {*graph.body.args, *(v for op in graph.body.ops for v in op.results)}
    runner = Runner(graph, watched)

    def run(row: int) -> list[tuple[str, Summary]]:
        found: list[tuple[str, Summary]] = []
        steps: defaultdict[str, list[Array]] = defaultdict(list)

        def flush(name: str) -> None:
            found.append((name, summarize(name, np.concatenate(steps.pop(name)))))

        def hook(value: Value, x: Array) -> Array:
            if value in looped:
                steps[value.name].append(np.atleast_2d(x))
                if len(steps[value.name]) * x.size > _JOINED_ELEMENTS:
                    flush(value.name)
            elif value in watched:
                found.append((value.name, summarize(value.name, x)))
            return value.type.snap(x) if value.type.quant else x

        runner.run(samples.read(row), hook)
        for name in list(steps):
            flush(name)
        return found

    return for_watching(workers, graph, watched).map(stage, run, samples.rows, parallel)
