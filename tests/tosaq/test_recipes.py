from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from quant.effort import METHODS
from quant.measure.scores import Column, Comparison, Scores
from tests.graphs import build
from tests.quant.planning import Planned
from tosaq.search.recipes import rehearse

METHOD = "least-error-ranges"


@dataclass
class ScriptedTrials:
    """The bolder setting leads by 3 dB, and by `lead` standard errors."""

    statistics: Any
    lead: float
    candidates: Any = None
    softens: bool = False

    def scores(self, is_bold):
        count = len(self.candidates)
        spread = 3 / self.lead * np.log(10) / 10 * np.sqrt(count - 1)
        # Each sample's share of the signal moves, and its error stays.
        signals = 1 + is_bold * spread * np.resize([1, -1], count)
        error = 1e-3 / (1 + is_bold)
        return Scores([Column("y")], [Comparison([x], [error], (0, 0)) for x in signals])


@pytest.mark.parametrize(
    ("count", "lead", "is_taken"),
    [(128, 0.5, False), (128, 3, True), (32, 3, False), (32, 6, True)],
)
def test_few_held_out_samples_need_a_clearer_lead(count, lead, is_taken, monkeypatch):
    monkeypatch.setitem(METHODS, METHOD, lambda model, statistics, plan, bold=False: bold)
    planned = Planned(build(lambda b, x: b.add(x, x), (1, 4)), count=count)
    trials = ScriptedTrials(planned.statistics, lead)
    chosen = rehearse({METHOD: {}}, {METHOD: [{"bold": True}]}, planned.first, trials)
    assert chosen == {METHOD: {"bold": True} if is_taken else {}}
