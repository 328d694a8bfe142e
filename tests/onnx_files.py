"""Small ONNX files, written in ONNX's own text syntax, and their import."""

import numpy as np
import onnx

from ir.evaluator import Evaluator
from ir.graph import Graph
from ir.importers import onnx as importer
from ir.importers.onnx.runtime import load_runtime
from ir.importers.request import ImportRequest
from ir.verifier import verify

onnxruntime = load_runtime()
onnxruntime.set_default_logger_severity(4)


def model_of(text, opset=17, **weights):
    """`text` is `(inputs) => (outputs) { nodes }`. A tuple among the weights is a random shape."""
    domains = f'"": {opset}, "own": 1, "com.microsoft": 1, "ai.onnx.ml": 1'
    header = f"<ir_version: 10, opset_import: [{domains}]>"
    model, rng = onnx.parser.parse_model(f"{header} main {text}"), np.random.default_rng(0)
    for name, given in weights.items():
        data = rng.normal(0, 0.4, given) if isinstance(given, tuple) else np.asarray(given)
        data = data.astype("float32") if data.dtype == np.float64 else data
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
    return model


def save(folder, model, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def imported(path, has_folder=False, **options):
    """The graph, and the part of the file that it came from."""
    graph, request = Graph(), ImportRequest(**options)
    selection = importer.select(path, request, has_folder)
    importer.read(selection, graph, request)
    verify(graph)
    return graph, selection


def sample_for(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [
        np.asarray(
            rng.normal(size=x.shape) if x.type.is_real else rng.integers(0, 2, x.shape)
        ).astype(x.type.real.dtype)
        for x in graph.body.args
    ]


def on_runtime(path, feed):
    """The user's own file, with no kernels fused."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    types = {x.name: x.type[7:-1].replace("float", "float32") for x in session.get_inputs()}
    return session.run(None, {name: np.asarray(x, types[name]) for name, x in feed.items()})


def assert_as_on_runtime(path, sample=None, tolerance=1e-4, **options):
    graph, selection = imported(path, **options)
    sample = sample_for(graph) if sample is None else sample
    feed = dict(zip(graph.input_names, sample, strict=True)) | selection.fixed
    for ours, truth in zip(Evaluator(graph).run(sample), on_runtime(path, feed), strict=True):
        assert ours.shape == truth.shape
        np.testing.assert_allclose(ours, truth, rtol=1e-4, atol=tolerance)
    return graph
