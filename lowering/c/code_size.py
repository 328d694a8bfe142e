"""Estimates, from above, of the Thumb code that GCC makes at -O2 for a Cortex-M4 or M55.

The library runs no C compiler, so it cannot measure. Tests hold the figures over real objects.
"""

from lowering.c.steps import Kernel, Layer, Loop, Rfft, TileKernel

SHARED_BYTES = 1400  # model.c's helpers, and the functions that find the ports
_MOST_UNROLLED_NODES = 24


def unrolls(layer: Layer) -> bool:
    """Whether the loop that finishes a tile is written out for each of its pixels."""
    return layer.kernel.pixels > 1 and len(layer.finish.nodes) <= _MOST_UNROLLED_NODES


def of_sums(kernel: Kernel) -> int:
    if isinstance(kernel, TileKernel):
        return 100 + 52 * min(-(-kernel.windows.depth // 4), 16)
    return 900


def of_step(step: Loop | Layer | Rfft) -> int:
    if isinstance(step, Rfft):
        return 1400
    if isinstance(step, Loop):
        return 60 + 20 * len(step.nodes)
    rest = step.finish.target.shape[0] % step.kernel.pixels
    copies = step.kernel.pixels + rest if unrolls(step) else 1
    return (200 if step.kernel.windows.is_pointwise else 700) + copies * 10 * len(step.finish.nodes)
