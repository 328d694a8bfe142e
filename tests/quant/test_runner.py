import numpy as np
import pytest

from ir import ops
from ir.evaluator import Evaluator
from ir.types import quantized
from quant.measure.runner import Kernel, Runner
from quant.prepare.lift import lift_chains
from tests.graphs import build, conv, dense, inputs_for, noise

SAME = ((1, 1), (1, 1))
STEPS = {
    "strided": lambda b, x: conv(b, x, stride=(2, 1), padding=((0, 1), (2, 0)), clamp=(-0.5, 2)),
    "dilated": lambda b, x: conv(b, x, dilation=(1, 2), padding=((1, 1), (2, 2)), clamp=(0, 6)),
    "depthwise": lambda b, x: conv(b, x, 16, groups=8, padding=SAME),
    "dense": lambda b, x: dense(b, x, clamp=(0, np.inf)),
    "floor": lambda b, x: dense(b, x, clamp=(1e-3, np.inf)),
    "arithmetic": lambda b, x: b.sub(noise(8), b.mul(b.add(x, x), noise(1, 24, 1, 1))),
    "max_pool": lambda b, x: b.emit(ops.MaxPool((2, 3), (2, 1), ((0, 0), (1, 1))), x),
    "avg_pool": lambda b, x: b.emit(ops.AvgPool((3, 3), (1, 1), SAME), x),
    "resize": lambda b, x: b.emit(ops.Resize((31, 9), "bilinear", half_pixel=True), x),
    "corners": lambda b, x: b.emit(ops.Resize((31, 9), "bilinear", align_corners=True), x),
    "mean": lambda b, x: b.reduce(ops.ReduceMean, x, (1, 2), keep_axes=False),
    "join": lambda b, x: b.pad(b.concat([x, b.clamp(x, 0, 1)], -1), [(0, 0), *SAME, (0, 3)]),
    "prelu": lambda b, x: b.apply(ops.Prelu(), x, noise(8)),
    "swish": lambda b, x: b.emit(ops.HardSwish(), b.mul(x, b.emit(ops.Sigmoid(), x))),
}


@pytest.mark.parametrize("name", STEPS)
def test_xnnpack_and_the_evaluator_agree(name):
    graph = build(lambda b, x: STEPS[name](b, conv(b, x, 8, padding=SAME)), (1, 24, 20, 3))
    lift_chains(graph)
    runner = Runner(graph)
    assert [type(stage.step) for stage in runner.stages] == [Kernel]
    first, second = (runner.run(inputs_for(graph, seed)) for seed in (0, 1))
    for seed, found in enumerate((first, second)):
        expected = Evaluator(graph).run(inputs_for(graph, seed))
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-4, atol=1e-4)


def test_a_kernel_rounds_as_the_evaluator_does():
    graph = build(lambda b, x: conv(b, x, 8), (1, 24, 20, 3))
    type = graph.body.outputs[0].type = quantized((1, 22, 18, 8), "int8", 0.02, -30)
    found, expected = (kind(graph).run(inputs_for(graph))[0] for kind in (Runner, Evaluator))
    assert (found.min(), found.max()) == pytest.approx(type.real_range)
    assert np.mean(found != expected) < 0.002


def test_a_hook_sees_a_watched_value_inside_a_kernel():
    graph = build(lambda b, x: conv(b, conv(b, x, 8)), (1, 24, 20, 3))
    inner, seen, expected = graph.body.outputs[0].op.x, {}, {}
    sample = inputs_for(graph)
    Runner(graph, {inner}).run(sample, lambda value, x: seen.setdefault(value, x.copy()))
    Evaluator(graph).run(sample, expected.setdefault)
    np.testing.assert_allclose(seen[inner], expected[inner], atol=1e-4)
