"""Every TensorFlow op in every scheme: Arm's reference model against TensorFlow."""

import functools

import numpy as np
import pytest

from ir.errors import TosaqError
from ir.graph import Graph
from ir.importers import savedmodel
from ir.importers.request import ImportRequest
from ir.importers.savedmodel.import_check import check_import
from tests.ir.importers.savedmodel.importing import imported
from tests.tensorflow_cases import CASES
from tests.tensorflow_models import draw, rows, run_tensorflow, scores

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


@pytest.mark.parametrize("name", CASES)
def test_import_check(name, saved):
    case, graph = CASES[name], imported(saved(name))
    states = {state.input: state.initial for state in graph.states}
    samples = [
        [
            np.asarray((row | states)[n], v.type.real.dtype)
            for n, v in zip(graph.input_names, graph.body.args, strict=True)
        ]
        for row in rows(draw(case.inputs, 2))
    ]
    try:
        assert check_import(saved(name), ImportRequest(), graph, samples) >= FLOAT_DB
    except TosaqError as error:
        assert case.twin and error.code == "reference_failed", error


def test_no_supported_op_goes_untested(saved):
    tested = set()
    for name in CASES:
        graph = Graph()
        savedmodel.read(saved(name), graph, ImportRequest())
        tested.update(op.name.removeprefix("tf.") for op in graph.walk())
    assert set(savedmodel.SUPPORTED_OPS) - tested == {"Placeholder"}  # inputs are arguments
