"""What few models hold, and what training leaves behind. Channels come last, in any rank."""

import numpy as np
import tensorflow as tf


def dead_layer(net, x):
    dead = net.rounded(tf.nn.relu(net.linear(x, x.shape[-1]) - 1000))
    return net.rounded(net.pick(tf.add, tf.maximum, lambda *both: tf.concat(both, -1))(x, dead))


def far_from_one(net, x):
    size = net.pick(1e-6, 1e-3, 1e3, 1e6)
    scaled = net.rounded(tf.nn.relu(net.linear(x, x.shape[-1]) * size))
    return net.dense(net.rounded(net.rounded(scaled + net.rounded(x * size)) / size))


def unlike_sizes(net, x):
    small = net.rounded(net.dense(x, x.shape[-1]) * net.pick(1e-3, 1e-6))
    return net.rounded(net.pick(tf.add, tf.subtract, tf.maximum)(small, x))


def with_itself(net, x):
    join = net.pick(
        tf.add, tf.multiply, tf.maximum, lambda a, b: a - 0.5 * b, lambda a, b: a + 0 * b
    )
    return net.rounded(join(x, x))


def one_channel(net, x):
    return net.dense(net.project(x, 1))


def one_place(net, x):
    axes = list(range(1, x.shape.rank - 1))
    return net.rounded(tf.reduce_mean(x, axes, keepdims=True))


def stacked(net, x):
    """One rank more, which for images is more than TFLite's kernels take."""
    axis = int(net.rng.integers(0, x.shape.rank))
    both = net.rounded(tf.stack([x, net.dense(x, x.shape[-1])], axis))
    both = net.activation(net.rounded(both * net.gains(x.shape[-1])))
    if net.chance(0.3):
        return net.rounded(tf.add_n(tf.unstack(both, axis=axis)))
    return net.rounded(net.pick(tf.reduce_max, tf.reduce_mean, tf.reduce_sum)(both, axis))


def volume(net, x):
    net.needs.add("volumes")
    rows = tf.reshape(tf.stack([x, -x], 1), (x.shape[0], 2, -1, 1, x.shape[-1]))
    weights = net.weights(2, 3, 1, x.shape[-1], 4)
    y = net.activation(tf.nn.conv3d(net.rounded(rows), weights, [1] * 5, "SAME"))
    return tf.reshape(y[:, 0], (*x.shape[:-1], 4))


def statistics(net, x):
    kind = net.pick(tf.math.reduce_std, tf.math.reduce_variance, tf.reduce_logsumexp, tf.norm)
    summary = net.rounded(kind(net.project(x, 6), axis=-1, keepdims=True))
    return net.rounded(tf.concat([x, summary], -1))


def correlation(net, x):
    net.needs.add("products")
    rows = tf.reshape(net.dense(x, 4), (x.shape[0], -1, 4))
    gram = net.rounded(net.rounded(tf.matmul(rows, rows, transpose_a=True)) / rows.shape[1])
    return tf.reshape(net.rounded(rows @ gram), (*x.shape[:-1], 4))


def formula(net, x):
    kind = net.pick(
        lambda x: tf.pow(tf.abs(x) + 0.1, 0.3),
        lambda x: tf.math.log1p(tf.abs(x)),
        lambda x: tf.exp(tf.minimum(x, 1.0)),
        lambda x: 1 / (1 + tf.square(x)),
        lambda x: x + tf.square(tf.sin(x)),
        lambda x: tf.where(x > 0, x, tf.math.expm1(tf.minimum(x, 0.0))),
        lambda x: tf.sign(x) * tf.nn.relu(tf.abs(x) - 0.2),
        lambda x: tf.clip_by_value(0.2 * x + 0.5, 0, 1),
        tf.atan,
        tf.math.erf,
        tf.math.log_sigmoid,
        tf.negative,
    )
    return net.rounded(kind(net.project(x)))


def trained_range(net, x):
    net.has_steps = True
    low, high = net.pick((0, 6), (-4, 4), (-1, 3))
    return tf.quantization.fake_quant_with_min_max_args(net.linear(x), low, high)


def largest(net, x):
    net.needs |= {"gather", "truth values"}
    return net.rounded(tf.math.top_k(net.project(x, 6), net.pick(1, 3)).values)


def learned_token(net, x):
    token = tf.constant(net.offsets(1, 1, *x.shape[2:]))
    return net.rounded(tf.concat([tf.repeat(token, x.shape[0], 0), x], 1))


def rotary(net, x):
    x = net.project(x, 8)
    angles = np.float32(net.rng.uniform(0, 6, (*x.shape[1:-1], 8)))
    turned = net.rounded(tf.concat([-x[..., 4:], x[..., :4]], -1))
    return net.rounded(net.rounded(x * np.cos(angles)) + net.rounded(turned * np.sin(angles)))


def odd_outputs(net, x):
    """A scalar, a constant, or one tensor under two names."""
    for each in net.pick([net.rounded(tf.reduce_max(x))], [tf.constant([1.5, -2.0])], [x, x]):
        net.output(each)
    return x


BLOCKS = (
    *(dead_layer, far_from_one, unlike_sizes, with_itself, one_channel, one_place, stacked, volume),
    *(statistics, correlation, formula, formula, trained_range, largest, learned_token, rotary),
    odd_outputs,
)
