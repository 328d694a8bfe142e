"""Gives every buffer its place in the arena."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowering.c.layers import rounded_up
from lowering.c.overlaps import Overlap, overlap
from lowering.c.steps import If, Layer, Loop, Step, While, walk
from lowering.c.translate import Network
from lowering.c.views import Buffer


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size: int
    fullest_layer: str = ""  # the user's layer during which the most is in use


def _carried_in_place(steps: list[Step]) -> dict[Buffer, Buffer]:
    """Results of loop bodies that can be written straight over the value that they replace."""
    homes = {}
    for loop in (step for step in walk(steps) if isinstance(step, While)):
        body = list(walk(loop.blocks[1]))
        for result, carried in loop.carried.items():
            first = next(i for i, step in enumerate(body) if result in step.writes)
            if any(carried in step.reads for step in body[first + 1 :]):
                continue
            if carried in body[first].reads:
                allowed = overlap(body[first], carried)
                if not allowed or not allowed.works_in_place:
                    continue
            homes[result] = carried
    return homes


class _Lifetimes:
    """The first and the last moment at which each buffer of the arena is in use."""

    def __init__(self, network: Network) -> None:
        self.homes = _carried_in_place(network.steps)
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self._steps: dict[int, Step] = {}
        self._now = 0
        self._use(network.inputs)
        self._run(network.steps)
        self._use(network.outputs)

    def home(self, buffer: Buffer) -> Buffer:
        return self.home(self.homes[buffer]) if buffer in self.homes else buffer

    def _use(self, buffers: list[Buffer]) -> None:
        self._now += 1
        for buffer in (self.home(each) for each in buffers if each.data is None):
            self.first.setdefault(buffer, self._now)
            self.last[buffer] = self._now

    def _run(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, While):
                start = self._now
                self._run(step.blocks[0])
                self._use([step.condition.buffer])
                self._run(step.blocks[1])
                # What was there before the loop is needed again in its next round.
                older = [x for x in self.last if self.first[x] <= start < self.last[x]]
                self._use([*older, *step.carried, *step.writes])
                continue
            self._use(step.reads + step.writes)
            self._steps[self._now] = step
            for block in step.blocks if isinstance(step, If) else ():
                self._run(block)

    def overlaps(self) -> dict[tuple[Buffer, Buffer], Overlap]:
        """By a result, and an input that dies where that is born."""
        return {
            (result, read): allowed
            for now, step in self._steps.items()
            for result in step.writes[:1]
            if self.first.get(result) == now
            for read in set(step.reads)
            if self.last.get(read) == now and self.first[read] < now
            if (allowed := overlap(step, read))
        }

    def fullest_layer(self) -> str:
        in_use = np.zeros(self._now + 1, np.int64)
        for buffer, born in self.first.items():
            in_use[born : self.last[buffer] + 1] += buffer.nbytes
        named = {now: x.name for now, x in self._steps.items() if isinstance(x, Loop | Layer)}
        return named[max(named, key=lambda now: in_use[now])] if named else ""

    def neighbours(self) -> dict[Buffer, list[Buffer]]:
        """The buffers that are in use together with each."""
        found: dict[Buffer, list[Buffer]] = {}
        alive: list[Buffer] = []
        for buffer, born in self.first.items():
            alive = [other for other in alive if self.last[other] >= born]
            found[buffer] = alive.copy()
            for other in alive:
                found[other].append(buffer)
            alive.append(buffer)
        return found


def _first_fit(
    order: list[Buffer],
    neighbours: dict[Buffer, list[Buffer]],
    overlaps: dict[tuple[Buffer, Buffer], Overlap],
) -> Arena:
    offsets: dict[Buffer, int] = {}

    def ruled_out(buffer: Buffer, other: Buffer) -> list[tuple[int, int]]:
        """Open intervals in which the buffer may not start."""
        as_result, as_input = overlaps.get((buffer, other)), overlaps.get((other, buffer))
        at = offsets[other]
        low = at - (min(as_result.lead, buffer.nbytes) if as_result else buffer.nbytes)
        high = at + (min(as_input.lead, other.nbytes) if as_input else other.nbytes)
        shared = as_result or as_input
        return [(low, at), (at, high)] if shared and shared.may_coincide else [(low, high)]

    for buffer in order:
        placed, start = (other for other in neighbours[buffer] if other in offsets), 0
        for low, high in sorted(each for other in placed for each in ruled_out(buffer, other)):
            if low < start < high:
                start = rounded_up(high, max(buffer.itemsize, 4))
        offsets[buffer] = start
    return Arena(offsets, max((at + x.nbytes for x, at in offsets.items()), default=1))


def plan_arena(network: Network) -> Arena:
    lifetimes = _Lifetimes(network)
    neighbours, overlaps, born = lifetimes.neighbours(), lifetimes.overlaps(), lifetimes.first
    largest = max((buffer.nbytes for buffer in born), default=0)
    # No one order suits every model. An input fits over its result only if that is placed first.
    orders: list[Callable[[Buffer], tuple[int, ...]]] = [
        lambda x: (-x.nbytes, -born[x]),
        lambda x: (-born[x], -x.nbytes),
        lambda x: (x.nbytes * 8 < largest, -born[x], -x.nbytes),
        lambda x: (x.nbytes * 3 < largest, x.nbytes * 8 < largest, -born[x], -x.nbytes),
    ]
    plans = (_first_fit(sorted(born, key=key), neighbours, overlaps) for key in orders)
    best = min(plans, key=lambda arena: arena.size)
    shared = {buffer: best.offsets[lifetimes.home(buffer)] for buffer in lifetimes.homes}
    return Arena(best.offsets | shared, best.size, lifetimes.fullest_layer())
