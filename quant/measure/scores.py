"""How closely outputs follow their reference, and how far some samples can vouch for that."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ir.types import Array
from quant.measure.parts import Part

MOST_DB = 120.0  # about what float32 itself holds
ONE_SIDED, TWO_SIDED = 1.645, 1.96  # standard errors for 95%
LEAST_FOR_A_SHARE = 30  # samples; from fewer, a percentage's interval is over 30 points wide
GOOD_AGREEMENT = 90  # percent of the samples, on which a classifier keeps its class
_LEAST_SPREAD = 1.0  # of the noise; a handful that happen to agree prove little
_UNLIKE_POWER = 16  # a part with a quarter of another's size has two bits fewer
# Widening a large output takes longer than its sum. Under that total, squares may have underflowed.
_LARGE, _LEAST_IN_FLOAT32 = 1 << 16, 1e-20


def decibels(signal: Array | float, noise: Array | float) -> Array:
    signal = np.maximum(signal, 1e-30)
    return np.asarray(10 * np.log10(signal / np.maximum(noise, signal * 10 ** (-MOST_DB / 10))))


def energy(x: Array) -> float:
    if x.dtype == np.float32 and x.size > _LARGE:
        with np.errstate(over="ignore"):
            if _LEAST_IN_FLOAT32 < (total := float(np.vdot(x, x))) < math.inf:
                return total
    flat = x.reshape(-1).astype(np.float64, copy=False)
    total = float(flat @ flat)
    if math.isfinite(total):
        return total
    return energy(np.nan_to_num(flat).clip(-1e30, 1e30))


def relative_difference(before: Sequence[Array], after: Sequence[Array]) -> float:
    """The largest root-mean-square difference of an output, as a share of its size."""
    pairs = zip(before, after, strict=True)
    return math.sqrt(max(energy(b.astype(float) - a) / max(energy(a), 1e-30) for a, b in pairs))


def top_class(output: Array) -> int:
    """A lone number is a class id if it is an integer, and else the probability of class 1."""
    if output.size > 1:
        return int(output.argmax())
    return int(output.item() > 0.5 if output.dtype.kind == "f" else output.item())


def softened(logits: Array) -> Array:
    """The roots of a softmax at temperature 2, whose squared error is a Hellinger distance.

    A softmax's own error comes from the few samples that it is unsure of. This weighs the same
    classes, but varies far less from sample to sample, so it ranks plans from fewer samples.
    """
    powers = np.exp((logits - logits.max(-1, keepdims=True)) / 2)
    return np.asarray(np.sqrt(powers / powers.sum(-1, keepdims=True)))


def wilson_interval(hits: int, count: int) -> list[float]:
    """The 95% interval of a share, in percent."""
    share, spare = hits / count, TWO_SIDED**2 / count
    half = math.sqrt(spare * share * (1 - share) + spare**2 / 4)
    return [100 * (share + spare / 2 + side * half) / (1 + spare) for side in (-1, 1)]


@dataclass(frozen=True)
class Column:
    """What gets a figure: an output, or a part of one."""

    output: str
    part: Part | None = None

    def of(self, outputs: Mapping[str, Array]) -> Array:
        return self.part.of(outputs[self.output]) if self.part else outputs[self.output]

    def __str__(self) -> str:
        whole = f"the output {self.output!r}"
        return f"the part {self.part.name!r} of {whole}" if self.part else whole


def columns_of(outputs: Iterable[str], parts: Iterable[Part]) -> list[Column]:
    return [*map(Column, outputs), *(Column(part.output, part) for part in parts)]


def unlike_parts(columns: Sequence[Column], energies: Array) -> Array:
    """Which columns count: all outputs, and the parts of those whose parts differ much in size."""
    powers: dict[tuple[str, int], list[float]] = {}
    for column, total in zip(columns, energies, strict=True):
        if (part := column.part) and total > 0:
            powers.setdefault((part.output, part.axis), []).append(total / (part.stop - part.start))
    unlike = {key for key, each in powers.items() if max(each) > _UNLIKE_POWER * min(each)}
    return np.array(
        [
            column.part is None or (total > 0 and (column.output, column.part.axis) in unlike)
            for column, total in zip(columns, energies, strict=True)
        ]
    )


def _error(truth: Array, found: Array) -> Array:
    """Integers and truth values are widened, as their own types would wrap around."""
    dtype = np.result_type(truth, found, np.float32)
    with np.errstate(over="ignore"):
        return np.asarray(np.subtract(truth, found.reshape(truth.shape), dtype=dtype))


@dataclass(frozen=True)
class Comparison:
    """Of one sample: for each column its energy and its error's, and both top classes."""

    signal: list[float]
    noise: list[float]
    classes: tuple[int, int]

    @classmethod
    def of(
        cls, truth: Mapping[str, Array], found: Mapping[str, Array], columns: Sequence[Column]
    ) -> "Comparison":
        errors = {k: _error(truth[k], found[k]) for k in {column.output for column in columns}}
        signal, noise = ([energy(column.of(x)) for column in columns] for x in (truth, errors))
        first = columns[0].output
        return cls(signal, noise, (top_class(truth[first]), top_class(found[first])))


class Scores:
    """Figures by column. Parts that are like their neighbours are left to their output."""

    def __init__(
        self, columns: Sequence[Column], rows: Sequence[Comparison], labels: Array | None = None
    ) -> None:
        signal, noise = np.array([r.signal for r in rows]), np.array([r.noise for r in rows])
        counts = unlike_parts(columns, signal.sum(0))
        self.columns = [column for column, kept in zip(columns, counts, strict=True) if kept]
        self.signal, self.noise, self.count = signal[:, counts], noise[:, counts], len(rows)
        self.classes = np.array([row.classes for row in rows])
        self.right = None if labels is None else self.classes == labels[:, None]

    @cached_property
    def sqnr_db(self) -> Array:
        return decibels(self.signal.sum(0), self.noise.sum(0))

    @property
    def worst(self) -> int:
        """The place of the column with the lowest SQNR."""
        return int(self.sqnr_db.argmin())

    @property
    def worst_db(self) -> float:
        return float(self.sqnr_db.min())

    @cached_property
    def _deviations(self) -> Array:
        """What each sample adds to the noise's share, relative to the mean: the delta method."""
        noise, signal = (x / x.mean(0).clip(1e-60) for x in (self.noise, self.signal))
        return np.asarray((noise - signal) * self.noise.any(0))

    def interval_db(self) -> Array:
        """[column, low or high], at 95%."""
        from scipy.special import stdtrit  # late: it is slow to load

        spread = np.maximum(self._deviations.std(0), _LEAST_SPREAD / math.sqrt(self.count))
        errors = stdtrit(max(self.count - 1, 1), 0.975) * spread / math.sqrt(self.count)
        half = 10 / math.log(10) * errors * self.noise.any(0)
        return np.stack([self.sqnr_db - half, np.minimum(self.sqnr_db + half, MOST_DB)], 1)

    def assured_db(self, errors: float = ONE_SIDED, count: int = 0) -> Array:
        """The SQNR, were the noise some standard errors larger, for `count` samples or these."""
        spread = np.maximum(self._deviations.std(0), _LEAST_SPREAD) * self.noise.any(0)
        margin = errors * spread / math.sqrt(count or self.count)
        return np.asarray(self.sqnr_db - 10 * np.log10(1 + margin))

    def gain_over(self, other: "Scores") -> tuple[float, float]:
        """Of the worst column over the other's, on the same samples, and its standard error."""
        paired = self._deviations[:, self.worst] - other._deviations[:, other.worst]
        error = 10 / math.log(10) * float(paired.std()) / math.sqrt(max(self.count - 1, 1))
        return self.worst_db - other.worst_db, error

    @property
    def agreeing(self) -> int:
        """The samples on which both choose the same class."""
        return int((self.classes[:, 0] == self.classes[:, 1]).sum())

    @property
    def top1(self) -> tuple[float, float]:
        """In percent: the reference's, and ours."""
        assert self.right is not None
        before, after = 100 * self.right.mean(0)
        return float(before), float(after)

    def assured_drop(self, errors: float = ONE_SIDED, count: int = 0) -> float:
        """The fall in top-1, plus a margin from the samples on which the two disagree."""
        assert self.right is not None
        disputed = max(int((self.right[:, 0] != self.right[:, 1]).sum()), 1) / self.count
        error = 100 * math.sqrt(disputed / (count or self.count))
        return self.top1[0] - self.top1[1] + errors * error
