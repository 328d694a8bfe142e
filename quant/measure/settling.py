"""Runs a stream on past its samples, by repeating them, until its states have settled.

A slow average is still near its first value when a short recording ends, but not on the device.
"""

from dataclasses import replace

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import Array
from quant.measure.cost import Cost
from quant.measure.runner import Runner
from quant.measure.samples import Subset, with_states
from quant.measure.scores import relative_difference

States = dict[int, Array]  # by the input's position

# A leaky state that grows less than this while the time doubles has a quarter of a percent to go.
_SETTLED = 1.05
_NEGLIGIBLE = 1e-3  # of a state's largest element
_SECONDS, _LEAST_LAPS = 0.5, 4  # by the cost model; beyond them the growth is extrapolated
_COMPARED_STEPS = 32
_FORGOTTEN = 0.99  # of a push, after those steps
_ALIKE = 0.05  # 26 dB
_LEAPS, _FOREVER = (4, 16, 64, 256), 4096  # in times of the growth during the run's second half


def settled_samples(graph: Graph, samples: Subset) -> Subset | None:
    """The same samples with the states that a long stream has at them. None if those are no larger.

    Refuses a state that keeps growing, unless the outputs stop following it.
    """
    stream = _Stream(graph, samples.in_order())
    ends = [samples.states[stream.rows[0]]]  # at the start, and after 1, 2, 4... laps
    first = {i: x for i, x in ends[0].items() if graph.body.args[i].type.dtype == "float32"}
    if not first:
        return None
    most_laps = max(Cost.of(graph, {}).samples_in(_SECONDS, 0) // len(samples), _LEAST_LAPS)
    reach = {i: np.zeros(x.shape) for i, x in first.items()}  # from the first value, by element
    laps, growing = 0, States()
    while laps < 2 or (_any(growing) and 2 * laps <= most_laps):
        before, states = dict(reach), ends[-1]
        for _ in range(max(laps, 1)):
            visited, laps = stream.lap(states)[0], laps + 1
            states = visited[-1]
            for i, x in first.items():
                reach[i] = np.max([reach[i], *(abs(each[i] - x) for each in visited)], 0)
        ends.append(states)
        for i, x in reach.items():
            is_steady = x <= _SETTLED * before[i] + _NEGLIGIBLE * x.max()
            growing[i] = ~(is_steady & np.isfinite(x))
    if _any(growing):
        ends.append(_far_enough(stream, ends, growing))
    elif laps == 2:
        return None
    by_row = dict(zip(stream.rows, stream.lap(ends[-1])[0], strict=False))
    return replace(samples, states=[by_row.get(row, {}) for row in range(len(samples.source))])


def _any(marks: States) -> bool:
    return any(x.any() for x in marks.values())


class _Stream:
    def __init__(self, graph: Graph, samples: Subset) -> None:
        self.graph, self.source, self.rows = graph, samples.source, samples.rows
        self._runner = Runner(graph)
        self.links = {
            graph.input_names.index(state.input): graph.output_names.index(state.output)
            for state in graph.states
        }

    def lap(self, states: States, steps: int | None = None) -> tuple[list[States], list[Array]]:
        """The states before each step and after the last, and each other output over the steps."""
        visited, results = [states], []
        for row in self.rows[:steps]:
            outputs = self._runner.run(with_states(self.source[row], visited[-1]))
            visited.append({i: outputs[j] for i, j in self.links.items()})
            if steps:
                results.append([x for j, x in enumerate(outputs) if j not in self.links.values()])
        return visited, [np.stack(each).astype(float) for each in zip(*results, strict=True)]


def _far_enough(stream: _Stream, ends: list[States], growing: States) -> States:
    """The nearest states past which the outputs change no more, so that they may saturate there."""
    last, rng = ends[-1], np.random.default_rng(0)

    def ahead(leap: float) -> States:
        moved = dict(last)
        for i, is_growing in growing.items():
            early, late = ends[-2][i] - ends[0][i], last[i] - ends[-2][i]
            ratio = late / np.where(early, early, np.inf)
            to_come = np.where((ratio > 0) & (ratio < 1), ratio / (1 - ratio), np.inf)
            # Unevenly, or a sum over a count would seem not to care how large both get.
            steps = np.minimum(leap * rng.uniform(1, 2, late.shape), to_come)
            moved[i] = (last[i] + late * steps * is_growing).astype(np.float32)
        return moved

    with np.errstate(all="ignore"):
        earlier = [
            last | {i: np.where(x, end[i], last[i]) for i, x in growing.items()} for end in ends
        ]
        visited, truth = stream.lap(ahead(_FOREVER), _COMPARED_STEPS)
        for states in [*earlier[1:], *map(ahead, _LEAPS)]:
            if relative_difference(truth, stream.lap(states, _COMPARED_STEPS)[1]) < _ALIKE:
                return states
        # A gated cell's units may still have been moving, but unlike a sum they forget a push.
        unpushed = stream.lap(last, _COMPARED_STEPS)[0][-1]
        lasting = {
            i: x & ~(abs(visited[-1][i] - unpushed[i]) <= _FORGOTTEN * abs(visited[0][i] - last[i]))
            for i, x in growing.items()
        }
    if not _any(lasting):
        return last
    if any((lasting[i] != x).any() for i, x in growing.items()):
        return _far_enough(stream, ends, lasting)
    position = max(growing, key=lambda i: growing[i].mean())
    maker = stream.graph.body.outputs[stream.links[position]].op
    raise TosaqError(
        "unsupported_ops",
        f"The state {stream.graph.input_names[position]!r}, from the layer "
        f"{maker.layer if maker else ''!r}, grows without bound on a stream like the calibration "
        "samples, and the outputs follow it. No integer can hold that. Let it decay or clip it in "
        "the model, or set the scheme float32.",
    )
