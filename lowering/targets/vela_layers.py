"""Traces the ops that Vela scheduled back to the user's layers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from ir.flat_tables import FlatReader
from lowering.firmware.model_file import op_name, read_model

TABLES = ("source", "perf", "perf_debug")
"""Those of Vela's debug database that are read here. Each is a header and then rows."""

Tables = Mapping[str, list[list[str]]]

_LEFT_TO_CPU = re.compile(r"operator: \w+, ofm: '(.*?)'\nReason: (.*?)\n\n", re.DOTALL)


class LayerCost(TypedDict):
    name: str
    cycles: int
    weight_bytes: int  # encoded, without scales and biases; shared weights count for each reader
    sram_bytes: int  # the most that is in use while it runs


class CpuLayer(TypedDict):
    name: str
    op: str
    reason: str


@dataclass(frozen=True)
class _SourceOp:
    tensor: str  # the first that it writes
    layer: str
    kind: str = ""


def trace_layers(
    model: bytes, tables: Tables, log: str, names: Mapping[str, str]
) -> tuple[list[LayerCost], list[CpuLayer]]:
    """What each layer costs on the NPU, in the order in which they start, and what is left."""
    blocks = _tosa_ops(model) if model[4:8] == b"TOSA" else _tflite_ops(model, names)
    by_tensor = {op.tensor: op for block in blocks for op in block}
    # Vela notes an op's position in its block, but not the block. With several blocks we go by
    # its result, which after fusion may be that of the activation that follows.
    by_position = {str(i): op for i, op in enumerate(blocks[0])} if len(blocks) == 1 else {}
    sources = {row["id"]: by_position.get(row["ext_key"]) for row in _rows(tables, "source")}
    weights = {
        row["id"]: int(row["weight_total_bytes"] or 0) for row in _rows(tables, "perf_debug")
    }
    reasons = {tensor: ". ".join(why.splitlines()) for tensor, why in _LEFT_TO_CPU.findall(log)}

    costs: dict[str, LayerCost] = {}
    left: dict[_SourceOp, CpuLayer] = {}
    for row in _rows(tables, "perf"):
        op = sources.get(row["source_id"]) or by_tensor.get(row["name"])
        op = op or _SourceOp(row["name"], row["name"], row["operator"])
        if row["operator"] == "Passthrough":
            reason = reasons.get(op.tensor) or reasons.get(row["name"], "Vela gave no reason")
            left[op] = CpuLayer(name=op.layer, op=op.kind, reason=reason)
            continue
        empty = LayerCost(name=op.layer, cycles=0, weight_bytes=0, sram_bytes=0)
        cost = costs.setdefault(op.layer, empty)
        cost["cycles"] += int(row["op_cycles"])
        cost["weight_bytes"] += weights.get(row["id"], 0)
        cost["sram_bytes"] = max(cost["sram_bytes"], int(row["staging_usage"]))
    return list(costs.values()), list(left.values())


def _rows(tables: Tables, name: str) -> list[dict[str, str]]:
    header, *rows = tables.get(name, [[]])
    return [dict(zip(header, row, strict=False)) for row in rows]


def _tosa_ops(model: bytes) -> list[list[_SourceOp]]:
    """Of a file that we wrote, where an op's location is its layer's name in MLIR's spelling."""
    file = FlatReader(model)
    blocks = []
    for region in file.vector(file.root, 1):
        (block,) = file.vector(region, 1)
        layers: dict[str, str] = {}
        found = []
        for op in file.vector(block, 1):
            reads, writes = (file.vector(op, field) for field in (3, 4))
            tensor = layer = file.data(writes[0]).tobytes().decode()
            if reads and tensor.isdigit():  # the copy that an output needs has no location
                source = file.data(reads[0]).tobytes().decode()
                layer = layers.get(source, source)
            elif reads:
                layer = _layer_at(file.data(file.place(file.place(op, 5), 0)).tobytes()) or tensor
            layers[tensor] = layer
            found.append(_SourceOp(tensor, layer))
        blocks.append(found)
    return blocks


def _layer_at(location: bytes) -> str:
    text = location.partition(b'"')[2].rpartition(b'"')[0]
    return re.sub(rb"\\(..)", lambda found: bytes([int(found[1], 16)]), text).decode()


def _tflite_ops(content: bytes, names: Mapping[str, str]) -> list[list[_SourceOp]]:
    model = read_model(content)

    def describe(graph: Any, op: Any) -> _SourceOp:
        written = [graph.tensors[i].name or b"" for i in (() if op.outputs is None else op.outputs)]
        tensor = written[0].decode(errors="replace") if written else ""
        return _SourceOp(tensor, names.get(tensor, tensor), op_name(model, op))

    return [[describe(graph, op) for op in graph.operators or ()] for graph in model.subgraphs]
