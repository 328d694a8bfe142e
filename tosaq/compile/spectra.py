"""The passes that take spectra out of the integer model. Docstrings are what users read."""

from collections import Counter

from ir import ops
from ir.graph import Graph
from ir.passes import Pass
from ir.rewrite import apply_rules
from quant.prepare.front_end import find_front_end, split_off
from quant.prepare.prepare_lifting import expand_rfft, prepare_lifting
from tosaq.compile.context import PassContext
from tosaq.compile.front_end import FrontEnd


def split_front_end(graph: Graph, context: PassContext) -> Counter[str]:
    """Moves an audio front end, up to its logarithm, into front_end.tosa, which stays in float."""
    samples, scheme = context.samples, context.options.scheme
    found = find_front_end(graph, filters=scheme != "float32", cascades=scheme != "int8")
    if not found:
        return Counter()
    last, front_end = found[-1].layer, split_off(graph, found)
    samples.front_end = samples.front_end or FrontEnd(
        front_end, context.source.graph, list(graph.input_names), samples.channel_scales
    )
    detail = (
        f"The layers up to {last!r} make a spectrum, which no integer grid holds. They are "
        f"front_end.tosa, in float32: run it first, and give its {front_end.output_names} to the "
        "model. The figures cover both parts."
    )
    context.warn("front_end_split", detail, last)
    return Counter(moved_op=len(found))


def expand_ffts(graph: Graph, context: PassContext) -> Counter[str]:
    """Writes the FFTs that no front end took as matrix products."""
    layers = [op.layer for op in graph.walk() if isinstance(op, ops.Rfft)]
    if not layers:
        return Counter()
    if context.candidate.is_integer:
        detail = (
            f"The FFT at {layers[0]!r} is in no front end, so it is quantized as a matrix product, "
            "and its quiet bins are lost. If that hurts, compute it outside the model, and start "
            "after it with the option inputs."
        )
        context.warn("fft_quantized", detail, layers[0])
    return apply_rules(graph, [expand_rfft]) + prepare_lifting(graph)


def _has_an_fft(context: PassContext) -> bool:
    return any(isinstance(op, ops.Rfft) for op in context.source.graph.walk())


def _may_have_a_front_end(context: PassContext) -> bool:
    return any(isinstance(op, ops.Rfft | ops.Log) for op in context.source.graph.body.ops)


PASSES: list[Pass[PassContext]] = [
    Pass.of(307, "split-front-end", split_front_end, relevant=_may_have_a_front_end),
    Pass.of(
        308, "expand-ffts", expand_ffts, required=True, keeps_meaning=True, relevant=_has_an_fft
    ),
]
