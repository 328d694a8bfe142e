"""A mask of huge negative numbers, before something other than a softmax."""

import numpy as np
import pytest

from ir import ops
from tests.graphs import build, dense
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
