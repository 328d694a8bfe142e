"""What reads a wide port's own codes: logarithms, ids and thresholds, and ports of integers."""

import numpy as np
import pytest

from ir import ops
from ir.types import TensorType
from tests.graphs import build, noise
from tests.quant.shipping import Shipped
from tests.quant.test_wide_ports import (
    MEANS,
    SPREADS,
    TARGET_NAMES,
    network,
    normal,
    runs_on_its_target,
)


def log(b, x):
    return b.emit(ops.Log(), x)


LOGARITHMS = {
    "plain": lambda b, x: log(b, x),
    "with an epsilon": lambda b, x: log(b, b.add(x, 1e-3)),
    "with a floor": lambda b, x: log(b, b.clamp(b.mul(x, 3), 1e-2)),
    "of some columns": lambda b, x: log(b, b.add(b.narrow(x, 1, 2, 4), 0.01)),
}


def decades(count):
    return 10 ** np.random.default_rng(count).uniform(-3, 3, (count, 1, 8))


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize("formula", LOGARITHMS)
def test_the_logarithm_of_six_decades(formula, target):
    graph = build(LOGARITHMS[formula], (1, 8))
    shipped, unseen = Shipped(graph, decades(60), ["inputs"], target), decades(15)
    assert abs(shipped.run(unseen) - shipped.truth(unseen)).max() < 0.2
    runs_on_its_target(shipped)


def test_one_scale_cannot_hold_those_decades():
    shipped, unseen = Shipped(build(log, (1, 8)), decades(60), dtype="int16"), decades(15)
    assert abs(shipped.run(unseen) - shipped.truth(unseen)).max() > 2


def test_a_logarithm_beside_the_plain_numbers():
    graph = build(lambda b, x: b.add(log(b, x), b.mul(x, 0.01)), (1, 8))
    assert Shipped(graph, decades(60), ["inputs"]).decibels(decades(15)) > 30


def test_a_narrow_logarithm_keeps_its_int8_port():
    shipped = Shipped(build(log, (1, 8)), normal(60, 8, mean=6), ["inputs"])
    assert shipped.inputs[0].dtype == "int8"


@pytest.mark.parametrize("widen", [[], ["inputs"]])
@pytest.mark.parametrize("target", ["tosa", "ethos-u85", "tflite"])
def test_ids_beside_reals_reach_the_tables_end(target, widen):
    def forward(b, x):
        ids = b.reshape(b.cast(b.narrow(x, 1, 0, 1), "int32"), (1,))
        reals = b.mul(b.narrow(x, 1, 1, 2), 1 / spreads)
        return b.concat([b.emit(ops.Gather(0), b.const(noise(900, 3)), ids), reals], 1)

    def table(count, most_id):
        ids = np.random.default_rng(0).integers(most_id, size=(count, 1, 1))
        return np.concatenate(
            [ids, normal(count, 2, spread=spreads).clip(-2 * spreads, 2 * spreads)], 2
        )

    spreads = np.float32([50, 0.001])
    shipped, unseen = Shipped(build(forward, (1, 3)), table(100, 60), widen, target), table(15, 900)
    errors = abs(shipped.run(unseen) - shipped.truth(unseen)).max((0, 1))
    assert (errors[:3] < 0.05).all()
    assert (errors[3:] < 0.1).all() == bool(widen)


@pytest.mark.parametrize("target", ["tosa", "ethos-u85", "tflite"])
def test_thresholds_by_channel(target):
    graph = build(lambda b, x: b.cast(b.greater(x, MEANS + SPREADS / 2), "float32"), (1, 4))
    seen, unseen = (normal(count, 4, mean=MEANS, spread=SPREADS) for count in (100, 20))
    shipped = Shipped(graph, seen, ["inputs"], target, dtype="int16")
    np.testing.assert_allclose(shipped.run(unseen), shipped.truth(unseen), atol=0.01)


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_counts_of_unlike_size_in_a_port_of_integers(target):
    means, spreads = np.float32([[10, 2000, 100_000, 3], [2, 300, 20_000, 1]])

    def forward(b, x):
        return network(b, b.div(b.sub(b.cast(x, "float32"), means), spreads))

    graph = build(forward, TensorType((1, 4), "int32"))
    rows = normal(100, 4, mean=means, spread=spreads)  # also judged, so that nothing saturates
    shipped = Shipped(graph, rows, ["inputs"], target)
    assert shipped.inputs == [TensorType((1, 4), "int32")]
    assert shipped.decibels(rows[:20]) > 28 > 10 > Shipped(graph, rows).decibels(rows[:20])
    runs_on_its_target(shipped)


@pytest.mark.parametrize("target", ["tosa", "tflite"])
def test_padding_that_is_looked_for_after_a_reshape(target):
    def forward(b, x):
        is_padding = b.apply(ops.Equal(), b.reshape(x, (8, 1, 4)), 0)
        kept = b.select(is_padding, MEANS, b.reshape(x, (8, 1, 4)))
        return network(b, b.div(b.sub(kept, MEANS), SPREADS))

    rows = normal(40, 8, 4, mean=MEANS, spread=SPREADS)
    rows[::2, :, 5:] = 0
    assert Shipped(build(forward, (1, 8, 4)), rows, ["inputs"], target).decibels(rows[:10]) > 28


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize("floor", [lambda b, x: b.add(x, 1e-10), lambda b, x: b.clamp(x, 1e-10)])
def test_silence_keeps_a_logarithm_far_below_the_ports_step(floor, target):
    rows = decades(60)
    rows[::3, :, :2] = 0
    shipped = Shipped(build(lambda b, x: log(b, floor(b, x)), (1, 8)), rows, ["inputs"], target)
    assert abs(shipped.run(rows[:12]) - shipped.truth(rows[:12])).max() < 0.3
    runs_on_its_target(shipped)


@pytest.mark.parametrize("kind", [ops.Log, ops.Floor])
def test_one_element_of_a_port_as_a_scalar(kind):
    def forward(b, x):
        return b.add(b.emit(kind(), b.reshape(b.narrow(x, 1, 0, 1), ())), b.narrow(x, 1, 1, 1))

    rows = decades(60) if kind is ops.Log else normal(60, 8, mean=5)
    rows[..., 1] = normal(60, 1)[..., 0] / 1000
    shipped = Shipped(build(forward, (1, 8)), rows, ["inputs"], dtype="int16")
    assert abs(shipped.run(rows[:12]) - shipped.truth(rows[:12])).max() < 0.1


def test_integers_stay_whole_for_a_comparison_by_channel():
    def forward(b, x):
        return b.cast(b.apply(ops.Equal(), b.cast(x, "float32"), np.array([0, 2, 1])), "float32")

    rows = abs(normal(30, 3, spread=np.float32([1e5, 3, 50])))
    shipped = Shipped(build(forward, TensorType((1, 3), "int32")), rows, ["inputs"])
    np.testing.assert_allclose(shipped.run(rows), shipped.truth(rows), atol=0.01)


def test_a_join_in_a_branch_that_no_sample_takes():
    def forward(b, x):
        def swapped(inner, _):
            return [inner.concat([inner.narrow(x, 1, 1, 2), inner.narrow(x, 1, 0, 1)], 1)]

        is_loud = b.greater(b.reduce(ops.ReduceSum, x, [0, 1]), 100)
        return b.branch(is_loud, swapped, lambda inner, _: [inner.mul(x, 2)])[0]

    rows = normal(30, 3)
    assert Shipped(build(forward, (1, 3)), rows, ["inputs"]).decibels(rows[:10]) > 30


def test_integers_past_the_wide_codes_are_not_cut_off():
    graph = build(lambda b, x: b.mul(b.cast(x, "float32"), 1e-9), TensorType((1, 2), "int32"))
    rows = normal(40, 2, mean=[1.7e9, 1e8], spread=[1e8, 1e6])
    shipped = Shipped(graph, rows, ["inputs"])
    np.testing.assert_allclose(shipped.run(rows[:5]), shipped.truth(rows[:5]), atol=0.02)
