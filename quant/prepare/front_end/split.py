"""Moves a front end's ops into a float graph of their own."""

import itertools
from collections.abc import Sequence

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Value
from ir.rewrite import apply_rules, drop_dead_code, producer, rewrites
from ir.simplify import canonicalize
from quant.prepare.front_end.filters import filters_as_ffts

_FEATURES = "features"


def split_off(graph: Graph, front_end: Sequence[Op]) -> Graph:
    """`graph` then starts at the features, and keeps only the inputs that it still needs."""
    inside = set(front_end)
    features = [op.result for op in front_end if not inside.issuperset(op.result.uses)]
    numbered = (f"{_FEATURES}_{n}" if n else _FEATURES for n in itertools.count())
    taken = {*graph.input_names, *graph.output_names}
    named = dict(zip((name for name in numbered if name not in taken), features, strict=False))
    copy = _copy(graph, named)

    fed = dict(zip(graph.input_names, graph.body.args, strict=True))
    graph.input_names, graph.body.args = [], []
    for name, value in named.items():
        value.replace_with(graph.add_input(name, value.type))
    drop_dead_code(graph)
    for name, value in fed.items():
        if value.uses or name not in copy.input_names:
            graph.input_names.append(name)
            graph.body.args.append(value)
    return copy


def _copy(graph: Graph, outputs: dict[str, Value]) -> Graph:
    needed = set(outputs.values())
    for op in reversed(graph.body.ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
    copy = Graph()
    b, twins = Builder(copy), {}
    for name, value in zip(graph.input_names, graph.body.args, strict=True):
        if value in needed:
            twins[value] = _on_its_grid(b, copy.add_input(name, value.type.real), value)
    for op in graph.body.ops:
        if needed.isdisjoint(op.results):
            continue
        b.layer, known = op.layer, ops.constant(op.result)
        if known is not None:
            twins[op.result] = b.const(known, op.result.type.real, op.result.name)
        else:
            b.copy(op, twins)
            twins[op.result].type = op.result.type.real
            twins[op.result] = _on_its_grid(b, twins[op.result], op.result)
    for name, value in outputs.items():
        copy.add_output(name, twins[value])
    filters_as_ffts(copy)
    apply_rules(copy, [_cancel_root])
    canonicalize(copy)
    return copy


def _on_its_grid(b: Builder, x: Value, original: Value) -> Value:
    """A quantized model may round its audio before the FFT. Floats then round alike."""
    type = original.type
    if type.quant is None:
        return x
    low, high = type.code_range
    grid = ops.FakeQuant((type.scale,), (low - type.zero_point,), high - low, halves_to_even=True)
    return b.emit(grid, x)


@rewrites(ops.Mul)
def _cancel_root(square: ops.Mul, b: Builder) -> Value | None:
    """sqrt(x) * sqrt(x)  ->  x, which is how Keras gets a power spectrum."""
    root = producer(square.lhs, ops.Sqrt)
    return root.operands[0] if root and square.lhs is square.rhs and not square.clamp else None
