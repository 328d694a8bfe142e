"""What a model offers and needs, found by running a job's passes without any data."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ir.errors import TosaqError
from ir.graph import Graph
from ir.importers.request import ImportRequest, OpenShape
from ir.importers.savedmodel import source
from ir.importers.tflite.selection import Selection
from ir.importers.tflite.tensors import holds_codes
from ir.limits import Limits
from quant.prepare.interface import likely_states
from tosaq.data.models import locate_model
from tosaq.job import Job
from tosaq.options import Options
from tosaq.stages import pipeline
from tosaq.stages.conversion import Conversion
from tosaq.stages.driver import END, IMPORTED, Driver
from tosaq.stages.lowering import Lowering
from tosaq.stages.planning import choose_plan
from tosaq.stages.preparing import prepare
from tosaq.stages.source import ModelFile, Source, read_source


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
    pipeline.registry().check_states(options.passes)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        bounds = limits or Limits()
        job = Job(locate_model(model, Path(folder), bounds), options, bounds)
        found = Inspection("SavedModel" if job.is_saved_model else "TFLite")

        class Watched(ImportRequest):
            def choose_signature(self, offered: Sequence[str]) -> str:
                found.signatures = list(offered)
                found.signature = super().choose_signature(offered)
                return found.signature

        try:
            _run_stages(job, Watched(**vars(job.request)), found)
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


def _run_stages(job: Job, request: ImportRequest, found: Inspection) -> None:
    driver, file = Driver(job, pipeline.passes_for(job)), ModelFile.open(job.model, request)
    if file.selection:
        _note_tflite(file.selection, job.options, found)
        found.resets_state = file.selection.resets_state
    for each in driver.take(IMPORTED):
        driver.run(each, file)
        if job.is_saved_model and driver.graph.metadata:
            _note_saved_model(driver.graph, job.options, found)
    conversion = Conversion(job, read_source(driver, file, job))
    found.likely_states = likely_states(conversion.source.graph)
    _note_interface(conversion.source, found)
    prepare(driver, conversion)
    draft = choose_plan(driver, conversion)
    driver.run_until(END, Lowering(conversion, draft.plan if draft else None))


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


def _note_tflite(selection: Selection, options: Options, found: Inspection) -> None:
    for name, tensor in selection.inputs.items():
        shape = tuple(None if a in tensor.open_axes else n for a, n in enumerate(tensor.shape))
        found.inputs.append(_input(name, tensor.dtype, shape, holds_codes(tensor), options))
    found.outputs = list(selection.outputs)
    found.ops = dict(Counter(op.name for ops in selection.ops.values() for op in ops).most_common())


def _note_saved_model(graph: Graph, options: Options, found: Inspection) -> None:
    """Each clean-up pass refines this, until the source's own ops and ports are gone."""
    ports: dict[str, source.DeclaredType] = graph.metadata["inputs"]
    found.inputs = [_input(name, *port, False, options) for name, port in ports.items()]
    found.outputs = list(graph.metadata["outputs"])
    found.ops = dict(Counter(filter(None, map(source.kind, graph.walk()))).most_common())


def _input(name: str, dtype: str, shape: OpenShape, is_quantized: bool, options: Options) -> Input:
    fed: OpenShape = (1, *shape[1:]) if shape and shape[0] is None else shape
    if name in options.input_shapes:
        fed = tuple(options.input_shapes[name])
    return Input(name, dtype, shape, "float32" if is_quantized or "float" in dtype else dtype, fed)
