"""Operators that make a tensor from attributes and shapes."""

import math

import numpy as np

from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.onnx.converters.indexing import distance
from ir.importers.onnx.node import Node, Table
from ir.importers.onnx.tensors import Tensor, held_dtype
from ir.ops.base import require


def _stored(n: Node) -> Tensor:
    """In a function, the attribute may be the caller's, and so differ from call to call."""
    owner = n.op if not n.op.proto.attribute[0].ref_attr_name else None
    return n.scope.conversion.stored(owner, n.op.outputs[0], n.get("value"))


def _constant(n: Node) -> Tensor:
    require(len(n.attributes) == 1, "it must have one value")
    ((name, value),) = n.attributes.items()
    if name == "value":
        return _stored(n)
    if name.startswith(("value_int", "value_float")):
        return n.constant(value, "int64" if "int" in name else "float32")
    raise Unsupported("it is sparse" if "sparse" in name else "TOSA has no string tensors")


def _constant_of_shape(n: Node) -> Tensor:
    fill = n.on(_stored(n) if "value" in n.attributes else n.constant(0, "float32"))
    n.check_size(*(shape := n.integers(0, "shape")))
    return n.settled(n.b.broadcast_to(n.b.reshape(fill.input(0), ()), shape), fill.tensor(0).dtype)


def _range(n: Node) -> Tensor | Value:
    """It may start at a position that is known only at run time, if its length is fixed."""
    step, dtype = n.number(2, "step"), n.tensor(0).dtype
    require(step, "its step is 0")
    span = distance(n, n.input(0), n.input(1)) if n.known(0) is None else None
    start = n.number(0, "start") if span is None else 0
    span = n.number(1, "limit") - start if span is None else span
    n.check_size(count := max(math.ceil(np.asarray(span, dtype) / np.asarray(step, dtype)), 0))
    steps = n.constant(start + np.arange(count) * step, dtype)
    return steps if n.known(0) is not None else n.b.add(n.input(0), n.on(steps).input(0))


def _eye_like(n: Node) -> Tensor:
    rows, columns = n.shape(0)
    dtype = held_dtype(n.get("dtype")) if "dtype" in n.attributes else n.tensor(0).dtype
    return n.constant(np.eye(rows, columns, n.get("k", 0), dtype), dtype)


def _non_zero(n: Node) -> Tensor:
    found = np.atleast_1d(n.array(0, "result's shape"))
    n.check_size(2 * found.ndim, int(np.count_nonzero(found)))
    return n.constant(np.nonzero(found))


CONVERTERS: Table = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "EyeLike": _eye_like,
    "NonZero": _non_zero,
    "Range": _range,
    "Shape": lambda n: n.constant(n.shape(0)[n.get("start", 0) : n.get("end")]),
    "Size": lambda n: n.constant(math.prod(n.shape(0))),
}
