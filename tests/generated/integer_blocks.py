"""Ids, masks, comparisons and indices, beside a real tensor whose channels come last."""

import tensorflow as tf

_VOCABULARY = 23


def ids(net, *shape):
    """As int32, int64 or the floats that Keras takes by default, and perhaps hashed."""
    x = net.integers(0, _VOCABULARY, *shape, dtype=net.pick("int32", "int32", "int64", "float32"))
    x = tf.cast(x, "int32") if x.dtype.is_floating else x
    change = net.pick(
        *[tf.identity] * 3,
        lambda x: (x * 7 + 3) % _VOCABULARY,
        lambda x: (x - 9) // 2 + 5,
        lambda x: tf.clip_by_value(x - 2, 0, 15),
        lambda x: tf.where(x > 17, tf.ones_like(x), x),
        lambda x: tf.abs(x - 11),
    )
    return change(x)


def embedded(net, tokens, width):
    net.needs |= {"gather", "truth values"}
    if net.chance(0.2):
        return net.project(tf.one_hot(tokens, _VOCABULARY), width)
    return net.rounded(tf.gather(net.weights(_VOCABULARY, width, taps=2), tokens))


def embedding(net, x):
    tokens = ids(net, *x.shape[:-1])
    if net.chance(0.4):
        counts = tf.reduce_sum(tf.cast(tokens > 4, "int32"), -1)
        net.output(net.pick(counts, tokens * 1000 - 7, tf.equal(tokens, 3)), exact=True)
    y = net.rounded(x + embedded(net, tokens, x.shape[-1]))
    if net.chance(0.5):
        return net.rounded(y * tf.cast(tf.not_equal(tokens, 0), "float32")[..., None])
    return y


def given_mask(net, x):
    net.needs.add("truth values")
    keep = net.integers(0, 2, *x.shape[:-1], 1, dtype=net.pick("bool", "int32", "float32"))
    if net.chance(0.5):
        return net.rounded(x * tf.cast(keep, "float32"))
    return net.rounded(tf.where(tf.cast(keep, "bool"), x, net.dense(x, x.shape[-1])))


def counts_as_features(net, x):
    counts = net.integers(*net.pick((0, 5), (-100, 100), (0, 5000)), *x.shape[:-1], 2)
    features = net.rounded(tf.cast(counts, "float32"))
    return net.rounded(tf.concat([x, net.rounded(tf.tanh(features / 50))], -1))


def buckets(net, x):
    """Readings that lie between whole numbers, so that their floor is not in doubt."""
    shape, step = x.shape[:-1], net.pick(tf.floor, tf.math.ceil, tf.round)
    readings = net.input(shape, "float32", lambda rng, size: rng.integers(0, 22, size) + 0.25)
    index = tf.cast(step(net.rounded(readings)), "int32")
    if net.chance(0.5):
        net.output(index, exact=True)
    return net.rounded(x + embedded(net, index, x.shape[-1]))


def padded_with_a_sentinel(net, x):
    net.needs.add("truth values")
    sentinel = net.pick(0.0, -1.0, -999.0)

    def draw(rng, size):
        values = rng.uniform(0.1, 1, size)
        values[rng.random(size[:-1]) < 0.3] = sentinel
        return values

    given = net.input([*x.shape[:-1], 3], "float32", draw)
    keep = tf.reduce_any(tf.not_equal(given, sentinel), -1, keepdims=True)
    kept = net.rounded(given * tf.cast(keep, "float32"))
    return net.rounded(x + net.dense(kept, x.shape[-1]))


def threshold(net, x):
    net.needs.add("truth values")
    net.has_steps = True
    x = net.project(x)
    other = net.pick(lambda: 0.2, lambda: net.project(x, x.shape[-1]))()
    is_over = net.pick(tf.greater, tf.greater_equal, tf.less, tf.less_equal)(x, other)
    if net.chance(0.3):
        net.output(net.pick(is_over, tf.reduce_sum(tf.cast(is_over, "int32"), -1)))
    return net.rounded(tf.where(is_over, x, 0.25 * x))


def nearest_code(net, x):
    net.has_steps = True
    net.needs |= {"gather", "argmax"}
    index = net.pick(tf.argmax, tf.argmin)(net.project(x, 5), -1)
    return net.rounded(x + 0.25 * net.rounded(tf.gather(net.weights(5, x.shape[-1]), index)))


def branch(net, x):
    net.needs.add("branches")
    first, second = (net.weights(x.shape[-1], 4) for _ in range(2))
    is_first = net.integers(0, 2, 1)[0] > 0
    return net.rounded(tf.cond(is_first, lambda: tf.nn.relu(x @ first), lambda: x @ second - 1))


BLOCKS = (
    *(embedding, embedding, given_mask, counts_as_features, buckets, padded_with_a_sentinel),
    *(threshold, nearest_code, branch),
)
