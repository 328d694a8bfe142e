"""Small IR graphs for the tests of rules and passes."""

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.evaluator import Evaluator
from ir.graph import Graph, Yield
from ir.types import TensorType
from ir.verifier import verify

NO_PADDING = ((0, 0), (0, 0))


def build(forward, *shapes):
    """`forward(b, *inputs)` gives one output or a list. A shape may also be a type."""
    graph = Graph()
    types = [each if isinstance(each, TensorType) else TensorType(each) for each in shapes]
    inputs = [graph.add_input(f"x{index}", type) for index, type in enumerate(types)]
    outputs = forward(Builder(graph, layer="layer"), *inputs)
    for index, value in enumerate(outputs if isinstance(outputs, list) else [outputs]):
        graph.add_output(f"y{index}", value)
    verify(graph)
    return graph


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def conv(b, x, filters=4, size=3, **attributes):
    groups = attributes.get("groups", 1)
    weights = noise(filters, size, size, x.shape[-1] // groups, seed=len(b.made)) / size
    layer = ops.Conv(**{"stride": (1, 1), "dilation": (1, 1), "padding": NO_PADDING} | attributes)
    return b.emit(layer, x, b.const(weights), b.const(noise(filters)))


def dense(b, x, units=4, **attributes):
    weights = noise(units, x.shape[-1], seed=len(b.made)) / x.shape[-1] ** 0.5
    return b.emit(ops.Dense(**attributes), x, b.const(weights), b.const(noise(units)))


def kinds(graph):
    """The ops that compute, in order, without the insides of chains."""
    computing = (op for op in graph.walk() if not isinstance(op, ops.Const | Yield))
    return [op.name for op in computing if not isinstance(op.parent.owner, ops.Chain)]


def inputs_for(graph, seed=0):
    types = [value.type.real for value in graph.body.args]
    drawn = [noise(*type.shape, seed=seed + index) for index, type in enumerate(types)]
    return [
        x if t.is_real else (x > -0.5).astype(t.dtype) for t, x in zip(types, drawn, strict=True)
    ]


def after(transform, graph):
    """The ops that a transformation leaves, once it is shown to have kept the numbers."""
    sample = inputs_for(graph)
    expected = Evaluator(graph).run(sample)
    transform(graph)
    verify(graph)
    for old, new in zip(expected, Evaluator(graph).run(sample), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-4, atol=1e-4)
    return kinds(graph)
