"""The Fourier transform in TOSA: Arm's reference model and our executor against NumPy."""

import numpy as np
import pytest

from ir.importers.decompositions import fourier
from lowering.targets.target import TOSA
from lowering.tosa.cleanup import clean_up
from lowering.tosa.executor import Executor
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.legalize import legalize
from tests.graphs import build, kinds, noise
from tests.lowering.consumers import run_reference


@pytest.mark.parametrize(
    ("length", "ffts", "products"),
    [(1, 0, 2), (2, 1, 0), (13, 0, 2), (64, 1, 0), (35, 0, 4), (400, 0, 4)],
)
def test_each_length_takes_its_cheapest_form(length, ffts, products):
    x = noise(2, 3, length)
    graph = build(lambda b, x: list(fourier.rfft(b, x)), x.shape)
    legalize(graph, TOSA, "auto", False)
    clean_up(graph, TOSA)
    assert kinds(graph).count("tosa.rfft2d") == ffts
    assert kinds(graph).count("tosa.conv2d") == products
    content = write_flatbuffer(graph)
    assert len(content) < 24_000
    for real, imag in (run_reference(content, [x]), Executor(content).run([x[None]])):
        np.testing.assert_allclose((real + 1j * imag).reshape(2, 3, -1), np.fft.rfft(x), atol=2e-3)
