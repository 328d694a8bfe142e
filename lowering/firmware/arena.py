"""How large an arena TFLite Micro needs for a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowering.firmware.model_file import (
    NPU_OP,
    dtype_of,
    element_count,
    indices,
    op_name,
    operators,
    tensor_bytes,
)

PLAN_HEADER = 3  # the words of an offline plan before its offsets; the last counts those
_ALIGNMENT = 16

# Micro's own records, rounded up from what its reference kernels take on a 64-bit host.
_BYTES_A_MODEL, _BYTES_A_TENSOR, _BYTES_A_PORT, _BYTES_AN_OP = 2048, 32, 160, 320
_BYTES_A_CHANNEL = 8  # a multiplier and a shift
_BYTES_TO_PLAN_A_TENSOR = 96  # borrowed from the activations' space, before the first inference
_BYTES_TO_PREPARE_A_CHANNEL = 16  # likewise, for the zero points of weights and biases
_TABLE_BYTES = {"SOFTMAX": 2112, "UNIDIRECTIONAL_SEQUENCE_LSTM": 1024, "EXP": 1056, "RSQRT": 1056}
_WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
_SUM_IN_SCRATCH = {"TRANSPOSE_CONV", "MEAN", "SUM", "SVDF"}


@dataclass(frozen=True)
class NpuMemory:
    activations: int
    cache: int  # the dedicated SRAM that the NPU's driver is given, if the memory mode has one


@dataclass(frozen=True)
class Arena:
    activations: int
    interpreter: int


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def offline_plan(model: Any) -> Any:
    """The buffer with Vela's offset for each tensor of each subgraph, or None."""
    found = (each for each in model.metadata or () if each.name == b"OfflineMemoryAllocation")
    return next((model.buffers[each.buffer] for each in found), None)


def _placed(model: Any) -> Iterator[tuple[Any, int]]:
    """Each tensor with Vela's offset, which is -1 for one that is left to Micro."""
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors or ()]
    return zip(tensors, offline_plan(model).data.view("<i4")[PLAN_HEADER:].tolist(), strict=True)


def planned_end(model: Any) -> int:
    return aligned(max((at + tensor_bytes(t) for t, at in _placed(model) if at >= 0), default=0))


def npu_memory(model: Any) -> NpuMemory:
    """For a model that Vela compiled."""
    # The NPU's op reads its commands, its weights, the arena and the cache, which may be the arena.
    caches = {
        graph.tensors[op.inputs[3]]
        for graph, op in operators(model)
        if op_name(model, op) == NPU_OP and op.inputs[3] != op.inputs[2]
    }
    ends = [at + tensor_bytes(t) for t, at in _placed(model) if at >= 0 and t not in caches]
    return NpuMemory(aligned(max(ends, default=0)), max(map(tensor_bytes, caches), default=0))


def arena_for(model: Any) -> Arena:
    """Vela's plan if the model has one, or else ours, and an allowance for the interpreter."""
    if offline_plan(model):
        # Micro keeps room for the cache too, though the driver then points the NPU elsewhere.
        loose = (t for t, at in _placed(model) if at < 0 and _is_activation(model, t))
        scratch = max((_scratch_bytes(model, *each) for each in operators(model)), default=0)
        activations = planned_end(model) + sum(aligned(tensor_bytes(t)) for t in loose) + scratch
    else:
        activations = sum(_first_fit(_lifetimes(model, graph)) for graph in model.subgraphs)
        activations += activations // 16  # Micro may break ties in another order

    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors or ()]
    main = model.subgraphs[0]
    records = _BYTES_A_MODEL + _BYTES_A_TENSOR * len(tensors)
    records += _BYTES_A_PORT * len(indices(main.inputs) + indices(main.outputs))
    records += sum(aligned(tensor_bytes(tensor)) for tensor in tensors if tensor.isVariable)
    borrowed = _BYTES_TO_PLAN_A_TENSOR * len(tensors)
    for graph, op in operators(model):
        name = op_name(model, op)
        channels = int(graph.tensors[op.outputs[0]].shape[-1]) if name in _WEIGHTED else 0
        records += _BYTES_AN_OP + _TABLE_BYTES.get(name, 0) + _BYTES_A_CHANNEL * channels
        borrowed = max(borrowed, _BYTES_TO_PREPARE_A_CHANNEL * channels)
    return Arena(aligned(activations), aligned(records + max(borrowed - activations, 0)))


def _is_activation(model: Any, tensor: Any) -> bool:
    data = model.buffers[tensor.buffer].data
    return not tensor.isVariable and (data is None or not len(data))


def _scratch_bytes(model: Any, graph: Any, op: Any) -> int:
    """What the op's reference kernel asks for while it runs."""
    name = op_name(model, op)
    reads, writes = ([graph.tensors[i] for i in indices(side)] for side in (op.inputs, op.outputs))
    size = sum(tensor_bytes(tensor) for tensor in reads if dtype_of(tensor) == "int4")
    size += 16 * len(reads + writes)  # lists of addresses or of axes
    if name in _SUM_IN_SCRATCH:
        is_wide = name == "TRANSPOSE_CONV" and dtype_of(writes[0]) == "int16"
        size += (8 if is_wide else 4) * element_count(writes[0])
    elif name == "BATCH_MATMUL":  # it transposes both operands
        size += sum(map(tensor_bytes, reads))
    elif name == "UNIDIRECTIONAL_SEQUENCE_LSTM":  # four gates, each as large as the cell's state
        size += 4 * max(aligned(tensor_bytes(tensor)) for tensor in reads if tensor.isVariable)
    return aligned(size)


def _lifetimes(model: Any, graph: Any) -> list[tuple[int, int, int]]:
    """The size, first step and last step of each buffer. Inputs are written at step 0."""
    steps: dict[int, list[int]] = {index: [0] for index in indices(graph.inputs)}
    ops, scratch = graph.operators or (), []
    for step, op in enumerate(ops, start=1):
        for index in indices(op.inputs) + indices(op.outputs):
            steps.setdefault(index, []).append(step)
        scratch.append((_scratch_bytes(model, graph, op), step, step))
    for index in indices(graph.outputs):
        steps.setdefault(index, []).append(len(ops))
    return scratch + [
        (aligned(tensor_bytes(graph.tensors[index])), used[0], used[-1])
        for index, used in sorted(steps.items(), reverse=True)
        if _is_activation(model, graph.tensors[index])
    ]


def _first_fit(buffers: list[tuple[int, int, int]]) -> int:
    """Places the largest first, each in the lowest gap that it fits, as Micro's planner does."""
    ordered = sorted(buffers, key=lambda buffer: -buffer[0])
    sizes, firsts, lasts = np.array(ordered, np.int64).reshape(-1, 3).T
    starts = np.zeros_like(sizes)
    for count, (size, first, last) in enumerate(ordered):
        rivals = np.flatnonzero((firsts[:count] <= last) & (lasts[:count] >= first))
        start = 0
        for rival in rivals[np.argsort(starts[rivals])]:
            if starts[rival] - start >= size:
                break
            start = max(start, starts[rival] + sizes[rival])
        starts[count] = start
    return int((starts + sizes).max(initial=0))
