"""What one job was given. Nothing here changes as it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from ir.importers.request import ImportRequest, refuse_open_shape
from ir.limits import Limits
from quant.measure.workers import Workers
from tosaq.backends import Backend, backend_for
from tosaq.data.samples import SampleSource
from tosaq.events.reporter import Reporter
from tosaq.options import Options
from tosaq.runtime.model import Model

OwnGoal = Callable[[Model], bool]


@dataclass(frozen=True)
class Job:
    options: Options
    limits: Limits
    calibration: SampleSource | None = None
    evaluation: SampleSource | None = None
    own_goal: OwnGoal | None = None
    threads: Callable[[], int] = lambda: 1
    reporter: Reporter = field(default_factory=Reporter)

    def warn(self, code: str, detail: str, layer: str | None = None) -> None:
        self.reporter.warn(code, detail, layer)

    @property
    def workers(self) -> Workers:
        return Workers(self.threads, self.reporter.progress)

    @property
    def has_goal(self) -> bool:
        return self.options.has_goal or self.own_goal is not None

    @cached_property
    def backend(self) -> Backend:
        """With the user's own settings. A budget may ship a candidate with others."""
        return backend_for(self.options)

    @property
    def request(self) -> ImportRequest:
        source = self.calibration or self.evaluation
        return ImportRequest(
            signature=self.options.signature,
            tags=self.options.tags,
            input_shapes=self.options.input_shapes,
            fixed_inputs=self.options.fixed_inputs,
            state_inputs=[pair.input for pair in self.options.states],
            inputs=self.options.inputs,
            outputs=self.options.outputs,
            stateful=self.options.stateful,
            limits=self.limits,
            shape_from_samples=source.shape_for if source else refuse_open_shape,
            warn=self.warn,
        )
