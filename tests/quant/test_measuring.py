import numpy as np
import pytest

from ir import ops
from ir.evaluator import Evaluator
from quant.measure.gradients import Differentiator
from quant.measure.mean_inputs import MeanInput, mean_results
from quant.measure.memory import for_recording, for_watching
from quant.measure.workers import Workers
from tests.graphs import build, conv, dense, noise

UNEVEN = ((1, 0), (2, 3))
LAYERS = {
    "dense": dense,
    "pointwise": lambda b, x: conv(b, x, size=1),
    "strided": lambda b, x: conv(b, x, stride=(2, 3), dilation=(1, 2), padding=UNEVEN),
    "depthwise": lambda b, x: conv(b, x, 8, groups=4, padding=UNEVEN),
    "transposed": lambda b, x: b.apply(
        ops.TransposeConv((2, 2), ((1, -1), (0, 1))), x, noise(3, 3, 3, 4), noise(3)
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_mean_input_gives_the_mean_of_the_results(name):
    graph, samples = build(LAYERS[name], (2, 7, 6, 4)), noise(5, 2, 7, 6, 4) + 1
    layer = graph.body.outputs[0].op
    mean = MeanInput([layer])
    for x in samples:
        mean.add(mean.summarize(x))
    results = np.array([Evaluator(graph).run([x])[0] for x in samples])
    expected = [results[half::2].mean((0, 1, 2, 3)) for half in (0, 1)]
    np.testing.assert_allclose(mean_results(layer, mean.halves()), expected, atol=1e-5)


def attention(tokens, heads):
    def forward(b, x):
        shares = b.emit(ops.Softmax(), b.emit(ops.Matmul(), x, b.move_axis(x, 1, 2)))
        return b.emit(ops.Matmul(), shares, x)

    return build(forward, (heads, tokens, 4))


def test_long_attention_gets_fewer_threads_than_there_are_cores():
    workers = Workers(lambda: 64)
    for limit in (for_watching, for_recording):
        found = [limit(workers, attention(n, 6)).threads() for n in (100, 700, 3000)]
        assert found[0] == 64 > found[1] > found[2] == 1


def test_the_tape_holds_none_of_its_scores():
    tape = Differentiator(attention(2100, 1)).record([noise(1, 2100, 4)])
    assert sum(step.held.size for step in tape if step.held is not None) == 3 * 2100 * 4
