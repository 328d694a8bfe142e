"""Channels in unlike units survive the arithmetic that a model does before its first weights."""

import numpy as np
import pytest

from ir import ops
from ir.evaluator import Evaluator
from ir.verifier import verify
from quant.prepare.channel_scales import scale_channels
from tests.graphs import build, dense
from tests.quant.shipping import Shipped, column_decibels
from tests.quant.test_wide_ports import TARGET_NAMES, network, normal, runs_on_its_target

MEANS, SPREADS = np.float32([[1000, 5, 0.005, 300], [50, 0.1, 0.001, 40]])
STEPS = 8
WINDOW = (1, STEPS, 4)


def windows(count):
    return normal(count, STEPS, 4, mean=MEANS, spread=SPREADS).astype("float32")


def standard(b, x):
    return b.div(b.sub(x, MEANS), SPREADS)


def over_time(kind):
    return lambda b, x: b.reduce(kind, x, [1])


def deviation(b, x):
    centred = b.sub(x, b.reduce(ops.ReduceMean, x, [1]))
    return b.emit(ops.Sqrt(), b.reduce(ops.ReduceMean, b.mul(centred, centred), [1]))


def along_time(b, x):
    weights = np.random.default_rng(0).normal(0, 0.3, (STEPS, STEPS))
    mixed = b.apply(ops.Dense(), b.transpose(x, (0, 2, 1)), weights, np.zeros(STEPS))
    return b.transpose(mixed, (0, 2, 1))


def within_limits(b, x):
    above = b.apply(ops.Maximum(), x, MEANS - SPREADS)
    return b.apply(ops.Minimum(), above, MEANS + 2 * SPREADS)


FEATURES = {
    "clipped scores": lambda b, x: b.clamp(standard(b, x), -2, 2),
    "clipped readings": lambda b, x: b.clamp(x, 0, 1050),
    "limits by channel": within_limits,
    "subtracted": lambda b, x: b.sub(MEANS, x),
    "negated": lambda b, x: b.emit(ops.Negate(), x),
    "picked": lambda b, x: b.emit(ops.Gather(2), x, b.const([2, 0, 1])),
    "differences": lambda b, x: b.sub(b.narrow(x, 1, 1, 7), b.narrow(x, 1, 0, 7)),
    "centred": lambda b, x: b.sub(x, b.reduce(ops.ReduceMean, x, [1])),
    "sums": over_time(ops.ReduceSum),
    "peaks": lambda b, x: over_time(ops.ReduceMax)(b, b.mul(x, -1)),
    "deviations": deviation,
    "squares": lambda b, x: b.mul(x, x),
    "logarithms": lambda b, x: b.emit(ops.Log(), b.emit(ops.Abs(), x)),
    "instance norm": lambda b, x: b.emit(ops.LayerNorm((1,), 1e-9), x),
    "along time": along_time,
}


def regressor(features):
    """As trained: its features are standardized for the layers that follow."""
    evaluator = Evaluator(build(features, WINDOW))
    seen = np.concatenate([evaluator.run([x])[0] for x in windows(200)])

    def forward(b, x):
        scores = b.div(b.sub(features(b, x), seen.mean(0)), seen.std(0))
        return network(b, b.reshape(scores, (1, -1)))

    return build(forward, WINDOW)


@pytest.mark.parametrize("features", FEATURES)
def test_features_of_unlike_channels(features):
    graph = regressor(FEATURES[features])
    assert Shipped(graph, windows(100), ["inputs"], dtype="int16").decibels(windows(20)) > 28
    assert Shipped(graph, windows(100), dtype="int16").decibels(windows(20)) < 15


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize("features", ["limits by channel", "differences"])
def test_features_on_each_target(features, target):
    rows = windows(100)  # also judged, so that no hidden layer saturates
    shipped = Shipped(regressor(FEATURES[features]), rows, ["inputs"], target)
    assert shipped.decibels(rows[:20]) > 28
    runs_on_its_target(shipped)


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_arithmetic_on_channels_that_come_first(target):
    def forward(b, x):
        return network(b, b.reshape(b.div(b.sub(x, MEANS[:, None]), SPREADS[:, None]), (1, -1)))

    seen, unseen = (windows(count).swapaxes(2, 3) for count in (100, 20))
    shipped = Shipped(build(forward, (1, 4, STEPS)), seen, ["inputs"], target)
    assert shipped.decibels(unseen) > 28
    runs_on_its_target(shipped)


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_int32_ports_whose_channels_come_first_are_not_transposed(target):
    def forward(b, x):
        y = network(b, standard(b, b.transpose(x, (0, 2, 1))), 4)
        return b.transpose(b.add(b.mul(y, SPREADS), MEANS), (0, 2, 1))

    rows = windows(40).swapaxes(2, 3)
    shipped = Shipped(build(forward, (1, 4, STEPS)), rows, ["inputs", "outputs"], target)
    assert [port.dtype for port in shipped.inputs + shipped.outputs] == ["int32", "int32"]
    truth, got = (run(rows[:10]).swapaxes(2, 3) for run in (shipped.truth, shipped.run))
    assert column_decibels(truth, got) > 28
    runs_on_its_target(shipped)


def test_a_forecast_that_is_added_to_the_last_reading():
    def forward(b, x):
        change = network(b, b.reshape(standard(b, x), (1, -1)), 4)
        return b.add(b.reshape(b.narrow(x, 1, STEPS - 1, 1), (1, 4)), b.mul(change, SPREADS))

    shipped = Shipped(build(forward, WINDOW), windows(100), ["inputs", "outputs"])
    assert shipped.decibels(windows(20)) > 28


def test_an_anomaly_score_in_the_sensors_units():
    def forward(b, x):
        rebuilt = b.add(b.mul(dense(b, dense(b, standard(b, x), 2), 4), SPREADS), MEANS)
        error = b.div(b.sub(rebuilt, x), SPREADS)
        return b.reduce(ops.ReduceMean, b.mul(error, error), [2])

    assert Shipped(build(forward, WINDOW), windows(100), ["inputs"]).decibels(windows(20)) > 20


@pytest.mark.parametrize("kind", [ops.Sqrt, ops.Log])
def test_readings_of_exactly_zero_have_a_root_and_a_logarithm(kind):
    def features(b, x):
        return b.emit(kind(), b.add(x, SPREADS / 10) if kind is ops.Log else x)

    def forward(b, x):
        return network(b, b.div(b.sub(features(b, x), seen.mean(0)), seen.std(0)))

    fit, unseen = (normal(n, 4).clip(0, 2.9).astype("float32") * SPREADS for n in (200, 40))
    seen = np.concatenate([Evaluator(build(features, (1, 4))).run([x])[0] for x in fit])
    shipped = Shipped(build(forward, (1, 4)), fit, ["inputs"], dtype="int16")
    assert shipped.decibels(unseen) > 20
    assert not shipped.warnings


# Each keeps the window's shape, and is defined for all numbers.
STEPS_OF_A_CHAIN = [
    *(FEATURES[name] for name in ("clipped readings", "limits by channel", "subtracted")),
    *(FEATURES[name] for name in ("negated", "centred", "along time", "clipped scores")),
    lambda b, x: b.add(x, b.reduce(ops.ReduceSum, x, [1])),
    lambda b, x: b.sub(b.reduce(ops.ReduceMin, x, [1]), x),
    lambda b, x: b.add(x, b.reduce(ops.ReduceMax, x, [2])),
    lambda b, x: b.mul(x, b.reduce(ops.ReduceMean, x, [1, 2])),
    lambda b, x: b.mul(x, b.emit(ops.Tanh(), standard(b, x))),
    lambda b, x: b.div(x, b.add(b.emit(ops.Abs(), x), SPREADS)),
    lambda b, x: b.apply(ops.Pow(), b.add(b.mul(x, x), SPREADS**2), 0.3),
    lambda b, x: b.emit(ops.Sub(clamp=(0, np.inf)), x, b.emit(ops.Reverse(1), x)),
    lambda b, x: b.sub(dense(b, standard(b, x)), x),
    lambda b, x: b.emit(ops.L2Norm((1,), epsilon=0.1), x),
]


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_keeps_its_numbers(seed):
    def forward(b, x):
        for place in np.random.default_rng(seed).integers(len(STEPS_OF_A_CHAIN), size=3):
            x = STEPS_OF_A_CHAIN[place](b, x)
        return x

    plain, graph, rows = build(forward, WINDOW), build(forward, WINDOW), windows(5)
    scale_channels(graph, "x0", SPREADS, MEANS)
    verify(graph)
    truth = np.concatenate([Evaluator(plain).run([x])[0] for x in rows])
    found = np.concatenate([Evaluator(graph).run([(x - MEANS) / SPREADS])[0] for x in rows])
    assert (abs(found - truth) <= 1e-3 * abs(truth).max((0, 1)) + 1e-7).all()


@pytest.mark.parametrize("target", TARGET_NAMES)
@pytest.mark.parametrize(("drift", "loudness"), [(0, 1), (300, 0.2)])
def test_each_window_in_scores_of_its_own(drift, loudness, target):
    def forward(b, x):
        centred = b.sub(x, b.reduce(ops.ReduceMean, x, [1]))
        variance = b.mul(b.reduce(ops.ReduceMean, b.mul(centred, centred), [1]), 32 / 31)
        return b.div(centred, b.add(b.emit(ops.Sqrt(), variance), 1e-8))

    rng = np.random.default_rng(0)
    offsets, gains = (
        rng.normal(170 * drift, drift, (60, 1, 1)),
        rng.lognormal(0, loudness, (60, 1, 1)),
    )
    rows = normal(60, 32) * gains + offsets
    shipped = Shipped(build(forward, (1, 32)), rows, ["inputs"], target, dtype="int16")
    assert shipped.decibels(rows[:15]) > 25
    runs_on_its_target(shipped)


def root_within_limits(b, x):
    return b.apply(ops.Minimum(), b.emit(ops.Rsqrt(), x), np.array([10, 100, 1000, 10]))


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    "forward",
    [
        root_within_limits,
        lambda b, x: b.reduce(ops.ReduceMax, b.add(x, np.array([-1e9, 0, 0, -1e9])), [1]),
        lambda b, x: b.reduce(ops.ReduceMax, b.add(x, np.array([-np.inf, 0, 0, -np.inf])), [1]),
    ],
)
def test_poles_and_masks_keep_their_numbers(forward):
    rows = normal(30, 4).clip(0).astype("float32") * SPREADS
    shipped = Shipped(build(forward, (1, 4)), rows, ["inputs"])
    found = [Evaluator(shipped.model.graph).run([x])[0] for x in rows]
    np.testing.assert_allclose(found, shipped.truth(rows), rtol=1e-2, atol=1e-4)  # the port rounds
