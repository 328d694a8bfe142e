"""Runs an artifact and a truth on the same samples, and compares their outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ir.types import Array
from quant.measure.samples import Subset
from quant.measure.scores import Column, Comparison
from quant.measure.workers import Workers
from tosaq.verify.artifact import Arrays, Artifact

Truth = Callable[[int], Mapping[str, Array]]
"""The right outputs for a row. A stateful model's is asked for every row from 0 on, in order."""
View = Callable[[Arrays], Arrays]


def compare_on(
    samples: Subset,
    artifact: Artifact,
    truth: Truth,
    columns: Sequence[Column],
    workers: Workers,
    stage: str,
    view: View = lambda outputs: outputs,
) -> list[Comparison]:
    """One for each of the samples' rows. `view` turns the artifact's outputs into the truth's."""

    def compare(rows: Sequence[int], outputs: Arrays) -> Iterator[Comparison]:
        for place, row in enumerate(rows):
            found = view({name: x[place, ...] for name, x in outputs.items()})
            yield Comparison.of(truth(row), found, columns)

    def read(rows: Sequence[int]) -> Arrays:
        return artifact.batch_of([samples.source[row] for row in rows])

    if state := artifact.initial_state:  # a stream: the codes of each state go into the next call
        streamed, length = list[Comparison](), max(samples.rows) + 1
        for row in range(length):
            outputs, state = artifact.step(read([row]), state)
            streamed += compare([row], outputs)
            workers.progress(stage, row + 1, length)
        return [streamed[row] for row in samples.rows]

    def run(rows: Sequence[int]) -> list[Comparison]:
        return list(compare(rows, artifact.step(read(rows), {})[0]))

    size = min(artifact.runner.batch_size, -(-len(samples) // workers.threads()))
    batches = [samples.rows[start : start + size] for start in range(0, len(samples), size)]
    found: list[Comparison] = []
    for batch in workers.map("", run, batches, parallel=True):
        found += batch
        workers.progress(stage, len(found), len(samples))
    return found
