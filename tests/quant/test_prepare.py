import numpy as np
import pytest

from ir import ops
from quant.prepare.prepare_lifting import prepare_lifting
from tests.graphs import after, build, conv, dense, noise

IMAGE = (1, 9, 9, 4)


def prepared(forward, *shapes):
    return after(prepare_lifting, build(forward, *shapes or [IMAGE]))


def statistics(b):
    return [b.const(np.abs(noise(4, seed=seed)) + 0.1) for seed in range(4)]


def fused_batch_norm(b, x):
    return b.emit(ops.BatchNorm(1e-3), x, *statistics(b))


def spelled_batch_norm(b, x):
    gamma, beta, mean, variance = statistics(b)
    gain = b.mul(b.emit(ops.Rsqrt(), b.add(variance, 1e-3)), gamma)
    return b.add(b.mul(b.sub(x, mean), gain), beta)


@pytest.mark.parametrize("norm", [fused_batch_norm, spelled_batch_norm])
@pytest.mark.parametrize(
    ("layer", "name"),
    [(conv, "conv"), (lambda b, x: conv(b, x, groups=4), "depthwise_conv"), (dense, "dense")],
)
def test_batch_norm_and_relu_fuse_into_their_layer(norm, layer, name):
    assert prepared(lambda b, x: b.clamp(norm(b, layer(b, x)), 0, 6)) == [name]


def test_nothing_fuses_past_an_activation_a_second_reader_or_across_positions():
    def shared(b, x):
        y = conv(b, x)
        return [y, b.mul(y, noise(4))]

    assert prepared(lambda b, x: b.mul(conv(b, x, clamp=(0, 6)), noise(4))) == ["conv", "mul"]
    assert prepared(shared) == ["conv", "mul"]
    assert prepared(lambda b, x: b.mul(dense(b, x), noise(4, 1)), (4, 4)) == ["dense", "mul"]


def test_a_product_with_a_constant_on_either_side_is_dense():
    def product(b, x, flip):
        operands = [x, b.const(noise(1, 5, 5))]
        return b.add(b.emit(ops.Matmul(), *operands[:: -1 if flip else 1]), 2)

    assert prepared(lambda b, x: product(b, x, False), (1, 5, 5)) == ["dense"]
    assert "matmul" not in prepared(lambda b, x: product(b, x, True), (1, 5, 5))


def test_a_bias_fuses_through_the_reshape_of_a_1d_convolution():
    def forward(b, x):
        return b.clamp(b.add(b.reshape(conv(b, x, size=1), (1, 9, 4)), noise(4)), 0)

    assert prepared(forward, (1, 1, 9, 4)) == ["conv", "reshape"]


@pytest.mark.parametrize(("fill", "left"), [(0, ["conv"]), (1, ["pad", "conv"])])
def test_only_zero_padding_fuses(fill, left):
    padding = [(0, 0), (0, 1), (1, 2), (0, 0)]
    assert prepared(lambda b, x: conv(b, b.pad(x, padding, fill))) == left


def test_batch_blocks_around_a_convolution_become_its_dilation():
    def wrapped(b, x, **attributes):
        split = b.emit(ops.SpaceToBatch((2, 2), ((2, 3), (2, 3))), x)
        return b.emit(ops.BatchToSpace((2, 2), ((0, 1), (0, 1))), conv(b, split, **attributes))

    assert prepared(wrapped) == ["conv"]
    assert "transpose" in prepared(lambda b, x: wrapped(b, x, stride=(2, 2)))


def test_constants_fold_unless_they_would_grow():
    def plus_tiled(b, x):
        return b.add(x, b.broadcast_to(b.mul(b.const(noise(4)), 2), x.shape))

    assert prepared(plus_tiled, (8, 4)) == ["add"]
    assert prepared(plus_tiled, (50_000, 4)) == ["tile", "add"]


def test_a_cell_multiplies_its_input_and_its_state_apart():
    def forward(b, x, state):
        def step(b, carried):
            return [b.add(carried[0], 1), dense(b, b.concat([x, carried[1]], 1), clamp=(-1, 1))]

        return b.loop([b.const(0), state], lambda b, v: [b.greater(3, v[0])], step)[1]

    left = prepared(forward, (1, 3), (1, 4))
    assert (left.count("dense"), left.count("concat")) == (2, 0)
