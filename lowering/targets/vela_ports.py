"""Gives a compiled model the interface that the report declares."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir.tflite_writer import pack
from lowering.firmware.arena import PLAN_HEADER, offline_plan, planned_end
from lowering.firmware.model_file import aligned, dtype_of, read_model
from lowering.firmware.parts import Ports, port_bytes


def with_interface(compiled: bytes, ports: Ports) -> bytes:
    """Vela keeps the order of the ports, but may lose their scales, names and ranks."""
    model = read_model(compiled)
    graph, plan = model.subgraphs[0], offline_plan(model)
    offsets = plan.data.view("<i4")[PLAN_HEADER:].tolist()
    end, taken = planned_end(model), set()
    for side in ("inputs", "outputs"):
        given = getattr(graph, side)
        indices = [] if given is None else list(given)
        for position, (port, index) in enumerate(zip(ports[side], list(indices), strict=True)):
            tensor = graph.tensors[index]
            if index in taken:
                # A tensor has one name, so a second port gets a twin at the same address.
                is_constant = model.buffers[tensor.buffer].data is not None
                if offsets[index] < 0 and not is_constant:
                    offsets[index], end = end, end + aligned(port_bytes(port))
                indices[position], tensor = len(graph.tensors), copy.copy(tensor)
                offsets.insert(len(graph.tensors), offsets[index])
                graph.tensors.append(tensor)
            taken.add(index)
            _describe(tensor, port)
        setattr(graph, side, indices)
    header = plan.data.view("<i4")[: PLAN_HEADER - 1].tolist()
    plan.data = np.array([*header, len(offsets), *offsets], "<i4").view(np.uint8)
    return pack(model)


def _describe(tensor: Any, port: Mapping[str, Any]) -> None:
    size = 1 if tensor.shape is None else math.prod(tensor.shape)
    widths = {np.dtype(dtype).itemsize for dtype in (dtype_of(tensor), port["dtype"])}
    if size != math.prod(port["shape"]) or len(widths) > 1:
        raise RuntimeError(f"Vela's tensor {tensor.name!r} cannot be the port {port['name']!r}")
    tensor.name = port["name"].encode(errors="replace")
    tensor.type = getattr(schema.TensorType, port["dtype"].upper())
    tensor.shape, tensor.shapeSignature = np.array(port["shape"], np.int32), None
    tensor.quantization = None
    if port["scale"] is not None:
        tensor.quantization = schema.QuantizationParametersT(
            scale=[port["scale"]], zeroPoint=[port["zero_point"]]
        )
