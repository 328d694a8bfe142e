"""Convolutions, pools, normalizations, resizing and matrix products, over seeded attributes."""

import itertools

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tests.tensorflow_cases.case import case
from tests.tensorflow_models import among, reals, v1, weights

raw = tf.raw_ops
PADDINGS = ("SAME", "VALID")


def sizes(rng, count, most):
    return rng.integers(1, most + 1, count).tolist()


def edges(rng, most):
    return [[0, 0], *rng.integers(0, most + 1, (2, 2)).tolist(), [0, 0]]


def statistics(rng, channels):
    return list(rng.uniform(0.3, 1.5, (4, channels)).astype("float32"))


@case(x=reals(2, 11, 10, 4))
def convolutions(rng, x):
    outputs = []
    for padding, groups in itertools.product((*PADDINGS, edges(rng, 3)), (1, 2, 4)):
        kernel = weights(rng, *sizes(rng, 2, 4), 4 // groups, 4 * rng.integers(1, 3))
        outputs.append(tf.nn.conv2d(x, kernel, sizes(rng, 2, 3), padding))
        outputs.append(tf.nn.conv2d(x, kernel, 1, padding, dilations=sizes(rng, 2, 3)))
    return outputs


@case(x=reals(1, 12, 9, 3))
def depthwise_and_wrapped_convolutions(rng, x):
    outputs = [tf.nn.depthwise_conv2d(x, weights(rng, 3, 2, 3, 1), [1] * 4, edges(rng, 2))]
    for padding in PADDINGS:
        kernel, step = weights(rng, *sizes(rng, 2, 3), 3, rng.integers(1, 4)), rng.integers(1, 4)
        outputs += [
            tf.nn.depthwise_conv2d(x, kernel, [1, step, step, 1], padding),
            tf.nn.depthwise_conv2d(x, kernel, [1] * 4, padding, dilations=[2, 3]),
            tf.nn.atrous_conv2d(x, kernel, 3, padding),
            tf.nn.separable_conv2d(x, kernel[..., :1], weights(rng, 1, 1, 3, 5), [1] * 4, padding),
            tf.nn.conv1d(x[0], kernel[0], int(step), padding),
            tf.nn.convolution(x[0], kernel[0], 1, padding, dilations=2),
            raw.Conv(input=x, filter=kernel, strides=[1, 2, 1, 1], padding=padding),
        ]
    return outputs


@case(x=reals(1, 5, 6, 7, 2))
def volumes(rng, x):
    outputs = []
    for padding in PADDINGS:
        kernel, strides = weights(rng, *sizes(rng, 3, 3), 2, 3), [1, *sizes(rng, 3, 2), 1]
        y = tf.nn.conv3d(x, kernel, strides, padding)
        outputs += [y, tf.nn.conv3d_transpose(y, kernel, x.shape, strides, padding)]
        for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d):
            outputs.append(pool(x, sizes(rng, 3, 3), sizes(rng, 3, 2), padding))
    return outputs


@case(x=reals(2, 4, 5, 3))
def transposed_convolutions(rng, x):
    outputs = []
    for padding in PADDINGS * 4:
        window, strides = np.array(sizes(rng, 2, 5)), np.array(sizes(rng, 2, 3))
        least = (np.array([4, 5]) - 1) * strides + (window if padding == "VALID" else 1)
        shape = [2, *(least + rng.integers(0, strides)), 4]
        kernel = weights(rng, *window, 4, 3)
        outputs.append(tf.nn.conv2d_transpose(x, kernel, shape, strides.tolist(), padding))
    kernel, explicit = weights(rng, 3, 3, 2, 3), [[0, 0], [1, 0], [2, 1], [0, 0]]
    outputs.append(tf.nn.conv2d_transpose(x, kernel, [2, 8, 8, 2], 2, explicit))
    outputs.append(tf.nn.conv1d_transpose(x[0], kernel[0], [4, 10, 2], 2))
    return outputs


def _with_zeros_between_taps(rng, x):
    spread = np.zeros((5, 4, 2, 3), "float32")
    spread[::2, ::3] = weights(rng, 3, 2, 2, 3)
    return tf.nn.conv2d_transpose(x, spread, [1, 8, 8, 2], 1, "VALID")


@case(x=reals(1, 4, 5, 3), twin=_with_zeros_between_taps)
def dilated_transposed_convolution(rng, x):
    kernel = weights(rng, 3, 2, 2, 3)
    return tf.nn.conv2d_transpose(x, kernel, [1, 8, 8, 2], 1, "VALID", dilations=[2, 3])


@case(x=reals(2, 9, 11, 4, low=-1, high=2))
def pools(rng, x):
    outputs = [
        pool(x, sizes(rng, 2, 4), sizes(rng, 2, 3), padding)
        for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
        for padding in PADDINGS * 2
    ]
    return [
        *outputs,
        tf.nn.max_pool2d(x, 3, 2, edges(rng, 2)),
        tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        tf.nn.avg_pool1d(x[0], 3, 2, "SAME"),
        raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="SAME"),
        tf.image.extract_patches(x, [1, 3, 4, 1], [1, 3, 4, 1], [1] * 4, "SAME"),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "VALID"),
    ]


def _image_network(rng, x, layout):
    options, first = {"data_format": layout}, layout == "NCHW"
    rows = [[0, 0], [1, 0], [0, 2], [0, 0]]
    padding = [rows[axis] for axis in (0, 3, 1, 2)] if first else rows
    y = tf.nn.conv2d(x, weights(rng, 3, 3, 4, 8), [2, 1], padding, **options)
    y = tf.nn.bias_add(y, weights(rng, 8), **options)
    y = v1.nn.fused_batch_norm(y, *statistics(rng, 8), is_training=False, **options)[0]
    y = tf.nn.depthwise_conv2d(tf.nn.relu(y), weights(rng, 2, 2, 8, 1), [1] * 4, "SAME", **options)
    shape = [1, 3, 8, 16] if first else [1, 8, 16, 3]
    return {
        "max": tf.nn.max_pool2d(y, [2, 3], [1, 2], "SAME", **options),
        "mean": tf.nn.avg_pool2d(y, [3, 2], [2, 1], "VALID", **options),
        "up": tf.nn.conv2d_transpose(y, weights(rng, 3, 3, 3, 8), shape, 2, "SAME", **options),
        "deep": tf.nn.space_to_depth(y, 2, **options),
        "wide": tf.nn.depth_to_space(y, 2, **options),
    }


def _channels_last(rng, x):
    outputs = _image_network(rng, tf.transpose(x, (0, 2, 3, 1)), "NHWC")
    return {name: tf.transpose(y, (0, 3, 1, 2)) for name, y in outputs.items()}


@case(x=reals(1, 4, 8, 8), twin=_channels_last, int8_db=24)
def channels_first(rng, x):
    return _image_network(rng, x, "NCHW")


@case(x=reals(2, 4, 5, 6, low=-2, high=2))
def normalizations(rng, x):
    gamma, beta, mean, variance = statistics(rng, 6)
    given = {"x": x, "scale": gamma, "offset": beta, "mean": mean, "variance": variance}
    versions = (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
    rows = tf.reshape(x, (1, 40, 6, 1))
    return [
        *(op(**given, epsilon=rng.uniform(1e-3, 0.5), is_training=False)[0] for op in versions),
        *raw.FusedBatchNormV3(**given, exponential_avg_factor=0.25)[:3],
        v1.nn.fused_batch_norm(rows, tf.ones(40), tf.zeros(40), data_format="NCHW")[0],
        tf.nn.batch_normalization(x, *tf.nn.moments(x, [1, 2], keepdims=True), beta, gamma, 1e-3),
        tf.nn.local_response_normalization(x, 2, 1.5, 0.3, 0.75),
        raw.BiasAddV1(value=x, bias=beta),
    ]


@case(x=reals(2, 5, 7, 2))
def resizing(rng, x):
    by_area = [
        raw.ResizeArea(images=x, size=size, align_corners=corners)
        for size, corners in [((2, 3), False), ((3, 9), True)]
    ]
    return by_area + [
        op(images=x, size=sizes(rng, 2, 16), align_corners=corners, half_pixel_centers=centres)
        for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic)
        for corners, centres in [(False, False), (True, False), (False, True)] * 2
    ]


@case(x=reals(2, 6, 9, 2))
def resizing_with_filters(rng, x):
    methods = ("bilinear", "bicubic", "gaussian", "lanczos3", "lanczos5", "mitchellcubic")
    resized = [
        tf.image.resize(x, sizes(rng, 2, 12), method, antialias=antialias)
        for method in methods
        for antialias in (False, True)
    ]
    return resized + [
        raw.ScaleAndTranslate(
            images=x, size=(4, 12), scale=scale, translation=shift, kernel_type=kernel
        )
        for kernel in ("box", "gaussian", "lanczos1")
        for scale, shift in [((2 / 3, 4 / 3), (0, 0)), ((0.5, 1), (-1.25, 2.5))]
    ]


@case(x=among([-2, 0, 0, 1], 2, 5, 7, 3))
def pools_with_indices(rng, x):
    """Few values, so that windows have ties, also with the lowest code beside their padding."""
    return [
        tf.nn.max_pool_with_argmax(x, window, stride, padding, include_batch_in_index=whole)
        for window, stride, padding, whole in [
            (2, 2, "SAME", False),
            (3, [2, 1], "SAME", True),
            ([2, 3], 3, "VALID", True),
        ]
    ]


@case(x=reals(2, 3, 4, 5), y=reals(3, 5, 4), m=reals(5, 5))
def matrix_products(rng, x, y, m):
    kernel = weights(rng, 5, 5)
    flipped = [
        tf.matmul(lhs, rhs, bool(first), bool(second))
        for first, second in np.ndindex(2, 2)
        for lhs, rhs in [(m, kernel), (kernel, m), (m, m)]
    ]
    return [
        *flipped,
        x @ y,
        x @ kernel,
        raw.BatchMatMul(x=y, y=y, adj_x=True),
        raw.BatchMatMulV3(x=x, y=weights(rng, 3, 6, 5), Tout=tf.float32, adj_y=True),
        tf.tensordot(x, weights(rng, 4, 5, 2), 2),
        tf.linalg.matvec(m, m[0]),
        tf.einsum("abcd,de->abce", x, kernel),
        tf.einsum("abcd,bdf->afbc", x, y),
        tf.einsum("...cd,...dc->...c", x, y),
        tf.einsum("abcd->ca", x),
        tf.einsum("ij,kl->jk", m, kernel),
    ]


def _grappled(op, x, kernel, extras, fused, **window):
    """Grappler's ops have no Python function."""
    given = {"fused_ops": AttrValue(list={"s": [name.encode() for name in fused]})}
    given |= {"T": AttrValue(type=1), "num_args": AttrValue(i=len(extras))}
    if window:
        given["TArgs"] = AttrValue(list={"type": [1] * len(extras)})
        given["num_host_args"] = AttrValue(i=0)
        given["strides"] = AttrValue(list={"i": window["strides"]})
        given["padding"] = AttrValue(s=window["padding"].encode())
    operands = [tf.convert_to_tensor(each) for each in (x, kernel, *extras)]
    return x.graph.create_op(op, operands, [tf.float32], name="fused", attrs=given).outputs[0]


def _unfused(rng, x):
    kernel, bias, matrix = weights(rng, 3, 3, 4, 4), weights(rng, 4), weights(rng, 4, 4)
    y = tf.nn.conv2d(x, kernel, 1, "SAME")
    normal = v1.nn.fused_batch_norm(y, *statistics(rng, 4), epsilon=1e-4, is_training=False)[0]
    dense = tf.nn.leaky_relu(x[0, 0] @ matrix + bias, 0.2)
    return {"bias": tf.nn.relu6(y + bias), "norm": normal, "dense": dense}


@case(x=reals(1, 6, 6, 4), twin=_unfused)
def fused_by_grappler(rng, x):
    kernel, bias, matrix = weights(rng, 3, 3, 4, 4), weights(rng, 4), weights(rng, 4, 4)

    window = {"strides": [1] * 4, "padding": "SAME"}
    normal = statistics(rng, 4)
    return {
        "bias": _grappled("_FusedConv2D", x, kernel, [bias], ["BiasAdd", "Relu6"], **window),
        "norm": _grappled("_FusedConv2D", x, kernel, normal, ["FusedBatchNorm"], **window),
        "dense": _grappled("_FusedMatMul", x[0, 0], matrix, [bias], ["BiasAdd", "LeakyRelu"]),
    }
