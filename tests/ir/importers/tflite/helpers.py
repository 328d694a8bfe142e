import numpy as np
import pytest

from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.graph import Graph
from ir.importers import tflite
from ir.importers.request import ImportRequest
from ir.importers.tflite.litert import LiteRtModel
from ir.verifier import verify
from tests.tflite_files import options

WEIGHTS = np.arange(12, dtype="float32").reshape(3, 4) / 10 - 0.5


def dense(graph, x, weights=WEIGHTS, **result):
    chosen = options("FullyConnected", keepNumDims=True)
    return graph.op("FULLY_CONNECTED", x, weights, None, options=chosen, **result)


def _import(path, **options):
    graph, request = Graph(), ImportRequest(**options)
    selection = tflite.select(path, request)
    tflite.read(selection, graph, request)
    verify(graph)
    return selection, graph


def read(path, **request):
    return _import(path, **request)[1]


def on_litert(path, **request):
    return LiteRtModel(*_import(path, **request))


def refusal(path, **request):
    with pytest.raises(TosaqError) as caught:
        read(path, **request)
    return caught.value


def evaluate(graph, samples):
    """By name, with states carried from sample to sample."""
    states, rows = {state.input: state.initial for state in graph.states}, []
    for sample in samples:
        ports = zip(graph.input_names, graph.body.args, strict=True)
        inputs = [np.asarray((sample | states)[k], v.type.real.dtype) for k, v in ports]
        rows.append(dict(zip(graph.output_names, Evaluator(graph).run(inputs), strict=True)))
        states = {state.input: rows[-1].pop(state.output) for state in graph.states}
    return rows


def assert_close(found, expected, within=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert ours[name].shape == theirs[name].shape
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=within)
