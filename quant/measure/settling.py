"""Runs a stream on past its samples, by repeating them, until its states have settled.

A slow average is still near its first value when a short recording ends, but not on the device.
"""

from dataclasses import replace

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import Array
from quant.measure.cost import Cost
from quant.measure.gates import blend_limits
from quant.measure.runner import Runner
from quant.measure.samples import Subset, with_states
from quant.measure.scores import relative_difference

States = dict[int, Array]  # by the input's position

# A leaky state that grows less than this while the time doubles has a quarter of a percent to go.
_SETTLED = 1.05
_NEGLIGIBLE = 1e-3  # of a state's largest element
_SECONDS, _LEAST_LAPS = 0.5, 4  # by the cost model; beyond them the growth is extrapolated
_COMPARED_STEPS = 32
_TURNS_BACK = 1.5  # times its pace; a growth that only slows down, as a root's, is pulled by less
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
    is_known = stream.rows == tuple(range(len(samples.states) - 1)[: len(samples)])  # the first lap
    while laps < 2 or (_any(growing) and 2 * laps <= most_laps):
        before, states = dict(reach), ends[-1]
        for _ in range(max(laps, 1)):
            visited = (
                stream.lap(states)[0]
                if laps or not is_known
                else samples.states[: len(samples) + 1]
            )
            states, laps = visited[-1], laps + 1
            for i, x in first.items():
                reach[i] = np.max([reach[i], *(abs(each[i] - x) for each in visited)], 0)
        ends.append(states)
        for i, x in reach.items():
            is_steady = x <= _SETTLED * before[i] + _NEGLIGIBLE * x.max()
            growing[i] = ~(is_steady & np.isfinite(x))
    if _any(growing):
        ends.append(_far_enough(stream, ends, growing, laps // 2 * len(samples)))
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


def _far_enough(stream: _Stream, ends: list[States], growing: States, steps: int) -> States:
    """The nearest states past which the outputs change no more, so that they may saturate there.

    The last two of `ends` lie `steps` apart.
    """
    last, rng = ends[-1], np.random.default_rng(0)
    late = {i: (last[i] - ends[-2][i]) * is_growing for i, is_growing in growing.items()}
    samples = [stream.source[row] for row in stream.rows[:_COMPARED_STEPS]]
    directions = {i: np.sign(x) for i, x in late.items()}

    def ahead(leap: float) -> States:
        moved = dict(last)
        for i, x in late.items():
            # Unevenly, or a sum over a count would seem not to care how large both get.
            times = np.minimum(leap * rng.uniform(1, 2, x.shape), to_come[i])
            moved[i] = (last[i] + x * times).astype(np.float32)
        return moved

    with np.errstate(all="ignore"):
        limits = blend_limits(stream.graph, samples, stream.links, last, directions)
        to_come = {i: np.where(x, limits[i] / abs(x), 0) for i, x in late.items()}  # in `late`s
        # A slow average grows as steadily as a sum, but it turns back when it is pushed on.
        unpushed = stream.lap(last, _COMPARED_STEPS)[0]
        for leap in (*_LEAPS, _FOREVER // 4, _FOREVER):
            pushed = stream.lap(ahead(leap), _COMPARED_STEPS)[0]
            for i, x in late.items():
                both = [np.stack([states[i] for states in run]) for run in (unpushed, pushed)]
                point = _turning_point(both[0], both[1], x / steps)
                to_come[i] = np.fmin(to_come[i], point / abs(x))
        earlier = [
            last | {i: np.where(x, end[i], last[i]) for i, x in late.items()} for end in ends
        ]
        endless = {i: np.isinf(x) for i, x in to_come.items()}
        farthest, *nearer = map(ahead, (_FOREVER, *_LEAPS))
        bounded = last | {i: np.where(x, nearer[-1][i], farthest[i]) for i, x in endless.items()}
        truth = stream.lap(farthest, _COMPARED_STEPS)[1]
        for states in [*earlier[1:], *nearer, bounded]:
            if relative_difference(truth, stream.lap(states, _COMPARED_STEPS)[1]) < _ALIKE:
                return states
    position = max(endless, key=lambda i: endless[i].mean())
    maker = stream.graph.body.outputs[stream.links[position]].op
    raise TosaqError(
        "unsupported_ops",
        f"The state {stream.graph.input_names[position]!r}, from the layer "
        f"{maker.layer if maker else ''!r}, grows without bound on a stream like the calibration "
        "samples, and the outputs follow it. No integer can hold that. Let it decay or clip it in "
        "the model, or set the scheme float32.",
    )


def _turning_point(unpushed: Array, pushed: Array, pace: Array) -> Array:
    """How much further each element gets, by the pull that a push meets. Infinite without one.

    Both runs are [step, ...], and `pace` is the growth in a step.
    """
    lead, middle = (pushed - unpushed) * np.sign(pace), len(pushed) // 2

    def is_pulled_from(start: int) -> Array:
        steps, drift = len(pushed) - 1 - start, abs(unpushed[-1] - unpushed[start])
        least = _TURNS_BACK * np.maximum(abs(pace) * steps, drift)
        return np.asarray(lead[start] - lead[-1] > least + steps * np.spacing(abs(pushed[start])))

    growth = abs(pace) * (len(pushed) - 1 - middle)
    in_balance = lead[middle] * growth / (lead[middle] - lead[-1])
    at_rest = lead[-1] + abs(pace) * len(pushed)  # it has forgotten the push, or met a clamp
    found = [is_pulled_from(middle), is_pulled_from(0) | (abs(lead[middle]) < lead[0] / 2)]
    return np.select(found, [in_balance, at_rest], np.inf).clip(0)
