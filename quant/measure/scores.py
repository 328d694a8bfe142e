"""How closely outputs follow their reference, and how far a few samples can vouch for that."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ir.types import Array

MOST_DB = 120.0
CONFIDENCE = 1.645  # standard errors: one-sided, 95%
_LEAST_SPREAD = 1.0  # of the noise; a handful that happen to agree prove little


def decibels(signal: Array, noise: Array) -> Array:
    signal = np.maximum(signal, 1e-30)
    return np.asarray(10 * np.log10(signal / np.maximum(noise, signal * 10 ** (-MOST_DB / 10))))


def energy(x: Array) -> float:
    flat = x.reshape(-1).astype(np.float64, copy=False)
    total = float(flat @ flat)
    if math.isfinite(total):
        return total
    return energy(np.nan_to_num(flat).clip(-1e30, 1e30))


def top_class(output: Array) -> int:
    """A lone number is a class id if it is an integer, and else the probability of class 1."""
    if output.size > 1:
        return int(output.argmax())
    return int(output.item() > 0.5 if output.dtype.kind == "f" else output.item())


@dataclass(frozen=True)
class Comparison:
    """Of one sample: for each output its energy and its error's, and both top classes."""

    signal: list[float]
    noise: list[float]
    classes: tuple[int, int]

    @classmethod
    def of(cls, truth: Sequence[Array], found: Sequence[Array]) -> "Comparison":
        pairs = [
            (a.astype(np.float64), b.reshape(a.shape)) for a, b in zip(truth, found, strict=True)
        ]
        classes = top_class(truth[0]), top_class(found[0])
        return cls([energy(a) for a, _ in pairs], [energy(a - b) for a, b in pairs], classes)


class Scores:
    def __init__(self, samples: Iterable[Comparison], labels: Array | None = None) -> None:
        rows = list(samples)
        self.count = len(rows)
        self.signal = np.array([row.signal for row in rows])
        self.noise = np.array([row.noise for row in rows])
        classes = np.array([row.classes for row in rows])
        self.right = None if labels is None else classes == labels[:, None]

    @property
    def sqnr_db(self) -> Array:
        """For each output."""
        return decibels(self.signal.sum(0), self.noise.sum(0))

    @property
    def mean_db(self) -> float:
        return float(self.sqnr_db.mean())

    def assured_db(self, errors: float = CONFIDENCE, count: int = 0) -> float:
        """The mean, were the noise some standard errors larger, for `count` samples or these."""
        noise, signal = (x / x.mean(0).clip(1e-60) for x in (self.noise, self.signal))
        error = np.maximum((noise - signal).std(0), _LEAST_SPREAD) / math.sqrt(count or self.count)
        return float((self.sqnr_db - 10 * np.log10(1 + errors * error)).mean())

    @property
    def top1(self) -> tuple[float, float]:
        """In percent: the reference's, and ours."""
        assert self.right is not None
        before, after = 100 * self.right.mean(0)
        return float(before), float(after)

    def assured_drop(self, errors: float = CONFIDENCE, count: int = 0) -> float:
        """The fall in top-1, plus a margin from the samples on which the two disagree."""
        assert self.right is not None
        disputed = max(int((self.right[:, 0] != self.right[:, 1]).sum()), 1) / self.count
        error = 100 * math.sqrt(disputed / (count or self.count))
        return self.top1[0] - self.top1[1] + errors * error
