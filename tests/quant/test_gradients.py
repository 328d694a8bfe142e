"""Gradients against finite differences of the evaluator, which shares no code with them."""

import pytest

from ir import ops
from ir.evaluator import Evaluator
from quant.measure.gradients import Differentiator
from tests.graphs import build, conv, dense, noise

IMAGE = (1, 7, 6, 4)
UNEVEN = ((1, 0), (1, 2))


def looped(b, x):
    def body(b, carried):
        count, state = carried
        return [b.add(count, 1), b.emit(ops.Tanh(), b.add(dense(b, state), x))]

    return b.loop([b.const(0), x], lambda b, carried: [b.greater(3, carried[0])], body)[1]


def branched(b, x):
    holds = b.greater(b.reduce(ops.ReduceMax, x, range(4)), 0)
    return b.branch(holds, lambda b, _: [b.mul(x, x)], lambda b, _: [b.mul(x, 3)])[0]


CASES = {
    "conv": lambda b, x: conv(b, x, 6, stride=(2, 1), dilation=(1, 2), padding=UNEVEN),
    "grouped": lambda b, x: conv(b, x, 6, groups=2, stride=(3, 2), clamp=(0.0, 6.0)),
    "depthwise": lambda b, x: conv(b, x, 8, groups=4, padding=UNEVEN),
    "pointwise": lambda b, x: conv(b, x, size=1),
    "transposed": lambda b, x: b.apply(
        ops.TransposeConv((2, 2), ((1, -1), (0, 1))), x, noise(3, 3, 3, 4), noise(3)
    ),
    "matmul": lambda b, x: b.emit(ops.Matmul(), b.reshape(x, (7, 6, 4)), b.reshape(x, (7, 4, 6))),
    "pools": lambda b, x: b.emit(
        ops.AvgPool((3, 3), (1, 2), UNEVEN), b.emit(ops.MaxPool((2, 3), (2, 1), UNEVEN), x)
    ),
    "resize": lambda b, x: b.emit(ops.Resize((11, 4), "bilinear", half_pixel=True), x),
    "softmax": lambda b, x: b.emit(ops.Softmax(0.5), x),
    "norms": lambda b, x: b.emit(ops.L2Norm((1,)), b.emit(ops.LayerNorm((2, 3), 0.1), x)),
    "reductions": lambda b, x: b.sub(
        b.reduce(ops.ReduceMax, x, [1]), b.reduce(ops.ReduceMean, x, [2])
    ),
    "elementwise": lambda b, x: b.div(b.emit(ops.Gelu(), x), b.add(b.emit(ops.Exp(), x), 1)),
    "clamp": lambda b, x: b.clamp(b.mul(x, noise(4)), -0.5, 1),
    "select": lambda b, x: b.select(b.const(noise(6, 4) > 0), b.mul(x, x), x),
    "moves": lambda b, x: b.concat(
        [
            b.narrow(b.pad(x, [(0, 0), (2, 1), (0, 0), (0, 0)], 5), 1, 1, 7),
            b.transpose(b.transpose(x, (1, 2, 3, 0)), (3, 0, 1, 2)),
        ],
        -1,
    ),
    "gather": lambda b, x: b.emit(ops.Gather(2), x, b.const([1, 1, 5])),
    "scatter": lambda b, x: b.emit(
        ops.Scatter(),
        b.reshape(x, (42, 4)),
        b.const([3, 0]),
        b.narrow(b.reshape(x, (42, 4)), 0, 8, 2),
    ),
    "loop": looped,
    "branch": branched,
}


@pytest.mark.parametrize("is_large", [False, True], ids=["held", "recomputed"])
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_foretells_a_small_change(name, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("quant.measure.memory._LARGE_BYTES", 0)
    graph = build(CASES[name], IMAGE)
    (argument,), (output,) = graph.body.args, graph.body.outputs
    x, seed, found = noise(*IMAGE), noise(*output.shape, seed=1), {}
    differentiator, evaluator = Differentiator(graph), Evaluator(graph)
    tape = differentiator.record([x])
    differentiator.run_backward(tape, {output: seed}, lambda step, g: found.update({step.value: g}))
    for index in range(3):
        change = noise(*IMAGE, seed=2 + index).astype(float) * 1e-6
        above, below = (evaluator.run([x + sign * change])[0] for sign in (1, -1))
        expected = ((above - below) / 2 * seed).sum()
        assert (found[argument] * change).sum() == pytest.approx(expected, rel=0.01, abs=2e-8)
