"""Small questions about a .tflite that we or Vela wrote, in the schema's classes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

NPU_OP = "ethos-u"

_OPS, _TYPES = (
    {number: name for name, number in vars(enum).items() if name.isupper()}
    for enum in (schema.BuiltinOperator, schema.TensorType)
)


def read_model(content: bytes) -> Any:
    """A `schema.ModelT`, whose buffers are views of the content."""
    return schema.ModelT.InitFromPackedBuf(content, 0)


def operators(model: Any) -> Iterator[tuple[Any, Any]]:
    """Each op, after its subgraph."""
    return ((graph, op) for graph in model.subgraphs for op in graph.operators or ())


def op_name(model: Any, op: Any) -> str:
    code = model.operatorCodes[op.opcodeIndex]
    name = _OPS[max(code.builtinCode, code.deprecatedBuiltinCode)]
    return str(code.customCode.decode(errors="replace")) if name == "CUSTOM" else name


def indices(vector: Any) -> list[int]:
    """The tensors in a list of inputs or outputs, without the optional ones that are absent."""
    return [] if vector is None else [int(index) for index in vector if index >= 0]


def dtype_of(tensor: Any) -> str:
    return str(_TYPES[tensor.type]).lower()


def element_count(tensor: Any) -> int:
    return 1 if tensor.shape is None else math.prod(map(int, tensor.shape))


def tensor_bytes(tensor: Any) -> int:
    dtype = {"int4": "int8", "resource": "int32"}.get(dtype_of(tensor), dtype_of(tensor))
    return element_count(tensor) * np.dtype(dtype).itemsize


def aligned(size: int, unit: int = 16) -> int:
    """Rounded up; by default as Micro places its buffers."""
    return -(-size // unit) * unit


def constant_bytes(model: Any) -> int:
    used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors or ()}
    return sum(len(data) for index in used if (data := model.buffers[index].data) is not None)
