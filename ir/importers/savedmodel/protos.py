"""Tensors, attributes and op definitions out of TensorFlow's protos, trusting none of them."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework import dtypes, op_def_registry

from ir.importers.request import ImportRequest, OpenShape
from ir.importers.savedmodel.source import COMPLEX_TYPES, NARROW_INTEGERS, STORED_AS, damaged
from ir.types import Array, Shape, TensorType

Proto = Any

_MOST_AXES = 32
_STORED_OTHERWISE = {*NARROW_INTEGERS, "int64", "float64"}
_VALUE_FIELDS = {
    "float16": "half_val",
    "bfloat16": "half_val",
    "float32": "float_val",
    "float64": "double_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
}
_ATTR_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_HINTS = {
    "allowed_devices",
    "clear_after_read",
    "config",
    "config_proto",
    "container",
    "debug_name",
    "executor_type",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "output_shapes",
    "parallel_iterations",
    "shared_name",
    "tensor_array_name",
    "use_cudnn_on_gpu",
    "use_locking",
    "validate_indices",
    "validate_shape",
}
"""Attributes that change no result, and would only lengthen the diffs."""


@functools.cache
def dtype_name(number: int) -> str:
    try:
        return str(dtypes.as_dtype(number).base_dtype.name)
    except (TypeError, KeyError):
        return "undefined"


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(dtypes.as_dtype(name).as_numpy_dtype)


def open_shape(shape: Proto) -> OpenShape:
    if len(shape.dim) > _MOST_AXES:
        raise damaged(f"a tensor has {len(shape.dim)} axes")
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def stored_shape(shape: Proto, layer: str, request: ImportRequest) -> Shape:
    sizes = open_shape(shape)
    if sizes is None or None in sizes:
        raise damaged(f"the stored tensor {layer!r} has no definite shape")
    request.check_size(layer, TensorType(tuple(n or 1 for n in sizes)))
    return tuple(n or 0 for n in sizes)


def from_bytes(content: bytes, dtype: str, shape: Shape, layer: str) -> Array:
    element = numpy_dtype(dtype)
    if len(content) != math.prod(shape) * element.itemsize:
        raise damaged(f"the data of {layer!r} does not fill its shape {list(shape)}")
    if dtype == "bool":
        return np.asarray(np.frombuffer(content, np.uint8).reshape(shape) != 0)
    return np.frombuffer(content, element).reshape(shape)


def tensor_values(tensor: Proto, layer: str, request: ImportRequest) -> Array | None:
    """None unless it holds plain numbers or truth values."""
    dtype = dtype_name(tensor.dtype)
    if dtype not in STORED_AS and dtype not in COMPLEX_TYPES:
        return None
    shape = stored_shape(tensor.tensor_shape, layer, request)
    if content := tensor.tensor_content:
        return from_bytes(content, dtype, shape, layer)
    field = _VALUE_FIELDS.get(dtype, "int_val")
    listed = np.array(getattr(tensor, field) or [0])
    if field == "half_val":
        listed = listed.astype(np.uint16).view(numpy_dtype(dtype))
    elif dtype in COMPLEX_TYPES:  # real and imaginary parts take turns
        listed = np.pad(listed.astype(np.float64), (0, len(listed) % 2)).view(np.complex128)
    listed = listed.astype(numpy_dtype(dtype))
    if len(listed) == 1:
        return np.broadcast_to(listed[0], shape)
    if len(listed) > math.prod(shape):
        raise damaged(f"the data of {layer!r} overflows its shape {list(shape)}")
    return np.pad(listed, (0, math.prod(shape) - len(listed)), "edge").reshape(shape)


def _decode(value: Proto, field: str) -> Any:
    match field:
        case "s":
            return value.decode(errors="replace")
        case "type":
            return dtype_name(value)
        case "shape":
            return open_shape(value)
        case "func":
            return value.name
    return value


@dataclass(frozen=True)
class _Attribute:
    name: str
    field: str
    is_list: bool
    default: Proto | None
    is_implied: bool
    """By the operands: their number or their type."""

    def of(self, node: Proto) -> Any:
        value = node.attr.get(self.name, self.default)
        held = None if value is None else value.WhichOneof("value")
        if value is not None and self.is_list and held in ("list", None):
            return tuple(_decode(item, self.field) for item in getattr(value.list, self.field))
        if self.is_list or held != self.field:
            raise damaged(f"{node.name!r} lacks its attribute {self.name!r}")
        return _decode(getattr(value, self.field), self.field)


class Schema:
    """What TensorFlow's registry says of one kind of op."""

    def __init__(self, definition: Proto) -> None:
        self.is_stateful: bool = definition.is_stateful
        self._inputs, self._outputs = (
            [(arg.name, arg.number_attr or arg.type_list_attr) for arg in args]
            for args in (definition.input_arg, definition.output_arg)
        )
        implied = {
            name for a in definition.input_arg for name in (a.type_attr, a.number_attr) if name
        }
        self._known = {attr.name for attr in definition.attr}
        self._attributes: dict[str, _Attribute] = {}
        for attr in definition.attr:
            element = attr.type.removeprefix("list(").removesuffix(")")
            if attr.name not in _HINTS and element != "tensor":
                self._attributes[attr.name] = _Attribute(
                    attr.name,
                    _ATTR_FIELDS.get(element, element),
                    element != attr.type,
                    attr.default_value if attr.HasField("default_value") else None,
                    attr.name in implied or attr.type == "list(type)",
                )

    def read(self, node: Proto) -> tuple[dict[str, Any], int, dict[str, int]]:
        """A node's attributes, its number of operands, and its number of results by name."""
        values = {name: attribute.of(node) for name, attribute in self._attributes.items()}

        def count(name: str) -> int:
            number = values[name] if name else 1
            return len(number) if isinstance(number, tuple) else max(int(number), 0)

        operands = sum(count(by) for _, by in self._inputs)
        results = {name: count(by) for name, by in self._outputs}
        kept = {
            name: value
            for name, value in values.items()
            if not self._attributes[name].is_implied or value in _STORED_OTHERWISE
        }
        if kept.get("bad_indices_policy") in ("", "DEFAULT", "ERROR"):  # we refuse those too
            del kept["bad_indices_policy"]
        if newer := sorted(n for n in node.attr if n not in self._known and n[:1] != "_"):
            kept["unknown_attributes"] = tuple(newer)
        return kept, operands, results

    def goes_without_saying(self, name: str, value: Any) -> bool:
        """Whether an attribute is at its default, or only repeats what the operands tell."""
        attribute = self._attributes.get(name)
        if attribute is None or attribute.is_implied:
            return True
        return attribute.default is not None and value == attribute.of(NodeDef())


def attribute(node: Proto, name: str) -> Proto:
    """As the node gives it, or else as TensorFlow's registry does."""
    if name in node.attr:
        return node.attr[name]
    return next(a.default_value for a in op_def_registry.get(node.op).attr if a.name == name)


def result_types(node: Proto) -> list[tuple[str, int, int]]:
    """For each result of a known op: its name, its index under that name, and its DataType."""
    found = []
    for arg in op_def_registry.get(node.op).output_arg:
        if arg.type_list_attr:
            types = list(attribute(node, arg.type_list_attr).list.type)
        else:
            count = attribute(node, arg.number_attr).i if arg.number_attr else 1
            types = [arg.type or attribute(node, arg.type_attr).type] * count
        found += [(arg.name, index, dtype) for index, dtype in enumerate(types)]
    return found


@functools.cache
def schema(op: str) -> Schema | None:
    """None for a custom op."""
    definition = op_def_registry.get(op)
    return None if definition is None else Schema(definition)
