"""The passes from a planned graph to TOSA. Docstrings are what users read of a pass."""

from collections import Counter

from ir.graph import Graph
from ir.passes import Pass, on_graph
from lowering.tosa.cleanup import clean_up
from lowering.tosa.legalize import legalize
from lowering.tosa.scf import convert_to_scf
from quant.plan.materialize import store_constants
from tosaq.compile.context import PassContext


def quantize(graph: Graph, context: PassContext) -> Counter[str]:
    """Stores biases and the other constants as codes, and checks that no float is left."""
    assert context.plan is not None
    return store_constants(graph, context.plan)


def legalize_to_tosa(graph: Graph, context: PassContext) -> Counter[str]:
    """Converts every op to TOSA 1.0, and checks that nothing else is left."""
    candidate, source = context.candidate, context.source
    return legalize(
        graph,
        candidate.backend.target,
        candidate.rounding,
        source.dtype is not None,
        was_uint8=source.file.has_uint8_codes,
        int4=candidate.stores_int4 and bool(context.plan and context.plan.weights),
    )


def clean_up_tosa(graph: Graph, context: PassContext) -> Counter[str]:
    """Drops idle ops, folds pads, and stores equal constants once."""
    return clean_up(graph, context.candidate.backend.target)


def _has_a_plan(context: PassContext) -> bool:
    return context.plan is not None


PASSES: list[Pass[PassContext]] = [
    Pass.of(590, "quantize", quantize, required=True, relevant=_has_a_plan),
    Pass.of(610, "legalize-to-tosa", legalize_to_tosa, required=True),
    Pass.of(620, "clean-up-tosa", clean_up_tosa),
    Pass.of(710, "tosa-to-scf", on_graph(convert_to_scf), required=True),
]
