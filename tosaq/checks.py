"""The option check_passes: a pass that should keep the graph's meaning must show that it did."""

from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.graph import GenericOp, Graph, Value
from ir.types import Array
from quant.measure.samples import Sample
from quant.measure.scores import energy
from tosaq.job import Job

_SAMPLES = 2
_MOST_DIFFERENCE = 1e-3
_MOST_DIFFERENCE_IN_CODES = 0.05  # a sum in another order may tip a rounding of the model's own


def compare_graphs(job: Job, name: str, before: Graph, after: Graph) -> float | None:
    """The largest relative root-mean-square difference of an output, if both can be run."""
    if any(isinstance(op, GenericOp) for graph in (before, after) for op in graph.walk()):
        return None
    largest = 0.0
    for sample in (job.samples.fit or job.samples.judged).first(_SAMPLES):
        for old, new in zip(_run(before, sample), _run(after, sample), strict=True):
            error = energy(new.astype(float) - old) / max(energy(old), 1e-30)
            largest = max(largest, error**0.5)
    rounds = any(
        value.type.quant or (value.op and value.op.name == "fake_quant")
        for value in job.imported.values()
    )
    if largest > (_MOST_DIFFERENCE_IN_CODES if rounds else _MOST_DIFFERENCE):
        raise TosaqError(
            "pass_changed_result",
            f"The pass {name!r} changed an output by {largest:.2g} of its size. Set it to "
            "'disabled' or 'fallback' in the option passes, if it is optional.",
        )
    return largest


def _run(graph: Graph, sample: Sample) -> list[Array]:
    """Only the model's own types round, not those that calibration chose."""
    plan = graph.notes.get("plan")
    chosen = {name for tensor in plan.tensors for name in tensor.names} if plan else set()

    def hook(value: Value, x: Array) -> Array:
        return value.type.snap(x) if value.type.quant and value.name not in chosen else x

    return Evaluator(graph).run(sample, hook)
