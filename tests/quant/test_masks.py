"""A mask of huge negative numbers, before something other than a softmax."""

import numpy as np
import pytest

from ir import ops
from ir.evaluator import Evaluator
from quant.prepare.lift import lift
from quant.prepare.prepare_lifting import prepare_lifting
from tests.graphs import build, dense, noise
from tests.quant.shipping import Shipped
from tests.quant.test_lift import lifted

MASKS = {
    "chosen": lambda b, x, keep: b.select(keep, x, -1e9),
    "added": lambda b, x, keep: b.add(x, b.mul(b.sub(1, b.cast(keep, "float32")), -1e9)),
    "less one": lambda b, x, keep: b.add(x, b.mul(b.sub(b.cast(keep, "float32"), 1), 1e4)),
}


def log_sum_exp(b, x):
    top = b.reduce(ops.ReduceMax, x, [1])
    total = b.reduce(ops.ReduceSum, b.emit(ops.Exp(), b.sub(x, top)), [1])
    return b.add(b.emit(ops.Log(), total), top)


READERS = {
    "maximum": lambda b, x: b.reduce(ops.ReduceMax, x, [1]),
    "log-sum-exp": log_sum_exp,
    "gate": lambda b, x: b.emit(ops.Sigmoid(), x),
    "log-softmax": lambda b, x: b.emit(ops.Exp(), b.emit(ops.LogSoftmax(), b.move_axis(x, 1, 2))),
}


@pytest.mark.parametrize("target", ["tosa", "tflite"])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("mask", MASKS)
def test_masked_steps_set_no_range(mask, reader, target):
    def forward(b, x):
        keep = b.greater(b.narrow(x, 2, 0, 1), 0)
        return READERS[reader](b, MASKS[mask](b, dense(b, x), keep))

    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 1, 6, 4))
    rows[..., 0] = np.where(np.arange(6) < rng.integers(1, 7, (40, 1, 1)), 1, -1)
    shipped = Shipped(build(forward, (1, 6, 4)), rows, target=target)
    assert abs(shipped.run(rows[:12]) - shipped.truth(rows[:12])).max() < 0.1


@pytest.mark.parametrize("reader", [ops.Exp, ops.Sigmoid, ops.Softmax])
def test_a_heavily_weighed_distance_is_no_mask(reader):
    def forward(b, x):
        near = b.mul(dense(b, x, 8), 0.02)
        return b.emit(reader(), b.add(x, b.mul(b.mul(near, near), -2000)))

    assert "greater_equal" not in lifted(forward)


def column(b, x, place):
    return b.narrow(x, 2, place, 1)


# Each with the means of its readings.
NO_MASKS = {
    "an offset": (lambda b, x: b.mul(b.sub(x, 1013), 0.2), 1013),
    "gravity": (lambda b, x: b.sub(x, np.array([0, 0, 16384])), [0, 0, 16384]),
    "other units": (lambda b, x: b.sub(x, b.mul(column(b, x, 0), 1000)), 0),
    "basis points": (lambda b, x: b.add(x, b.mul(b.sub(column(b, x, 0), 1), 1e4)), 1),
    "a missing reading": (lambda b, x: b.select(b.greater(x, 2), x, -9999), 0),
}


def keeps_its_numbers(forward, means=0):
    plain, graph = build(forward, (1, 6, 3)), build(forward, (1, 6, 3))
    prepare_lifting(graph)
    lift(graph, narrow=True)
    sample = [noise(1, 6, 3) + np.float32(means)]
    found, truth = (Evaluator(each).run(sample)[0] for each in (graph, plain))
    np.testing.assert_allclose(found, truth, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("reader", ["maximum", "gate"])
@pytest.mark.parametrize("formula", NO_MASKS)
def test_arithmetic_on_raw_readings_is_no_mask(formula, reader):
    terms, means = NO_MASKS[formula]
    keeps_its_numbers(lambda b, x: READERS[reader](b, terms(b, x)), means)


def test_an_offset_of_all_logits_is_no_mask():
    keeps_its_numbers(lambda b, x: b.emit(ops.Softmax(), b.mul(b.sub(x, 1013), 0.2)), 1013)


@pytest.mark.parametrize("threshold", [0, 9])
def test_a_row_that_is_all_masked_comes_out_uniform(threshold):
    def forward(b, x):
        logits = b.select(b.greater(x, threshold), x, -1e9)
        powers = b.emit(ops.Exp(), b.sub(logits, b.reduce(ops.ReduceMax, logits, [1])))
        return b.div(powers, b.reduce(ops.ReduceSum, powers, [1]))

    keeps_its_numbers(forward)
