"""Blocks for a tensor of any rank whose channels come last."""

import numpy as np
import tensorflow as tf


def dense(net, x):
    return net.dense(x)


def residual(net, x):
    join = net.pick(tf.add, tf.add, tf.subtract, tf.maximum, tf.minimum, lambda a, b: a + 0.1 * b)
    return net.activation(join(x, net.project(net.dense(x), x.shape[-1])))


def gated_unit(net, x):
    value, gate = tf.split(net.project(x, 2 * net.width()), 2, -1)
    return net.rounded(net.activation(value) * net.rounded(tf.sigmoid(gate)))


def highway(net, x):
    gate = net.rounded(tf.sigmoid(net.project(x, net.pick(1, x.shape[-1]))))
    return net.rounded(net.rounded(gate * net.dense(x, x.shape[-1])) + net.rounded((1 - gate) * x))


def concatenation(net, x):
    parts = [net.dense(x) for _ in range(net.pick(1, 2, 3))] + [x] * net.pick(0, 1, 1, 2)
    return net.rounded(tf.concat(parts, -1))


def shared_weights(net, x):
    weights = net.weights(x.shape[-1], x.shape[-1])
    x = net.activation(net.biased(tf.matmul(x, weights)))
    return net.activation(tf.matmul(x, weights, transpose_b=net.chance(0.5)))


def prelu(net, x):
    x, slopes = net.project(x), net.offsets
    return net.rounded(tf.nn.relu(x) - slopes(x.shape[-1]) * tf.nn.relu(-x))


def scale_and_shift(net, x):
    shape = [size if net.chance(0.5) else 1 for size in x.shape[1:]]
    return net.activation(net.rounded(x * net.gains(x.shape[-1])) + net.offsets(*shape))


def layer_norm(net, x):
    x = net.project(x, net.pick(6, 8, 16))
    axes = net.pick([-1], [-1], list(range(1, x.shape.rank)))
    return net.rounded(_standardized(net, x, axes) * net.gains(x.shape[-1]) + net.offsets(1))


def group_norm(net, x):
    x = net.project(x, 12)
    groups = tf.reshape(x, [x.shape[0], -1, 2, 6])
    return net.activation(tf.reshape(net.rounded(_standardized(net, groups, [1, 3])), x.shape))


def _standardized(net, x, axes):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    epsilon = net.pick(1e-3, 1e-5)
    if net.chance(0.5):
        return tf.nn.batch_normalization(x, mean, variance, None, None, epsilon)
    return (x - mean) / tf.sqrt(variance + epsilon)


def rms_norm(net, x):
    x = net.project(x, net.pick(6, 8, 16))
    if net.chance(0.3):
        return net.rounded(tf.math.l2_normalize(x, -1))
    power = tf.reduce_mean(tf.square(x), -1, keepdims=True)
    return net.rounded(x * tf.math.rsqrt(power + 1e-6) * net.gains(x.shape[-1]))


def softmax_gate(net, x):
    scores = net.project(x, x.shape[-1])
    return net.rounded(x * net.rounded(tf.nn.softmax(scores, net.pick(-1, 1))))


def against_a_summary(net, x):
    reduce = net.pick(tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_sum)
    summary = net.rounded(reduce(x, net.pick(1, -1), keepdims=True))
    return net.rounded(tf.concat([x, net.rounded(net.dense(x, x.shape[-1]) - summary)], -1))


def ratio(net, x):
    divisor = net.rounded(1 + tf.abs(net.project(x, net.pick(1, x.shape[-1]))))
    return net.rounded(x / divisor)


def distance(net, x):
    return net.rounded(tf.math.squared_difference(tf.tanh(x), net.dense(x, x.shape[-1])))


def rearranged(net, x):
    axis = int(net.rng.integers(1, x.shape.rank))
    size = x.shape[axis]
    padding = [(1, net.pick(0, 1)) if each == axis else (0, 0) for each in range(x.shape.rank)]
    move = net.pick(
        lambda: tf.reverse(x, [axis]),
        lambda: tf.roll(x, 1, axis),
        lambda: tf.gather(x, net.rng.integers(0, size, size + 1), axis=axis),
        lambda: x[(slice(None),) * axis + (slice(None, None, net.pick(2, -1, -2)),)],
        lambda: tf.pad(x, padding, constant_values=net.pick(0.0, 0.0, -1.0, 4.0)),
        lambda: tf.pad(x, padding, "REFLECT" if size > 1 else "SYMMETRIC"),
        lambda: tf.repeat(x, 2, axis),
        lambda: tf.experimental.numpy.swapaxes(x, axis, -1),
    )
    return net.rounded(move())


def second_input(net, x):
    shape = [size if net.chance(0.6) else 1 for size in x.shape[1:]]
    join = net.pick(tf.add, tf.multiply, tf.subtract, tf.maximum)
    return net.activation(join(x, net.reals(x.shape[0], *shape)))


def constant_mask(net, x):
    keep = np.arange(x.shape[-1]) % 3 != 1
    return net.rounded(tf.where(keep, x, net.pick(0.0, -2.0, net.dense(x, x.shape[-1]))))


BLOCKS = (
    *(dense, residual, gated_unit, highway, concatenation, shared_weights, prelu, scale_and_shift),
    *(layer_norm, group_norm, rms_norm, softmax_gate, against_a_summary, ratio, distance),
    *(rearranged, rearranged, second_input, constant_mask),
)
