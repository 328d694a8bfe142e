"""Every TensorFlow op in every scheme: Arm's reference model against TensorFlow."""

import functools

import pytest

from ir.graph import Graph
from ir.importers import savedmodel
from ir.importers.request import ImportRequest
from tests.tensorflow_cases import CASES
from tests.tensorflow_models import draw, run_tensorflow, scores

FLOAT_DB = 80
INT16_GAIN_DB = 6
"""Weights stay at 8 bits, so 16-bit activations need not gain their full 48 dB."""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return functools.cache(lambda name: CASES[name].save(tmp_path_factory.mktemp(name) / "model"))


@pytest.fixture(scope="module")
def truth(saved):
    @functools.cache
    def run(name):
        case, path = CASES[name], saved(name)
        path = case.save(path.with_name("twin"), case.twin) if case.twin else path
        return run_tensorflow(path, draw(case.inputs, 12))

    return run


@pytest.mark.parametrize("scheme", ["float32", "int8", "int16x8"])
@pytest.mark.parametrize("name", CASES)
def test_against_tensorflow(name, scheme, saved, truth):
    case, samples = CASES[name], draw(CASES[name].inputs, 12)
    floors = {"float32": FLOAT_DB, "int8": case.int8_db, "int16x8": case.int8_db + INT16_GAIN_DB}
    options = {"scheme": scheme, "effort": "fast", "verify_samples": 0}
    found = scores(saved(name), samples, samples, truth(name), options)
    assert {output: round(db) for output, db in found.items() if not db >= floors[scheme]} == {}


def test_no_supported_op_goes_untested(saved):
    tested = set()
    for name in CASES:
        graph = Graph()
        savedmodel.read(saved(name), graph, ImportRequest())
        tested.update(op.name.removeprefix("tf.") for op in graph.walk())
    assert set(savedmodel.SUPPORTED_OPS) - tested == {"Placeholder"}  # inputs are arguments
