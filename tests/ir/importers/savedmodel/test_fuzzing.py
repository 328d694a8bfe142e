"""No damage may end in anything but a valid graph or a refusal."""

import random
import shutil
from collections import Counter

import pytest

from ir.errors import TosaqError
from ir.limits import Limits
from tests.ir.importers.savedmodel import mutations
from tests.ir.importers.savedmodel.importing import imported
from tests.tensorflow_cases import CASES

LIMITS = Limits(graph_ops=3000, tensor_bytes=1 << 24, loop_steps=100)


def outcomes(case, mutate, count, folder):
    """Any exception but a refusal escapes, and fails the test."""
    original, found = CASES[case].save(folder / "original"), Counter()
    for seed in range(count):
        path = shutil.copytree(original, folder / "mutant", dirs_exist_ok=True)
        mutate(path, random.Random(f"{case}{seed}"))
        try:
            imported(path, limits=LIMITS)
            found["imported"] += 1
        except TosaqError as error:
            found[error.code] += 1
    return found


@pytest.mark.parametrize("case", CASES)
def test_mutated_graphs(case, tmp_path):
    found = outcomes(case, mutations.mutate_graph, 12, tmp_path)
    assert found.keys() - {"imported"}


@pytest.mark.parametrize(
    "mutate", [mutations.mutate_bytes, mutations.mutate_index_behind_its_checksum]
)
def test_mutated_files(mutate, tmp_path):
    found = outcomes("reference_variables_tf1", mutate, 150, tmp_path)
    assert found["invalid_model"]
