import itertools

import numpy as np
import pytest

from ir import ops
from quant.methods.equalization import equalization
from quant.plan.materialize import scaled_graph
from quant.prepare.scalable_copies import add_scalable_copies
from tests.graphs import build, kinds, noise
from tests.quant.planning import Planned

GAINS = np.geomspace(0.02, 1, 8).astype("float32")
RELU, RELU6 = (0.0, np.inf), (0.0, 6.0)


def layer(b, x, weights, clamp=None):
    return b.emit(ops.Dense(clamp=clamp), x, b.const(weights), b.const(np.zeros(len(weights))))


def uneven(b, x, between, clamp=RELU):
    """Small channels that the next layer magnifies."""
    hidden = between(b, layer(b, x, noise(8, 6) * GAINS[:, None], clamp))
    return layer(b, hidden, noise(4, hidden.shape[-1]) / np.resize(GAINS, hidden.shape[-1]))


def assert_same_floats(planned, plan):
    scaled = planned.outputs(scaled_graph(planned.model, plan.factors))
    exact = planned.outputs(planned.model.graph)
    assert ((scaled - exact) ** 2).sum() < 1e-6 * (exact**2).sum()


@pytest.mark.parametrize(
    "between",
    [
        lambda b, x: x,
        lambda b, x: b.reduce(ops.ReduceMax, x, [1]),
        lambda b, x: b.reshape(x, (1, 16, 16)),
        lambda b, x: b.add(x, b.emit(ops.LeakyRelu(0.2), x)),
        lambda b, x: b.narrow(b.pad(x, [(0, 0), (1, 1), (0, 0)]), 1, 3, 20),
    ],
)
def test_it_keeps_the_float_results_and_gains(between):
    planned = Planned(build(lambda b, x: uneven(b, x, between), (1, 32, 6)))
    plan = planned.apply(equalization)
    assert_same_floats(planned, plan)
    assert planned.decibels(plan) > planned.decibels(planned.first) + 5


def test_at_int16_it_gains_by_making_the_weights_steps_finer():
    graph = build(lambda b, x: uneven(b, x, lambda b, x: x), (1, 32, 6))
    planned = Planned(graph, dtype="int16")
    plan = planned.apply(equalization)
    assert_same_floats(planned, plan)
    assert planned.decibels(plan) > planned.decibels(planned.first) + 10


def test_no_channel_is_scaled_into_a_clamp_that_a_wider_neighbour_hides():
    def forward(b, x):
        joined = b.concat([layer(b, x, noise(4, 6) * 4, RELU6), layer(b, x, noise(4, 6) * 16)], -1)
        return layer(b, joined, noise(4, 8) / [1, 1, 1, 1, 4, 4, 4, 4])

    planned = Planned(build(forward, (1, 32, 6)))
    assert_same_floats(planned, planned.apply(equalization))


def test_it_reaches_past_a_curve_only_by_a_copy():
    def forward(b, x):
        sizes = np.geomspace(1, 40, 8).astype("float32")
        hidden = b.emit(ops.HardSwish(), layer(b, x, noise(8, 6) * sizes[:, None]))
        return layer(b, hidden, noise(4, 8) / sizes)

    graph = build(forward, (1, 32, 6))
    plain = Planned(graph)
    assert plain.apply(equalization) == plain.first
    add_scalable_copies(graph)
    assert kinds(graph) == ["dense", "hard_swish", "requantize", "dense"]
    copied = Planned(graph)
    assert_same_floats(copied, plan := copied.apply(equalization))
    assert "hard_swish" not in [copied.model.values[name].op.name for name in plan.factors.of]
    assert copied.decibels(plan) > plain.decibels(plain.first) + 1


def test_a_one_sided_outlier_does_not_hold_the_other_channels_back():
    def forward(b, x):
        gains, shifts = np.ones(16, "float32"), np.zeros(16, "float32")
        shifts[0] = 150
        weights = noise(4, 16)
        weights[:, 0] /= 150
        return layer(
            b, b.add(b.mul(b.emit(ops.LayerNorm((2,), 1e-5), x), gains * 1.5), shifts), weights
        )

    planned = Planned(build(forward, (1, 32, 16)))
    plan = planned.apply(equalization)
    assert planned.decibels(plan) > planned.decibels(planned.first) + 8


@pytest.mark.parametrize("woken_by", [1, 3])
def test_a_channel_that_few_samples_woke_keeps_room_for_when_it_fires(woken_by):
    def forward(b, x):
        hidden = layer(b, x, np.eye(4, dtype="float32"), RELU)
        return layer(b, hidden, noise(4, 4) * [8, 1, 1, 1])

    drawn = itertools.count()

    def draw(rng, shape):
        x, index = rng.normal(size=shape), next(drawn)
        if index < 64:  # the calibration samples; the unseen ones wake the channel fully
            x[..., 0] = -1
            x[0, 0, 0] = 0.05 if index < woken_by else -1
        return x

    planned = Planned(build(forward, (1, 32, 4)), draw)
    planned.unseen = [[np.abs(x).clip(max=1)] for (x,) in planned.unseen]
    assert_same_floats(planned, plan := planned.apply(equalization))
    assert all(factors[0] == 1 for factors in plan.factors.of.values())
