"""Stores constants as codes: int8 weights, and biases that cannot overflow."""

from collections import Counter

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import Graph, Value
from ir.rewrite import erase_dead
from ir.types import Array, Quantization, TensorType
from quant.bench import Bench
from quant.plan import Plan
from quant.tensors import activations

# Half of the accumulator is the bias's, and half the products'.
_BIAS_ROOM = {"int8": 2.0**30, "int16": 2.0**46}
_BIAS_DTYPE = {"int8": "int32", "int16": "int64"}
_BLOCK = 1 << 20


def set_constant(
    graph: Graph, layer: ops.Weighted, index: int, data: Array, type: TensorType
) -> None:
    """Replaces one layer's weights or bias, in place unless another op reads them too."""
    old = layer.operands[index]
    if isinstance(old.op, ops.Const) and sum(old.uses.values()) == 1:
        old.type = type
        old.op.store(data)
    else:
        layer.set_operand(index, Builder(graph, layer, layer.layer).const(data, type, old.name))
        erase_dead([old.op] if old.op else [])


def float_weights(layer: ops.Weighted) -> Array | None:
    return None if layer.weights.type.quant else ops.constant(layer.weights)


def weight_scales(layer: ops.Weighted, weights: Array, bench: Bench) -> Array:
    """One for each output channel, though all alike where a rule asks for one scale."""
    axes = tuple(range(1, weights.ndim))
    peaks = np.maximum(weights.max(axes), -weights.min(axes)).astype(np.float64)
    if not np.isfinite(peaks).all():
        detail = (
            f"The weights of {layer.layer!r} hold NaN or infinity. Export a model that is sound."
        )
        raise TosaqError("invalid_model", detail)
    scales = np.maximum(peaks / _trained_steps(weights, peaks), _least_scales(layer))
    if weights[0].size * 127 * 255 > _BIAS_ROOM["int8"] and layer.x.type.dtype == "int8":
        scales = np.maximum(scales, np.abs(weights).sum(axes) * 2 * 255 / _BIAS_ROOM["int8"])
    if bench.overrides.of("weights", [layer.layer]) == "per_tensor":
        scales = np.full_like(scales, scales.max())
    return scales


def _least_scales(layer: ops.Weighted) -> Array:
    """What lets each bias fit, and keeps a dead channel's rescale within TOSA's shifts."""
    bias = np.abs(np.asarray(ops.constant(layer.bias), np.float64))
    if not np.isfinite(bias).all():
        detail = f"The bias of {layer.layer!r} holds NaN or infinity. Export a model that is sound."
        raise TosaqError("invalid_model", detail)
    finest = layer.result.type.scale * 2.0**-30
    return np.asarray(
        np.maximum(bias / _BIAS_ROOM[layer.x.type.dtype], finest) / layer.x.type.scale
    )


def _trained_steps(weights: Array, peaks: Array) -> Array | int:
    """Steps to each channel's peak: 127, or fewer for weights that already lie on a grid."""

    def steps(rows: Array, tops: Array) -> Array:
        counts = np.arange(127, 0, -1)
        places = (rows / tops.clip(1e-30)[:, None])[:, None, :] * counts[:, None]
        fits = (np.abs(places - np.rint(places)) < 1e-3).all(-1)
        return np.where(fits.any(-1), counts[fits.argmax(-1)], 0)

    largest = int(peaks.argmax())
    if not steps(weights[largest].reshape(1, -1)[:, :64], peaks[largest, None]):
        return 127
    rows = weights.reshape(len(weights), -1)
    found = steps(rows[:, :16], peaks).clip(1)
    places = rows * (found / peaks.clip(1e-30))[:, None].astype(np.float32)
    return np.where((np.abs(places - np.rint(places)) < 1e-3).all(-1), found, 127)


def weight_type(weights: Array, scales: Array) -> TensorType:
    distinct = scales[:1] if (scales == scales[0]).all() else scales
    return TensorType(weights.shape, "int8", Quantization(tuple(distinct.tolist())))


def _nearest_codes(weights: Array, scales: Array) -> Array:
    codes = np.empty(weights.shape, np.int8)
    gains = (1 / scales).astype(np.float32).reshape(-1, *[1] * (weights.ndim - 1))
    rows = max(_BLOCK // weights[0].size, 1)  # in blocks, so that large weights get no float copy
    for at in range(0, len(weights), rows):
        block = weights[at : at + rows] * gains[at : at + rows]
        codes[at : at + rows] = np.rint(block, out=block).clip(-127, 127, out=block)
    return codes


def round_weights(graph: Graph, bench: Bench) -> Counter[str]:
    counts: Counter[str] = Counter()
    for layer in [op for op in graph.walk() if isinstance(op, ops.Weighted)]:
        if (weights := float_weights(layer)) is not None:
            scales = weight_scales(layer, weights, bench)
            set_constant(
                graph, layer, 1, _nearest_codes(weights, scales), weight_type(weights, scales)
            )
            counts["round_to_nearest"] += 1
    return counts


def quantize_constants(graph: Graph) -> Counter[str]:
    """Stores biases and the other constants as codes, and checks that no float is left."""
    counts: Counter[str] = Counter()
    types = {name: tensor.type for tensor in Plan.of(graph).tensors for name in tensor.names}
    for value in list(activations(graph)):
        if isinstance(value.op, ops.Const) and value.name in types:
            value.type = types[value.name].with_shape(value.shape)
            value.op.store(value.type.encode(np.nan_to_num(value.op.data)))
            counts["constant"] += 1
    for layer in [op for op in graph.walk() if isinstance(op, ops.Weighted)]:
        if not _has_accumulator_bias(layer):
            _quantize_bias(graph, layer)
            counts["bias"] += 1
    if left := [value for value in activations(graph) if not value.type.quant]:
        raise RuntimeError(f"still in float: {[_layer_of(value) for value in left]}")
    return counts


def _layer_of(value: Value) -> str:
    return value.op.layer if value.op else value.name


def _has_accumulator_bias(layer: ops.Weighted) -> bool:
    bias, weights = layer.bias.type, layer.weights.type
    if bias.quant is None or weights.quant is None or bias.dtype not in _BIAS_DTYPE.values():
        return False
    wanted = np.multiply(weights.quant.scales, layer.x.type.scale)
    # A file's own bias scales may stray a little, and LiteRT then takes the codes as they are.
    return bool(np.allclose(bias.quant.scales, wanted, 0.02, 0.02 * layer.result.type.scale))


def _quantize_bias(graph: Graph, layer: ops.Weighted) -> None:
    assert layer.weights.type.quant is not None
    scales, least = np.array(layer.weights.type.quant.scales), _least_scales(layer)
    weights = ops.constant(layer.weights)
    if weights is not None and (scales * 1.5 < least).any():
        peaks = np.abs(weights).reshape(len(weights), -1).max(1)
        scales = np.maximum(peaks / 127, least)
        set_constant(graph, layer, 1, _nearest_codes(weights, scales), weight_type(weights, scales))
    steps = Quantization(tuple((scales * layer.x.type.scale).tolist()))
    type = TensorType(layer.bias.shape, _BIAS_DTYPE[layer.x.type.dtype], steps)
    set_constant(graph, layer, 2, type.encode(np.asarray(ops.constant(layer.bias))), type)
