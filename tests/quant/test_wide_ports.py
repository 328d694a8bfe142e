import numpy as np
import pytest

from ir import ops
from ir.printer import print_graph
from lowering.targets import TARGETS, vela
from lowering.tflite import ops_micro_lacks
from quant.measure.glitches import glitch_rows
from quant.plan.plan import Policy
from quant.plan.precision import changes_widths
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.wide_inputs import widen_inputs
from quant.prepare.wide_outputs import widen_outputs
from tests.graphs import build, dense
from tests.lowering import consumers
from tests.quant.shipping import Shipped, subset

TARGET_NAMES = ["tosa", "ethos-u85", "ethos-u55", "tflite"]
MEANS, SPREADS = np.float32([[1013, 21, 45, 0.02], [8, 4, 15, 0.01]])


def normal(count, *shape, mean=0, spread=1):
    return np.random.default_rng(count).normal(mean, spread, (count, 1, *shape))


def network(b, x, units=3, **last):
    return dense(b, dense(b, x, 16, clamp=(0, np.inf)), units, **last)


def runs_on_its_target(shipped):
    if shipped.target.name == "tflite":
        assert not ops_micro_lacks(shipped.content)
    elif shipped.target.accelerator:
        vela.estimate(shipped.content, shipped.target)
    else:
        consumers.validate(consumers.read_back(shipped.content), integer_only=True)


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_sensors_and_targets_in_their_own_units(target):
    def forward(b, x):
        y = network(b, b.div(b.sub(x, MEANS), SPREADS), 4)
        return b.add(b.mul(y, SPREADS), MEANS)

    graph = build(forward, (1, 4))
    seen, unseen = (normal(count, 4, mean=MEANS, spread=SPREADS) for count in (100, 40))
    shipped = Shipped(graph, seen, ["inputs", "outputs"], target)
    assert [port.dtype for port in shipped.inputs + shipped.outputs] == ["int32", "int32"]
    assert shipped.decibels(unseen) > 28
    runs_on_its_target(shipped)
    for one in ("inputs", "outputs") if target == "tosa" else ():
        assert Shipped(graph, seen, [one]).decibels(unseen) < 5


def test_an_offset_needs_only_int16_at_either_port():
    graph = build(lambda b, x: b.add(network(b, b.sub(x, 500), 1), 100), (1, 8))
    rows = normal(100, 8, mean=500)  # also judged, so that no hidden layer saturates
    shipped = Shipped(graph, rows, ["inputs", "outputs"])
    assert [port.dtype for port in shipped.inputs + shipped.outputs] == ["int16", "int16"]
    assert shipped.decibels(rows) > 30 > 10 > Shipped(graph, rows).decibels(rows)


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_boxes_joined_with_scores(target):
    def forward(b, x):
        boxes, scores = (b.emit(ops.Sigmoid(), network(b, x, units)) for units in (4, 3))
        return b.concat([b.mul(boxes, 640), scores], -1)

    graph = build(forward, (1, 5, 8))
    shipped = Shipped(graph, normal(40, 5, 8), ["outputs"], target)
    assert shipped.decibels(normal(10, 5, 8)) > 28
    runs_on_its_target(shipped)


def test_a_rectified_column_keeps_its_zeros():
    def forward(b, x):
        return b.clamp(b.mul(network(b, x), np.float32([5000, 1, 0.01])), 0)

    shipped = Shipped(build(forward, (1, 8)), normal(100, 8), ["outputs"])
    truth, got = shipped.truth(normal(40, 8)), shipped.run(normal(40, 8))
    assert shipped.outputs[0].dtype == "int32"
    assert got.min() == 0 == truth.min()
    assert (abs(got - truth) < np.float32([5000, 1, 0.01]) * 0.1).all()


def test_channels_that_come_first():
    def forward(b, x):
        x = b.div(b.sub(b.transpose(x, (0, 2, 1)), MEANS), SPREADS)
        return network(b, x)

    seen, unseen = (normal(n, 4, 6, mean=MEANS[:, None], spread=SPREADS[:, None]) for n in (40, 9))
    assert Shipped(build(forward, (1, 4, 6)), seen, ["inputs"]).decibels(unseen) > 28


def equal(b, x, number):
    return b.apply(ops.Equal(), x, number)


MASKINGS = {
    "threshold": ([-999], lambda b, x: b.select(b.greater(x, -900), x, 0)),
    "threshold at the sentinel": ([-999], lambda b, x: b.select(b.greater(x, -999), x, 0)),
    "above": ([9999], lambda b, x: b.mul(x, b.cast(b.greater(9000, x), "float32"))),
    "no data": ([-1e20], lambda b, x: b.select(equal(b, x, -1e20), 0, x)),
    "far": ([-1e12], lambda b, x: b.select(b.greater(x, -1e11), x, 0)),
    "two": (
        [-999, 9999],
        lambda b, x: b.select(b.emit(ops.Or(), equal(b, x, -999), equal(b, x, 9999)), 0.5, x),
    ),
}


@pytest.mark.parametrize("target", ["tosa", "tflite"])
@pytest.mark.parametrize("masking", MASKINGS)
def test_sentinels(masking, target):
    sentinels, mask = MASKINGS[masking]
    seen, unseen = normal(40, 8, 4), normal(10, 8, 4)
    for rows in (seen, unseen):
        rows[:, :, -len(sentinels) :] = np.array(sentinels)[:, None]
    graph = build(lambda b, x: network(b, mask(b, x)), (1, 8, 4))
    shipped = Shipped(graph, seen, ["inputs"], target)
    assert shipped.decibels(unseen) > 28
    assert not shipped.warnings


def test_a_target_without_comparisons_keeps_its_table():
    rows = normal(20, 4)
    rows[::2, :, 0] = -999
    graph = build(lambda b, x: network(b, MASKINGS["threshold"][1](b, x)), (1, 4))
    shipped = Shipped(graph, rows, ["inputs"], "ethos-u55")
    assert shipped.inputs[0].dtype == "int8"


def test_a_sentinel_that_reaches_the_output_does_not_saturate():
    graph = build(lambda b, x: b.select(b.greater(x, -900), x, b.mul(x, 0.001)), (1, 4))
    rows = normal(50, 4)
    rows[::2, :, 0] = -999
    shipped = Shipped(graph, rows, ["inputs"])
    np.testing.assert_allclose(shipped.run(rows[:1])[..., 0], -0.999, atol=0.1)


def test_each_switch_leaves_a_plain_model_alone():
    graph = build(network, (1, 8))
    prepare_lifting(graph)
    before, samples = print_graph(graph), subset(graph, normal(100, 8))
    assert not widen_inputs(graph, samples, TARGETS["tosa"].capabilities)
    assert not widen_outputs(graph, samples)
    assert print_graph(graph) == before
    plain = Shipped(graph, normal(100, 8))
    assert glitch_rows(plain.statistics) == []
    assert not changes_widths(plain.model, Policy(), Policy(wide_states=True))
    assert changes_widths(plain.model, Policy(), Policy(wide_outputs=True))


def test_glitches_are_found_and_left_out():
    graph, rows = build(network, (1, 8)), normal(100, 8)
    rows[17] *= 100
    rows[60] *= 20
    spoilt = Shipped(graph, rows)
    assert glitch_rows(spoilt.statistics) == [17, 60]
    cured = Shipped(graph, rows, without=[17, 60])
    assert cured.decibels(rows[:17]) > 30 > 10 > spoilt.decibels(rows[:17])
