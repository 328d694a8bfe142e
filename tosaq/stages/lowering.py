"""The last stage: from a quantized graph to TOSA. Docstrings are what users read of a pass."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ir.graph import Graph
from ir.passes import Pass
from lowering.tflite.file import write_tflite_with_layers
from lowering.tosa.cleanup import clean_up
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.legalize import legalize
from quant.plan.materialize import store_constants
from quant.plan.plan import Plan
from tosaq.report import interface
from tosaq.search.budget import stores_int4
from tosaq.stages.conversion import Conversion
from tosaq.stages.driver import IN_TOSA, PLANNED, QUANTIZED
from tosaq.verify.artifact import Artifact


@dataclass(frozen=True)
class Lowering:
    """`plan` is None for the scheme float32."""

    conversion: Conversion
    plan: Plan | None


def quantize(graph: Graph, lowering: Lowering) -> Counter[str]:
    """Stores biases and the other constants as codes, and checks that no float is left."""
    assert lowering.plan is not None
    return store_constants(graph, lowering.plan)


def legalize_to_tosa(graph: Graph, lowering: Lowering) -> Counter[str]:
    """Converts every op to TOSA 1.0, and checks that nothing else is left."""
    job, source = lowering.conversion.job, lowering.conversion.source
    is_quantized = source.dtype is not None
    int4 = stores_int4(job) and bool(lowering.plan and lowering.plan.weights)
    return legalize(
        graph,
        job.target,
        job.options.rounding,
        is_quantized,
        was_uint8=source.has_uint8_codes,
        int4=int4,
    )


def clean_up_tosa(graph: Graph, lowering: Lowering) -> Counter[str]:
    """Drops idle ops, folds pads, and stores equal constants once."""
    return clean_up(graph, lowering.conversion.job.target)


def lower_for_a_trial(
    pipeline: Sequence[Pass[Any]], conversion: Conversion, graph: Graph, plan: Plan
) -> tuple[Artifact, Mapping[str, str]]:
    """Uses up a materialized graph. It runs the job's own passes, but shows them to nobody.

    A user's pass that keeps the meaning would change no score, so it sees only the final graph.
    A .tflite comes with the layer that writes each tensor, which a TOSA file holds itself.
    """
    job, lowering = conversion.job, Lowering(conversion, plan)

    def run(after: float, until: float) -> None:
        for each in pipeline:
            is_enabled = job.options.passes.get(each.name, "enabled") == "enabled"
            if after < each.priority <= until and is_enabled and not each.keeps_meaning:
                each.run(graph, lowering)

    run(PLANNED, QUANTIZED)
    ports = interface(graph, conversion.channel_scales)
    if job.gives_tflite:
        content, layers = write_tflite_with_layers(graph, for_npu=bool(job.npu))
        return Artifact(content, ports), layers
    run(QUANTIZED, IN_TOSA)
    return Artifact(write_flatbuffer(graph), ports, job.limits.loop_steps), {}
