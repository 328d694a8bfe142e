"""How far a step's result may overlap a buffer that it reads for the last time.

Steps write in order of rising addresses. So a result that starts a little below its input never
catches up with what is still to be read, and the two take hardly more room than one.
"""

from dataclasses import dataclass

import numpy as np

from lowering.c.steps import Layer, Loop, Step, TileKernel
from lowering.c.views import Buffer, View


@dataclass(frozen=True)
class Overlap:
    """The result must start `lead` bytes or more below the input, or with it if that may be."""

    lead: int
    may_coincide: bool = False

    @property
    def works_in_place(self) -> bool:
        return self.may_coincide or self.lead == 0


def overlap(step: Step, read: Buffer) -> Overlap | None:
    """Of the step's first written buffer with one that it reads. None if they must stay apart."""
    if isinstance(step, Loop):
        return _of_loop(step, read)
    if not isinstance(step, Layer) or not step.finish.target.is_whole:
        return None
    kernel, finish = step.kernel, step.finish
    if read is kernel.weights.buffer:
        return None
    lead = _window_lead(step) if read is kernel.windows.input.buffer else 0
    if read not in finish.reads:
        return Overlap(lead)
    if not (elementwise := _of_loop(finish, read)):
        return None
    # Within a tile, results are written by channel and not in order.
    tile = kernel.pixels * finish.target.shape[1] * finish.target.buffer.itemsize
    is_alike = read.itemsize == finish.target.buffer.itemsize
    is_whole = all(view.is_whole for view in finish.loads if view.buffer is read)
    return Overlap(max(lead, elementwise.lead + tile), is_alike and is_whole and lead == 0)


def _rises(view: View, rank: int) -> bool:
    """Whether each element of a loop with that many axes starts above the one before it."""
    span = 1
    for size, stride in zip(view.shape[:rank][::-1], view.strides[:rank][::-1], strict=True):
        if size > 1 and stride < span:
            return False
        span += (size - 1) * stride
    return not view.lookups and min(view.strides, default=0) >= 0


def _of_loop(loop: Loop, read: Buffer) -> Overlap | None:
    target, views = loop.target, [view for view in loop.loads if view.buffer is read]
    rank, width = len(target.shape), target.buffer.itemsize
    if len(views) < loop.reads.count(read) or not all(_rises(x, rank) for x in (target, *views)):
        return None

    def lead(view: View) -> int:
        """The most by which the end of a result passes that of the first number that it reads."""
        at_first = (target.offset + 1) * width - (view.offset + 1) * read.itemsize
        axes = zip(target.shape, target.strides, view.strides[:rank], strict=True)
        return at_first + sum((n - 1) * max(y * width - x * read.itemsize, 0) for n, y, x in axes)

    return Overlap(max(0, *map(lead, views)))


def _window_lead(layer: Layer) -> int:
    kernel, target = layer.kernel, layer.finish.target
    x = kernel.windows.input
    lowest = x.offset + np.arange(x.shape[0]) * x.strides[0]  # that each pixel's window reads
    for axis, stride in zip(kernel.windows.axes, x.strides[1:4], strict=True):
        starts = (np.arange(axis.results) * axis.stride - axis.pad).clip(0) // axis.spread
        lowest = np.add.outer(lowest, starts * stride).ravel()
    still_needed = np.minimum.accumulate(lowest[::-1])[::-1][:: kernel.pixels] * x.buffer.itemsize
    ends = np.minimum(np.arange(1, len(still_needed) + 1) * kernel.pixels, len(lowest))
    written = ends * target.shape[1] * target.buffer.itemsize
    if isinstance(kernel, TileKernel):  # it has copied a tile's windows before it writes
        written, still_needed = written[:-1], still_needed[1:]
    return int((written - still_needed).max(initial=0))
