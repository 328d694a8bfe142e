"""What one job was given. Nothing here changes as it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ir.importers.request import ImportRequest, refuse_open_shape
from ir.limits import Limits
from lowering.targets import TARGETS, Target
from lowering.targets.tflite import TFLITE
from lowering.targets.vela_settings import VelaSettings
from quant.measure.workers import Workers
from tosaq.data.samples import SampleSource
from tosaq.model import Model
from tosaq.options import Options
from tosaq.reporter import Reporter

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

    def runs(self, name: str, by_default: bool) -> bool:
        """Whether the option `passes` leaves a pass on."""
        return self.options.passes.get(name, "enabled" if by_default else "disabled") != "disabled"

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
    def npu(self) -> Target | None:
        """What Vela compiles for."""
        target = TARGETS.get(self.options.target)
        return target if target and target.accelerator else None

    @property
    def vela_settings(self) -> VelaSettings:
        return VelaSettings(**self.options.vela.model_dump() if self.options.vela else {})

    @property
    def gives_tflite(self) -> bool:
        return self.options.target == TFLITE.name or bool(self.npu and self.options.cpu_fallback)

    @property
    def target(self) -> Target:
        """What the plan and model.tosa must suit."""
        return TFLITE if self.gives_tflite else TARGETS[self.options.target]

    @property
    def request(self) -> ImportRequest:
        source = self.calibration or self.evaluation
        return ImportRequest(
            signature=self.options.signature,
            tags=self.options.tags,
            input_shapes=self.options.input_shapes,
            inputs=self.options.inputs,
            outputs=self.options.outputs,
            stateful=self.options.stateful,
            limits=self.limits,
            shape_from_samples=source.shape_for if source else refuse_open_shape,
            warn=self.warn,
        )
