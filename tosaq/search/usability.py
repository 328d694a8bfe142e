"""Whether the verdict would call a candidate good, with a margin for the luck of its samples."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from ir.errors import TosaqError
from quant.float_model import classifies, results_of
from quant.measure.fidelity import GOOD_DB, Fidelity, Figure
from quant.measure.samples import Subset
from quant.measure.scores import GOOD_AGREEMENT, LEAST_FOR_A_SHARE, ONE_SIDED
from tosaq.compile.candidate import Candidate
from tosaq.data.splits import LEAST_FOR_A_GRADE
from tosaq.search.judge import Judge

_SECONDS_AT_A_GLANCE, _SECONDS_OF_A_TRIAL = 0.1, 0.6  # by the cost model
_PLAIN_TO_SEE_DB = 3  # a first look that clears even the margin by this much needs no second one
_SEEN_SAMPLES_FLATTER_DB = 0.5
_SEARCH_FLATTERS_DB = 2  # it stops just where these samples no longer saturate, and others will
_MOST_LUCK_DB = 2  # to insure against more would cost int16 layers that most models do not need
_PORTS_PART_DB = 5  # a port's rounding that lies this near a column's error is a third of it


@contextmanager
def unless_the_target_refuses() -> Iterator[None]:
    """A candidate that the target refuses is simply no remedy."""
    try:
        yield
    except TosaqError as error:
        if error.code != "unsupported_on_target":
            raise


@dataclass(frozen=True)
class Usability:
    """An objective. It is held to a good grade's 20 dB by every measure."""

    judge: Judge
    _unbuildable: set[Candidate] = field(default_factory=set)

    def needs_help(self, candidate: Candidate) -> bool:
        """A column that is good enough for the grade counts only if a wider port would help it."""
        glance = self.judge.samples(_SECONDS_AT_A_GLANCE)
        for samples, more in ((glance, _PLAIN_TO_SEE_DB), (self._samples, 0)):
            margin = self._margin(candidate, samples) + more
            if self._agrees(candidate, samples) and not any(
                each.spare_db < margin or self._suffers_at_its_port(each, candidate, margin)
                for each in self._figures(candidate, samples)
            ):
                return False
        return True

    def may_gain_at_its_outputs(self, candidate: Candidate) -> bool:
        """Not where all that is frail is a good column whose error comes from further inside."""
        samples = self.samples_for(candidate)
        margin, figures = self._margin(candidate, samples), self._figures(candidate, samples)
        return not self.is_graded_good(candidate) or any(
            self._suffers_at_its_port(each, candidate, margin) for each in figures
        )

    def is_graded_good(self, candidate: Candidate) -> bool:
        """A column gets no margin, as the worst of several is more often unlucky than lucky."""
        if self.closeness(candidate) == -math.inf:
            return False
        samples = self.samples_for(candidate)
        margin, found = self._margin(candidate, samples), self._figures(candidate, samples)
        is_clear = all(f.spare_db >= (0 if f.measure == "column" else margin) for f in found)
        return is_clear and self._agrees(candidate, samples)

    def holds(self, candidate: Candidate) -> bool:
        if (spare := self.closeness(candidate) - GOOD_DB - _SEARCH_FLATTERS_DB) < 0:
            return False
        samples = self.samples_for(candidate)
        return spare >= self._margin(candidate, samples) and self._agrees(candidate, samples)

    def closeness(self, candidate: Candidate) -> float:
        if candidate not in self._unbuildable:
            with unless_the_target_refuses():
                return self.lowest(candidate, self.samples_for(candidate)).sqnr_db
            self._unbuildable.add(candidate)
        return -math.inf

    def fidelity(self, candidate: Candidate) -> Fidelity:
        return self.judge.fidelity(candidate, self.samples_for(candidate))

    def lowest(self, candidate: Candidate, samples: Subset) -> Figure:
        return min(self._figures(candidate, samples), key=lambda figure: figure.sqnr_db)

    def complaint(self, candidate: Candidate, samples: Subset) -> str:
        lowest = self.lowest(candidate, samples)
        if lowest.sqnr_db < GOOD_DB or self._agrees(candidate, samples):
            return str(lowest)
        scores = self.judge.scores(candidate, samples)
        return f"only {scores.agreeing} of {scores.count} samples keep their class"

    @cached_property
    def _samples(self) -> Subset:
        return self.judge.samples(_SECONDS_OF_A_TRIAL)

    def samples_for(self, candidate: Candidate) -> Subset:
        if self.judge.compiler.samples.splits.selects_on_evaluation:
            return self._samples
        return self._samples.without(candidate.preparation.glitches)

    def _figures(self, candidate: Candidate, samples: Subset) -> list[Figure]:
        """The grade leaves padding out, but a caller may pool over it, so it is cared for too."""
        found = self.judge.fidelity(candidate, samples).figures
        if samples.states:  # the verdict reads a stream's end alone, which may be its quiet part
            late = samples.within(self.judge.compiler.samples.splits.select)
            if LEAST_FOR_A_GRADE <= len(late) < len(samples):
                found = [*found, *self.judge.fidelity(candidate, late).figures]
        if not self.judge.gauge.mask:
            return found
        scores = self.judge.scores(candidate, samples)
        return [*found, Figure(scores.columns[scores.worst], "total", scores.worst_db)]

    def _margin(self, candidate: Candidate, samples: Subset) -> float:
        scores = self.judge.scores(candidate, samples)
        luck = (scores.sqnr_db - scores.assured_db(ONE_SIDED))[scores.worst]
        return min(float(luck), _MOST_LUCK_DB) + _SEEN_SAMPLES_FLATTER_DB

    def _agrees(self, candidate: Candidate, samples: Subset) -> bool:
        if len(samples) < LEAST_FOR_A_SHARE or not classifies(self.judge.compiler.source.graph):
            return True
        return 100 * self.judge.scores(candidate, samples).agreeing >= GOOD_AGREEMENT * len(samples)

    def _suffers_at_its_port(self, figure: Figure, candidate: Candidate, margin: float) -> bool:
        if figure.measure != "column" or figure.sqnr_db >= GOOD_DB + margin:
            return False
        compiler = self.judge.compiler
        port = results_of(compiler.prepared(candidate))[figure.column.output]
        if (group := compiler.plan(candidate).group_of.get(port.name)) is None:
            return False
        at_the_port = 20 * math.log10(figure.spread * math.sqrt(12) / group.type.scale)
        return at_the_port < figure.sqnr_db + _PORTS_PART_DB
