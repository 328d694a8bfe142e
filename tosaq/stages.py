"""The stages that a job and an inspection share, with every pass shown to the caller."""

from collections.abc import Callable
from typing import Any

from ir.graph import Graph
from ir.passes import Pass, PassManager, PassRecord
from tosaq.compile.compiler import Compiler
from tosaq.compile.context import IMPORTED
from tosaq.compile.job import Job
from tosaq.compile.samples import JobSamples
from tosaq.events import Event
from tosaq.formats.model_file import ModelFile
from tosaq.formats.source import Source
from tosaq.pipeline import registry


class Stages:
    def __init__(self, job: Job, file: ModelFile) -> None:
        self.job, self.file, self.pipeline = job, file, registry().pipelines[file.pipeline]
        self.records: list[dict[str, Any]] = []
        self.changes = 0  # how many passes have changed the graph
        self.runner = PassManager(job.options.passes, job.warn, self._tell)

    def read(self, after_each: Callable[[Graph], None] = lambda graph: None) -> Compiler:
        """Imports the model, and gives what builds its candidates."""
        job, graph = self.job, Graph(loop_steps=self.job.limits.loop_steps)
        for each in self.pipeline:
            if isinstance(each, Pass) and each.priority <= IMPORTED:
                self.runner.run(each, graph, self.file)
                after_each(graph)
        source = Source.of(self.file, graph, job.options)
        job.backend.check_budget(job.options)
        job.backend.check_settings()
        if resets := self.file.resets_state:
            detail = (
                f"The state of {resets[:3]} is reset on every call, and the figures assume that. "
                "If you feed this model a stream, set the option stateful."
            )
            job.warn("state_not_carried", detail, resets[0])
        return Compiler(JobSamples(job, source), self.pipeline)

    def _tell(self, record: PassRecord) -> None:
        data = {k: v for k, v in vars(record).items() if k != "text" and v is not None}
        self.records.append({key: data[key] for key in ("name", "state", "seconds")})
        self.changes += bool(record.diff)
        self.job.reporter.emit(Event("pass", data, record.text.encode()))
