"""What scikit-learn's scalers, linear models and perceptrons are written with: ai.onnx.ml."""

import numpy as np

from ir import ops
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.onnx.converters.norms import to_unit_length
from ir.importers.onnx.file import ZIP_MAP
from ir.importers.onnx.node import Node, Result, Table
from ir.ops.base import require
from ir.types import Array


def _numbers(n: Node, attribute: str, default: float | None = None) -> Array:
    found = n.get(attribute, [] if default is None else [default])
    is_list = isinstance(found, list) and all(isinstance(x, int | float) for x in found)
    require(is_list and found, f"its attribute {attribute!r} is no list of numbers")
    return np.array(found)


def _rows(n: Node) -> Value:
    x = n.b.cast(n.input(0), "float32")
    require(x.rank in (1, 2), "its input is no table")
    return x


def _scaler(n: Node) -> Value:
    return n.b.mul(n.b.sub(_rows(n), _numbers(n, "offset", 0)), _numbers(n, "scale", 1))


def _normalizer(n: Node) -> Value:
    """Zeros stay zeros."""
    b, x = n.b, _rows(n)
    norm = n.choice("norm", "MAX", "L1", "L2")
    if norm != "MAX":
        return to_unit_length(b, x, x.rank - 1, order=1 if norm == "L1" else 2)
    peak = b.reduce(ops.ReduceMax, x, [-1])
    return b.div(x, b.select(b.apply(ops.Equal(), peak, 0), 1, peak))


def _scores(n: Node) -> Value:
    x, weights = _rows(n), _numbers(n, "coefficients")
    require(x.shape[-1] and not weights.size % x.shape[-1], "its coefficients do not fit its input")
    weights = weights.reshape(-1, x.shape[-1])
    bias = _numbers(n, "intercepts") if n.get("intercepts") else np.zeros(len(weights))
    return n.b.apply(ops.Dense(), n.b.reshape(x, (-1, x.shape[-1])), weights, bias)


def _linear_regressor(n: Node) -> Value:
    n.choice("post_transform", "NONE")
    scores = _scores(n)
    require(scores.shape[1] == n.get("targets", 1), "its coefficients do not fit its targets")
    return scores


def _linear_classifier(n: Node) -> list[Result]:
    b, scores = n.b, _scores(n)
    if "classlabels_strings" in n.attributes:
        raise Unsupported("its labels are text, so fit the model to class numbers")
    labels = _numbers(n, "classlabels_ints")
    if len(labels) != scores.shape[1]:
        raise Unsupported("it has no row of coefficients for each class")
    require(abs(labels).max() < 2**31, "its labels outgrow int32")
    chosen = b.reduce(ops.ArgMax, scores, [1], keep_axes=False)
    if (labels != np.arange(len(labels))).any():
        chosen = b.emit(ops.Gather(0), b.const(labels), chosen)
    transform = n.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX")
    if transform != "NONE":
        scores = b.emit(ops.Softmax() if transform == "SOFTMAX" else ops.Sigmoid(), scores)
    return [n.settled(chosen, "int64"), scores]


def _array_feature_extractor(n: Node) -> Value:
    b, x = n.b, n.moved()
    require(x.rank, "its input has no axis")
    if (known := n.known(1)) is not None:
        require(((known >= 0) & (known < x.shape[-1])).all(), "an index is outside its input")
    picked = b.emit(ops.Gather(x.rank - 1), x, b.reshape(n.input(1), [-1]))
    return picked if x.rank > 1 else b.reshape(picked, (1, -1))


CONVERTERS: Table = {
    "ai.onnx.ml.ArrayFeatureExtractor": _array_feature_extractor,
    "ai.onnx.ml.LinearClassifier": _linear_classifier,
    "ai.onnx.ml.LinearRegressor": _linear_regressor,
    "ai.onnx.ml.Normalizer": _normalizer,
    "ai.onnx.ml.Scaler": _scaler,
    ZIP_MAP: lambda n: n.input(0),
}
