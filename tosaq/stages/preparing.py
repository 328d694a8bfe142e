"""The second stage: the float graph, fused and lifted. Docstrings are what users read of a pass."""

from collections import Counter

from ir.graph import Graph
from ir.loops import unroll_loops
from lowering.tosa.dry_run import check_target
from quant.prepare.lift import lift
from quant.prepare.prepare_lifting import prepare_lifting
from tosaq.stages.checks import comparison
from tosaq.stages.conversion import Conversion
from tosaq.stages.driver import PREPARED, Driver

_MOST_UNROLLED_OPS = 20_000  # about two minutes of our passes, and more of Vela's


def fit_target(graph: Graph, conversion: Conversion) -> Counter[str]:
    """Unrolls loops for an NPU, and refuses what the target cannot take."""
    job, counts = conversion.job, Counter[str]()
    if job.target.unrolls_loops and (counts := unroll_loops(graph, _MOST_UNROLLED_OPS)):
        counts += prepare_lifting(graph)
    if not job.is_integer:
        check_target(graph, job.target, job.options.scheme)
    return counts


def lift_units(graph: Graph, conversion: Conversion) -> Counter[str]:
    """Makes norms, masked softmax and pointwise chains single units, each rounded once."""
    job = conversion.job
    counts = lift(graph, narrow=job.options.scheme == "int8" and not conversion.source.dtype)
    check_target(graph, job.target, job.options.scheme)
    return counts


def prepare(driver: Driver, conversion: Conversion) -> None:
    driver.run_until(PREPARED, conversion, comparison(conversion))
