"""Parses the flatbuffer into plain records whose every index is in range."""

import mmap
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir.errors import InvalidOp, TosaqError
from ir.limits import Limits, past_limit
from ir.ops.base import require
from ir.refusals import last_words
from ir.types import Array, Shape

_LONGEST_LAYER_NAME = 160
_TENSORS_AN_OP = 8
_COMPILERS = {"ethos-u": "Vela", "edgetpu-custom-op": "the Edge TPU compiler"}
CALL_FIELDS = (
    "condSubgraphIndex",
    "bodySubgraphIndex",
    "thenSubgraphIndex",
    "elseSubgraphIndex",
    "initSubgraphIndex",
    "decompositionSubgraphIndex",
    "updateComputationSubgraphIndex",
)


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


_OP_NAMES, _TYPE_NAMES = _names(schema.BuiltinOperator), _names(schema.TensorType)


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: str  # the schema's name, in lower case
    shape: Shape
    open_axes: tuple[int, ...]
    has_rank: bool
    is_variable: bool
    is_external: bool
    data: Array | None  # bytes, as a view of the file
    quantization: Any  # QuantizationParametersT, or None
    sparsity: Any  # SparsityParametersT, or None
    layer: str = ""  # a short name that no other tensor in the file has


@dataclass(eq=False)
class Operator:
    name: str
    layer: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    options: Any
    calls: list[int]
    code: Any  # OperatorCodeT
    source: Any  # OperatorT

    @property
    def reads(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]


@dataclass(eq=False)
class Subgraph:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass(eq=False)
class Signature:
    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]


def damaged(problem: object) -> TosaqError:
    detail = f"The .tflite file is damaged: {problem}. Export or upload it again."
    return TosaqError("invalid_model", detail)


def unused_name(wanted: str, taken: Counter[str]) -> str:
    """`wanted`, numbered if it is taken. It is taken from then on."""
    name = wanted
    while name in taken:
        taken[wanted] += 1
        name = f"{wanted}_{taken[wanted]}"
    taken[name] = 1
    return name


def parse(path: Path, limits: Limits) -> Model:
    with path.open("rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise damaged("it lacks the identifier TFL3")
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        return _Parser(content, limits).model()
    except InvalidOp as error:
        raise damaged(error) from None
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise damaged("it is cut short, or an offset points outside it") from None


def _pick(items: Sequence[Any], index: int, kind: str) -> Any:
    require(0 <= index < len(items), f"it refers to {kind} {index}, but has {len(items)}")
    return items[index]


def numbers(vector: Array | int | None) -> list[int]:
    """The schema's readers give 0 or None for a vector that is left out."""
    return vector.tolist() if isinstance(vector, np.ndarray) else []


class _Parser:
    """Tables can share their parts, so a small file could unfold without end: reads are metered."""

    def __init__(self, content: mmap.mmap, limits: Limits) -> None:
        self._root = schema.Model.GetRootAs(content)
        self._bytes = np.frombuffer(content, np.uint8)
        self._limits = limits
        self._bytes_left = 4 * len(content) + (1 << 20)
        self._tables_left = 2 * _TENSORS_AN_OP * limits.graph_ops
        self._ops = 0
        self._layers: Counter[str] = Counter()

    def _meter(self, *fields: object) -> None:
        self._bytes_left -= sum(len(f) for f in fields if isinstance(f, bytes | np.ndarray))
        require(self._bytes_left >= 0, "its tables overlap")

    def _tables(self, read: Callable[[int], Any], count: int) -> list[Any]:
        self._bytes_left -= 4 * count
        self._meter()
        self._tables_left -= count
        if self._tables_left < 0:
            raise past_limit("tensors", _TENSORS_AN_OP * self._limits.graph_ops)
        return [read(index) for index in range(count)]

    def _text(self, raw: bytes | None) -> str:
        self._meter(raw)
        return (raw or b"").decode(errors="replace")

    def model(self) -> Model:
        root = self._root
        require(root.Version() == 3, f"its schema version is {root.Version()}, not 3")
        self._buffers = [*map(self._buffer, self._tables(root.Buffers, root.BuffersLength()))]
        codes = self._tables(root.OperatorCodes, root.OperatorCodesLength())
        self._codes = [*map(self._code, codes)]
        subgraphs = [*map(self._subgraph, self._tables(root.Subgraphs, root.SubgraphsLength()))]
        require(subgraphs, "it holds no graph")
        for index in (i for graph in subgraphs for op in graph.operators for i in op.calls):
            require(0 < index < len(subgraphs), f"an op calls the subgraph {index}")
        signatures = {}
        for table in self._tables(root.SignatureDefs, root.SignatureDefsLength()):
            graph = _pick(subgraphs, table.SubgraphIndex(), "subgraph")
            inputs = self._ports(self._tables(table.Inputs, table.InputsLength()), graph)
            outputs = self._ports(self._tables(table.Outputs, table.OutputsLength()), graph)
            fits = Counter(inputs.values()) == Counter(graph.inputs)
            require(fits, "a signature's inputs are not those of its graph")
            signatures[self._text(table.SignatureKey())] = Signature(graph, inputs, outputs)
        return Model(subgraphs, signatures)

    def _ports(self, tables: list[Any], graph: Subgraph) -> dict[str, Tensor]:
        taken: Counter[str] = Counter()
        tensors = [_pick(graph.tensors, table.TensorIndex(), "tensor") for table in tables]
        return {
            unused_name(self._text(table.Name()) or tensor.layer, taken): tensor
            for table, tensor in zip(tables, tensors, strict=True)
        }

    def _buffer(self, table: Any) -> Array | None:
        start = table.Offset()
        if start > 1:  # stored after the flatbuffer, as in files near 2 GB
            require(start + table.Size() <= len(self._bytes), "it is cut short")
            data = self._bytes[start : start + table.Size()]
        else:
            data = table.DataAsNumpy()
        return data if isinstance(data, np.ndarray) and data.size else None

    def _code(self, table: Any) -> tuple[str, Any]:
        code = schema.OperatorCodeT.InitFromObj(table)
        number, custom = max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode
        name = _OP_NAMES.get(number, f"builtin op {number}")
        if name == "CUSTOM":
            name = self._text(custom)[:_LONGEST_LAYER_NAME]
            if name in _COMPILERS:
                raise TosaqError(
                    "unsupported_ops",
                    f"The model was compiled by {_COMPILERS[name]}: its op {name!r} holds an NPU's "
                    "commands in place of layers. "
                    f"Send the .tflite from before {_COMPILERS[name]}.",
                )
            name = f"custom op {name}" if name in _OP_NAMES.values() or not name else name
        else:
            self._meter(custom)
        return name, code

    def _subgraph(self, table: Any) -> Subgraph:
        self._ops += table.OperatorsLength()
        if self._ops > self._limits.graph_ops and self._ops * 4 < len(self._bytes):
            raise past_limit("ops", self._limits.graph_ops)
        tensors = [*map(self._tensor, self._tables(table.Tensors, table.TensorsLength()))]
        inputs = self._listed(table.InputsAsNumpy(), tensors)
        outputs = self._listed(table.OutputsAsNumpy(), tensors)
        require(len(set(inputs)) == len(inputs), "a graph lists one input twice")
        tables = self._tables(table.Operators, table.OperatorsLength())
        operators = [self._operator(each, tensors) for each in tables]
        # Inputs and results choose first, so that no constant takes a layer's name.
        for tensor in (*inputs, *(t for op in operators for t in op.outputs), *tensors):
            if not tensor.layer:
                first = last_words(tensor.name.strip(";").partition(";")[0], _LONGEST_LAYER_NAME)
                tensor.layer = unused_name(first or "tensor", self._layers)
        for op in operators:
            op.layer = next((t.layer for t in (*op.outputs, *op.reads)), op.name)
        return Subgraph(tensors, inputs, outputs, operators)

    def _listed(self, indices: Array | int | None, tensors: list[Tensor]) -> list[Tensor]:
        self._meter(indices)
        return [_pick(tensors, index, "tensor") for index in numbers(indices)]

    def _tensor(self, table: Any) -> Tensor:
        name, sizes, pattern = table.Name(), table.ShapeAsNumpy(), table.ShapeSignatureAsNumpy()
        self._meter(sizes, pattern)
        shape, declared, buffer = numbers(sizes), numbers(pattern), table.Buffer()
        declared = declared if len(declared) == len(shape) else shape
        return Tensor(
            name=self._text(name),
            dtype=_TYPE_NAMES.get(table.Type(), "unknown").lower(),
            shape=tuple(1 if size < 0 else size for size in shape),
            open_axes=tuple(axis for axis, size in enumerate(declared) if size < 0),
            has_rank=bool(shape) or table.HasRank(),
            is_variable=table.IsVariable(),
            is_external=bool(table.ExternalBuffer()),
            data=_pick(self._buffers, buffer, "buffer") if buffer else None,
            quantization=self._quantization(table.Quantization()),
            sparsity=self._sparsity(table.Sparsity()),
        )

    def _quantization(self, table: Any) -> Any:
        if table is None or not (table.ScaleLength() or table.DetailsType()):
            return None
        found = schema.QuantizationParametersT.InitFromObj(table)
        found.min = found.max = None
        self._meter(found.scale, found.zeroPoint)
        return found if found.detailsType or found.scale.any() else None

    def _sparsity(self, table: Any) -> Any:
        if table is None:
            return None
        self._tables(table.DimMetadata, table.DimMetadataLength())
        found = schema.SparsityParametersT.InitFromObj(table)
        self._meter(found.traversalOrder, found.blockMap)
        for level in found.dimMetadata or ():
            self._meter(*(v.values for v in (level.arraySegments, level.arrayIndices) if v))
        return found

    def _operator(self, table: Any, tensors: list[Tensor]) -> Operator:
        source = schema.OperatorT.InitFromObj(table)
        name, code = _pick(self._codes, source.opcodeIndex, "operator code")
        options = source.builtinOptions or source.builtinOptions2
        fields = vars(options) if options else {}
        self._meter(source.inputs, source.customOptions, *fields.values())
        inputs = [None if i == -1 else _pick(tensors, i, "tensor") for i in numbers(source.inputs)]
        calls = [fields[key] for key in CALL_FIELDS if key in fields]
        calls += numbers(fields.get("branchSubgraphIndices"))
        outputs = self._listed(source.outputs, tensors)
        intermediates = self._listed(source.intermediates, tensors)
        return Operator(name, "", inputs, outputs, intermediates, options, calls, code, source)
