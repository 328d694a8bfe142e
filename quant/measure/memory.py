"""Bounds the threads by the memory that each needs, so that more cores do not raise the peak."""

from collections.abc import Collection

from ir import ops
from ir.graph import Graph, Value
from ir.types import TensorType
from quant.measure.workers import Workers

_BYTES_FOR_THREADS = 1 << 30  # beyond one more copy of the weights
_LARGE_BYTES = 8 << 20
_LIVE_AT_ONCE = 12  # tensors of the largest size, when a model runs beside its source


def is_large(type: TensorType) -> bool:
    """Whether to hold such a tensor no longer than needed, as with long attention's scores."""
    return type.real.nbytes > _LARGE_BYTES


def for_watching(workers: Workers, graph: Graph, watched: Collection[Value] = ()) -> Workers:
    """A thread holds a few activations at a time, and its runtime keeps those that are watched."""
    kept = sum(value.type.real.nbytes for value in watched if not is_large(value.type))
    largest = max(_activation_bytes(graph), default=0)
    return _within_memory(workers, graph, kept + _LIVE_AT_ONCE * largest)


def for_verifying(workers: Workers, graph: Graph) -> Workers:
    """The source's file and the artifact's kernels take two copies of the weights from the room."""
    largest = max(_activation_bytes(graph), default=0)
    return _within_memory(workers, graph, _LIVE_AT_ONCE * largest, copies_held=2)


def for_recording(workers: Workers, graph: Graph) -> Workers:
    """A thread holds every activation, in its runtime and in a copy."""
    return _within_memory(workers, graph, 2 * sum(_activation_bytes(graph)))


def _activation_bytes(graph: Graph) -> list[int]:
    return [v.type.real.nbytes for v in graph.values() if not isinstance(v.op, ops.Const)]


def _within_memory(
    workers: Workers, graph: Graph, activations: int, copies_held: int = 0
) -> Workers:
    """Each thread's runtime also packs a copy of the weights."""
    weights = sum(op.result.type.real.nbytes for op in graph.walk() if isinstance(op, ops.Const))
    room = _BYTES_FOR_THREADS + (1 - copies_held) * weights
    return workers.at_most(max(room // (activations + weights + 1), 1))
