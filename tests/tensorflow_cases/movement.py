"""Shapes, slices, joins, pads, gathers and scatters."""

import tensorflow as tf

from tests.tensorflow_cases.case import case
from tests.tensorflow_models import among, flags, integers, reals, v1, weights

raw = tf.raw_ops


@case(x=reals(None, 3, 1, 4))
def shapes(rng, x):
    shape, twice = raw.ShapeN(input=[x, tf.concat([x, x], -1)])
    others, _ = raw.ListDiff(x=tf.range(raw.Rank(input=x)), y=[1])
    order = tf.math.invert_permutation(rng.permutation(4))
    return [
        tf.reshape(x, [shape[0], -1, twice[3] // 4]),
        tf.reshape(x, [raw.Size(input=x)]) * tf.range(1.0, 4.0, 0.25),
        tf.reduce_sum(x, others),
        tf.transpose(x, order),
        tf.squeeze(x),
        tf.squeeze(x, [-2]),
        tf.expand_dims(x, -2),
        tf.broadcast_to(x, raw.BroadcastArgs(s0=tf.shape(x), s1=[2, 1, 1, 5, 1])),
        tf.fill(tf.shape(x, tf.int64), x[0, 0, 0, 0]),
        x + raw.OnesLike(x=x) + raw.ZerosLike(x=x),
        tf.tile(x, [2, 1, 3, 2]),
        x * tf.linspace(0.5, 2.0, 4),
        x + raw.LinSpace(start=-1.0, stop=x[0, 0, 0, 0], num=4),
        tf.shape(x),
    ]


def _any_index(rng, size):
    start, stop = (rng.choice([None, *range(-size - 1, size + 2)]) for _ in range(2))
    span = slice(start, stop, int(rng.choice([1, 1, 2, 3, -1, -2])))
    return span if len(range(size)[span]) else int(rng.integers(-size, size))


@case(x=reals(4, 7, 5, 6))
def slices(rng, x):
    outputs = [x[..., 1], x[None, 1, ..., None, ::2], x[:, tf.constant(1, tf.int64) :]]
    outputs += [x[tuple(_any_index(rng, n) for n in x.shape[: 1 + i % 4])] for i in range(16)]
    return [*outputs, tf.slice(x, [1, 2, 0, 3], [2, -1, 5, 1])]


@case(x=reals(6, 5), y=reals(6, 5, low=-3, high=0))
def joins(rng, x, y):
    return [
        tf.concat([x, y[:2], x[:0]], 0),
        raw.Concat(concat_dim=1, values=[x, y]),
        tf.stack([x, y], -1),
        tf.unstack(x, axis=1)[1:3],
        tf.split(x, 3),
        tf.split(y, [1, -1, 2], -1),
        tf.reverse(x, [0, -1]),
        tf.roll(x, [2, -6], [0, 1]),
    ]


@case(x=reals(2, 4, 5), fill=reals(low=-1, high=1))
def pads(rng, x, fill):
    def edges(most):
        return [rng.integers(0, min(most, n) + 1, 2).tolist() for n in x.shape]

    return [
        tf.pad(x, edges(2)),
        tf.pad(x, edges(2), constant_values=0.7),
        tf.pad(x, edges(2), constant_values=fill),
        tf.pad(x, [[1, 0], [3, 2], [0, 4]], "REFLECT"),
        tf.pad(x, edges(9), "SYMMETRIC"),
    ]


@case(x=reals(4, 4, 6, 8))
def blocks(rng, x):
    margins = [[1, 1], [0, 2]]
    return [
        tf.nn.space_to_depth(x, 2),
        tf.nn.depth_to_space(x, 2),
        tf.space_to_batch(x, [3, 2], margins),
        tf.space_to_batch(x, [2], [[0, 0]]),
        tf.batch_to_space(x, [2, 2], margins),
        raw.SpaceToBatch(input=x, paddings=margins, block_size=2),
        raw.BatchToSpace(input=x, crops=margins, block_size=2),
        tf.linalg.band_part(x, 1, 2),
        tf.linalg.band_part(x, -1, 0),
        tf.linalg.diag(x[0, 0], k=-1, padding_value=0.5),
        raw.MatrixDiag(diagonal=x[0, 0]),
        tf.linalg.set_diag(x, x[..., 0, :5], k=3),
        x[0, 0] + tf.eye(6, tf.shape(x)[3]),
    ]


@case(x=reals(3, 4, 5), i=integers(3, 2, high=3), long=integers(2, high=3, dtype="int64"))
def gathers(rng, x, i, long):
    table = v1.get_variable("table", initializer=weights(rng, 3, 6), use_resource=True)
    return [
        raw.Gather(params=x, indices=long),
        *(tf.gather(x, i, axis=axis) for axis in (0, 1, -1)),
        *(tf.gather(x, i, axis=axis, batch_dims=1) for axis in (1, 2)),
        tf.gather(x, [4, 0], axis=2),
        tf.gather(i, long),
        tf.gather_nd(x, i),
        tf.gather_nd(x, i[:, :1], batch_dims=1),
        tf.nn.embedding_lookup(table, i),
        table.gather_nd(i),
        tf.reshape(x[0, 0, :3], raw.VariableShape(input=table.handle)[:1]),
        tf.where(table.is_initialized(), x, 0.0),
        x[i[0, 0] - 1, :, i[1, 1]],
        tf.slice(x, [0, i[0, 0], i[0, 1]], [-1, 2, 3]),
        tf.one_hot(i - 1, 3, 0.9, 0.05, axis=1),
        tf.one_hot(long, 4, dtype=tf.int32),
        tf.reverse_sequence(x, i[:, 0] + 2, seq_axis=2, batch_axis=0),
    ]


@case(x=reals(5, 3), rows=reals(2, 3), i=integers(2, 1, high=5), row=integers(high=4))
def scatters(rng, x, rows, i, row):
    distinct = tf.stack([row + 1, row])[:, None]
    bounds = {"begin": [1, 0], "end": [5, 3], "strides": [2, 1]}
    return [
        tf.scatter_nd(i, rows, [5, 3]),
        tf.scatter_nd([[3], [1]], rows, [4, 3]),
        tf.tensor_scatter_nd_add(x, i, rows),
        tf.tensor_scatter_nd_add(x, [[2], [2]], rows),
        tf.tensor_scatter_nd_sub(x, i, rows),
        tf.tensor_scatter_nd_update(x, distinct, rows),
        tf.tensor_scatter_nd_update(x, tf.concat([distinct, i % 3], 1), rows[:, 0]),
        raw.TensorStridedSliceUpdate(input=x, value=rows, **bounds),
    ]


@case(i=integers(1, 2, 3, 4, high=1000), p=flags(2, 3), j=among([0, 1], 2, dtype="int32"))
def moving_integers_and_flags(rng, i, p, j):
    return [
        [
            tf.pad(x, [[1, 0], [0, 2]]),
            tf.concat([x, x[::-1]], 1),
            tf.tile(tf.transpose(x), [1, 2]),
            tf.gather(x, j),
        ]
        for x in (i[0, ..., 0], p)
    ]
