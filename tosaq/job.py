"""One job's inputs, and what its passes learn about them along the way."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ir import ops
from ir.graph import Graph
from ir.importers.request import ImportRequest, refuse_open_shape
from ir.limits import Limits
from ir.types import Quantization
from lowering.targets import TARGETS, Target
from quant.bench import Bench
from quant.goal import Goal
from quant.overrides import resolve_rules
from tosaq.data import Splits, split_samples
from tosaq.events import Event
from tosaq.options import Options
from tosaq.uploads.samples import Port, SampleSource

_SECONDS_BETWEEN_PROGRESS = 0.2
_RAW_PIXELS = Quantization((1.0,), -128)  # a float model's uint8 input


@dataclass
class Job:
    model: Path
    options: Options
    calibration: SampleSource | None
    evaluation: SampleSource | None
    limits: Limits
    threads: Callable[[], int]
    emit: Callable[[Event], None]
    graph: Graph = field(default_factory=Graph)
    imported: Graph = field(default_factory=Graph)  # a copy from before anything was optimized
    warnings: list[dict[str, Any]] = field(default_factory=list)
    lite_plan: Any = None
    is_calibrated: bool = False  # samples ran through it, so the methods have statistics
    last_progress: tuple[str, float] = ("", 0.0)

    def __post_init__(self) -> None:
        self.graph.loop_steps = self.limits.loop_steps

    def warn(self, code: str, detail: str, layer: str | None = None) -> None:
        warning = {"code": code, "detail": detail, "layer": layer}
        if warning not in self.warnings:
            self.warnings.append(warning)
            self.emit(Event("warning", warning))

    def progress(self, stage: str, done: int, total: int) -> None:
        last_stage, last_time = self.last_progress
        if stage != last_stage or time.monotonic() - last_time > _SECONDS_BETWEEN_PROGRESS:
            self.last_progress = stage, time.monotonic()
            self.emit(Event("progress", {"stage": stage, "done": done, "total": total}))

    @property
    def is_saved_model(self) -> bool:
        return self.model.is_dir()

    @property
    def target(self) -> Target:
        return TARGETS[self.options.target]

    @property
    def is_integer(self) -> bool:
        return self.options.scheme != "float32"

    @cached_property
    def source_dtype(self) -> str | None:
        """What most ops of an already quantized file compute in."""
        made = [op for op in self.imported.walk() if op.operands and op.results]
        coded = [op for op in made if op.result.type.quant not in (None, _RAW_PIXELS)]
        read = [op.x.type for op in coded if isinstance(op, ops.Weighted) and op.x.type.quant]
        dtypes = [type.dtype for type in read or [op.result.type for op in coded]]
        return max(sorted(set(dtypes)), key=dtypes.count, default=None)

    @property
    def goal(self) -> Goal | None:
        wishes = self.options.min_sqnr_db, self.options.max_top1_drop
        return None if wishes == (None, None) else Goal(*wishes)

    @cached_property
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

    @cached_property
    def samples(self) -> Splits:
        """Read when first needed, which is after the model's own faults have had their turn."""
        states = {state.input for state in self.imported.states}
        ports = [
            Port(name, value.shape, np.dtype(value.type.real.dtype))
            for name, value in zip(self.imported.input_names, self.imported.body.args, strict=True)
            if name not in states
        ]
        calibration, evaluation = (
            source.bind(ports) if source else None for source in (self.calibration, self.evaluation)
        )
        for unused in (each.unused for each in (calibration, evaluation) if each and each.unused):
            self.warn("unused_arrays", f"No input takes the arrays {unused}, so they are not used.")
        return split_samples(self.imported, calibration, evaluation, self.options, self.warn)

    @cached_property
    def bench(self) -> Bench:
        rules = [rule.model_dump(exclude_none=True) for rule in self.options.rules]
        overrides = resolve_rules(self.graph, rules)
        return Bench(
            fit=self.samples.fit,
            held_out=self.samples.held_out,
            dtype=self.source_dtype or ("int16" if self.options.scheme == "int16x8" else "int8"),
            effort=self.options.effort,
            overrides=overrides,
            takes_int16=self.target.capabilities.takes_int16,
            threads=self.threads,
            progress=self.progress,
            warn=self.warn,
        )
