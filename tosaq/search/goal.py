"""An accuracy goal, and whether a candidate is likely to meet it on the verdict's samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import Array
from quant.float_model import results_of
from quant.measure.samples import Subset
from quant.measure.scores import ONE_SIDED, Scores
from tosaq.compile.candidate import Candidate
from tosaq.compile.job import Job, OwnGoal
from tosaq.compile.samples import gives_one_row
from tosaq.runtime.artifact import Artifact
from tosaq.runtime.model import Model
from tosaq.search.judge import Judge

_SECONDS_OF_A_TRIAL = 1  # by the cost model; a search takes about ten trials
_NEEDS_LABELS = (
    "max_top1_drop needs a model with one row of scores as its output, and evaluation data with "
    "an array 'labels' of class ids."
)


@dataclass(frozen=True)
class Goal:
    """A search holds an output's parts to its decibels too. Being met takes only the outputs."""

    least_db: Mapping[str, float]
    max_top1_drop: float | None
    own: OwnGoal | None
    covers_parts: bool = True

    @classmethod
    def of(cls, job: Job, graph: Graph) -> "Goal | None":
        if not job.has_goal:
            return None
        given, outputs = job.options.min_sqnr_db, list(results_of(graph))
        least = given if isinstance(given, dict) else dict.fromkeys(outputs, given) if given else {}
        for name in least.keys() - outputs:
            detail = f"min_sqnr_db names {name!r}, but the outputs are {outputs}."
            raise TosaqError("invalid_options", detail)
        if job.options.max_top1_drop is not None and not gives_one_row(graph):
            raise TosaqError("invalid_options", _NEEDS_LABELS)
        return cls(least, job.options.max_top1_drop, job.own_goal)

    def require_labels(self, labels: Array | None) -> None:
        if self.max_top1_drop is not None and (labels is None or len(labels) < 2):
            raise TosaqError("invalid_options", _NEEDS_LABELS)

    @property
    def has_figures(self) -> bool:
        return bool(self.least_db) or self.max_top1_drop is not None

    def spare_db(self, scores: Scores, errors: float = ONE_SIDED) -> Array:
        """For each column, what it has beyond its goal, after a margin of standard errors."""
        wanted = [self.least_db.get(column.output, -math.inf) for column in scores.columns]
        counts = [self.covers_parts or column.part is None for column in scores.columns]
        return np.where(counts, scores.assured_db(errors) - wanted, math.inf)

    def holds_on(self, scores: Scores, errors: float = ONE_SIDED) -> bool:
        keeps_top1 = self.max_top1_drop is None or scores.assured_drop(errors) <= self.max_top1_drop
        return keeps_top1 and bool(self.spare_db(scores, errors).min() >= 0)

    def closeness(self, scores: Scores) -> float:
        """In decibels, for comparing plans that all miss it."""
        return float(self.spare_db(scores, 0).min()) if self.least_db else scores.worst_db

    def accepts(self, artifact: Artifact, job: Job) -> bool:
        """What the user's own function says."""
        answer = self.own is None or self.own(Model(artifact, job.workers))
        if not isinstance(answer, bool | np.bool_):
            detail = f"goal: the function gave {answer!r:.40}. It must say True or False."
            raise TosaqError("invalid_options", detail)
        return bool(answer)


@dataclass(frozen=True)
class GoalObjective:
    goal: Goal
    judge: Judge
    _accepted: dict[Candidate, bool] = field(default_factory=dict)

    def holds(self, candidate: Candidate) -> bool:
        """The select samples must vouch for it alone too, as the others have been learned from."""
        goal, compiler = self.goal, self.judge.compiler
        if goal.has_figures:
            if not goal.holds_on(self.judge.scores(candidate, self._samples), self._errors):
                return False
            if self._unseen and not goal.holds_on(self.judge.scores(candidate, self._unseen)):
                return False
        if goal.own and candidate not in self._accepted:
            self._accepted[candidate] = goal.accepts(compiler.build(candidate).model, compiler.job)
        return self._accepted.get(candidate, True)

    def closeness(self, candidate: Candidate) -> float:
        return self.goal.closeness(self.judge.scores(candidate, self._samples))

    @cached_property
    def _samples(self) -> Subset:
        return self.judge.samples(_SECONDS_OF_A_TRIAL)

    @cached_property
    def _unseen(self) -> Subset:
        return self._samples.within(self.judge.compiler.samples.splits.select)

    @cached_property
    def _errors(self) -> float:
        """Room for the verdict's own margin, and for the luck of both draws of samples."""
        share = len(self._samples) / max(len(self.judge.compiler.samples.splits.verdict), 1)
        return ONE_SIDED * (math.sqrt(share) + math.sqrt(1 + share))
