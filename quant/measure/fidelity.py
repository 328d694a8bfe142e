"""Figures that an offset, a larger neighbour, one loud sample or padding cannot flatter.

An output's SQNR counts all of those as signal. So each output is also judged column by column
against the column's own spread, and by its typical sample.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ir import ops
from ir.graph import Graph, Op
from ir.types import Array
from quant.float_model import results_of
from quant.measure.gates import is_gate
from quant.measure.parts import made_by, parts_of
from quant.measure.samples import Sample, fed_names
from quant.measure.scores import Column, columns_of, decibels, energy, unlike_parts

Measure = Literal["total", "column", "typical"]

GOOD_DB = 20  # the error is then a tenth of the signal
# The worst of several columns, against only what varies in it, is a harder test.
GOOD_DB_BY_MEASURE: dict[Measure, float] = {"total": GOOD_DB, "column": 15, "typical": GOOD_DB}

_RAISED = 0.1  # a probability's errors count against this size, where it is or varies less
_MOST_NAMED_COLUMNS = 32  # more are one vector in one unit, such as an embedding
_MOST_COLUMNS, _MOST_ROWS = 2048, 4096  # of one sample, to bound time and memory
_CONSTANT = 1e-6  # of a column's size: float32's own rounding varies about as much
_LEAST_ROWS = 3  # for a spread


@dataclass(frozen=True)
class Figure:
    column: Column
    measure: Measure
    sqnr_db: float
    index: int | None = None  # on the last axis; None for many columns together
    spread: float = math.inf  # of that one

    @property
    def spare_db(self) -> float:
        return self.sqnr_db - GOOD_DB_BY_MEASURE[self.measure]

    def __str__(self) -> str:
        return describe(str(self.column), self.sqnr_db, self.measure, self.index)


def describe(subject: str, sqnr_db: float, measure: Measure, index: int | None) -> str:
    found = f"{sqnr_db:z.1f} dB"
    if measure == "total":
        return f"{subject} has {found}"
    if measure == "typical":
        return f"the typical sample of {subject} has {found}"
    if index is None:
        return f"the columns of {subject} have {found} against their own spread"
    return f"column {index} of {subject} has {found} against its own spread"


@dataclass(frozen=True)
class Reading:
    """Of one sample, without its padding."""

    totals: Array  # by output or part: its energy, its error's, its size, and a probability's peak
    moments: Mapping[str, Array]  # by output and column: count, sum, squares, errors, zeros


class Gauge:
    """Knows what each output is: from the user's graph, or once its formulas are recognized."""

    def __init__(self, graph: Graph, prepared: Graph) -> None:
        results, recognized = results_of(graph), results_of(prepared)

        def either(name: str, is_wanted: Callable[[Op | None], bool]) -> Array:
            return np.asarray(
                made_by(results[name], is_wanted) | made_by(recognized[name], is_wanted)
            )

        self.columns = columns_of(results, parts_of(graph))
        self._probabilities = {name: either(name, _gives_probabilities) for name in results}
        # A softmax's classes share one unit, and a rare class would condemn a sound model.
        self.with_columns = [
            name
            for name, value in results.items()
            if value.type.is_real and not either(name, lambda op: isinstance(op, ops.Softmax)).all()
        ]
        self.shapes = {name: value.shape for name, value in results.items()}
        self.mask = next(_padding_masks(graph), None)
        self._mask_place = fed_names(graph).index(self.mask) if self.mask else 0

    def is_probability(self, column: Column) -> bool:
        return bool(column.of(self._probabilities).all())

    def least_variance(self, output: str) -> Array:
        return np.where(_by_column(self._probabilities[output]).all(0), _RAISED**2, 0)

    def read(
        self,
        truth: Mapping[str, Array],
        found: Mapping[str, Array],
        samples: Sequence[Sample],
        row: int,
    ) -> Reading:
        mask = samples[row][self._mask_place] if self.mask else None
        signals, errors, moments = dict[str, Array](), dict[str, Array](), dict[str, Array]()
        for name, shape in self.shapes.items():
            x = _finite(truth[name]).reshape(shape)
            error, kept = x - _finite(found[name]).reshape(shape), self._kept(mask, x)
            if name in self.with_columns:
                moments[name] = _moments(*((x, error) if kept is None else (x[kept], error[kept])))
            if kept is not None:
                kept = kept.reshape(*kept.shape, *[1] * (x.ndim - kept.ndim))
                x, error = x * kept, error * kept
            signals[name], errors[name] = x, error

        def totals(column: Column) -> list[float]:
            x, error = column.of(signals), column.of(errors)
            peak = max(x.max(), (x - error).max()) if column in self._watched and x.size else 1
            return [energy(x), energy(error), x.size, peak]

        return Reading(np.array([*map(totals, self.columns)]), moments)

    @cached_property
    def _watched(self) -> set[Column]:
        return set(filter(self.is_probability, self.columns))

    def _kept(self, mask: Array | None, output: Array) -> Array | None:
        """Which positions of an output's sequence are no padding."""
        if mask is None or output.ndim < 3 or output.shape[:2] != mask.shape:
            return None
        kept = mask == (0 if "pad" in str(self.mask).lower() else 1)
        return kept if np.isin(mask, (0, 1)).all() and kept.any() else None


def _finite(output: Array) -> Array:
    """A float model gives NaN or infinity where its source does, as in the log of a negative."""
    x = np.asarray(output, np.float32)
    return x if np.isfinite(x).all() else np.asarray(np.nan_to_num(x).clip(-1e30, 1e30))


def _gives_probabilities(op: Op | None) -> bool:
    return isinstance(op, ops.Softmax) or is_gate(op)


def _padding_masks(graph: Graph) -> Iterator[str]:
    """Inputs of the shape [batch, steps] that are called so, where an output has those steps."""
    inputs, outputs = dict(zip(graph.input_names, graph.body.args, strict=True)), results_of(graph)
    for name in fed_names(graph):
        shape = inputs[name].shape
        has_steps = any(v.rank > 2 and v.shape[:2] == shape for v in outputs.values())
        if "mask" in name.lower() and len(shape) == 2 and has_steps:
            yield name


def _by_column(x: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1] if x.ndim else 1)
    return rows[:: -(-len(rows) // _MOST_ROWS) | 1, :: -(-rows.shape[1] // _MOST_COLUMNS)]


def _moments(x: Array, error: Array) -> Array:
    x, error = _by_column(x).astype(np.float64), _by_column(error).astype(np.float64)
    sums = (each.sum(0) for each in (x, x * x, error * error, x == 0))
    return np.stack([np.full(x.shape[1], len(x)), *sums])


class Fidelity:
    def __init__(self, gauge: Gauge, readings: Sequence[Reading]) -> None:
        self.gauge, self._readings, self.count = gauge, readings, len(readings)
        self._totals = np.stack([each.totals for each in readings])

    @cached_property
    def figures(self) -> list[Figure]:
        columns, totals = self.gauge.columns, self._totals
        counted = np.flatnonzero(unlike_parts(columns, totals[:, :, 0].sum(0)))
        found = [each for place in counted for each in _by_energy(columns[place], totals[:, place])]
        return [*found, *filter(None, map(self._by_spread, self.gauge.with_columns))]

    @property
    def weakest(self) -> Figure:
        """The figure that is furthest from being good."""
        return min(self.figures, key=lambda figure: figure.spare_db)

    @property
    def lowest(self) -> Figure:
        return min(self.figures, key=lambda figure: figure.sqnr_db)

    @property
    def unraised(self) -> list[Column]:
        """The probabilities that stay near zero in every sample."""
        peaks = self._totals[:, :, 3].max(0)
        return [c for c, peak in zip(self.gauge.columns, peaks, strict=True) if peak < _RAISED]

    def _by_spread(self, output: str) -> Figure | None:
        moments = np.sum([each.moments[output] for each in self._readings], 0)
        count, total, squares, errors, zeros = moments
        variance = squares / count - (total / count) ** 2
        # A unit that seldom fires has no spread of its own to speak of.
        varies = (variance > _CONSTANT**2 * squares / count) & (2 * zeros < count)
        if count[0] < _LEAST_ROWS or not varies.any():
            return None
        places, shape = np.flatnonzero(varies), self.gauge.shapes[output]
        variance = np.maximum(variance, self.gauge.least_variance(output))[places]
        noise = (errors / count)[places]
        each = decibels(variance, noise)
        is_an_images_row = len(shape) > 3 and shape[-1] == shape[-2]  # it is channels first
        if len(count) > _MOST_NAMED_COLUMNS or is_an_images_row:
            together = min(float(decibels(variance.sum(), noise.sum())), float(np.median(each)))
            return Figure(Column(output), "column", together, None, math.sqrt(np.median(variance)))
        worst = int(each.argmin())
        spread = math.sqrt(variance[worst])
        return Figure(Column(output), "column", float(each[worst]), int(places[worst]), spread)


def _by_energy(column: Column, totals: Array) -> Iterator[Figure]:
    signal, noise, size, peak = totals.T
    if not (is_raised := peak >= _RAISED).any():
        yield Figure(column, "total", float(decibels(_RAISED**2 * size.sum(), noise.sum())))
        return
    yield Figure(column, "total", float(decibels(signal.sum(), noise.sum())))
    if (counts := is_raised & (signal > 0)).any():
        yield Figure(column, "typical", float(np.median(decibels(signal, noise)[counts])))
