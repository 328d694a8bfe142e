"""Rules that take scales, biases, activations and padding into the layer beside them."""

import math

from ir import ops
from ir.builder import Builder
from ir.graph import Op, Value
from ir.rewrite import before_reshape, producer, rewrites, sole_producer
from ir.simplify.movement import is_plain
from ir.types import Array
from quant.prepare.matching import per_channel_constant, scalar_constant


def _remade(
    b: Builder,
    layer: ops.Weighted,
    clamp: ops.Bounds | None,
    weights: Array | None = None,
    bias: Array | None = None,
) -> Value:
    b.layer, stem = layer.layer, layer.layer.rpartition("/")[0] or layer.layer
    new_weights = layer.weights if weights is None else b.const(weights, hint=f"{stem}/weights")
    new_bias = layer.bias if bias is None else b.const(bias, hint=f"{stem}/bias")
    return b.emit(layer.detached(clamp=clamp), layer.x, new_weights, new_bias)


def _open_layer(op: ops.Arithmetic) -> tuple[ops.Weighted, Array, Array] | None:
    """The layer without activation that only `op` reads, its bias, and op's constant."""
    layer = sole_producer(op.lhs, ops.Weighted)
    if layer is None or layer.clamp or op.result.type.quant or layer.parent is not op.parent:
        return None
    bias, vector = ops.constant(layer.bias), per_channel_constant(op.rhs, op.lhs)
    return None if bias is None or vector is None else (layer, bias, vector)


@rewrites(ops.Mul)
def fuse_scale_into_weights(mul: ops.Mul, b: Builder) -> Value | None:
    """(x * W + b) * s  ->  x * (W s) + b s, for s constant in each output channel."""
    if (found := _open_layer(mul)) is None:
        return None
    layer, bias, scale = found
    if (weights := ops.constant(layer.weights)) is None:
        return None
    return _remade(b, layer, mul.clamp, (weights.T * scale).T, bias * scale)


@rewrites(ops.Add)
def fuse_bias(add: ops.Add, b: Builder) -> Value | None:
    """(x * W + b) + c  ->  x * W + (b + c)."""
    if (found := _open_layer(add)) is None:
        return None
    layer, bias, shift = found
    return _remade(b, layer, add.clamp, bias=bias + shift)


@rewrites(ops.Clamp)
def fuse_activation(clamp: ops.Clamp, b: Builder) -> Value | None:
    source = sole_producer(clamp.operands[0], ops.Fusing)
    if source is None or clamp.result.type.dtype != "float32" or source.parent is not clamp.parent:
        return None
    inner = source.clamp or (-math.inf, math.inf)
    low, high = (min(max(bound, clamp.low), clamp.high) for bound in inner)
    b.layer = source.layer
    return b.emit(source.detached(clamp=(low, high)), *source.operands)


@rewrites(ops.Arithmetic)
def merge_scales_and_shifts(outer: ops.Arithmetic, b: Builder) -> Value | None:
    """(x * s) * t  ->  x * (s t);  (x + c) + d  ->  x + (c + d)."""
    inner = sole_producer(outer.lhs, type(outer))
    if inner is None or inner.clamp or isinstance(outer, ops.Sub):
        return None
    vectors = [per_channel_constant(op.rhs, op.lhs) for op in (inner, outer)]
    if outer.result.type.dtype != "float32" or any(vector is None for vector in vectors):
        return None
    return b.emit(
        outer.detached(), inner.lhs, b.emit(outer.detached(clamp=None), inner.rhs, outer.rhs)
    )


@rewrites(ops.Weighted)
def fuse_input_scale(layer: ops.Weighted, b: Builder) -> Value | None:
    """(x s) * W  ->  x * (W s), for one number s."""
    mul = sole_producer(layer.x, ops.Mul)
    if mul is None or mul.clamp or mul.lhs.shape != layer.x.shape or layer.weights.type.quant:
        return None
    scale, weights = scalar_constant(mul.rhs), ops.constant(layer.weights)
    if scale is None or weights is None:
        return None
    scaled = b.const(weights * scale, hint=layer.weights.name)
    return b.emit(layer.detached(), mul.lhs, scaled, layer.bias, like=layer.result.type)


@rewrites(Op)
def sink_reshape_below_layer(op: Op, b: Builder) -> Value | None:
    """f(reshape(layer))  ->  reshape(f(layer)), so that f can fuse, as after a 1-D convolution."""
    if not isinstance(op, ops.Add | ops.Mul | ops.Clamp) or op.result.type.quant:
        return None
    reshape = sole_producer(op.operands[0], ops.Reshape)
    layer = sole_producer(reshape.operands[0], ops.Weighted) if reshape else None
    if reshape is None or layer is None or op.result.shape != reshape.shape:
        return None
    if isinstance(op, ops.Clamp):
        return b.reshape(b.emit(op.detached(), layer.result), reshape.shape)
    same_channels = reshape.shape[-1:] == layer.result.shape[-1:]
    vector = per_channel_constant(op.rhs, op.lhs) if same_channels else None
    if vector is None or layer.clamp:
        return None
    return b.reshape(b.apply(op.detached(), layer.result, vector), reshape.shape)


@rewrites(ops.Conv)
def fuse_padding(conv: ops.Conv, b: Builder) -> Value | None:
    pad = producer(conv.x, ops.Pad)
    if pad is None or pad.fill or any(pad.padding[0] + pad.padding[-1]) or not is_plain(pad):
        return None
    pairs = zip(conv.padding, pad.padding[1:-1], strict=True)
    padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in pairs)
    spans = zip(conv.weights.shape[1:-1], conv.dilation, padding, strict=True)
    if any(max(edges) > (size - 1) * dilation for size, dilation, edges in spans):
        return None  # NPUs refuse windows that lie wholly in the padding
    fused = conv.detached(padding=padding)
    return b.emit(fused, pad.operands[0], *conv.operands[1:], like=conv.result.type)


@rewrites(ops.BatchToSpace)
def fold_dilation(join: ops.BatchToSpace, b: Builder) -> Value | None:
    """batch_to_space(conv(space_to_batch(x)))  ->  a dilated conv(x), of one or more axes."""
    conv = producer(before_reshape(join.operands[0]), ops.Conv)
    split = producer(before_reshape(conv.x), ops.SpaceToBatch) if conv else None
    if conv is None or split is None or split.block != join.block:
        return None
    extra = conv.x.rank - 2 - len(split.block)  # a 1-D convolution has a leading axis of size 1
    blocked, results = split.result.shape, join.operands[0].shape
    if (
        set(conv.stride + conv.dilation) != {1}
        or any(map(any, conv.padding))
        or extra < 0
        or conv.x.shape != (blocked[0], *[1] * extra, *blocked[1:])
        or conv.result.shape != (results[0], *[1] * extra, *results[1:])
    ):
        return None
    pairs = zip(split.margins, join.margins, strict=True)
    padding = ((0, 0),) * extra + tuple((pad[0] - cut[0], pad[1] - cut[1]) for pad, cut in pairs)
    if min(map(min, padding)) < 0:
        return None
    b.layer, x = conv.layer, split.operands[0]
    dilated = conv.detached(dilation=(1,) * extra + split.block, padding=padding)
    x = b.reshape(x, (x.shape[0], *[1] * extra, *x.shape[1:]))
    return b.reshape(
        b.emit(dilated, x, *conv.operands[1:], like=conv.result.type), join.result.shape
    )


RULES = (
    fuse_scale_into_weights,
    fuse_bias,
    fuse_activation,
    merge_scales_and_shifts,
    fuse_input_scale,
    sink_reshape_below_layer,
    fuse_padding,
    fold_dilation,
)
