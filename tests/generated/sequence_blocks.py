"""Blocks of sequence models, on [batch, steps, channels]."""

import numpy as np
import tensorflow as tf


def conv1d(net, x):
    is_long = x.shape[1] > 6
    stride, padding = net.pick((1, "SAME"), (2, "SAME"), (1, "VALID")) if is_long else (1, "SAME")
    weights = net.weights(net.pick(1, 2, 3, 5), x.shape[-1], net.width())
    return net.activation(net.biased(tf.nn.conv1d(x, weights, stride, padding)))


def causal(net, x):
    taps, rate = net.pick(2, 3), net.pick(1, 2, 3, 4, 8)
    past = tf.pad(x, [(0, 0), ((taps - 1) * rate, 0), (0, 0)])
    weights = net.weights(taps, x.shape[-1], x.shape[-1])
    y = net.activation(net.biased(tf.nn.convolution(past, weights, dilations=rate)))
    return net.rounded(x + y) if net.chance(0.5) else y


def pool1d(net, x):
    pooling = net.pick(tf.nn.max_pool1d, tf.nn.avg_pool1d)
    return net.rounded(pooling(x, net.pick(2, 3), net.pick(1, 2), "SAME"))


def running_sum(net, x):
    return net.rounded(tf.cumsum(x, 1, exclusive=net.chance(0.3), reverse=net.chance(0.3)) / 3)


def differences(net, x):
    return net.rounded(x - tf.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1])


def positions(net, x):
    angles = np.outer(np.arange(x.shape[1]), 0.5 ** np.arange(x.shape[2]))
    return net.rounded(x + np.sin(angles).astype("float32"))


def _simple_cell(fed, read, h, c):
    return tf.tanh(fed + read), c


def _gru_cell(fed, read, h, c):
    (z, r, n), (hz, hr, hn) = tf.split(fed, 3, -1), tf.split(read, 3, -1)
    keep = tf.sigmoid(z + hz)
    return keep * h + (1 - keep) * tf.tanh(n + tf.sigmoid(r + hr) * hn), c


def _lstm_cell(fed, read, h, c):
    i, f, g, o = tf.split(fed + read, 4, -1)
    c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
    return tf.sigmoid(o) * tf.tanh(c), c


def recurrent(net, x):
    """A loop over tensor lists, as Keras writes it, which may skip the steps that a mask hides."""
    cell, gates = net.pick((_simple_cell, 1), (_gru_cell, 3), (_lstm_cell, 4))
    x, units = x[:, :6], net.pick(3, 4, 8)
    batch, length, _ = x.shape
    steps = tf.transpose(net.project(x, gates * units), (1, 0, 2))
    steps = tf.TensorArray("float32", length, element_shape=steps.shape[1:]).unstack(steps)
    weights = net.weights(units, gates * units, taps=8 * units)
    lengths = net.integers(1, length + 1, batch, 1) if net.chance(0.25) else None
    net.needs |= set() if lengths is None else {"truth values"}
    is_backward = net.chance(0.3)

    def step(t, h, c, written):
        place = length - 1 - t if is_backward else t
        after = cell(steps.read(place), h @ weights, h, c)
        if lengths is not None:
            after = [tf.where(place < lengths, *pair) for pair in zip(after, (h, c), strict=True)]
        return t + 1, *after, written.write(place, after[0])

    zeros = tf.zeros((batch, units))
    start = (0, zeros, zeros, tf.TensorArray("float32", length, element_shape=zeros.shape))
    _, last, _, written = tf.while_loop(lambda t, *_: t < length, step, start)
    if net.chance(0.3):
        return net.rounded(last[:, None])
    return net.rounded(
        tf.transpose(tf.ensure_shape(written.stack(), (length, *zeros.shape)), (1, 0, 2))
    )


def attention(net, x):
    net.needs.add("products")
    heads, depth = net.pick(1, 2, 3), net.pick(2, 4)
    batch, length, width = x.shape
    context = net.reals(batch, net.pick(3, 7), 4) if net.chance(0.2) else x

    def by_head(source):
        return tf.reshape(net.project(source, heads * depth), (batch, -1, heads, depth))

    q, k, v = by_head(x), by_head(context), by_head(context)
    if net.chance(0.5):
        scores = tf.einsum("bqhd,bkhd->bhqk", q * depth**-0.5, k)
    else:
        scores = tf.transpose(q, (0, 2, 1, 3)) @ tf.transpose(k, (0, 2, 3, 1)) / depth**0.5
    shares = net.rounded(tf.nn.softmax(_masked(net, net.rounded(scores))))
    mixed = net.rounded(tf.einsum("bhqk,bkhd->bqhd", shares, v))
    return net.rounded(x + net.project(tf.reshape(mixed, (batch, length, -1)), width))


def _masked(net, scores):
    batch, _, queries, keys = scores.shape
    kind = net.pick("none", "causal", "lengths")
    if kind == "none":
        return scores
    keep = np.tri(queries, keys, dtype=bool)
    if kind == "lengths":
        net.needs.add("truth values")
        keep = tf.sequence_mask(net.integers(1, keys + 1, batch), keys)[:, None, None]
    far = net.pick(-1e4, -1e9, float(np.finfo("float32").min))
    if net.chance(0.5):
        return tf.where(keep, scores, far)
    return scores + (1 - tf.cast(keep, "float32")) * far


def token_mixing(net, x):
    mixed = net.dense(tf.transpose(x, (0, 2, 1)), x.shape[1])
    return net.rounded(x + tf.transpose(mixed, (0, 2, 1)))


BLOCKS = (
    *(conv1d, conv1d, causal, causal, pool1d, running_sum, differences, positions),
    *(recurrent, recurrent, attention, attention, attention, token_mixing),
)
