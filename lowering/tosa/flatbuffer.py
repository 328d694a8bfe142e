"""Writes a graph of TOSA ops as a TOSA 1.0 flatbuffer, by the schema tosa.fbs.

It is written by hand, as no generated code will do. Vela's is of TOSA 0.80, whose ops and
attributes differ. Arm's serializer copies each constant several times: for 32 MiB of weights it
took 0.19 s and 98 MiB, where this takes 0.04 s and the file's own 32 MiB.
"""

from typing import Any

import numpy as np

from ir import ops
from ir.errors import TosaqError
from ir.flat_tables import FlatWriter, Place
from ir.graph import Graph, Region, Value
from ir.types import Array, Shape
from lowering.tosa.dialect import SHAPE, Literal, Tosa, literal_values, signature, stored_dtype
from lowering.tosa.mlir import location

_LARGEST_FILE = 2**31 - 2**24  # offsets have 31 bits, and the graph needs room beside its weights

# An op and its attribute table have the same number.
_OP_NAMES = """
    argmax avg_pool2d conv2d conv3d depthwise_conv2d fft2d matmul max_pool2d rfft2d transpose_conv2d
    clamp erf sigmoid tanh add arithmetic_right_shift bitwise_and bitwise_or bitwise_xor intdiv
    logical_and logical_left_shift logical_right_shift logical_or logical_xor maximum minimum mul
    pow sub table abs bitwise_not ceil clz cos exp floor log logical_not negate reciprocal rsqrt sin
    select equal greater greater_equal reduce_all reduce_any reduce_max reduce_min reduce_product
    reduce_sum concat pad reshape reverse slice tile transpose gather scatter resize cast rescale
    const identity custom cond_if while_loop variable variable_write variable_read const_shape
"""
OPS = {f"tosa.{name}": number for number, name in enumerate(_OP_NAMES.split(), start=1)}
ENUMS = {"bool": 1, "int4": 2, "int8": 3, "int16": 4, "int32": 5, "int64": 6, "float32": 7}
ENUMS |= {"NEAREST": 1, "BILINEAR": 2, "PROPAGATE": 1, "SINGLE_ROUND": 1, "DOUBLE_ROUND": 3}

_CONVOLUTION = ("pad", "stride", "dilation", "local_bound", "acc_type")
_FIELDS = {
    **dict.fromkeys(["tosa.conv2d", "tosa.conv3d", "tosa.depthwise_conv2d"], _CONVOLUTION),
    "tosa.transpose_conv2d": ("out_pad", "stride", "local_bound", "acc_type"),
    "tosa.rescale": ("scale32", "rounding_mode", "per_channel"),
}
"""The order of the fields, for ops whose attributes come in another."""


def write_flatbuffer(graph: Graph) -> bytes:
    nested = (op for outer in graph.body.ops for region in outer.regions for op in region.walk())
    shared = {id(op.data) for op in nested if isinstance(op, ops.Const)}
    constants = [op for op in graph.body.ops if isinstance(op, ops.Const)]
    file = _File([op for op in constants if id(op.data) not in shared])
    file.add_region(graph.body, "main")
    version = file.table(1, 0, 0, False)
    return file.finish(file.table(version, file.vector(file.regions[::-1])), b"TOSA")


class _File(FlatWriter):
    def __init__(self, weights: list[ops.Const]) -> None:
        """Those `weights` end the file, where `ChunkedModel` can leave them off."""
        super().__init__()
        self._constants: dict[tuple[int, str], Place] = {}
        for op in weights:
            self.constant(op)
        self.regions: list[Place] = []
        self.empty_table, self.no_names = self.table(), self.vector([])
        self._serial = 0

    def add_region(self, region: Region, name: str) -> Place:
        """Gives its name, by which ops refer to it."""
        block = _Block(self).write(region, name)
        self.regions.append(self.table(self.string(name), self.vector([block])))
        return self.string(name)

    def fresh_name(self) -> Place:
        self._serial += 1
        return self.string(str(self._serial))  # no value's own name starts with a digit

    def constant(self, op: ops.Const) -> Place:
        """Regions that read the same array share its bytes."""
        dtype = stored_dtype(op.result.type)
        key = id(op.data), dtype
        if key not in self._constants:
            stored = _packed(op.data, dtype)
            if self.size + stored.nbytes > _LARGEST_FILE:
                detail = "The weights pass 2 GB, which is all that a TOSA flatbuffer can hold. "
                raise TosaqError("limit_exceeded", detail + "Split the model with 'outputs'.")
            self._constants[key] = self.data(stored)
        return self._constants[key]


def _packed(data: Array, dtype: str) -> Array:
    """An int48 takes six bytes. Two int4 share a byte, the first in its lower half."""
    if dtype == "int64":
        return data.reshape(-1, 1).copy().view(np.uint8)[:, :6]
    if dtype == "int4":
        halves = np.pad(data.ravel(), (0, data.size % 2)).view(np.uint8) & 15
        return np.asarray(halves[::2] | halves[1::2] << 4)
    return data


class _Block:
    def __init__(self, file: _File) -> None:
        self._file = file
        self._names: dict[Value | Literal, Place] = {}
        self._operators: list[Place] = []
        self._tensors: list[Place] = []
        self._shapes: list[Place] = []

    def write(self, region: Region, name: str) -> Place:
        file = self._file
        inputs = [self._define(value) for value in region.args]
        for op in region.ops:
            if isinstance(op, ops.Const):
                self._operator("tosa.const", [], [self._define(op.result, file.constant(op))])
            else:
                assert isinstance(op, Tosa), f"{op} is no op of TOSA"
                self._op(op)
        outputs: dict[Place, None] = {}
        for value in region.outputs:
            place = self._names[value]
            # Consumers give each output a buffer of its own, which some op must write.
            if place in outputs or not isinstance(value.op, Tosa):
                source, place = (
                    place,
                    self._tensor(file.fresh_name(), value.shape, value.type.dtype),
                )
                self._operator("tosa.identity", [source], [place])
            outputs[place] = None
        lists = (self._operators, self._tensors, inputs, list(outputs), self._shapes)
        return file.table(file.string(name), *map(file.vector, lists))

    def _tensor(self, name: Place, shape: Shape, dtype: str, *data: Place) -> Place:
        self._tensors.append(
            self._file.table(name, self._file.integers(shape), ENUMS[dtype], *data)
        )
        return name

    def _define(self, value: Value, *data: Place) -> Place:
        name = self._names[value] = self._file.string(value.name)
        return self._tensor(name, value.shape, stored_dtype(value.type), *data)

    def _literal(self, literal: Literal) -> Place:
        if literal not in self._names:
            file, (dtype, data), count = self._file, literal, len(literal_values(literal))
            name = self._names[literal] = file.fresh_name()
            if dtype == SHAPE:
                self._shapes.append(file.table(name, count, file.data(data)))
            else:
                self._tensor(name, (count,), dtype, file.data(data))
            self._operator("tosa.const_shape" if dtype == SHAPE else "tosa.const", [], [name])
        return self._names[literal]

    def _op(self, op: Tosa) -> None:
        file, (literals, attributes) = self._file, signature(op)
        inputs = [*(self._names[value] for value in op.operands), *map(self._literal, literals)]
        names = _FIELDS.get(op.kind, attributes)
        fields = [self._field(op, name, attributes.get(name, False)) for name in names]
        for index, region in enumerate(op.regions):
            fields.append(file.add_region(region, f"{op.result.name}:{index}"))
        outputs = [self._define(value) for value in op.results]
        place = file.table(file.string(location(op.layer)))
        self._operator(op.kind, inputs, outputs, file.table(*fields), place)

    def _field(self, op: Tosa, name: str, value: Any) -> int:
        if name in ("min_val", "max_val"):
            with np.errstate(over="ignore"):
                return self._file.data(np.array(value, op.result.type.dtype).tobytes())
        if isinstance(value, tuple):
            return self._file.integers(value)
        return ENUMS[value] if isinstance(value, str) else int(value)

    def _operator(self, kind: str, inputs: list[Place], outputs: list[Place], *rest: Place) -> None:
        """`rest` is its attributes and its location."""
        file, number = self._file, OPS[kind]
        attributes, *place = rest or [file.empty_table]
        reads = file.vector(inputs) if inputs else file.no_names
        self._operators.append(
            file.table(number, number, attributes, reads, file.vector(outputs), *place)
        )
