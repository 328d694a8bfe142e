"""Finds the few samples that lie so far outside the rest that they would set every range."""

import numpy as np

from quant.measure.statistics import Statistics
from quant.plan.regions import tail

_USUAL = 0.9  # so at most a tenth of the samples can be glitches
FAR = 3  # times the usual peak: it costs the other samples more than a bit and a half
_MANY_TENSORS = 0.25


def glitch_rows(statistics: Statistics) -> list[int]:
    """The user's rows that reach far at an input, or in many of the tensors inside."""
    graph = statistics.model.graph
    # The tail says nothing of glitches: a quiet sigmoid's values differ by orders of magnitude.
    ends = {v.name for v in tail(graph, graph.body.outputs) if v.op and not v.op.accumulates}
    seen = statistics.min_max.peaks if statistics.is_measured else {}
    peaks = {name: each for name, each in seen.items() if name not in ends}
    if not peaks:
        return []
    by_sample = np.stack(list(peaks.values()), 1)
    usual = np.quantile(by_sample, _USUAL, axis=0, method="lower")
    is_far = (by_sample > FAR * usual) & (usual > 0)
    inputs = {value.name for value in graph.body.args}
    at_an_input = is_far[:, [name in inputs for name in peaks]].any(1)
    is_glitch = at_an_input | (is_far.mean(1) > _MANY_TENSORS)
    if is_glitch.sum() > max((1 - _USUAL) * len(by_sample), 1) + 1:
        return []  # so many are a part of the data
    return sorted(np.array(statistics.fit.rows)[is_glitch].tolist())
