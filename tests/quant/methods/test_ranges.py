import numpy as np
import pytest

from ir import ops
from ir.capabilities import Capabilities
from ir.rewrite import apply_rules
from quant.methods.consumer_clipping import consumer_clipping
from quant.methods.mse_ranges import mse_ranges
from quant.methods.wide_accumulators import wide_accumulators
from quant.prepare.attention import split_probabilities
from tests.graphs import after, build, dense
from tests.quant.planning import Planned


def test_min_max_covers_every_sample_and_no_more():
    planned = Planned(build(dense, (1, 16)), lambda rng, shape: rng.uniform(-1, 3, shape))
    assert planned.first.groups[0].type.real_range == pytest.approx((-1, 3), abs=0.03)


@pytest.mark.parametrize(("reader", "most"), [(ops.Erf(), 3), (ops.Tanh(), 4.5)])
def test_a_range_ends_where_its_reader_flattens(reader, most):
    planned = Planned(
        build(lambda b, x: b.emit(reader, x), (1, 64)), lambda r, s: r.normal(0, 20, s)
    )
    plan = planned.apply(consumer_clipping)
    assert most / 2 < plan.groups[0].type.real_range[1] < most
    assert planned.decibels(plan) > planned.decibels(planned.first) + 10


def test_a_second_reader_keeps_the_whole_range():
    graph = build(lambda b, x: [b.emit(ops.Tanh(), x), dense(b, x)], (1, 64))
    planned = Planned(graph, lambda rng, shape: rng.normal(0, 20, shape))
    assert planned.apply(consumer_clipping) == planned.first


def spiked(share):
    """Noise, with one large value in that share of the samples."""

    def draw(rng, shape):
        x = rng.normal(size=shape)
        x.flat[0] = 40 * (rng.random() < share)
        return x

    graph = build(lambda b, x: dense(b, b.emit(ops.Abs(), x)), (4096, 4))
    planned = Planned(graph, draw)
    return [
        planned.group(p, "abs").type.real_range[1]
        for p in (planned.first, planned.apply(mse_ranges, clip_weight=0.01))
    ]


def test_a_rare_extreme_is_clipped_but_not_one_that_most_samples_reach():
    whole, clipped = spiked(0.05)
    assert clipped < 0.8 * whole
    whole, clipped = spiked(0.9)
    assert clipped == whole


def test_a_sum_is_wide_only_for_one_cheap_reader_without_weights():
    def dtype(reader, **allowed):
        graph = build(lambda b, x: reader(b, dense(b, x)), (8, 16))
        planned = Planned(graph, capabilities=Capabilities(**allowed))
        return planned.group(planned.apply(wide_accumulators), "dense").dtype

    def tanh(b, x):
        return b.emit(ops.Tanh(), x)

    assert dtype(tanh) == "int16"
    assert dtype(dense) == dtype(lambda b, x: [tanh(b, x), b.emit(ops.Abs(), x)]) == "int8"
    assert (
        dtype(tanh, wide_sum_readers=(ops.Add,)) == dtype(tanh, most_wide_sum_elements=8) == "int8"
    )


def attention(length):
    return build(
        lambda b, s, v: b.emit(ops.Matmul(), b.emit(ops.Softmax(), s), v),
        (1, 4, length),
        (1, length, 8),
    )


def test_a_long_rows_small_probabilities_get_a_product_of_their_own():
    def split(graph):
        return apply_rules(graph, [split_probabilities])

    def draw(rng, shape):
        x = rng.uniform(0, 1, shape)
        x[..., 0] += 7 * (shape[1] == 4)  # one token takes most of each row
        return x

    assert after(split, attention(32)) == ["softmax", "matmul"]
    plain = Planned(graph := attention(400), draw)
    assert after(split, graph).count("matmul") == 2
    planned = Planned(graph, draw)
    assert planned.decibels(planned.first) > plain.decibels(plain.first) + 10


def test_a_model_that_looks_for_rare_events_keeps_its_extremes():
    def is_clipped(bias):
        def forward(b, x):
            weights, shift = b.const(np.full((2, 8), 1.5)), b.const(np.full(2, bias))
            return b.emit(ops.Sigmoid(), b.emit(ops.Dense(), b.emit(ops.Abs(), x), weights, shift))

        planned = Planned(build(forward, (2048, 8)), lambda rng, shape: rng.laplace(size=shape))
        return planned.apply(mse_ranges, clip_weight=0.1) != planned.first

    assert is_clipped(-12.0)
    assert not is_clipped(-45.0)
