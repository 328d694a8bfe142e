import math

import numpy as np
import pytest

from ir import ops
from ir.types import TensorType
from quant.prepare.lift import lift
from quant.prepare.prepare_lifting import prepare_lifting
from tests.graphs import after, build, dense, noise

ROWS = (2, 5, 8)


def lifted(forward, *shapes):
    def transform(graph):
        prepare_lifting(graph)
        lift(graph, narrow=True)

    return after(transform, build(forward, *shapes or [ROWS]))


def lifted_softmax(masked):
    graph = build(
        lambda b, x, keep: b.emit(ops.Softmax(), masked(b, x, keep)),
        ROWS,
        TensorType((2, 1, 8), "bool"),
    )
    after(lambda graph: (prepare_lifting(graph), lift(graph, narrow=True)), graph)
    return graph


def moments(b, x, axes=(-1,)):
    mean = b.reduce(ops.ReduceMean, x, axes)
    centred = b.sub(x, mean)
    return mean, b.add(b.reduce(ops.ReduceMean, b.mul(centred, centred), axes), 1e-3)


def divided(b, x):
    mean, variance = moments(b, x, (1, 2))
    return b.div(b.sub(x, mean), b.emit(ops.Sqrt(), variance))


def as_keras_spells_it(b, x):
    mean, variance = moments(b, x)
    gain = b.mul(b.emit(ops.Rsqrt(), variance), noise(8))
    return b.add(b.mul(x, gain), b.sub(noise(8, seed=1), b.mul(mean, gain)))


def root_mean_square(b, x):
    power = b.reduce(ops.ReduceMean, b.mul(x, x), [-1])
    return b.mul(x, b.emit(ops.Rsqrt(), b.add(power, 1e-6)))


def unit_length(b, x):
    total = b.apply(ops.Maximum(), b.reduce(ops.ReduceSum, b.mul(x, x), [-1]), 1e-12)
    return b.mul(x, b.emit(ops.Rsqrt(), total))


@pytest.mark.parametrize(
    ("forward", "left"),
    [
        (divided, ["layer_norm"]),
        (as_keras_spells_it, ["layer_norm", "mul", "add"]),
        (root_mean_square, ["l2_norm", "mul"]),
        (unit_length, ["l2_norm"]),
    ],
)
def test_a_norm_is_recognized_however_it_is_spelled(forward, left):
    assert lifted(forward) == left


def test_an_rms_norm_and_its_learned_gain_take_one_product():
    assert lifted(lambda b, x: b.mul(root_mean_square(b, x), noise(8))) == ["l2_norm", "mul"]


def test_a_formula_that_only_looks_like_a_norm_is_left():
    assert "layer_norm" not in lifted(lambda b, x: b.mul(x, b.emit(ops.Rsqrt(), moments(b, x)[1])))


def test_a_magnitude_stores_no_square():
    def forward(b, x):
        return b.emit(ops.Sqrt(), b.reduce(ops.ReduceSum, b.mul(x, x), [-1], keep_axes=False))

    assert lifted(forward) == ["l2_norm", "mul", "reduce_sum", "reshape"]


@pytest.mark.parametrize("axes", [[-1], [0, -1]])
@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_a_deviation_stores_no_square(epsilon, axes):
    def forward(b, x):
        x = b.mul(b.reshape(x, (2, -1)), 0.1)
        variance = b.mul(b.reduce(ops.ReduceMean, b.mul(x, x), axes), 8 / 7)
        return b.emit(ops.Sqrt(), b.add(variance, epsilon))

    assert lifted(forward)[-4:] == ["l2_norm", "mul", "reduce_sum", "mul"]


def test_an_epsilon_that_spreads_a_magnitude_keeps_its_shape():
    def forward(b, x):
        total = b.reduce(ops.ReduceSum, b.mul(x, x), [-1])
        return b.emit(ops.Sqrt(), b.add(total, np.full(x.shape, 1e-3)))

    assert "l2_norm" not in lifted(forward)


@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_a_modulus_stores_no_square(epsilon):
    def forward(b, x, is_square=True):
        real, imag = b.narrow(x, -1, 0, 4), b.narrow(x, -1, 4, 4)
        power = b.add(b.mul(real, real), b.mul(imag, imag if is_square else real))
        return b.emit(ops.Sqrt(), b.add(power, epsilon if is_square else 99))

    assert lifted(forward)[-4:] == ["l2_norm", "mul", "reduce_sum", "reshape"]
    assert "l2_norm" not in lifted(lambda b, x: forward(b, x, False))


def test_a_formula_of_one_tensor_is_one_chain_unless_its_insides_are_read():
    def gelu(b, x):
        return b.mul(b.mul(x, 0.5), b.add(b.emit(ops.Erf(), b.div(x, math.sqrt(2))), 1))

    def swish_and_its_gate(b, x):
        gate = b.emit(ops.Sigmoid(), x)
        return [b.mul(x, gate), gate]

    assert lifted(gelu) == ["chain"]
    assert lifted(swish_and_its_gate) == ["sigmoid", "mul"]


def test_prelu_is_recognized_but_not_with_an_offset():
    def spelled(b, x, low=0):
        return b.add(b.clamp(x, low), b.mul(b.mul(noise(8), b.sub(x, b.emit(ops.Abs(), x))), 0.5))

    assert lifted(spelled) == ["prelu"]
    assert "prelu" not in lifted(lambda b, x: spelled(b, x, low=0.5))


@pytest.mark.parametrize(
    "masked",
    [
        lambda b, x, keep: b.add(x, b.mul(b.sub(1, b.cast(keep, "float32")), -1e9)),
        lambda b, x, keep: b.add(b.sub(x, b.mul(b.sub(1, b.cast(keep, "float32")), 1e4)), 1e-9),
        lambda b, x, keep: b.select(keep, x, -np.inf),
        lambda b, x, keep: b.add(b.select(keep, 0.0, -1e9), x),
        lambda b, x, keep: b.add(x, np.triu(np.full((5, 8), -1e9), 1)),
        lambda b, x, keep: b.add(x, b.add(b.select(keep, 0.0, -1e9), -1e9 * np.eye(5, 8))),
        lambda b, x, keep: b.add(x, b.select(keep, -1e9 * np.eye(5, 8), -1e9)),
    ],
)
def test_a_mask_becomes_the_softmaxs_own_operand(masked):
    graph = lifted_softmax(masked)
    logits, keep = graph.body.outputs[0].op.operands
    assert (logits, keep.type.dtype) == (graph.body.args[0], "bool")


BIAS = noise(5, 8)
CAUSAL = np.where(np.tri(5, 8), BIAS, np.finfo("float32").min)


@pytest.mark.parametrize(
    "masked",
    [
        lambda b, x, keep: b.add(x, b.select(keep, BIAS, -3e38)),
        lambda b, x, keep: b.add(b.add(BIAS, b.select(keep, 0.0, -1e9)), x),
        lambda b, x, keep: b.add(
            x, b.reshape(b.select(b.reshape(keep, (2, 8)), BIAS[0], -1e9), (2, 1, 8))
        ),
        lambda b, x, keep: b.add(b.select(keep, x, -1e9), BIAS),
        lambda b, x, keep: b.mul(b.select(keep, x, -1e9), 0.25),
        lambda b, x, keep: b.add(x, CAUSAL),
        lambda b, x, keep: b.add(x, b.mul(b.sub(b.cast(keep, "float32"), 1), 1e9)),
    ],
)
def test_a_mask_is_found_beside_a_bias_of_positions(masked):
    graph = lifted_softmax(masked)
    assert graph.body.outputs[0].op.operands[1].type.dtype == "bool"
    assert all(op.data.min() > -10 for op in graph.walk() if isinstance(op, ops.Const))


def test_a_large_bias_that_offsets_large_logits_is_no_mask():
    def forward(b, x):
        return b.emit(ops.Softmax(), b.add(b.add(x, 4000 * np.eye(5, 8)), -4000 * np.eye(5, 8) + 1))

    assert len(lifted(forward)) == 3


def test_a_small_bias_before_a_softmax_is_no_mask():
    assert lifted(lambda b, x: b.emit(ops.Softmax(), b.add(x, -np.arange(8)))) == ["add", "softmax"]


def test_a_lone_batch_norm_is_a_depthwise_convolution():
    def forward(b, x):
        return b.clamp(b.add(b.mul(x, noise(3)), noise(3, seed=1)), 0)

    assert lifted(forward, (1, 4, 4, 3)) == ["depthwise_conv"]


def test_a_layer_reads_a_narrow_copy_of_a_norm_that_a_residual_also_reads():
    def forward(b, x):
        normal = b.emit(ops.LayerNorm((2,), 1e-3), x)
        return b.add(dense(b, normal, 8), normal)

    assert lifted(forward) == ["layer_norm", "requantize", "dense", "add"]
