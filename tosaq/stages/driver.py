"""Runs a pipeline's passes in order, as far as each stage asks, and tells of every one."""

from collections.abc import Iterator, Sequence
from typing import Any

from ir.graph import Graph
from ir.passes import Compare, Pass, PassManager, PassRecord
from tosaq.events import Event
from tosaq.job import Job

# The last priority of each stage.
IMPORTED, PREPARED, PLANNED, QUANTIZED, IN_TOSA, END = 200, 399, 589, 600, 700, float("inf")


class Driver:
    """`graph` is the one that users see in diffs. Stages take their own values from it."""

    def __init__(self, job: Job, pipeline: Sequence[Pass[Any]]) -> None:
        self.graph, self.pipeline = Graph(loop_steps=job.limits.loop_steps), pipeline
        self.records: list[dict[str, Any]] = []
        self._pending, self._emit = list(pipeline), job.reporter.emit
        self._manager = PassManager(self.graph, job.options.passes, job.warn)

    def take(self, until: float) -> Iterator[Pass[Any]]:
        while self._pending and self._pending[0].priority <= until:
            yield self._pending.pop(0)

    def run(
        self, each: Pass[Any], context: object, compare: Compare | None = None
    ) -> PassRecord | None:
        if record := self._manager.run(each, context, compare):
            data = {k: v for k, v in vars(record).items() if k != "text" and v is not None}
            self.records.append({key: data[key] for key in ("name", "state", "seconds")})
            self._emit(Event("pass", data, record.text.encode()))
        return record

    def run_until(self, until: float, context: object, compare: Compare | None = None) -> bool:
        """Gives whether the graph changed."""
        records = [self.run(each, context, compare) for each in self.take(until)]
        return any(record and record.diff for record in records)
