"""What one job was given. Nothing here changes as it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ir.importers.request import ImportRequest, refuse_open_shape
from ir.limits import Limits
from lowering.targets import TARGETS, Target
from quant.measure.workers import Workers
from tosaq.model import Model
from tosaq.options import Options
from tosaq.reporter import Reporter
from tosaq.uploads.samples import SampleSource

OwnGoal = Callable[[Model], bool]


@dataclass(frozen=True)
class Job:
    model: Path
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
    def is_saved_model(self) -> bool:
        return self.model.is_dir()

    @property
    def is_integer(self) -> bool:
        return self.options.scheme != "float32"

    @property
    def has_goal(self) -> bool:
        return self.options.has_goal or self.own_goal is not None

    @property
    def target(self) -> Target:
        return TARGETS[self.options.target]

    @property
    def request(self) -> ImportRequest:
        source = self.calibration or self.evaluation
        return ImportRequest(
            signature=self.options.signature,
            tags=self.options.tags,
            input_shapes=self.options.input_shapes,
            outputs=self.options.outputs,
            stateful=self.options.stateful,
            limits=self.limits,
            shape_from_samples=source.shape_for if source else refuse_open_shape,
            warn=self.warn,
        )
