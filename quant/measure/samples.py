"""Seeded subsets of the user's samples, and the state that a stateful model has at each."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ir.graph import Graph
from ir.types import Array
from quant.measure.runner import Runner

Sample = Sequence[Array]


@dataclass(frozen=True)
class Subset:
    """`rows` are the user's sample indices. Samples are read only when asked for."""

    source: Sequence[Sample] = ()
    rows: tuple[int, ...] = ()
    states: Sequence[dict[int, Array]] = ()  # for each row of the source: input position -> value

    @classmethod
    def shuffled(
        cls, source: Sequence[Sample], states: Sequence[dict[int, Array]] = ()
    ) -> "Subset":
        order = np.random.default_rng(0).permutation(len(source))
        return cls(source, tuple(order.tolist()), states)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.read, self.rows)

    def read(self, row: int) -> Sample:
        return with_states(self.source[row], self.states[row] if self.states else {})

    def split(self, count: int) -> tuple["Subset", "Subset"]:
        """The first `count`, and the rest."""
        first, rest = self.rows[:count], self.rows[count:]
        return Subset(self.source, first, self.states), Subset(self.source, rest, self.states)

    def first(self, count: int) -> "Subset":
        return self.split(count)[0]

    def without(self, rows: Collection[int]) -> "Subset":
        return replace(self, rows=tuple(row for row in self.rows if row not in rows))

    def within(self, other: "Subset") -> "Subset":
        return self.without(set(self.rows) - set(other.rows))

    def in_order(self) -> "Subset":
        return Subset(self.source, tuple(sorted(self.rows)), self.states)


@dataclass(frozen=True)
class Transformed(Sequence[Sample]):
    """Samples that are changed as they are read."""

    source: Sequence[Sample]
    change: Callable[[Sample], Sample]

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, row: Any) -> Any:
        return self.change(self.source[row])


def fed_names(graph: Graph) -> list[str]:
    """The inputs that a sample holds: all but the states."""
    states = {state.input for state in graph.states}
    return [name for name in graph.input_names if name not in states]


def with_states(sample: Sample, states: dict[int, Array]) -> Sample:
    inputs = list(sample)
    for position in sorted(states):
        inputs.insert(position, states[position])
    return inputs


def initial_states(graph: Graph) -> dict[int, Array]:
    places = {graph.input_names.index(state.input): state.initial for state in graph.states}
    types = [value.type.real for value in graph.body.args]
    return {i: np.resize(x, types[i].shape).astype(types[i].dtype) for i, x in places.items()}


def streamed_states(graph: Graph, samples: Sequence[Sample]) -> list[dict[int, Array]]:
    """The state before each sample, when they are fed in the user's order."""
    if not graph.states:
        return []
    links = {
        graph.input_names.index(state.input): graph.output_names.index(state.output)
        for state in graph.states
    }
    runner, states = Runner(graph), [initial_states(graph)]
    for sample in samples:
        outputs = runner.run(with_states(sample, states[-1]))
        states.append({i: outputs[j] for i, j in links.items()})
    return states
