"""The one way to write a .tflite: LiteRT's generated schema classes, then `pack`.

The generated code knows the format, and tells a FlatBuffers builder what to store. The builder is
ours: the library's copies each weight three times, does not align buffers as the schema asks, and
is slow enough to cost calibration, which writes a file for each run of ops, over 1% of a quick job.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir.flat_tables import FlatWriter
from ir.types import Array, Quantization, Shape

_SCHEMA_VERSION = 3
_LAST_OLD_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
_OFFSET = "offset"  # a field that points at an object; the others go by their `struct` formats


def pack(model: Any) -> bytes:
    """The file for a `schema.ModelT`. Buffers are aligned to 16 bytes, and copied once."""
    builder = _Builder()
    return builder.finish(model.Pack(builder), b"TFL3")


def _slot(format: str) -> Callable[["_Builder", int, Any, Any], None]:
    def prepend(builder: "_Builder", slot: int, value: Any, default: Any) -> None:
        if value != default:
            builder.fields[slot, format] = value

    return prepend


def _element(format: str) -> Callable[["_Builder", Any], None]:
    def prepend(builder: "_Builder", value: Any) -> None:
        builder._add(struct.pack(f"<{format}", value))

    return prepend


class _Builder(FlatWriter):
    """The part of `flatbuffers.Builder` that the generated code calls, under the same names."""

    # A narrow field takes four bytes like the others, which keeps all of them aligned.
    PrependBoolSlot = PrependInt8Slot = PrependUint8Slot = PrependInt32Slot = _slot("i")
    PrependUint32Slot, PrependFloat32Slot = _slot("I"), _slot("f")
    PrependInt64Slot, PrependUint64Slot = _slot("q"), _slot("Q")
    PrependUOffsetTRelativeSlot = _slot(_OFFSET)
    PrependBool, PrependUint8, PrependUint16 = _element("?"), _element("B"), _element("H")
    PrependInt32, PrependUint32, PrependInt64 = _element("i"), _element("I"), _element("q")
    PrependFloat32 = _element("f")

    def CreateString(self, text: str | bytes) -> int:
        data = text.encode() if isinstance(text, str) else text
        return self._add_once(struct.pack("<I", len(data)) + data + bytes(4 - len(data) % 4))

    def CreateNumpyVector(self, values: Array) -> int:
        if values.dtype == np.int32:
            return self.integers(values.tolist())
        self.StartVector(values.itemsize, values.size, 16 if values.itemsize == 1 else 8)
        self._add(np.ascontiguousarray(values).view(np.uint8).data)
        return self.EndVector()

    def StartVector(self, width: int, count: int, alignment: int) -> None:
        self._align(max(alignment, 4), width * count)
        self._count = count

    def PrependUOffsetTRelative(self, place: int) -> None:
        self.PrependUint32(self.size + 4 - place)

    def EndVector(self) -> int:
        self.PrependUint32(self._count)
        return self.size

    def StartObject(self, count: int) -> None:
        self.fields: dict[tuple[int, str], Any] = {}

    def EndObject(self) -> int:
        vtable, table, offsets, alignment = _layout(tuple(self.fields))
        layout = self._add_once(vtable)
        self._align(alignment, table.size)
        start, values = self.size + table.size, list(self.fields.values())
        for index, position in offsets:
            values[index] = start - position - values[index]
        return self._add(table.pack(layout - start, *values))

    def _align(self, alignment: int, coming: int) -> None:
        if padding := -(self.size + coming) % alignment:
            self._add(bytes(padding))


@cache
def _layout(
    fields: tuple[tuple[int, str], ...],
) -> tuple[bytes, struct.Struct, list[tuple[int, int]], int]:
    """(vtable, how to pack the table, the index and position of each offset, its alignment)."""
    slots = max((slot + 1 for slot, _ in fields), default=0)
    positions, offsets, formats, alignment = [0] * (slots + slots % 2), [], "<i", 4
    for index, (slot, format) in enumerate(fields):
        if format in "qQ":
            formats, alignment = formats + "x" * (struct.calcsize(formats) % 8), 8
        positions[slot] = struct.calcsize(formats)
        if format == _OFFSET:
            offsets.append((index, positions[slot]))
        formats += "I" if format == _OFFSET else format
    table = struct.Struct(formats)
    vtable = struct.pack(f"<{2 + len(positions)}H", 4 + 2 * slots, table.size, *positions)
    return vtable, table, offsets, alignment


class ModelWriter:
    """Collects the subgraphs, buffers and operator codes of a `schema.ModelT`."""

    def __init__(self) -> None:
        self.model = schema.ModelT(
            _SCHEMA_VERSION, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()]
        )
        self._codes: dict[tuple[int, int], int] = {}

    def subgraph(self, name: str | None = None) -> "SubgraphWriter":
        """The first one is the model's main graph."""
        graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name=name)
        self.model.subgraphs.append(graph)
        return SubgraphWriter(self, graph, len(self.model.subgraphs) - 1)

    def buffer(self, values: Array) -> int:
        stored = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self.model.buffers.append(schema.BufferT(stored))
        return len(self.model.buffers) - 1

    def code(self, builtin: int, version: int) -> int:
        if (builtin, version) not in self._codes:
            self._codes[builtin, version] = len(self._codes)
            code = schema.OperatorCodeT(min(builtin, _LAST_OLD_CODE), None, version, builtin)
            self.model.operatorCodes.append(code)
        return self._codes[builtin, version]


class SubgraphWriter:
    """Adds to `graph`, a `schema.SubGraphT`. Tensors are known by their indices."""

    def __init__(self, file: ModelWriter, graph: Any, index: int) -> None:
        self.file, self.graph, self.index = file, graph, index

    def tensor(
        self,
        shape: Shape,
        dtype: str = "float32",
        name: str | None = None,
        quant: Quantization | None = None,
        axis: int = 0,
        buffer: int = 0,
    ) -> int:
        """Scales for each channel go along `axis`."""
        type, grid = getattr(schema.TensorType, dtype.upper()), quant and _parameters(quant, axis)
        self.graph.tensors.append(schema.TensorT(_integers(shape), type, buffer, name, grid))
        return len(self.graph.tensors) - 1

    def constant(
        self,
        values: Array,
        name: str | None = None,
        quant: Quantization | None = None,
        axis: int = 0,
    ) -> int:
        buffer = self.file.buffer(values)
        return self.tensor(values.shape, values.dtype.name, name, quant, axis, buffer)

    def operator(
        self,
        builtin: int,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Any = None,
        version: int = 1,
        intermediates: Sequence[int] = (),
    ) -> None:
        """`options` is one of the schema's tables, such as a `Conv2DOptionsT`."""
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        code = self.file.code(builtin, version)
        operator = schema.OperatorT(code, _integers(inputs), _integers(outputs), kind, options)
        operator.intermediates = _integers(intermediates) if intermediates else None
        self.graph.operators.append(operator)


def _integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int32)


def _parameters(quant: Quantization, axis: int) -> Any:
    scales = np.array(quant.scales, np.float32)
    zero_points = np.full(len(scales), quant.zero_point, np.int64)
    return schema.QuantizationParametersT(
        scale=scales, zeroPoint=zero_points, quantizedDimension=axis
    )
