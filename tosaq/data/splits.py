"""Divides the user's samples, once, between learning, choosing and the verdict."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ir.graph import Graph
from ir.types import Array, TensorType
from quant.measure.samples import Subset, initial_states
from tosaq.options import Options

LEAST_FOR_A_GRADE = 8  # from fewer, one odd sample decides the figure
_USUALLY_HELD_OUT = 32  # these give a typical output's SQNR to about a decibel
_LEAST_TO_SPLIT, _MOST_HELD_OUT = 6, 200  # two can be spared of six; 200 give a narrow margin
_LEAST_TO_SELECT = 12  # so that three are left to choose by
_GLITCH = 8  # times the peak of nearly all other samples: three of int8's bits
_RANDOM_SAMPLES, _RANDOM_BYTES = 16, 1 << 24


@dataclass(frozen=True)
class Splits:
    """Methods learn from `fit`, searches choose by `select`, and only the report reads `verdict`.

    `labels` are for the rows of the evaluation data.
    """

    fit: Subset
    select: Subset
    verdict: Subset
    verdict_data: Literal["evaluation", "held_out", "calibration", "random"]
    labels: Array | None = None

    @property
    def selects_on_evaluation(self) -> bool:
        return bool(self.select) and self.select.source is not self.fit.source

    @property
    def learnable(self) -> Subset:
        """All the calibration samples that the verdict leaves."""
        if self.selects_on_evaluation:
            return self.fit
        return replace(self.fit, rows=self.fit.rows + self.select.rows)

    @property
    def searched(self) -> Subset:
        """`select`, and after it the samples of which the methods have seen the least."""
        if self.selects_on_evaluation:
            return self.select
        return replace(self.fit, rows=self.learnable.rows[::-1])

    @property
    def unseen(self) -> int:
        """How many of the verdict's samples took no part in any choice."""
        return len(self.verdict) if self.verdict_data in ("evaluation", "held_out") else 0


def split_samples(
    graph: Graph, calibration: Subset, evaluation: Subset, labels: Array | None, options: Options
) -> Splits:
    """The samples come shuffled."""
    wanted = None if options.verify_samples == "auto" else options.verify_samples
    if evaluation:
        # Only this data has labels, and a goal needs more samples than calibration can spare.
        is_plenty = len(evaluation) >= 2 * _USUALLY_HELD_OUT
        if options.max_top1_drop is not None or (options.has_goal and is_plenty):
            select, verdict = _set_aside(evaluation, len(evaluation) // 2)
            return Splits(calibration, select, _some(verdict, wanted), "evaluation", labels)
        return Splits(
            *_fit_and_select(calibration), _some(evaluation, wanted), "evaluation", labels
        )
    if not calibration:
        return Splits(Subset(), Subset(), _some(random_samples(graph), wanted), "random")
    if options.scheme == "float32":  # nothing learns, so all the samples are unseen
        count = _USUALLY_HELD_OUT if wanted is None else wanted
        return Splits(calibration, Subset(), _some(calibration, count), "held_out")
    if len(calibration) < _LEAST_TO_SPLIT:
        return Splits(calibration, Subset(), _some(calibration, wanted), "calibration")
    rest, verdict = _set_aside(calibration, _held_out_count(len(calibration), wanted))
    glitches = _glitches(verdict)
    rest = replace(rest, rows=glitches + rest.rows)
    return Splits(*_fit_and_select(rest), verdict.without(glitches), "held_out")


def _glitches(held_out: Subset) -> tuple[int, ...]:
    """They go back to calibration, where a warning or a remedy names them.

    Otherwise the luck of the split would decide whether a glitch spoils the ranges or the figure.
    """
    if held_out.states or len(held_out) <= LEAST_FOR_A_GRADE:
        return ()
    peaks = input_peaks(held_out)
    usual = np.sort(peaks, 1)[:, -1 - max(len(held_out) // _USUALLY_HELD_OUT, 1), None]
    is_far = ((peaks > _GLITCH * usual) & (usual > 0)).any(0)
    return tuple(np.array(held_out.rows)[is_far].tolist())


def input_peaks(samples: Subset) -> Array:
    """[input, sample]. Ids have no range to pass."""
    rows = (samples.source[row] for row in samples.rows)
    return np.array([[np.abs(x).max() if x.dtype.kind == "f" else 0 for x in s] for s in rows]).T


def _held_out_count(total: int, wanted: int | None) -> int:
    if wanted is not None:
        return min(wanted, total // 2)
    most = max(total // 3, LEAST_FOR_A_GRADE) if total >= 2 * LEAST_FOR_A_GRADE else total // 3
    return min(max(total // 5, _USUALLY_HELD_OUT), most, _MOST_HELD_OUT)


def _fit_and_select(samples: Subset) -> tuple[Subset, Subset]:
    return _set_aside(samples, len(samples) // 4 if len(samples) >= _LEAST_TO_SELECT else 0)


def _set_aside(samples: Subset, count: int) -> tuple[Subset, Subset]:
    """The rest, and the last `count`. A stream is cut in time, as neighbours are much alike."""
    rows = sorted(samples.rows) if samples.states else samples.rows
    last = set(rows[len(rows) - count :])
    return (
        replace(samples, rows=tuple(row for row in samples.rows if row not in last)),
        replace(samples, rows=tuple(row for row in samples.rows if row in last)),
    )


def _some(samples: Subset, count: int | None) -> Subset:
    """A stream is run from its start, so its early rows are the cheap ones."""
    if count is None:
        return samples
    return (samples.in_order() if samples.states else samples).first(count)


def random_samples(graph: Graph) -> Subset:
    """For comparing two models, and never for calibration."""
    rng, states = np.random.default_rng(0), initial_states(graph)
    types = [value.type for index, value in enumerate(graph.body.args) if index not in states]
    count = min(max(_RANDOM_BYTES // max(sum(t.real.nbytes for t in types), 1), 1), _RANDOM_SAMPLES)

    def draw(type: TensorType) -> Array:
        if not type.is_real:  # 0 and 1 are valid as ids, masks and counts
            return rng.integers(0, 2, type.shape).astype(type.dtype)
        low, high = type.real_range if type.quant else (-1, 1)
        return type.decode(type.encode(rng.uniform(low, high, type.shape)))

    samples = [[*map(draw, types)] for _ in range(count)]
    return Subset.shuffled(samples, [states] * count if states else ())
