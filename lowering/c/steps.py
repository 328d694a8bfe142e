"""The steps of a compiled model. Each but a branch or a loop of the model becomes a C function."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ir.types import Shape
from lowering.c.expressions import Call, Expression, Load, Reduce, nodes, with_loads
from lowering.c.views import Buffer, View


@dataclass(frozen=True, eq=False)
class Loop:
    """Stores `value` at each element of `target`. Its loads have the target's axes first."""

    target: View
    value: Expression
    name: str = ""  # of the user's layer

    @cached_property
    def nodes(self) -> list[Expression]:
        return nodes(self.value)

    @cached_property
    def loads(self) -> list[View]:
        return [node.view for node in self.nodes if isinstance(node, Load)]

    @property
    def views(self) -> list[View]:
        return [*self.loads, self.target]

    @cached_property
    def reads(self) -> list[Buffer]:
        indices = [each.indices.buffer for view in self.views for each in view.lookups]
        return [view.buffer for view in self.loads] + indices

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]

    @property
    def can_fail(self) -> bool:
        divides = any(isinstance(node, Call) and node.function == "intdiv" for node in self.nodes)
        return divides or any(each.limit for view in self.views for each in view.lookups)

    @property
    def reduces(self) -> bool:
        return any(isinstance(node, Reduce) for node in self.nodes)

    def with_views(self, change: Callable[[View], View]) -> "Loop":
        value = with_loads(self.value, lambda view: Load(change(view)))
        return replace(self, target=change(self.target), value=value)

    def can_reshape(self, shape: Shape) -> bool:
        rank = len(self.target.shape)
        return all(view.can_reshape(shape + view.shape[rank:]) for view in self.views)

    def reshaped(self, shape: Shape) -> "Loop":
        rank = len(self.target.shape)
        if shape == self.target.shape:
            return self
        return self.with_views(lambda view: view.reshaped(shape + view.shape[rank:]))

    def transposed(self, order: Sequence[int]) -> "Loop":
        rank = len(order)
        return self.with_views(lambda x: x.transposed([*order, *range(rank, len(x.shape))]))


@dataclass(frozen=True)
class WindowAxis:
    """As `window_axis` in kernels/windows.h."""

    results: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    spread: int = 1


@dataclass(frozen=True)
class Windows:
    """Over an input of [batch, planes, rows, columns, channels], whose channels are adjacent."""

    input: View
    axes: tuple[WindowAxis, ...]
    fill: int = 0

    @staticmethod
    def of_rows(rows: View) -> "Windows":
        """Each is one row of a matrix."""
        axes = WindowAxis(), WindowAxis(), WindowAxis(rows.shape[0])
        return Windows(rows.reshaped((1, 1, 1, *rows.shape)), axes)

    @property
    def pixels(self) -> int:
        return self.input.shape[0] * math.prod(axis.results for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def depth(self) -> int:
        return self.taps * self.input.shape[-1]

    @property
    def is_pointwise(self) -> bool:
        """Whether each window is one pixel of the input, and never padding."""
        return all(
            (axis.taps, axis.pad, axis.spread) == (1, 0, 1)
            and (axis.results - 1) * axis.stride < size
            for axis, size in zip(self.axes, self.input.shape[1:4], strict=True)
        )

    @property
    def reads_each_pixel(self) -> bool:
        return self.is_pointwise and self.input.size == self.pixels * self.depth


@dataclass(frozen=True, eq=False)
class Kernel:
    """Makes the sums of a layer, for a tile of `pixels` by `channels` at a time, in `sums`."""

    windows: Windows
    weights: View
    pixels: int
    channels: int
    sums: Buffer
    scratch: dict[str, Buffer]

    @property
    def is_int4(self) -> bool:
        return "widened" in self.scratch

    def sums_as(self, shape: Shape) -> View:
        """What a loop over the whole result loads. Only the current tile of it is there."""
        return View(self.sums, shape, (self.channels, 1))


@dataclass(frozen=True, eq=False)
class TileKernel(Kernel):
    """kernels/tiles.h"""

    matrix: View  # the weights as [channel, depth], before they were padded or packed


@dataclass(frozen=True, eq=False)
class RowKernel(Kernel):
    """kernels/rows.h"""

    input_zero: int
    weight_zero: int
    batches: int  # that have weights of their own


@dataclass(frozen=True, eq=False)
class DepthwiseKernel(Kernel):
    """kernels/depthwise.h"""


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or a matrix product. `finish` is over [pixel, channel], and loads the sums."""

    kernel: Kernel
    finish: Loop
    accumulates: bool = False  # it adds each result to its target, which then repeats

    @property
    def name(self) -> str:
        return self.finish.name

    @property
    def reads(self) -> list[Buffer]:
        return [self.kernel.windows.input.buffer, self.kernel.weights.buffer, *self.finish.reads]

    @property
    def writes(self) -> list[Buffer]:
        return [*self.finish.writes, self.kernel.sums, *self.kernel.scratch.values()]


@dataclass(frozen=True, eq=False)
class Rfft:
    input: View
    real: Buffer
    imaginary: Buffer
    turns: Buffer
    name: str

    @property
    def reads(self) -> list[Buffer]:
        return [self.input.buffer, self.turns]

    @property
    def writes(self) -> list[Buffer]:
        return [self.real, self.imaginary]


@dataclass(frozen=True, eq=False)
class If:
    condition: View
    blocks: tuple[list["Step"], list["Step"]]  # then, and otherwise

    @property
    def reads(self) -> list[Buffer]:
        return [self.condition.buffer]

    @property
    def writes(self) -> list[Buffer]:
        return []


@dataclass(frozen=True, eq=False)
class While:
    """The first block computes `condition`. After the second, each result is carried over."""

    condition: View
    blocks: tuple[list["Step"], list["Step"]]
    carried: dict[Buffer, Buffer]  # by the body's result

    @property
    def reads(self) -> list[Buffer]:
        return [self.condition.buffer, *self.carried]

    @property
    def writes(self) -> list[Buffer]:
        return list(self.carried.values())


Step = Loop | Layer | Rfft | If | While


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """In the order of the program's text, with the steps inside others."""
    for step in steps:
        yield step
        if isinstance(step, If | While):
            for block in step.blocks:
                yield from walk(block)


def blocks_of(steps: list[Step]) -> list[list[Step]]:
    """The list itself, and all that are nested in it."""
    return [steps, *(b for x in walk(steps) if isinstance(x, If | While) for b in x.blocks)]
