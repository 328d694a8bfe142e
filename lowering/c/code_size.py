"""Estimates, from above, of the Thumb code that GCC makes at -O2 for a Cortex-M4 or M55.

A job runs no C compiler, so it cannot measure. The figures, in bytes, are fitted to the sizes of
compiled functions, and the tests hold their sum over every object that they build.
"""

from lowering.c.expressions import Reduce
from lowering.c.steps import Kernel, Layer, Loop, Rfft, RowKernel, TileKernel

SHARED_BYTES = 1400  # model.c's helpers and tables, and the functions that find the ports


def of_sums(kernel: Kernel) -> int:
    """Inner loops are unrolled in steps of four weights, up to a limit."""
    steps = -(-kernel.windows.depth // 4)
    if isinstance(kernel, TileKernel):
        return 70 + 54 * min(steps, 16)
    if isinstance(kernel, RowKernel):
        return 150 + 120 * min(steps, 8) if kernel.windows.input.dtype == "int8" else 350
    return 750 if kernel.sums.dtype == "int32" else 200


def of_windows(kernel: Kernel) -> int:
    """The code that finds a tile's inputs."""
    if not isinstance(kernel, TileKernel):
        return 400
    return 170 if kernel.windows.is_pointwise else 850


def of_loop(loop: Loop, is_unrolled: bool = False) -> int:
    reductions = sum(isinstance(node, Reduce) for node in loop.nodes)
    return 30 + 80 * reductions + (42 if is_unrolled else 16) * len(loop.nodes)


def of_step(step: Loop | Layer | Rfft) -> int:
    """Without the helpers that it calls."""
    if isinstance(step, Rfft):
        return 1400
    if isinstance(step, Loop):
        return of_loop(step)
    return 60 + 14 * len(step.finish.loads) + (200 if step.kernel.is_int4 else 0)
