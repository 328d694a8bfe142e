"""Joins steps, so that what lies between them is never stored.

A step takes in the one that writes a buffer which only it reads. Every buffer is written before it
is first read, and not again until a loop of the model goes round, so a step may always run later.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from lowering.c.expressions import Expression, Load, with_loads
from lowering.c.steps import Layer, Loop, Step, blocks_of, walk
from lowering.c.translate import Network
from lowering.c.views import Buffer, View

_MOST_NODES = 96  # in one loop: more would only spill registers
_MOST_REPEATED_NODES = 4

Join = Callable[[Step, Loop, View], Step | None]
"""One step for a producer and a loop that reads all of its result through a view, if it can be."""


def _substituted(loop: Loop, view: View, value: Expression) -> Loop:
    return replace(loop, value=with_loads(loop.value, lambda x: value if x == view else Load(x)))


def by_falling_strides(view: View) -> list[int]:
    """The order of its axes in which it reads its buffer from start to end."""
    return sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])


def join_loops(producer: Step, loop: Loop, view: View) -> Step | None:
    """The view may reshape and transpose what it reads."""
    if not isinstance(producer, Loop) or len(producer.nodes) + len(loop.nodes) > _MOST_NODES:
        return None
    order = by_falling_strides(view)
    in_order = view.transposed(order)
    if not in_order.is_whole or not producer.can_reshape(in_order.shape):
        return None
    back = sorted(range(len(order)), key=order.__getitem__)
    joined = _substituted(loop, view, producer.reshaped(in_order.shape).transposed(back).value)
    return replace(joined, name=loop.name or producer.name)


def join_layer(producer: Step, loop: Loop, view: View) -> Layer | None:
    if not isinstance(producer, Layer) or not view.is_whole or loop.reduces or loop.can_fail:
        return None
    finish, shape = producer.finish, producer.finish.target.shape
    if not loop.can_reshape(shape) or len(finish.nodes) + len(loop.nodes) > _MOST_NODES:
        return None
    joined = _substituted(loop.reshaped(shape), view.reshaped(shape), finish.value)
    return Layer(producer.kernel, replace(joined, name=finish.name))


def join_wide_sums(producer: Step, loop: Loop, view: View) -> Step | None:
    """This goes first. Otherwise a layer's RESCALE could join a loop that takes another layer."""
    return join_layer(producer, loop, view) if view.buffer.itemsize >= 4 else None


def _is_cheaper_to_repeat(step: Step) -> bool:
    """As is widening codes to int32, which several loops may read."""
    return (
        isinstance(step, Loop)
        and len(step.nodes) <= _MOST_REPEATED_NODES
        and not step.reduces
        and sum(buffer.nbytes for buffer in step.reads) < step.target.buffer.nbytes
    )


def _count_uses(network: Network) -> tuple[Counter[Buffer], Counter[Buffer]]:
    """How many steps read each buffer, with the caller as one, and how many write it."""
    steps = list(walk(network.steps))
    readers = Counter(buffer for step in steps for buffer in set(step.reads))
    readers.update(network.outputs)
    return readers, Counter(buffer for step in steps for buffer in step.writes)


def layers_with_one_reader(network: Network) -> Iterator[tuple[list[Step], dict[Buffer, Layer]]]:
    """Each block, and those of its layers that fill a buffer for one step, by that buffer."""
    readers, writers = _count_uses(network)
    for block in blocks_of(network.steps):
        layers = [x for x in block if isinstance(x, Layer) and x.finish.target.is_whole]
        results = {layer.finish.target.buffer: layer for layer in layers}
        yield block, {y: layer for y, layer in results.items() if readers[y] == writers[y] == 1}


def fuse(network: Network, join: Join) -> None:
    readers, writers = _count_uses(network)
    for block in blocks_of(network.steps):
        block[:] = _fused(block, join, readers, writers)


def _fused(
    block: list[Step], join: Join, readers: Counter[Buffer], writers: Counter[Buffer]
) -> list[Step]:
    kept: dict[Step, int] = {}  # with their positions
    producers: dict[Buffer, Step] = {}

    def take_one(loop: Loop) -> Step | None:
        # The latest producer goes first, as that keeps the fewest buffers alive for longer.
        views = [view for view in loop.loads if view.buffer in producers]
        for view in sorted(views, key=lambda view: -kept[producers[view.buffer]]):
            producer, is_last = producers[view.buffer], readers[view.buffer] == 1
            if loop.reads.count(view.buffer) > 1 or not (
                is_last or _is_cheaper_to_repeat(producer)
            ):
                continue
            if joined := join(producer, loop, view):
                readers.subtract(set(loop.reads))
                readers.update(set(joined.reads))
                if is_last:
                    readers.subtract(set(producer.reads))
                    del kept[producer], producers[view.buffer]
                return joined
        return None

    for position, step in enumerate(block):
        while isinstance(step, Loop) and (larger := take_one(step)):
            step = larger
        kept[step] = position
        loop = step.finish if isinstance(step, Layer) else step
        if isinstance(loop, Loop) and loop.target.is_whole and writers[loop.target.buffer] == 1:
            producers[loop.target.buffer] = step
    return list(kept)
