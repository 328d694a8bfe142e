"""The steps of a layer's weights: as fine as their width allows, and wide enough that sums fit."""

import numpy as np

from ir import ops
from ir.errors import TosaqError
from ir.graph import Value
from ir.types import Array, Quantization, TensorType
from quant.plan.plan import Plan

INT4_BITS = 4
# Half of the accumulator's range is the bias's, and half the products'.
_INT32_ROOM = 2.0**30
_BLOCK = 1 << 20  # weights that are rounded at once: a few megabytes
_CLIPPINGS = np.linspace(1, 0.3, 15)  # of a channel's peak; at 2 bits the best is near 0.4


def planned_type(value: Value, plan: Plan) -> TensorType:
    group = plan.group_of.get(value.name)
    return group.type if group else value.type


def is_per_tensor(layer: ops.Weighted, plan: Plan) -> bool:
    """Whether its output channels cannot each have a scale of their own."""
    return _shared_scales(layer, plan) > 0


def _shared_scales(layer: ops.Weighted, plan: Plan) -> int:
    """How many scales equal runs of its output channels share, or 0 if each has its own."""
    if plan.policy.overrides.of("weights", [layer.layer], [layer.result.name]) == "per_tensor":
        return 1
    gates = layer.fused_gates if isinstance(layer, ops.Dense) else 0
    return gates if gates and planned_type(layer.x, plan).dtype == "int8" else 0


def ruled_bits(layer: ops.Weighted, plan: Plan) -> int | None:
    bits: int | None = plan.policy.overrides.of("weight_bits", [layer.layer], [layer.result.name])
    return bits


def largest_code(layer: ops.Weighted, plan: Plan, bits: int | None = None) -> int:
    """Codes are symmetric, so 4 bits hold -7 to 7. `bits` stands in for the policy's width."""
    return (1 << (bits or ruled_bits(layer, plan) or plan.policy.weight_bits) - 1) - 1


def weight_scales(layer: ops.Weighted, plan: Plan, bits: int | None = None) -> Array:
    """One for each output channel, though all alike where a rule asks for one scale."""
    weights = np.asarray(ops.constant(layer.weights))
    axes = tuple(range(1, weights.ndim))
    peaks = np.maximum(weights.max(axes), -weights.min(axes)).astype(np.float64)
    if not np.isfinite(peaks).all():
        detail = (
            f"The weights of {layer.layer!r} hold NaN or infinity. Export a model that is sound."
        )
        raise TosaqError("invalid_model", detail)
    largest, steps = largest_code(layer, plan, bits), _trained_steps(weights, peaks)
    scales = peaks / steps
    if largest < 127:
        clipped = _least_error_scales(weights, peaks, largest, is_per_tensor(layer, plan))
        scales = np.where(steps <= largest, scales, clipped)
    scales = np.maximum(scales, least_scales(layer, plan))
    reads_int8 = planned_type(layer.x, plan).dtype == "int8"
    if reads_int8 and weights[0].size * 127 * 255 > _INT32_ROOM:
        scales = np.maximum(scales, np.abs(weights).sum(axes) * 2 * 255 / _INT32_ROOM)
    if count := _shared_scales(layer, plan):
        scales = scales.reshape(count, -1).max(1).repeat(len(scales) // count)
    return np.asarray(scales)


def _least_error_scales(weights: Array, peaks: Array, largest: int, is_shared: bool) -> Array:
    """With few codes, clipping the rare large weights costs less than a wide step for all."""
    rows = weights.reshape(1 if is_shared else len(weights), -1)
    tops = peaks.max(keepdims=True) if is_shared else peaks
    tried = np.outer(_CLIPPINGS, tops.clip(1e-30) / largest)

    def error(scales: Array) -> Array:
        missed = rows - nearest_codes(rows, scales, largest) * scales[:, None].astype(np.float32)
        return np.asarray(np.einsum("ft,ft->f", missed, missed))

    best = np.argmin([error(scales) for scales in tried], 0)
    return np.asarray(tried[best, np.arange(len(rows))])


def least_scales(layer: ops.Weighted, plan: Plan) -> Array:
    """What lets each bias fit, and keeps a dead channel's rescale within TOSA's shifts."""
    bias = np.abs(np.asarray(ops.constant(layer.bias), np.float64))
    if not np.isfinite(bias).all():
        detail = f"The bias of {layer.layer!r} holds NaN or infinity. Export a model that is sound."
        raise TosaqError("invalid_model", detail)
    x, finest = planned_type(layer.x, plan), planned_type(layer.result, plan).scale * 2.0**-30
    room = _INT32_ROOM if x.dtype == "int8" else 2.0 ** (plan.policy.capabilities.bias_bits - 2)
    return np.asarray(np.maximum(bias / room, finest) / x.scale)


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


def nearest_codes(weights: Array, scales: Array, largest: int = 127) -> Array:
    codes = np.empty(weights.shape, np.int8)
    gains = (1 / scales).astype(np.float32).reshape(-1, *[1] * (weights.ndim - 1))
    rows = max(_BLOCK // weights[0].size, 1)  # in blocks, so that large weights get no float copy
    for at in range(0, len(weights), rows):
        block = weights[at : at + rows] * gains[at : at + rows]
        codes[at : at + rows] = np.rint(block, out=block).clip(-largest, largest, out=block)
    return codes
