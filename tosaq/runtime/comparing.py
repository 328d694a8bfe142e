"""Runs an artifact on samples, and hands each one's outputs to whoever compares them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from ir.types import Array
from quant.measure.samples import Subset
from quant.measure.workers import Workers
from tosaq.runtime.artifact import Arrays, Artifact

Compared = TypeVar("Compared")
Truth = Callable[[int], Mapping[str, Array]]
"""The right outputs for a row. A stateful model's is asked for every row from 0 on, in order."""


def compare_on(
    samples: Subset,
    artifact: Artifact,
    compare: Callable[[int, Arrays], Compared],
    workers: Workers,
    stage: str,
) -> list[Compared]:
    """What `compare` makes of each row and its real outputs. A stream is run from its start."""

    def compare_all(rows: Sequence[int], outputs: Arrays) -> list[Compared]:
        return [
            compare(row, {name: x[place, ...] for name, x in outputs.items()})
            for place, row in enumerate(rows)
        ]

    def read(rows: Sequence[int]) -> Arrays:
        return artifact.batch_of([samples.source[row] for row in rows])

    found: list[Compared] = []
    if state := artifact.initial_state:  # the codes of each state go into the next call
        for row in range(length := max(samples.rows) + 1):
            outputs, state = artifact.step(read([row]), state)
            found += compare_all([row], outputs)
            workers.progress(stage, row + 1, length)
        return [found[row] for row in samples.rows]

    def run(rows: Sequence[int]) -> list[Compared]:
        return compare_all(rows, artifact.step(read(rows), {})[0])

    size = min(artifact.runner.batch_size, -(-len(samples) // workers.threads()))
    batches = [samples.rows[start : start + size] for start in range(0, len(samples), size)]
    for batch in workers.map("", run, batches, parallel=True):
        found += batch
        workers.progress(stage, len(found), len(samples))
    return found


def compare_in_stretches(
    stream: Subset,
    artifact: Artifact,
    compare: Callable[[int, Arrays], Compared],
    workers: Workers,
    length: int,
) -> list[Compared]:
    """The same for a search, which cannot wait for a long stream. The samples are as prepared.

    Its stretches of that length run side by side, each from the float model's state at its start.
    """
    wanted, last, found = set(stream.rows), max(stream.rows), dict[int, Compared]()
    starts = sorted({row - row % length for row in wanted})
    steps, carried = max(row % length for row in wanted) + 1, Arrays()
    for step in range(steps):
        rows = [min(start + step, last) for start in starts]
        columns = zip(*map(stream.read, rows), strict=True)
        reals = dict(zip(artifact.inputs, map(np.stack, columns), strict=True))
        outputs = artifact.step(reals | carried, {})[0]
        carried = {each["input"]: outputs[each["output"]] for each in artifact.ports["states"]}
        for place, start in enumerate(starts):
            if (row := start + step) in wanted:
                found[row] = compare(row, {name: x[place, ...] for name, x in outputs.items()})
        workers.progress("try", step + 1, steps)
    return [found[row] for row in stream.rows]
