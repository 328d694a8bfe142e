from dataclasses import dataclass

import numpy as np
import pytest

from ir.limits import Limits
from quant.measure.scores import Column, Comparison, Scores
from quant.methods.method import Demands
from quant.methods.mse_ranges import LeastErrorRanges
from tosaq import Options
from tosaq.compile.candidate import Candidate
from tosaq.compile.job import Job
from tosaq.search.recipes import rehearse

BOLD = LeastErrorRanges(clip_weight=1)


@dataclass
class ScriptedJudge:
    """The bolder setting leads by 3 dB, and by `lead` standard errors."""

    lead: float

    def soft_scores(self, candidate, samples):
        assert not candidate.learning.sees_select
        count, is_bold = len(samples), BOLD in candidate.recipe
        spread = 3 / self.lead * np.log(10) / 10 * np.sqrt(count - 1)
        # Each sample's share of the signal moves, and its error stays.
        signals = 1 + is_bold * spread * np.resize([1, -1], count)
        error = 1e-3 / (1 + is_bold)
        return Scores([Column("y")], [Comparison([x], [error], (0, 0)) for x in signals])


@pytest.mark.parametrize(
    ("count", "lead", "is_taken"), [(32, 0.5, False), (32, 3, True), (8, 3, False), (8, 6, True)]
)
def test_few_held_out_samples_need_a_clearer_lead(count, lead, is_taken):
    first = Candidate.asked_by(Job(Options(), Limits()))
    chosen = rehearse(first, Demands(), ScriptedJudge(lead), range(count))
    assert chosen == (first.with_method(BOLD, BOLD) if is_taken else first)
