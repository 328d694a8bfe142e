"""A graph is full of cycles, so only Python's collector frees it, and that counts objects alone."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from ir.graph import Graph
from ir.ops import Const
from ir.shared_setting import SharedSetting

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_WORTH_A_COLLECTION = 48 << 20  # bytes of all weights, or of one activation


@SharedSetting
@contextmanager
def collecting_seldom() -> Iterator[None]:
    """At its usual pace, the collector takes a sixth of a long graph's time."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _OBJECTS_BETWEEN_COLLECTIONS))
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def free_dead_graphs(like: Graph) -> None:
    """Call it after dropping copies or runs of that graph, before work that needs much memory."""
    weights = sum(op.result.type.real.nbytes for op in like.walk() if isinstance(op, Const))
    largest = max((value.type.real.nbytes for value in like.values()), default=0)
    if max(weights, largest) > _WORTH_A_COLLECTION:
        gc.collect()
        # glibc keeps the gaps in its heap, though larger arrays than those cannot use them.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
