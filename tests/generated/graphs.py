"""From a seed to a whole graph: a stem, some blocks, and one or more heads."""

import tensorflow as tf

from tests.generated import (
    common_blocks,
    image_blocks,
    integer_blocks,
    rare_blocks,
    sequence_blocks,
)
from tests.generated.network import Network

_BLOCKS_BY_RANK = {2: common_blocks.BLOCKS, 3: sequence_blocks.BLOCKS, 4: image_blocks.BLOCKS}


def build(seed, feed):
    net = Network(seed, feed)
    integer_share = net.pick(0, 0, 0.15, 0.4)
    seen = [_stem(net, integer_share)]
    for _ in range(net.pick(2, 3, 3, 4, 5)):
        x = seen[-1]
        if x.shape.rank == 4 and net.chance(0.1):  # patches become tokens
            x = tf.reshape(x[:, :4, :4], (net.batch, -1, x.shape[-1]))
        blocks = _BLOCKS_BY_RANK[x.shape.rank] if net.chance(0.65) else common_blocks.BLOCKS
        blocks = rare_blocks.BLOCKS if net.chance(0.25) else blocks
        seen.append(net.grow(x, integer_blocks.BLOCKS if net.chance(integer_share) else blocks))
    net.output(net.grow(seen[-1], _HEADS))
    for _ in range(net.pick(0, 0, 1, 2)):
        net.output(net.grow(net.pick(*seen), (features, *_HEADS)))
    return net


def _stem(net, integer_share):
    length = net.pick(4, 7, 8, 12)
    if net.chance(integer_share):
        return integer_blocks.embedded(net, integer_blocks.ids(net, net.batch, length), net.width())
    image = (net.pick(6, 8, 9), net.pick(5, 8, 11), net.pick(1, 3, 4))
    sequence = (length, net.width())
    return net.reals(net.batch, *net.pick(image, image, sequence, sequence, (net.pick(7, 20),)))


def features(net, x):
    return x


def regression(net, x):
    return net.project(x)


def _pooled(net, x):
    axes = list(range(1, x.shape.rank - 1))
    if not axes or net.chance(0.4):
        return tf.reshape(x, (x.shape[0], -1))
    return net.rounded(net.pick(tf.reduce_mean, tf.reduce_mean, tf.reduce_max)(x, axes))


def classifier(net, x):
    logits = net.project(_pooled(net, x), net.pick(4, 10))
    return net.rounded(net.pick(tf.identity, tf.nn.softmax, tf.nn.log_softmax, tf.sigmoid)(logits))


def detector(net, x):
    """Boxes and scores in one tensor, whose ranges differ."""
    scores = net.rounded(tf.sigmoid(net.project(x, 3)))
    return net.rounded(tf.concat([net.rounded(net.project(x, 4) * 4), scores], -1))


def classes(net, x):
    net.needs.add("argmax")
    return tf.argmax(net.project(x, net.pick(3, 6)), -1, net.pick("int32", "int64"))


_HEADS = (regression, regression, regression, classifier, classifier, detector, classes)
