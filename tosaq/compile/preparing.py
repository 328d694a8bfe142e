"""The passes that fuse and lift the float graph. Docstrings are what users read of a pass."""

from collections import Counter

from ir.graph import Graph
from ir.loops import unroll_loops
from ir.passes import Pass, on_graph
from ir.rewrite import apply_rules
from ir.simplify import canonicalize
from quant.prepare.attention import split_probabilities
from quant.prepare.channel_scales import scale_channels
from quant.prepare.lift import lift
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.scalable_copies import add_scalable_copies
from quant.prepare.trained import keep_trained_ranges
from quant.prepare.wide_inputs import widen_inputs
from quant.prepare.wide_outputs import widen_outputs
from tosaq.compile.context import PassContext
from tosaq.formats.source import shape_ports

_MOST_UNROLLED_OPS = 20_000  # about two minutes of our passes, and more of Vela's


def shape_interface(graph: Graph, context: PassContext) -> Counter[str]:
    """Declares states, moves the ports' channels last, and gives inputs a scale a channel."""
    counts, _ = shape_ports(graph, context.options)
    for name, each in context.samples.channel_scales.items():
        counts += (found := scale_channels(graph, name, *each.values()))
        if found["left_unfolded"]:
            detail = (
                f"The scales of the channels of {name!r} reach a layer that has no weights to take "
                "them, and the channels share one scale there. Check the report's layers."
            )
            context.warn("channel_scales_unfolded", detail, name)
    return counts


def fit_target(graph: Graph, context: PassContext) -> Counter[str]:
    """Unrolls loops for an NPU, and refuses what the target cannot take."""
    candidate, counts = context.candidate, Counter[str]()
    target = candidate.backend.target
    if target.unrolls_loops and (counts := unroll_loops(graph, _MOST_UNROLLED_OPS)):
        counts += prepare_lifting(graph)
    counts += apply_rules(graph, target.early_rewrites)
    if not candidate.is_integer:
        candidate.backend.check(graph, candidate.preparation.scheme)
    return counts


def lift_units(graph: Graph, context: PassContext) -> Counter[str]:
    """Makes norms, masked softmax and pointwise chains single units, each rounded once."""
    preparation, backend = context.candidate.preparation, context.candidate.backend
    is_narrow = preparation.scheme == "int8" and not context.source.dtype
    counts = Counter[str]()
    if preparation.wide_inputs:
        counts += widen_inputs(graph, context.learned_from, backend.target.capabilities)
    if preparation.wide_outputs:
        counts += widen_outputs(graph, context.learned_from)
    counts += lift(graph, narrow=is_narrow)
    if is_narrow and backend.target.capabilities.keeps_formulas_wide:
        if preparation.splits_probabilities:
            counts += apply_rules(graph, [split_probabilities])
        if preparation.adds_scalable_copies:
            counts += add_scalable_copies(graph)
    backend.check(graph, preparation.scheme)
    return counts


def _shapes_the_interface(context: PassContext) -> bool:
    return context.options.shapes_the_interface


def _quantizes(context: PassContext) -> bool:
    return context.candidate.is_integer


_EXACT = {"required": True, "keeps_meaning": True}

PASSES: list[Pass[PassContext]] = [
    Pass.of(201, "shape-interface", shape_interface, required=True, relevant=_shapes_the_interface),
    Pass.of(210, "canonicalize", on_graph(canonicalize), keeps_meaning=True),
    Pass.of(
        220, "keep-trained-ranges", on_graph(keep_trained_ranges), relevant=_quantizes, **_EXACT
    ),
    Pass.of(300, "prepare-lifting", on_graph(prepare_lifting), **_EXACT),
    Pass.of(310, "fit-target", fit_target, **_EXACT),
    Pass.of(350, "lift", lift_units, relevant=_quantizes, **_EXACT),
]
