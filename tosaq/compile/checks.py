"""The option check_passes: a pass that should keep the graph's meaning must show that it did."""

from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.graph import GenericOp, Graph, Value
from ir.passes import Compare
from ir.types import Array
from quant.measure.samples import Sample
from quant.measure.scores import relative_difference
from quant.plan.plan import Plan
from tosaq.compile.samples import JobSamples

_SAMPLES = 2
_MOST_DIFFERENCE = 1e-3  # float32 sums in another order stay a hundred times under this
_MOST_DIFFERENCE_IN_CODES = 0.05  # a sum in another order may tip a rounding of the model's own


def most_difference(graph: Graph) -> float:
    rounds = any(
        v.type.quant or (v.op and v.op.name in ("fake_quant", "round")) for v in graph.values()
    )
    return _MOST_DIFFERENCE_IN_CODES if rounds else _MOST_DIFFERENCE


def comparison(samples: JobSamples, plan: Plan | None = None) -> Compare | None:
    """Only the model's own types round, and not those that the plan gave."""
    planned = plan.group_of if plan else {}

    def run(graph: Graph, sample: Sample) -> list[Array]:
        def hook(value: Value, x: Array) -> Array:
            return value.type.snap(x) if value.type.quant and value.name not in planned else x

        return Evaluator(graph).run(sample, hook)

    def compare(name: str, before: Graph, after: Graph) -> float | None:
        if any(isinstance(op, GenericOp) for graph in (before, after) for op in graph.walk()):
            return None
        some = (samples.splits.fit or samples.splits.verdict).first(_SAMPLES)
        if before.input_names != samples.source.graph.input_names:  # it has lost its front end
            some = samples.as_prepared(some)
        largest = max(relative_difference(run(before, x), run(after, x)) for x in some)
        if largest > most_difference(samples.source.graph):
            raise TosaqError(
                "pass_changed_result",
                f"The pass {name!r} changed an output by {largest:.2g} of its size. Set it to "
                "'disabled' or 'fallback' in the option passes, if it is optional.",
            )
        return largest

    return compare if samples.job.options.check_passes else None
