"""What the user's own model gives for a sample."""

import threading
from collections.abc import Mapping
from typing import Literal

from ir import ops
from ir.errors import TosaqError
from ir.importers.tflite.litert import LiteRtModel
from ir.rewrite import apply_rules
from ir.types import Array
from quant.float_model import results_of
from quant.measure.runner import Runner
from quant.measure.samples import Subset, fed_names
from quant.prepare.prepare_lifting import fold_constant
from tosaq.job import Job
from tosaq.stages.source import Source
from tosaq.verify.judging import Truth

_IMPORT_CHECK_SAMPLES = 2


def source_truth(
    job: Job, source: Source, samples: Subset
) -> tuple[Truth, Literal["litert", "imported_graph"]]:
    """LiteRT for a .tflite that it can run, and otherwise the graph as it was imported."""
    if source.file.selection is None:
        return _on_imported_graph(source, samples), "imported_graph"
    if any(isinstance(op, ops.While) for op in source.graph.walk()):
        bounded = _on_imported_graph(source, samples)  # only our evaluator leaves an endless loop
        for row in range(max(samples.rows) + 1) if source.graph.states else samples.rows:
            bounded(row)
    try:
        truth = _on_litert(source, samples)
        truth(0 if source.graph.states else samples.rows[0])
    except TosaqError as error:
        job.warn("litert_unavailable", f"{error} The result is compared with the imported graph.")
        return _on_imported_graph(source, samples), "imported_graph"
    return truth, "litert"


def _files_inputs(source: Source, samples: Subset, row: int) -> dict[str, Array]:
    named = dict(zip(source.graph.input_names, samples.read(row), strict=True))
    return source.in_the_files_layout(named)


def _results(source: Source, outputs: Mapping[str, Array]) -> dict[str, Array]:
    return source.in_our_layout({name: outputs[name] for name in results_of(source.graph)})


def _on_imported_graph(source: Source, samples: Subset) -> Truth:
    graph = source.imported.clone()
    apply_rules(graph, [fold_constant])  # XNNPACK takes a layer only if its weights are constants
    runner, names = Runner(graph), graph.output_names

    def run(row: int) -> dict[str, Array]:
        outputs = runner.run(list(_files_inputs(source, samples, row).values()))
        return _results(source, dict(zip(names, outputs, strict=True)))

    return run


def _on_litert(source: Source, samples: Subset) -> Truth:
    """In a stream, LiteRT keeps its own variables, and its own outputs feed the declared states."""
    imported, own, last = source.imported, threading.local(), dict[str, Array]()
    fed, is_stream = fed_names(imported), bool(source.graph.states)
    declared = [state for state in source.graph.states if state.input in fed]

    def run(row: int) -> dict[str, Array]:
        if not hasattr(own, "model"):
            assert source.file.selection is not None
            own.model = LiteRtModel(source.file.selection, imported)
        inputs, goes_on = _files_inputs(source, samples, row), is_stream and row > 0
        if goes_on:
            inputs |= {state.input: last[state.output] for state in declared}
        found = own.model.run([inputs[name] for name in fed], fresh=not goes_on)
        outputs = dict(zip(results_of(imported), found, strict=True))
        last.update((state.output, outputs[state.output]) for state in declared)
        return _results(source, outputs)

    return run


def check_against_tensorflow(job: Job, source: Source, samples: Subset) -> dict[str, float] | None:
    """The report's `import_check`. Raises `import_mismatch` if our importer is at fault."""
    if not (job.is_saved_model and job.options.import_check and job.limits.runs_tensorflow):
        return None
    from ir.importers.savedmodel.import_check import check_import  # late: it loads TensorFlow

    job.reporter.progress("check-import", 0, 1)
    rows = samples.rows[:_IMPORT_CHECK_SAMPLES]
    fed = [list(_files_inputs(source, samples, row).values()) for row in rows]
    try:
        found = check_import(source.file.path, source.file.request, source.imported, fed)
    except TosaqError as error:
        if error.code != "reference_failed":
            raise
        job.warn("tensorflow_unavailable", f"{error} So the import is not checked.")
        return None
    return {"samples": len(fed), "sqnr_db": round(found, 2)}
