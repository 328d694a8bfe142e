"""Layers with weights, pools, resizing and normalizations."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.tflite_cases.sketch import ANY, BYTES, SIGNED, Case
from tests.tflite_files import options

SAME, VALID = 0, 1


def window(s, axes="HW", dilates=True):
    fields = {"padding": s.one_of(SAME, VALID), "fusedActivationFunction": s.one_of(0, 0, 1, 3)}
    fields |= {f"stride{axis}": s.number(1, 3) for axis in axes}
    return fields | {f"dilation{axis}Factor": s.number(1, 2) for axis in axes if dilates}


def image(s, channels, axes=2):
    return s.x((s.number(1, 2), *(s.number(5, 9) for _ in range(axes)), channels), -1.0, 1.5)


def kernel(s, axes=2):
    return [s.number(1, 3) for _ in range(axes)]


def conv(groups):
    def draw(s):
        depth, outputs = s.number(1, 3), groups * s.number(1, 3)
        x, weights = image(s, depth * groups), s.weights(outputs, *kernel(s), depth, axis=0)
        chosen = options("Conv2D", **window(s))
        return s.op("CONV_2D", x, weights, s.bias(outputs, x, weights), options=chosen)

    return draw


def depthwise_conv(s):
    channels, multiplier = s.number(1, 4), s.number(1, 3)
    x, weights = image(s, channels), s.weights(1, *kernel(s), channels * multiplier, axis=3)
    chosen = options("DepthwiseConv2D", depthMultiplier=multiplier, **window(s))
    bias = s.bias(channels * multiplier, x, weights)
    return s.op("DEPTHWISE_CONV_2D", x, weights, bias, options=chosen)


def conv_3d(s):
    x, weights = image(s, 2, 3), s.weights(*kernel(s, 3), 2, 3)
    bias = s.one_of(None, s.bias(3, x, weights))
    return s.op("CONV_3D", x, weights, bias, options=options("Conv3D", **window(s, "DHW")))


def undone(s, fields, axes, sizes):
    """(the shape before a convolution, the input that is its result)."""
    before, after = [s.number(5, 9) for _ in axes], []
    for axis, n, k in zip(axes, before, sizes, strict=True):
        reach = (k - 1) * fields.get(f"dilation{axis}Factor", 1) * (fields["padding"] == VALID)
        after.append(-(-(n - reach) // fields[f"stride{axis}"]))
    return [2, *before, 3], s.x((2, *after, 2), -1.0, 1.5)


def transpose_conv(s):
    fields, sizes = window(s, dilates=False), [s.number(1, 4), s.number(1, 4)]
    (shape, x), weights = undone(s, fields, "HW", sizes), s.weights(3, *sizes, 2, axis=0)
    bias = [s.bias(3, x, weights)][: s.number(0, 1)]
    chosen = options("TransposeConv", **fields)
    return s.op("TRANSPOSE_CONV", shape, weights, x, *bias, options=chosen)


def conv_3d_transpose(s):
    fields, sizes = window(s, "DHW"), kernel(s, 3)
    (shape, x), weights = undone(s, fields, "DHW", sizes), s.weights(*sizes, 3, 2)
    bias, chosen = s.bias(3, x, weights), options("Conv3D", **fields)
    return s.op("CONV_3D_TRANSPOSE", shape, weights, x, bias, options=chosen)


def mediapipe_transpose_conv(s):
    stride, size, padding = s.number(1, 2), s.number(2, 4), s.one_of(SAME, VALID)
    x, weights = s.x((1, 4, 6, 2)), s.weights(3, size, size, 2)
    shape = (1, *(n * stride + (size - stride) * (padding == VALID) for n in (4, 6)), 3)
    packed, bias = struct.pack("<3i", padding + 1, stride, stride), s.bias(3, x, weights)
    return s.op("Convolution2DTransposeBias", x, weights, bias, options=packed, shape=shape)


def fully_connected(s):
    shape, outputs = s.shape(2), s.number(2, 6)
    axis = s.one_of(None, 0)
    x, weights = s.x(shape), s.weights(outputs, shape[-1], axis=axis)
    chosen = options("FullyConnected", keepNumDims=s.flag(), fusedActivationFunction=s.number(0, 1))
    bias = s.one_of(None, s.bias(outputs, x, weights))
    return s.op("FULLY_CONNECTED", x, weights, bias, options=chosen)


def fully_connected_of_activations(s):
    x, weights = s.x((3, 4)), s.x((5, 4), **s.fixed(-4, 4))
    chosen = options("FullyConnected", fusedActivationFunction=s.number(0, 1))
    return s.op("FULLY_CONNECTED", x, weights, s.bias(5, x, weights), options=chosen)


def batch_matmul(s):
    batch, flips = s.shape(1, 2), {"adjX": s.flag(), "adjY": s.flag()}
    lhs = s.x((*batch, *((4, 3) if flips["adjX"] else (3, 4))))
    shape = (*s.one_of((), batch, s.broadcastable(batch)), *((5, 4) if flips["adjY"] else (4, 5)))
    rhs = s.x(shape) if s.flag() else s.const(s.normal(*shape))
    return s.op("BATCH_MATMUL", lhs, rhs, options=options("BatchMatMul", **flips))


def pool(kind, storages):
    def draw(s):
        fields = window(s, dilates=False)
        chosen = options(
            "Pool2D", filterHeight=s.number(1, 4), filterWidth=s.number(1, 4), **fields
        )
        return s.move(kind, image(s, 3), options=chosen)

    return Case(draw, storages)


def resize(kind, table, on_ids=False):
    def draw(s):
        x = s.ids((1, 3, 4, 2), -9, 9, "int8") if on_ids else s.x((1, *s.shape(3, 3)))
        convention = s.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
        size = [s.one_of(1, 2, 4, 7, 8), s.one_of(3, 5, 16)]
        return s.move(kind, x, size, options=options(table, **convention))

    return draw


def softmax(s):
    x, chosen = s.x((*s.shape(0, 3), s.number(2, 40))), options("Softmax", beta=s.one_of(1.0, 0.5))
    return s.op("SOFTMAX", x, options=chosen, **s.fixed(0, 1))


def log_softmax(s):
    return s.op("LOG_SOFTMAX", s.x(s.shape()), **s.covering([-255 / 16, 0]))


def l2_normalization(s):
    return s.op("L2_NORMALIZATION", s.x(s.shape()), options=options("L2Norm"), **s.fixed(-1, 1))


def local_response_normalization(s):
    fields = {"radius": s.number(0, 3), "bias": 1.5, "alpha": 0.3, "beta": s.one_of(0.5, 0.75)}
    chosen = options("LocalResponseNormalization", **fields)
    return s.op("LOCAL_RESPONSE_NORMALIZATION", image(s, 5), options=chosen)


def embedding_lookup(s):
    return s.move("EMBEDDING_LOOKUP", s.ids((5,), 0, 6), s.const(s.normal(7, *s.shape(1, 2))))


def sparse(s, weights, block):
    """Blocks of 1 by `block`, in compressed rows."""
    rows, columns = weights.shape
    tiles = weights.reshape(rows, -1, block)
    kept = s.rng.random(tiles.shape[:2]) < 0.5
    kept[0, 0] = True
    vectors = np.cumsum([0, *kept.sum(1)]), kept.nonzero()[1]
    segments, indices = (schema.Int32VectorT(vector.astype("int32")) for vector in vectors)
    levels = [
        schema.DimensionMetadataT(denseSize=rows),
        schema.DimensionMetadataT(1, 0, 1, segments, 1, indices),
        schema.DimensionMetadataT(denseSize=block),
    ]
    layout = schema.SparsityParametersT([0, 1, 2], [1], levels)
    if block == 1:
        layout = schema.SparsityParametersT([0, 1], None, levels[:2])
    return s.file.constant(tiles[kept], shape=(rows, columns), sparsity=layout)


def stored_weights(store):
    def draw(s):
        weights = store(s, s.normal(6, 8))
        return s.op(
            "FULLY_CONNECTED", s.x((2, 8)), weights, None, options=options("FullyConnected")
        )

    return Case(draw)


def as_int4(s, weights):
    codes = np.round(weights * 5).clip(-8, 7).astype("int8").view("uint8").ravel() & 15
    packed = codes[::2] | codes[1::2] << 4
    held = s.file.constant(packed, shape=weights.shape, dtype="int4", scale=0.2)
    return s.file.op("DEQUANTIZE", held, shape=weights.shape)


def as_float16(s, weights):
    return s.file.op("DEQUANTIZE", weights.astype("float16"), shape=weights.shape)


def as_trained_codes(s, weights):
    scales = np.abs(weights).max(1) / 127
    codes = s.file.op("QUANTIZE", weights, shape=weights.shape, dtype="int8", scale=scales)
    return s.file.op("DEQUANTIZE", codes, shape=weights.shape)


def as_sparse(s, weights):
    return s.file.op("DENSIFY", sparse(s, weights, s.one_of(1, 4)), shape=weights.shape)


CASES = {
    "average_pool": pool("AVERAGE_POOL_2D", ANY),
    "batch_matmul": Case(batch_matmul, SIGNED),
    "conv": Case(conv(1), ANY),
    "conv_3d": Case(conv_3d),
    "conv_3d_transpose": Case(conv_3d_transpose),
    "conv_in_groups": Case(conv(2), SIGNED),
    "depthwise_conv": Case(depthwise_conv, ANY),
    "embedding_lookup": Case(embedding_lookup, ("float32", "int8")),
    "fully_connected": Case(fully_connected, ANY),
    "fully_connected_of_activations": Case(fully_connected_of_activations, BYTES),
    "l2_normalization": Case(l2_normalization, BYTES),
    "l2_pool": pool("L2_POOL_2D", ("float32",)),
    "local_response_normalization": Case(local_response_normalization),
    "log_softmax": Case(log_softmax, BYTES),
    "max_pool": pool("MAX_POOL_2D", ANY),
    "mediapipe_transpose_conv": Case(mediapipe_transpose_conv, kernels="AUTO"),
    "resize_bilinear": Case(resize("RESIZE_BILINEAR", "ResizeBilinear"), ANY),
    "resize_ids": Case(resize("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", on_ids=True)),
    "resize_nearest": Case(resize("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"), ANY),
    "softmax": Case(softmax, ANY),
    "transpose_conv": Case(transpose_conv, ANY),
    "weights_as_float16": stored_weights(as_float16),
    "weights_as_int4": stored_weights(as_int4),
    "weights_as_sparse": stored_weights(as_sparse),
    "weights_as_trained_codes": stored_weights(as_trained_codes),
}
