"""The passes that need something from the job. A docstring's first line is what users read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from ir.graph import Graph
from ir.importers import savedmodel, tflite
from ir.loops import unroll_loops
from lowering.tosa import cleanup, dry_run, legalize
from quant import calibrate, goal, layers, warnings, weights
from quant.methods import biases, equalize, feedback, ranges
from quant.plan import Plan
from quant.prepare import lift
from quant.prepare import prepare_lifting as prepare
from quant.trial import Method, keep_what_helps
from tosaq.job import Job

Counts = Mapping[str, int] | None

_MOST_UNROLLED_OPS = 20_000


def is_on(job: Job, name: str, by_default: bool) -> bool:
    return job.options.passes.get(name, "enabled" if by_default else "disabled") != "disabled"


def goes_beyond_min_max(job: Job) -> bool:
    return job.options.effort != "fast"


def _corrects_biases(job: Job) -> bool:
    return is_on(job, "correct-biases", goes_beyond_min_max(job))


def _try(graph: Graph, job: Job, variants: Sequence[Method]) -> Counts:
    return keep_what_helps(graph, job.bench, variants, _corrects_biases(job))


def import_model(graph: Graph, job: Job) -> Counts:
    """Parses the model, and takes what its signature reaches."""
    if job.is_saved_model:
        return savedmodel.read(job.model, graph, job.request)
    job.lite_plan = tflite.select(job.model, job.request)
    return tflite.read(job.lite_plan, graph, job.request)


def fit_target(graph: Graph, job: Job) -> Counts:
    """Unrolls loops for an NPU, and refuses what the target cannot take."""
    counts: Counter[str] = Counter()
    if job.options.target != "tosa" and (counts := unroll_loops(graph, _MOST_UNROLLED_OPS)):
        counts += prepare.prepare_lifting(graph)
    if not job.is_integer:
        dry_run.check_target(graph, job.target, job.options.scheme)
    return counts


def lift_units(graph: Graph, job: Job) -> Counts:
    """Makes norms, masked softmax and pointwise chains single units, each rounded once."""
    counts = lift.lift(graph, narrow=job.options.scheme == "int8" and not job.source_dtype)
    dry_run.check_target(graph, job.target, job.options.scheme)
    return counts


def calibrate_ranges(graph: Graph, job: Job) -> Counts:
    """Runs the samples, and gives each activation the type that covers its extremes."""
    counts = calibrate.calibrate(graph, job.bench)
    job.is_calibrated = Plan.of(graph).model is not None
    if job.is_calibrated:
        warnings.about_batch_norm(job.imported, job.bench)
    return counts


def carry_accumulators(graph: Graph, job: Job) -> Counts:
    """Keeps a layer's sum wide where only one elementwise op, mean or softmax reads it."""
    return ranges.carry_accumulators(graph, for_npu=job.options.target != "tosa")


def equalize_channels(graph: Graph, job: Job) -> Counts:
    """Scales small channels up into their tensor's range, and back in the next weights."""
    method = partial(equalize.equalize_channels, bench=job.bench)
    return _try(graph, job, [partial(method, reach=reach) for reach in (0.75, 0.4)])


def clip_to_consumers(graph: Graph, job: Job) -> Counts:
    """Cuts a range where the functions that read it flatten out."""
    return _try(graph, job, [ranges.clip_to_consumers])


def least_error_ranges(graph: Graph, job: Job) -> Counts:
    """Clips rare extremes where that saves more rounding error than it costs."""
    everywhere = is_on(job, "least-error-ranges", goes_beyond_min_max(job))
    method = partial(ranges.least_error_ranges, bench=job.bench)
    asked = method(graph, clip_weight=4, everywhere=False)
    variants = [partial(method, clip_weight=weight, everywhere=True) for weight in (4, 1)]
    return asked + Counter(_try(graph, job, variants) if everywhere else {})


def round_with_feedback(graph: Graph, job: Job) -> Counts:
    """Rounds weights so that their errors cancel on the inputs that they really see."""
    return _try(graph, job, [partial(feedback.round_with_feedback, bench=job.bench)])


def round_weights(graph: Graph, job: Job) -> Counts:
    """Rounds the remaining weights to int8, with a scale for each output channel."""
    return weights.round_weights(graph, job.bench)


def correct_biases(graph: Graph, job: Job) -> Counts:
    """Gives each channel, layer by layer, the mean that it has in float."""
    return keep_what_helps(graph, job.bench, [biases.correct_biases], corrected=False)


def widen_to_goal(graph: Graph, job: Job) -> Counts:
    """Widens the fewest activation bytes to int16 that meet the accuracy goal."""
    assert job.goal is not None
    labels = None if job.goal.max_top1_drop is None else job.samples.labels
    return goal.widen_to_goal(graph, job.goal, job.samples.search, labels, len(job.samples.judged))


def diagnose(graph: Graph, job: Job) -> Counts:
    """Measures each layer's share of the output error, for the report."""
    layers.diagnose(graph, seconds=1.5 if job.options.effort == "best" else 0.15)
    return None


def legalize_to_tosa(graph: Graph, job: Job) -> Counts:
    """Converts every op to TOSA 1.0, and checks that nothing else is left."""
    options = job.options
    return legalize.legalize(graph, job.target, options.rounding, job.source_dtype is not None)


def clean_up_tosa(graph: Graph, job: Job) -> Counts:
    """Drops idle ops, folds pads, and stores equal constants once."""
    return cleanup.clean_up(graph, job.target)
