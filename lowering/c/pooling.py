"""Adds a layer's results up as it makes them, where only their sum is read, as by a global mean."""

from dataclasses import replace

from lowering.c.expressions import Expression, Literal, Load, Reduce, rewritten
from lowering.c.fusion import by_falling_strides, join_layer, layers_with_one_reader
from lowering.c.steps import Layer, Loop, Step
from lowering.c.translate import Network
from lowering.c.views import Buffer, View


def _terms(total: Reduce, totals: View) -> Loop:
    """A loop over all that a sum adds up, also through sums inside it. Its target repeats."""
    term: Expression = total
    while isinstance(term, Reduce) and term.function == "add":
        strides = totals.strides + (0,) * len(term.extents)
        totals = View(totals.buffer, totals.shape + term.extents, strides)
        (term,) = term.operands
    return Loop(totals, term)


def _accumulated(loop: Loop, layers: dict[Buffer, Layer]) -> tuple[Layer, list[Step]] | None:
    """A layer whose result the loop sums, and the steps that replace both."""
    reductions = [node for node in loop.nodes if isinstance(node, Reduce)]
    if not reductions or reductions[-1].function != "add":  # the last lies inside no other
        return None
    total, totals = reductions[-1], View.new("int32", loop.target.shape)
    terms = _terms(total, totals)
    rest = rewritten(loop.value, lambda node: Load(totals) if node is total else None)
    after = replace(loop, value=rest)
    for view in reversed(terms.loads):
        layer = layers.get(view.buffer)
        if not layer or view.buffer in after.reads or terms.reads.count(view.buffer) > 1:
            continue
        order = by_falling_strides(view)
        if joined := join_layer(layer, terms.transposed(order), view.transposed(order)):
            before = Loop(totals, Literal(0, "int32"), loop.name)
            return layer, [before, replace(joined, accumulates=True), after]
    return None


def accumulate_sums(network: Network) -> None:
    for block, layers in layers_with_one_reader(network):
        for loop in [step for step in block if isinstance(step, Loop)]:
            if found := _accumulated(loop, layers):
                block.remove(found[0])
                position = block.index(loop)
                block[position : position + 1] = found[1]
