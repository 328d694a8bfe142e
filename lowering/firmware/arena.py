"""How large an arena TFLite Micro needs for a model."""

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowering.firmware.model_file import (
    NPU_OP,
    aligned,
    dtype_of,
    indices,
    op_name,
    operators,
    tensor_bytes,
)
from lowering.firmware.scratch import USUAL_KERNELS, Kernels, scratch_bytes

Buffer = tuple[int, int, int]
"""Its size, and the first and the last step of its life."""

PLAN_HEADER = 3  # the words of an offline plan before its offsets; the last counts those

# Micro's records on a 32-bit chip, rounded up. The model's include the interpreter itself, and an
# op's its options and what its kernel prepares. A 64-bit host takes under three times as much.
_BYTES_A_MODEL, _BYTES_A_KIND_OF_OP, _BYTES_A_TENSOR, _BYTES_A_PORT = 512, 40, 12, 80
_BYTES_AN_OP = 132
_OTHER_OPS = {
    **dict.fromkeys(("BROADCAST_TO", "CAST", "MAXIMUM", "MINIMUM", "SLICE", "TRANSPOSE"), 40),
    **dict.fromkeys(("GATHER", "LOGISTIC", "QUANTIZE", "RESHAPE", "TANH"), 76),
    **{"BATCH_MATMUL": 208, "STRIDED_SLICE": 168, "UNIDIRECTIONAL_SEQUENCE_LSTM": 1008},
}
_HOST_FACTOR = 3
# Before the first inference, these are borrowed from the activations' space.
_BYTES_TO_PLAN, _BYTES_TO_LIST_A_TENSOR, _BYTES_TO_PLACE_A_BUFFER = 128, 24, 40
_BYTES_TO_ASK_FOR_SCRATCH = 36
_BYTES_TO_PREPARE_AN_OPERAND, _BYTES_TO_PREPARE_A_CHANNEL = 64, 8
_SOFTMAX_TABLE_BYTES = 2 * 1040
_CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"}


@dataclass(frozen=True)
class NpuMemory:
    activations: int
    cache: int  # the dedicated SRAM that the NPU's driver is given, if the memory mode has one


@dataclass(frozen=True)
class Arena:
    activations: int
    interpreter: int

    @property
    def size(self) -> int:
        return self.activations + self.interpreter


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


def arena_for(
    model: Any, kernel_sets: Sequence[Kernels] = USUAL_KERNELS, on_host: bool = False
) -> Arena:
    """Enough with any of those kernels, on a 32-bit chip or else on a 64-bit host."""
    buffers = [_buffers(model, kernels) for kernels in kernel_sets]
    if offline_plan(model):
        # Micro keeps room for the cache too, though the driver then points the NPU elsewhere.
        placed = {tensor for tensor, at in _placed(model) if at >= 0}
        loose = (_buffers(model, kernels, placed) for kernels in kernel_sets)
        activations = planned_end(model) + max(map(_first_fit, loose))
    else:
        activations = max(map(_first_fit, buffers))
        activations += activations // 64  # another version's scratch may shift the plan a little

    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors or ()]
    main, names = model.subgraphs[0], [op_name(model, op) for _, op in operators(model)]
    records = _BYTES_A_MODEL + _BYTES_A_KIND_OF_OP * len(set(names))
    records += _BYTES_A_TENSOR * len(tensors)
    ports = _BYTES_A_PORT * len(indices(main.inputs) + indices(main.outputs))
    records += sum(_OTHER_OPS.get(name, _BYTES_AN_OP) for name in names)
    kept = sum(aligned(tensor_bytes(tensor)) for tensor in tensors if tensor.isVariable)
    most = max(map(len, buffers))
    scratch = most - sum(_is_activation(model, t) and tensor_bytes(t) > 0 for t in tensors)
    borrowed = _BYTES_TO_LIST_A_TENSOR * len(tensors) + _BYTES_TO_PLACE_A_BUFFER * most
    borrowed += _BYTES_TO_ASK_FOR_SCRATCH * max(scratch, 0)
    for name, (graph, op) in zip(names, operators(model), strict=True):
        kept += _kept_by_kernel(name, graph, op)
        preparing = _BYTES_TO_PREPARE_AN_OPERAND * len(indices(op.inputs) + indices(op.outputs))
        if name in _CONVOLUTIONS:
            preparing += _BYTES_TO_PREPARE_A_CHANNEL * int(graph.tensors[op.outputs[0]].shape[-1])
        borrowed = max(borrowed, preparing)
    factor = _HOST_FACTOR if on_host else 1
    # The ports' records are made last, when what was borrowed is free again.
    rest = max(factor * (_BYTES_TO_PLAN + borrowed) - activations, factor * ports)
    return Arena(aligned(activations), aligned(factor * records + kept + rest))


def _kept_by_kernel(name: str, graph: Any, op: Any) -> int:
    """What lasts from call to call, and grows with the op's tensors."""
    if name == NPU_OP:
        return 0
    out = graph.tensors[op.outputs[0]]
    if name in _CONVOLUTIONS:  # a multiplier and a shift for each channel
        return 2 * aligned(4 * int(out.shape[-1]))
    if name == "UNIDIRECTIONAL_SEQUENCE_LSTM":  # CMSIS-NN sums each row of the eight matrices
        return 8 * aligned(4 * int(out.shape[-1]))
    if name == "BATCH_MATMUL":  # each has a transposed copy of its right side, all to itself
        return aligned(tensor_bytes(graph.tensors[op.inputs[1]]))
    return _SOFTMAX_TABLE_BYTES if name == "SOFTMAX" and dtype_of(out) == "int16" else 0


def _buffers(model: Any, kernels: Kernels, placed: Set[Any] = frozenset()) -> list[Buffer]:
    """Those that Micro has to place, in the order in which it breaks ties.

    The steps of a loop's or a branch's subgraphs lie within the life of that op's own tensors.
    """
    steps: dict[Any, list[int]] = {}
    scratch: list[Buffer] = []
    clock = itertools.count()

    def touch(graph: Any, tensors: Any, step: int) -> None:
        for index in indices(tensors):
            steps.setdefault(graph.tensors[index], []).append(step)

    def visit(graph: Any) -> int:
        touch(graph, graph.inputs, now := next(clock))
        for op in graph.operators or ():
            touch(graph, op.outputs, start := next(clock))
            now = max((visit(model.subgraphs[i]) for i in _subgraphs_of(op)), default=start)
            touch(graph, [*indices(op.inputs), *indices(op.outputs)], now)
            sizes = scratch_bytes(op_name(model, op), graph, op, kernels)
            scratch.extend((aligned(size), start, now) for size in sizes if size)
        touch(graph, graph.outputs, now)
        return now

    visit(model.subgraphs[0])
    activations = [
        (aligned(tensor_bytes(tensor)), steps[tensor][0], steps[tensor][-1])
        for graph in model.subgraphs
        for tensor in graph.tensors or ()
        if tensor in steps and tensor not in placed and _is_activation(model, tensor)
    ]
    return (activations + scratch)[::-1]


def _subgraphs_of(op: Any) -> list[int]:
    fields = ("condSubgraphIndex", "bodySubgraphIndex", "thenSubgraphIndex", "elseSubgraphIndex")
    return [getattr(op.builtinOptions, f) for f in fields if hasattr(op.builtinOptions, f)]


def _is_activation(model: Any, tensor: Any) -> bool:
    data = model.buffers[tensor.buffer].data
    return not tensor.isVariable and (data is None or not len(data))


def _first_fit(buffers: list[Buffer]) -> int:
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
