"""Each network is channels first between two layers, so its ports alone should need transposes."""

import numpy as np
import pytest

from ir import ops
from ir.importers.decompositions import indexing
from ir.simplify import canonicalize
from ir.simplify.layout import choose_layouts, movement_cost
from ir.simplify.orders import across_reshape, moves_elements
from ir.types import quantized
from quant.prepare.prepare_lifting import prepare_lifting
from tests.graphs import after, build, conv, dense, noise

IMAGE = (1, 3, 5, 6)


def layer(b, x, filters=4):
    return b.move_axis(conv(b, b.move_axis(x, 1, -1), filters, size=1), -1, 1)


def layer_1d(b, x):
    y = layer(b, b.reshape(x, (*x.shape[:2], 1, -1)))
    return b.reshape(y, (*y.shape[:2], -1))


def in_last_axis(b, op, x):
    return b.move_axis(b.emit(op, b.move_axis(x, 1, -1)), -1, 1)


def squeeze_and_excite(b, x):
    gate = dense(b, b.reduce(ops.ReduceMean, x, [2, 3], keep_axes=False))
    return b.mul(x, b.reshape(b.emit(ops.Sigmoid(), gate), (1, 4, 1, 1)))


def as_sequence(b, x):
    y = layer_1d(b, b.emit(ops.Tanh(), b.reshape(x, (1, 4, 30))))
    return b.reshape(b.pad(b.narrow(y, 2, 3, 25), [(0, 0), (0, 0), (5, 0)]), x.shape)


def even_and_odd_channels(b, x):
    pairs = b.transpose(b.reshape(x, (2, 2, 30)), (1, 0, 2))
    even, odd = indexing.unstack(b, b.reshape(pairs, (2, 1, 2, 5, 6)), 0)
    return b.concat([even, layer(b, odd, 2)], 1)


BETWEEN_LAYERS = {
    "split": lambda b, x: b.mul(*indexing.split(b, x, 1, [2, 2])),
    "concat": lambda b, x: b.concat([b.add(layer(b, x), x), x, b.const(noise(1, 2, 5, 6))], 1),
    "pad": lambda b, x: b.pad(x, [(0, 0), (1, 0), (1, 2), (0, 1)], 0.5),
    "select": lambda b, x: b.select(b.greater(x, noise(4, 1, 1)), x, b.mul(x, noise(6))),
    "cast": lambda b, x: b.cast(b.emit(ops.Not(), b.greater(x, 0)), "float32"),
    "prelu": lambda b, x: b.apply(ops.Prelu(), x, noise(4, 1, 1)),
    "softmax": lambda b, x: b.mul(in_last_axis(b, ops.Softmax(), x), x),
    "reductions": lambda b, x: b.sub(
        b.reduce(ops.ReduceMax, x, [1]), b.reduce(ops.ReduceSum, x, [3])
    ),
    "norm": lambda b, x: b.emit(ops.LayerNorm((2, 3), 1e-5), x),
    "tile": lambda b, x: b.emit(ops.Tile((1, 2, 1, 3)), b.emit(ops.Reverse(2), x)),
    "gather": lambda b, x: b.emit(ops.Gather(1), x, b.const([3, 0, 2])),
    "every_other_row": lambda b, x: indexing.take_range(b, x, 2, range(0, 5, 2)),
    "squeeze_and_excite": squeeze_and_excite,
    "sequence": as_sequence,
    "even_and_odd_channels": even_and_odd_channels,
}


@pytest.mark.parametrize("case", BETWEEN_LAYERS)
def test_only_the_ports_keep_a_transpose(case):
    graph = build(lambda b, x: layer(b, BETWEEN_LAYERS[case](b, layer(b, x))), IMAGE)
    assert after(prepare_lifting, graph).count("transpose") == 2
    assert not choose_layouts(graph)


def test_a_channel_shuffle_is_one_transpose():
    def forward(b, x):
        groups = b.transpose(b.reshape(layer(b, x, 6), (1, 2, 3, 5, 6)), (0, 2, 1, 3, 4))
        return layer(b, b.reshape(groups, (1, 6, 5, 6)))

    assert after(prepare_lifting, build(forward, IMAGE)).count("transpose") == 3


def test_ops_at_the_ports_fuse_with_their_layers():
    def forward(b, x):
        x = b.move_axis(b.pad(b.mul(x, 0.5), [(0, 0), (0, 0), (1, 1), (1, 1)]), 1, -1)
        return b.clamp(b.add(b.move_axis(conv(b, x), -1, 1), noise(4, 1, 1)), 0)

    assert after(prepare_lifting, build(forward, IMAGE)) == ["transpose", "conv", "transpose"]


def test_inputs_are_joined_before_their_one_transpose():
    graph = build(lambda b, x, y, z: layer(b, b.add(b.add(x, y), layer(b, z, 3))), *[IMAGE] * 3)
    assert after(prepare_lifting, graph).count("transpose") == 3


def test_dense_layers_take_the_order_into_their_weights():
    def forward(b, x):
        image = b.reshape(b.clamp(dense(b, x, 90), 0), (2, *IMAGE[1:]))
        return dense(b, b.reshape(b.emit(ops.Tanh(), layer(b, image)), (2, -1)))

    assert "transpose" not in after(prepare_lifting, build(forward, (2, 7)))


def test_a_dense_layer_across_the_transposed_axes_keeps_the_transpose():
    graph = build(lambda b, x: dense(b, b.reshape(b.transpose(x, (1, 0, 2)), (3, 8))), (2, 3, 4))
    assert "transpose" in after(prepare_lifting, graph)


def test_codes_keep_their_types():
    coarse, fine = quantized(IMAGE, "int8", 0.5, 3), quantized(IMAGE, "int8", 0.1, -7)

    def forward(b, x):
        y = b.emit(ops.Tanh(), b.move_axis(x, 1, -1), like=coarse)
        return b.move_axis(b.emit(ops.Exp(), y, like=fine), -1, 1)

    assert after(canonicalize, build(forward, fine)) == ["tanh", "exp"]


def test_a_loops_body_is_laid_out_too():
    def forward(b, x):
        def step(b, carried):
            return [b.add(carried[0], 1), layer(b, b.emit(ops.Tanh(), layer(b, carried[1])), 3)]

        return b.loop([b.const(0), x], lambda b, v: [b.greater(2, v[0])], step)[1]

    assert after(prepare_lifting, build(forward, IMAGE)).count("transpose") == 2


def random_shape(rng, size):
    """Some axes have size 1."""
    shape = [1] * rng.integers(2, 6)
    for prime in (2, 3, 5):
        while size % prime == 0:
            shape[rng.integers(len(shape))] *= prime
            size //= prime
    return tuple(shape)


def test_an_order_across_a_reshape_stores_the_same_sequence():
    rng, carried = np.random.default_rng(0), 0
    for _ in range(1000):
        old, new = (np.arange(24).reshape(random_shape(rng, 24)) for _ in range(2))
        order = tuple(rng.permutation(old.ndim).tolist())
        if moves_elements(old.shape, order) and (
            found := across_reshape(old.shape, order, new.shape)
        ):
            assert (old.transpose(order).ravel() == new.transpose(found).ravel()).all()
            carried += 1
    assert carried > 50


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_numbers_and_move_no_more(seed):
    rng = np.random.default_rng(seed)

    def step(b, x, earlier):
        axis = int(rng.integers(x.rank))
        alike = [y for y in earlier if y.shape == x.shape[x.rank - y.rank :]]
        choices = [
            lambda: b.transpose(x, rng.permutation(x.rank)),
            lambda: b.transpose(x, rng.permutation(x.rank)),
            lambda: b.reshape(x, random_shape(rng, x.type.size)),
            lambda: b.sub(x, alike[rng.integers(len(alike))]),
            lambda: b.mul(x, b.reduce(ops.ReduceMean, x, [axis])),
            lambda: b.add(x, b.reduce(ops.ReduceMax, x, [0], keep_axes=False)),
            lambda: b.add(x, noise(*x.shape[axis:])),
            lambda: b.concat([x, b.emit(ops.Reverse(axis), x)], axis),
            lambda: b.narrow(x, axis, x.shape[axis] - 1, 1),
            lambda: b.emit(ops.Softmax(), x),
            lambda: dense(b, x, 6),
        ]
        return choices[rng.integers(len(choices))]()

    def forward(b, x):
        values = [x]
        for _ in range(24):
            values.append(step(b, values[-rng.integers(1, min(len(values), 3) + 1)], values))
        return [value for value in values if not value.uses]

    graph = build(forward, (2, 3, 4, 5))
    before, _ = movement_cost(graph)
    after(canonicalize, graph)
    assert movement_cost(graph)[0] <= before
