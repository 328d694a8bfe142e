"""Carries the inverse of a standardization forward through the graph, until weights take it in."""

from collections import Counter, deque

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.expansions import expand
from ir.graph import Graph, Value
from ir.rewrite import drop_dead_code
from ir.types import Array
from quant.prepare.ports import read_instead
from quant.prepare.units.affine import NEGLIGIBLE, Affine, compact, per_channel
from quant.prepare.units.carrying import carry, compare, ready_for_padding


def undo_standardization(
    graph: Graph, x: Value, gain: Array, shift: Array, layer: str
) -> Counter[str]:
    """Has the readers of x read x * gain + shift, and moves that on into the next weights."""
    counts: Counter[str] = Counter()
    first, readers = Affine.of(x, gain, shift), deque(graph.body.ops)
    b = Builder(graph, x.op.next if x.op else graph.body.first, layer)
    read_instead(x, raw := first.build(b), b)
    known = {raw: first}
    while readers:
        op = readers.popleft()
        if not any(value in known for value in op.operands) or op.regions or op.result.type.quant:
            continue
        b, source = Builder(graph, op, op.layer), known.get(op.operands[0])
        if isinstance(op, ops.Weighted) and source and (folded := _fold(op, source, b)):
            op.result.replace_with(folded)
            counts["folded_into_weights"] += 1
        elif isinstance(op, ops.LayerNorm | ops.L2Norm):
            # Its one epsilon differs in the units of each channel, so only its parts can take that.
            if source and source.is_harsh and source.has_one_gain_along(op.axes):
                op.result.replace_with(expand(op, b, *op.operands))
                readers.extendleft(reversed(b.made))
        elif isinstance(op, ops.Greater | ops.GreaterEqual):
            if holds := compare(op, known, b):
                op.result.replace_with(holds)
        elif moved := carry(op, known, b):
            known[result := moved.build(b)] = moved
            op.result.replace_with(result)
    drop_dead_code(graph)
    left = sum(bool(value.uses) and not each.is_mild for value, each in known.items())
    return counts + Counter(left_unfolded=left)


def _fold(layer: ops.Weighted, source: Affine, b: Builder) -> Value | None:
    """(x g + s) * W + b  ->  x * (W g) + (s * W + b)."""
    weights, bias = ops.constant(layer.weights), ops.constant(layer.bias)
    gain = per_channel(source.gain)
    if weights is None or bias is None or gain is None:
        return None
    if isinstance(layer, ops.TransposeConv) or (
        isinstance(layer, ops.Conv) and any(map(any, layer.padding))
    ):
        source = ready_for_padding(source, layer.result, b)
    groups = layer.groups if isinstance(layer, ops.Conv) else 1
    gains = np.repeat(gain.reshape(groups, -1), len(weights) // groups, axis=0)
    scaled = weights * np.expand_dims(gains, tuple(range(1, weights.ndim - 1)))
    operands = source.x, b.const(scaled, hint=layer.weights.name)

    biases = layer.compute(source.shift, weights.astype(np.float64), bias.astype(np.float64))
    rows = biases.reshape(-1, len(weights))
    reach = abs(scaled).reshape(len(weights), -1).sum(axis=1)
    if (np.ptp(rows, axis=0) <= NEGLIGIBLE * reach).all():
        return b.emit(layer.detached(), *operands, b.const(rows[0], hint=layer.bias.name))
    plain = b.emit(layer.detached(clamp=None), *operands, b.const(np.zeros(len(weights))))
    return b.apply(ops.Add(clamp=layer.clamp), plain, compact(biases.astype(np.float32)))
