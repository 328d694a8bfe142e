"""A few seeds of the generator. `scripts/random_graphs.py` runs as many as you like."""

from dataclasses import replace

import numpy as np
import pytest

from tests.generated.case import make_case
from tests.generated.checks import faults


@pytest.mark.parametrize("seed", range(11))
def test_a_random_graph_holds_against_tensorflow(seed, tmp_path):
    case = make_case(seed, tmp_path)
    assert not faults(case), str(case)


def test_a_wrong_result_is_found(tmp_path):
    case = make_case(8, tmp_path)
    other_samples = {name: np.roll(x, 1, 0) for name, x in case.unseen.items()}
    found = "; ".join(faults(replace(case, unseen=other_samples)))
    assert "under its floor" in found
    assert "but the report says" in found
