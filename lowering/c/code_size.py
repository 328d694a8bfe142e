"""Estimates, from above, of the Thumb code that GCC makes at -O2 for a Cortex-M4 or M55.

The library runs no C compiler, so it cannot measure. Tests hold the figures over real objects.
"""

from lowering.c.steps import Kernel, Layer, Loop, Rfft, TileKernel

SHARED_BYTES = 1400  # model.c's helpers, and the functions that find the ports


def of_sums(kernel: Kernel) -> int:
    if isinstance(kernel, TileKernel):
        return 100 + 52 * min(-(-kernel.windows.depth // 4), 16)
    return 900


def of_loop(loop: Loop, copies: int = 1) -> int:
    return 60 + 20 * len(loop.nodes) * copies


def of_step(step: Loop | Layer | Rfft) -> int:
    """Without the helpers that it calls."""
    if isinstance(step, Rfft):
        return 1400
    if isinstance(step, Loop):
        return of_loop(step)
    return 200 if step.kernel.windows.is_pointwise else 700
