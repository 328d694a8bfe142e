"""What a model offers and needs, found by running a job's passes without any data."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ir.errors import TosaqError
from ir.graph import Graph
from ir.importers.request import ImportRequest, OpenShape
from ir.limits import Limits
from quant.prepare.interface import likely_states
from tosaq.compile.context import END, IN_TOSA
from tosaq.compile.job import Job
from tosaq.formats import open_model
from tosaq.formats.locate import locate_model
from tosaq.formats.model_file import DeclaredInput
from tosaq.formats.source import Source
from tosaq.options import Options, check_goal
from tosaq.pipeline import registry
from tosaq.search.goal import Goal
from tosaq.search.passes import Planning
from tosaq.search.planning import choose
from tosaq.stages import Stages


@dataclass(frozen=True)
class Input:
    """As the model declares it, and as it is fed. None is a size, or a rank, that is left open."""

    name: str
    dtype: str
    shape: OpenShape
    fed_dtype: str
    fed_shape: OpenShape


@dataclass
class Inspection:
    """`blocker` is the job's refusal, if any. `needs_calibration` is None if that came first."""

    format: str
    signatures: list[str] = field(default_factory=list)
    signature: str | None = None
    inputs: list[Input] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    ops: dict[str, int] = field(default_factory=dict)
    needs_calibration: bool | None = None
    is_stream: bool = False  # its samples go in time order
    front_end: dict[str, Any] | None = None  # as in the report
    likely_states: list[dict[str, str]] = field(default_factory=list)
    resets_state: list[str] = field(default_factory=list)  # layers that need the option stateful
    blocker: dict[str, Any] | None = None


def inspect_model(
    model: str | os.PathLike[str],
    options: Options,
    limits: Limits | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Inspection:
    """Raises TosaqError only for a file that is no model, or options that no model could take."""
    registry().check_states(options.passes)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        job = Job(options, limits or Limits())
        path, found = locate_model(model, Path(folder), job.limits, job.warn), Inspection("")

        class Watched(ImportRequest):
            def choose_signature(self, offered: Sequence[str]) -> str:
                found.signatures = list(offered)
                found.signature = super().choose_signature(offered)
                return found.signature

        file = open_model(path, Watched(**vars(job.request)), Path(folder))
        found.format = file.name
        try:
            _run_stages(Stages(job, file), found)
            found.needs_calibration = False
        except TosaqError as error:
            if error.code == "calibration_required":
                found.needs_calibration = True
            else:
                found.blocker = {
                    "code": error.code,
                    "detail": error.detail,
                    "suggestion": error.suggestion,
                }
        return found


def _run_stages(stages: Stages, found: Inspection) -> None:
    """No budget is fitted, as that runs the model and the target's compiler."""
    job, file = stages.job, stages.file

    def describe(graph: Graph) -> None:
        if described := file.describe(graph):
            fed = [each for each in described.inputs if each.name not in job.options.fixed_inputs]
            found.inputs = [_input(each, job.options) for each in fed]
            found.outputs, found.ops = list(described.outputs), dict(described.ops.most_common())
            found.resets_state = file.resets_state

    describe(Graph())
    compiler = stages.read(after_each=describe)
    found.likely_states = likely_states(compiler.source.graph)
    found.is_stream = bool(compiler.source.graph.states)
    _note_interface(compiler.source, found)
    check_goal(job.options)
    planning = Planning(compiler, job, Goal.of(job, compiler.source.graph))
    compiler.prepared(planning.first, stages.runner)
    if front_end := compiler.samples.front_end:
        found.front_end = front_end.section
    built = compiler.build(choose(planning, stages.pipeline, stages.runner).candidate)
    built.run_passes(built.lowered, IN_TOSA, END)


def _note_interface(model: Source, found: Inspection) -> None:
    """A declared state needs no samples, and a permuted input takes them channels last."""
    shapes = {
        k: v.shape for k, v in zip(model.graph.input_names, model.graph.body.args, strict=True)
    }
    found.inputs = [
        replace(each, fed_shape=shapes[each.name]) if each.name in model.permuted.inputs else each
        for each in found.inputs
        if each.name not in {state.input for state in model.graph.states}
    ]


def _input(declared: DeclaredInput, options: Options) -> Input:
    name, dtype, shape = declared.name, declared.dtype, declared.shape
    fed: OpenShape = (1, *shape[1:]) if shape and shape[0] is None else shape
    if name in options.input_shapes:
        fed = tuple(options.input_shapes[name])
    fed_dtype = "float32" if declared.holds_codes or "float" in dtype else dtype
    return Input(name, dtype, shape, fed_dtype, fed)
