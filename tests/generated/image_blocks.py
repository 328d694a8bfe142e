"""Blocks of convolutional networks, on [batch, height, width, channels]."""

import tensorflow as tf


def _window(net, x):
    """A kernel, strides and a padding that leave something of the image."""
    kernel = net.pick((1, 1), (3, 3), (3, 3), (2, 2), (1, 3), (5, 1), (4, 3))
    is_roomy = min(x.shape[1:3]) > 5
    strides = net.pick((1, 1), (1, 1), (2, 2), (2, 1), (3, 3), (4, 4)) if is_roomy else (1, 1)
    return kernel, strides, net.pick("SAME", "VALID") if is_roomy else "SAME"


def _same(net, x, width=None):
    side = net.pick(1, 3)
    weights = net.weights(side, side, x.shape[-1], width or net.width())
    return net.activation(net.biased(tf.nn.conv2d(x, weights, 1, "SAME")))


def conv(net, x):
    kernel, strides, padding = _window(net, x)
    if net.chance(0.2):
        x = tf.pad(x, [(0, 0), (net.pick(0, 1), 1), (net.pick(0, 2), 1), (0, 0)])
    weights = net.weights(*kernel, x.shape[-1], net.width())
    return net.activation(net.biased(tf.nn.conv2d(x, weights, strides, padding)))


def atrous(net, x):
    weights = net.weights(3, net.pick(2, 3), x.shape[-1], net.width())
    rates = net.pick((2, 2), (3, 3), (1, 2), (4, 1))
    return net.activation(net.biased(tf.nn.convolution(x, weights, 1, "SAME", dilations=rates)))


def depthwise(net, x):
    kernel, (stride, _), padding = _window(net, x)
    stride = min(stride, 3)
    weights = net.weights(*kernel, x.shape[-1], net.pick(1, 1, 2), taps=kernel[0] * kernel[1])
    rates = net.pick(None, None, (2, 2)) if stride == 1 and padding == "SAME" else None
    y = tf.nn.depthwise_conv2d(x, weights, [1, stride, stride, 1], padding, dilations=rates)
    return net.activation(net.biased(y))


def grouped(net, x):
    groups = net.pick(2, 3)
    x, weights = _same(net, x, groups * 2), net.weights(3, 3, 2, groups * net.pick(1, 3))
    return net.activation(net.biased(tf.nn.conv2d(x, weights, 1, "SAME")))


def bottleneck(net, x):
    wide = _same(net, x, 16)
    wide = tf.nn.depthwise_conv2d(wide, net.weights(3, 3, 16, 1, taps=9), [1] * 4, "SAME")
    return net.rounded(x + net.project(net.activation(net.biased(wide)), x.shape[-1]))


def inception(net, x):
    pooled = net.rounded(net.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(x, 3, 1, "SAME"))
    return net.rounded(tf.concat([_same(net, x), _same(net, _same(net, x)), pooled], -1))


def pool(net, x):
    kernel, strides, padding = _window(net, x)
    pooling = net.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)
    return net.rounded(pooling(x, kernel, [min(each, 3) for each in strides], padding))


def squeeze_and_excite(net, x):
    summary = net.rounded(net.pick(tf.reduce_mean, tf.reduce_max)(x, [1, 2]))
    gate = net.rounded(tf.sigmoid(net.project(net.dense(summary), x.shape[-1])))
    return net.rounded(x * gate[:, None, None])


def _small(net, x):
    return net.rounded(tf.nn.max_pool2d(x, 2, 2, "SAME")) if max(x.shape[1:3]) > 6 else x


def resize(net, x):
    x = _small(net, x)
    size = [net.pick(2 * n, 2 * n, n + 3, max(n - 1, 1)) for n in x.shape[1:3]]
    corners, centres = net.pick((False, True), (False, True), (True, False), (False, False))
    kind = net.pick(tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor)
    return net.rounded(kind(images=x, size=size, align_corners=corners, half_pixel_centers=centres))


def transposed_conv(net, x):
    x, side, stride = _small(net, x), net.pick(2, 3, 4), net.pick(1, 2, 2, 3)
    padding, width = net.pick("SAME", "VALID"), net.width()
    extra = max(side - stride, 0) * (padding == "VALID")
    shape = [x.shape[0], *(n * stride + extra for n in x.shape[1:3]), width]
    weights = tf.transpose(net.weights(side, side, x.shape[-1], width), (0, 1, 3, 2))
    return net.activation(net.biased(tf.nn.conv2d_transpose(x, weights, shape, stride, padding)))


def pixel_shuffle(net, x):
    x = tf.nn.depth_to_space(_same(net, _small(net, x), net.pick(4, 12)), 2)
    return tf.nn.space_to_depth(_same(net, x, 3), 2) if net.chance(0.3) else x


def skip_connection(net, x):
    small = _same(net, net.rounded(tf.nn.avg_pool2d(x, 2, 2, "SAME")))
    grown = net.rounded(tf.image.resize(small, x.shape[1:3], net.pick("nearest", "bilinear")))
    return _same(net, net.rounded(tf.concat([x, grown], -1)))


def channels_first(net, x):
    """As models from PyTorch come: transposes around everything that is no convolution."""
    first = tf.transpose(_same(net, x), (0, 3, 1, 2))
    first = net.activation(net.rounded(first * net.gains(first.shape[1])[:, None, None]))
    return _same(net, tf.transpose(tf.pad(first, [(0, 0), (0, 1), (1, 0), (0, 0)]), (0, 2, 3, 1)))


BLOCKS = (
    *(conv, conv, conv, atrous, depthwise, depthwise, grouped, bottleneck, inception, pool),
    *(squeeze_and_excite, resize, transposed_conv, pixel_shuffle, skip_connection, channels_first),
)
