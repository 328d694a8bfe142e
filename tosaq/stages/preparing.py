"""The second stage: the float graph, fused and lifted. Docstrings are what users read of a pass."""

from collections import Counter

from ir.graph import Graph
from ir.loops import unroll_loops
from ir.rewrite import apply_rules
from lowering.targets.vela_settings import configure
from lowering.tflite import check_tflite
from lowering.tosa.dry_run import check_target
from quant.prepare.attention import split_probabilities
from quant.prepare.channel_scales import scale_channels
from quant.prepare.lift import lift
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.scalable_copies import add_scalable_copies
from tosaq.stages.checks import comparison
from tosaq.stages.conversion import Conversion
from tosaq.stages.driver import PREPARED, Driver
from tosaq.stages.source import shape_ports

_MOST_UNROLLED_OPS = 20_000  # about two minutes of our passes, and more of Vela's


def shape_interface(graph: Graph, conversion: Conversion) -> Counter[str]:
    """Declares states, moves the ports' channels last, and gives inputs a scale a channel."""
    counts, _ = shape_ports(graph, conversion.job.options)
    for name, each in conversion.channel_scales.items():
        counts += (found := scale_channels(graph, name, *each.values()))
        if found["left_unfolded"]:
            detail = (
                f"The scales of the channels of {name!r} reach a layer that has no weights to take "
                "them, and the channels share one scale there. Check the report's layers."
            )
            conversion.job.warn("channel_scales_unfolded", detail, name)
    return counts


def fit_target(graph: Graph, conversion: Conversion) -> Counter[str]:
    """Unrolls loops for an NPU, and refuses what the target cannot take."""
    job, counts = conversion.job, Counter[str]()
    if job.target.unrolls_loops and (counts := unroll_loops(graph, _MOST_UNROLLED_OPS)):
        counts += prepare_lifting(graph)
    counts += apply_rules(graph, job.target.early_rewrites)
    if not job.is_integer:
        check_target(graph, job.target, job.options.scheme)
    return counts


def lift_units(graph: Graph, conversion: Conversion) -> Counter[str]:
    """Makes norms, masked softmax and pointwise chains single units, each rounded once."""
    job = conversion.job
    is_narrow = job.options.scheme == "int8" and not conversion.source.dtype
    counts = lift(graph, narrow=is_narrow)
    # These two buy accuracy with more ops, which a microcontroller would pay for.
    if is_narrow and job.target.capabilities.keeps_formulas_wide:
        is_beyond_fast = job.options.effort != "fast"
        if is_beyond_fast:
            counts += apply_rules(graph, [split_probabilities])
        if job.runs("equalize-channels", is_beyond_fast):
            counts += add_scalable_copies(graph)
    check_target(graph, job.target, job.options.scheme)
    if job.gives_tflite:
        check_tflite(graph)
    return counts


def prepare(driver: Driver, conversion: Conversion) -> None:
    job = conversion.job
    if job.npu:
        configure(job.npu, job.vela_settings)  # refuses bad settings before any sample is run
    if resets := conversion.source.resets_state:
        detail = (
            f"The state of {resets[:3]} is reset on every call, and the figures assume that. If "
            "you feed this model a stream, set the option stateful."
        )
        job.warn(
            "state_reset" if conversion.source.takes_one_step else "state_not_carried",
            detail,
            resets[0],
        )
    driver.run_until(PREPARED, conversion, comparison(conversion))
