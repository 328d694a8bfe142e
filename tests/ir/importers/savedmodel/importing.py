"""Runs the importer alone, and edits saved models."""

from contextlib import contextmanager

import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.graph import Graph
from ir.importers import savedmodel
from ir.importers.request import ImportRequest
from ir.printer import print_graph
from ir.verifier import verify


def imported(path, **asked):
    graph, request = Graph(), ImportRequest(**asked)
    savedmodel.read(path, graph, request)
    for _, step, applies_to in savedmodel.CLEANUP:
        verify(graph)
        print_graph(graph)
        if applies_to in ("all", graph.kind):
            step(graph, request)
    verify(graph)
    return graph


def evaluate(graph, **inputs):
    results = Evaluator(graph).run([inputs[name] for name in graph.input_names])
    return dict(zip(graph.output_names, results, strict=True))


def refusal(path, **asked):
    with pytest.raises(TosaqError) as caught:
        imported(path, **asked)
    return caught.value


@contextmanager
def editing(path):
    """Gives the first MetaGraphDef, and saves the changes to it."""
    model = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    yield model.meta_graphs[0]
    (path / "saved_model.pb").write_bytes(model.SerializeToString())
