"""Models that are calibrated on data without the events that they are for."""

import numpy as np
import pytest

from ir import ops
from ir.errors import TosaqError
from quant.measure.glitches import glitch_rows
from quant.prepare.interface import declare_states
from tests.graphs import build, dense, noise
from tests.quant.shipping import Shipped, column_decibels

TARGETS = ["ethos-u55", "tflite"]  # these keep the least in int16


def normal(count, *shape, mean=0, spread=1):
    return np.random.default_rng(count).normal(mean, spread, (count, 1, *shape))


def layer(b, x, weights, bias=0):
    return b.emit(ops.Dense(), x, b.const(weights), b.const(np.zeros(len(weights)) + bias))


def alarm_logit(b, x):
    return layer(b, x, abs(noise(1, 64)) / 4, -9)


def background_and_events(*shape):
    events = normal(24, *shape, spread=0.5)
    events[::2] += np.linspace(0.4, 1.2, 12).reshape(-1, *[1] * (events.ndim - 1))
    return normal(100, *shape, spread=0.6), events


ALARMS = {
    "sigmoid": lambda b, x: b.emit(ops.Sigmoid(), alarm_logit(b, x)),
    "percent": lambda b, x: b.mul(b.emit(ops.Sigmoid(), alarm_logit(b, x)), 100),
    "hard sigmoid": lambda b, x: b.clamp(b.add(b.mul(alarm_logit(b, x), 0.2), 0.5), 0, 1),
    "product": lambda b, x: b.mul(*(b.emit(ops.Sigmoid(), alarm_logit(b, x)) for _ in range(2))),
    "softmax": lambda b, x: b.emit(ops.Softmax(), b.pad(alarm_logit(b, x), [(0, 0), (1, 0)])),
}


@pytest.mark.parametrize(
    ("target", "dtype"), [("tosa", "int16"), ("ethos-u55", "int8"), ("tflite", "int8")]
)
@pytest.mark.parametrize("alarm", ALARMS)
def test_an_alarm_that_no_sample_raises(alarm, target, dtype):
    background, events = background_and_events(64)
    shipped = Shipped(build(ALARMS[alarm], (1, 64)), background, target=target, dtype=dtype)
    assert shipped.truth(background)[..., -1].max() < 0.05 * shipped.truth(events).max()
    assert shipped.outputs[0].dtype == dtype
    assert not glitch_rows(shipped.statistics)
    assert shipped.decibels(events) > 25


def test_a_logit_that_is_a_mean():
    def forward(b, x):
        return b.emit(ops.Sigmoid(), b.reduce(ops.ReduceMean, alarm_logit(b, x), [1]))

    background, events = background_and_events(4, 64)
    assert Shipped(build(forward, (1, 4, 64)), background).decibels(events) > 25


def test_a_level_that_no_sample_reaches():
    background, events = background_and_events(64)
    shipped = Shipped(build(lambda b, x: b.greater(alarm_logit(b, x), 2), (1, 64)), background)
    assert shipped.truth(events).any()
    assert (shipped.run(events) != shipped.truth(events)).sum() <= 1


BASIS = np.linalg.qr(noise(16, 4))[0]
SCORES = {
    "mean square": lambda b, d: b.reduce(ops.ReduceMean, b.mul(d, d), [1]),
    "sum of magnitudes": lambda b, d: b.reduce(ops.ReduceSum, b.emit(ops.Abs(), d), [1]),
    "distance": lambda b, d: b.emit(ops.Sqrt(), b.reduce(ops.ReduceSum, b.mul(d, d), [1])),
    "largest": lambda b, d: b.reduce(ops.ReduceMax, b.emit(ops.Abs(), d), [1]),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("score", SCORES)
def test_an_anomaly_score_calibrated_on_normal_data(score, target):
    def forward(b, x):
        return SCORES[score](b, b.sub(x, layer(b, layer(b, x, BASIS.T), BASIS)))

    def healthy(count):
        return normal(count, 4, spread=2) @ BASIS.T + normal(count, 16, spread=0.1)

    graph, faulty = build(forward, (1, 16)), healthy(30)
    faulty[::2] += normal(15, 16, spread=0.5)
    narrow = Shipped(graph, healthy(200), target=target)
    assert narrow.outputs[0].dtype == "int8"
    assert narrow.decibels(faulty) > 20
    faulty[::2] += normal(15, 16, spread=0.3)
    assert Shipped(graph, healthy(200), ["outputs"], target).decibels(faulty) > 20


def test_a_reconstruction_that_ends_in_a_sigmoid():
    def forward(b, x):
        rebuilt = b.emit(ops.Sigmoid(), layer(b, x, 4 * BASIS @ BASIS.T, -2 * BASIS @ BASIS.sum(0)))
        return SCORES["mean square"](b, b.sub(x, rebuilt))

    def healthy(count):
        return 0.5 + normal(count, 4, spread=0.3) @ BASIS.T + normal(count, 16, spread=0.02)

    faulty = healthy(30)
    faulty[::2] += normal(15, 16, spread=0.08)
    assert Shipped(build(forward, (1, 16)), healthy(200), target="tflite").decibels(faulty) > 20


def test_a_tail_that_nothing_cancels_keeps_the_samples_range():
    def forward(b, x):
        return b.reduce(ops.ReduceMean, b.add(dense(b, x), dense(b, x)), [1])

    rows = normal(50, 64, 8)
    shipped = Shipped(build(forward, (1, 64, 8)), rows)
    assert np.ptp(shipped.outputs[0].real_range) < 1.05 * np.ptp([0, *shipped.truth(rows).ravel()])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [ops.Softmax, ops.Sigmoid])
def test_logits_that_lose_by_hundreds(kind, target):
    def forward(b, x):
        weights = noise(4, 16) / 2
        weights[3] = -abs(weights[3]) * 60
        return b.emit(kind(), layer(b, dense(b, x, 16, clamp=(0, np.inf)), weights))

    shipped, rows = Shipped(build(forward, (1, 8)), normal(200, 8), target=target), normal(40, 8)
    truth, got = shipped.truth(rows), shipped.run(rows)
    assert column_decibels(truth.reshape(-1, 1), got.reshape(-1, 1)) > 28


def stream(update, head=lambda b, state: b.mul(state, 2)):
    def forward(b, x, state):
        state = update(b, x, state)
        return [head(b, state), state]

    graph = build(forward, (1, 4), (1, 4))
    declare_states(graph, [{"input": "x1", "output": "y1"}])
    return graph


def average(rate):
    return lambda b, x, state: b.add(b.mul(state, 1 - rate), b.mul(x, rate))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("head", [lambda b, state: b.mul(state, 2), dense], ids=["plain", "layer"])
def test_a_slow_average_holds_once_it_has_settled(head, target):
    shipped = Shipped(stream(average(0.01), head), normal(30, 4, mean=2), target=target)
    assert [shipped.inputs[0].dtype, shipped.outputs[0].dtype] == ["int8", "int8"]
    assert all(
        shipped.plan.group_of[op.x.name].dtype == "int8" for op in shipped.model.layers.values()
    )
    rows = normal(300, 4, mean=2)
    truth = shipped.truth(rows)
    assert abs(shipped.run(rows) - truth).max() < 0.03 * abs(truth).max()


def test_a_smoothed_alarm_that_no_sample_raises():
    def update(b, x, state):
        return average(0.2)(b, b.emit(ops.Sigmoid(), layer(b, x, np.full((4, 4), 4.0), -14)), state)

    events = normal(60, 4, spread=0.2)
    events[20:40] += 1.1
    background = normal(100, 4, spread=0.6)
    shipped = Shipped(stream(update), background - background.mean(-1, keepdims=True))
    assert shipped.decibels(events) > 25


def test_an_average_too_slow_to_wait_for_is_extrapolated():
    shipped = Shipped(stream(average(1e-4)), normal(30, 4, mean=2, spread=0.1))
    assert 3.8 < shipped.outputs[0].real_range[1] < 4.4


def test_a_fast_state_stays_int8_until_it_is_asked_wide():
    graph, rows = stream(average(0.5), dense), normal(50, 4)
    assert Shipped(graph, rows, target="ethos-u85").inputs[1].dtype == "int8"
    wide = Shipped(graph, rows, target="ethos-u85", wide_states=True)
    assert (wide.inputs[0].dtype, wide.inputs[1].dtype) == ("int8", "int16")
    assert wide.decibels(rows) > 30


def test_a_sum_without_bound_is_refused_by_name():
    with pytest.raises(TosaqError, match=r"state 'x1'.* grows without bound") as refusal:
        Shipped(stream(lambda b, x, state: b.add(state, x)), normal(50, 4, mean=0.2))
    assert refusal.value.code == "unsupported_ops"


def test_a_gated_cell_that_is_still_gathering_speed_is_not_refused():
    def update(b, x, state):
        pull = b.emit(ops.Tanh(), b.add(b.mul(state, 1.5), b.mul(x, 0.01)))
        return average(1e-3)(b, pull, state)

    shipped = Shipped(stream(update), normal(30, 4, mean=2, spread=0.1))
    assert shipped.outputs[0].real_range[1] < 4  # it settles at 0.87, and the head doubles that


def test_a_gated_cell_whose_gate_shuts_when_it_is_pushed_is_not_refused():
    def update(b, x, state):
        gate = b.emit(
            ops.Sigmoid(), b.add(b.mul(b.mul(state, state), -9.0), b.add(b.mul(x, 0.5), -8.0))
        )
        return b.add(state, b.mul(gate, b.sub(b.emit(ops.Tanh(), x), state)))

    loudness = np.linspace(1, 3, 30)[:, None, None]
    shipped = Shipped(stream(update), normal(30, 4, mean=1, spread=0.1) * loudness)
    assert 1.6 < shipped.outputs[0].real_range[1] < 8  # it ends near 1, and the head doubles that


def test_a_sum_behind_a_gate_that_never_opens_is_refused():
    def update(b, x, state):
        return b.add(b.mul(state, b.emit(ops.Sigmoid(), b.add(x, 40.0))), x)

    with pytest.raises(TosaqError, match="grows without bound"):
        Shipped(stream(update), normal(50, 4, mean=0.2))


def test_a_sum_that_is_clipped_far_beyond_the_samples_reaches_its_clip():
    graph = stream(lambda b, x, state: b.clamp(b.add(state, x), 0, 1000))
    assert 1990 < Shipped(graph, normal(20, 4, mean=1, spread=0.1)).outputs[0].real_range[1] < 4200


def test_a_root_of_a_sum_is_refused_though_it_slows_down():
    def update(b, x, state):
        return b.emit(ops.Sqrt(), b.add(b.mul(state, state), b.mul(x, x)))

    with pytest.raises(TosaqError, match="grows without bound"):
        Shipped(stream(update), normal(50, 4, mean=0.2))


def test_a_sum_that_the_outputs_stop_following_saturates():
    graph = stream(lambda b, x, state: b.add(state, x), lambda b, state: b.emit(ops.Tanh(), state))
    shipped = Shipped(graph, normal(10, 4, mean=0.02, spread=0.01))
    assert shipped.decibels(normal(300, 4, mean=0.02, spread=0.01)) > 20
