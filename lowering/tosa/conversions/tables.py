"""Any function of one tensor of codes as a TABLE of its own `apply`."""

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, TensorType, quantized
from lowering.tosa.builder import Conversion, Operands, TosaBuilder
from lowering.tosa.conversions import arithmetic, lstm_gates
from lowering.tosa.fixed_point import INT32, centered, requantize, rescale
from lowering.tosa.litert_tables import litert_codes

INT16 = TensorType((), "int16")
SEGMENTS, SEGMENT_CODES = 512, 128

_INT16_MAX = 2**15 - 1
_POLE_CODES = 512

# Kinks and jumps, which interpolation would blur.
_EXACT_ON_INT16: dict[type[ops.Pointwise], Conversion] = {
    ops.Abs: arithmetic.on_steps,
    ops.Negate: arithmetic.on_steps,
    ops.Sign: arithmetic.sign,
    ops.Floor: arithmetic.to_whole,
    ops.Ceil: arithmetic.to_whole,
    ops.Round: arithmetic.to_whole,
    ops.FakeQuant: arithmetic.fake_quant,
    ops.LeakyRelu: arithmetic.leaky_relu,
}


def pointwise(b: TosaBuilder, op: ops.Pointwise, xs: Operands, out: TensorType) -> Value:
    (x,) = xs
    if isinstance(op, ops.FakeQuant) and len(op.scales) > 1:
        return arithmetic.fake_quant(b, op, xs, out)
    if isinstance(op, ops.Gate) and op.is_in_lstm_kernel and b.target.affords_exact_gates:
        return lstm_gates.gate(b, op, xs, out)
    if x.type.dtype == out.dtype == "int8":
        return b.tosa("table", [x], out, table=_byte_entries(b, op, x.type, out))
    if type(op) in _EXACT_ON_INT16:
        return _EXACT_ON_INT16[type(op)](b, op, xs, out)
    low, high = x.type.code_range
    steps = _results(op, np.arange(low, high + 1), x.type) / out.scale
    if x.type.dtype == "int8":
        # Every code falls on an entry. Those halfway between keep each slope within int16.
        entries = np.interp(np.arange(SEGMENTS + 1) / 2, np.arange(256), _saturated(steps).round())
        return interpolated(b, rescale(b, x, 256.0, INT16, raw=True), entries, out)
    zoom = _zoom(out.encode(steps * out.scale))
    result, errors = _magnified(b, op, x, out, zoom)
    is_smooth = errors[-low - _POLE_CODES : -low + _POLE_CODES].max() < np.ptp(out.real_range) / 255
    if is_smooth or zoom > 1 or not b.target.has_truth_values:
        return result
    # A logarithm or a root bends too sharply near zero, so those codes get a table of their own.
    is_near = b.greater(_POLE_CODES, b.emit(ops.Abs(), centered(b, x)))
    near, _ = _magnified(b, op, x, out, -low // _POLE_CODES)
    return b.emit(ops.Select(), is_near, near, result, like=out)


def _magnified(
    b: TosaBuilder, op: ops.Pointwise, x: Value, out: TensorType, zoom: int
) -> tuple[Value, Array]:
    """A table over the int16 codes times `zoom`, and its real error at each of those."""
    fineness = 1 if out.dtype == "int16" else 64  # and room to overshoot, so saturation is no kink
    fine, codes = quantized((), "int16", out.scale / fineness), np.arange(-(2**15), 2**15)
    wanted = _saturated(_results(op, codes / zoom, x.type) / fine.scale)
    entries = fit_segments(wanted)
    errors = np.abs(np.interp(codes, np.linspace(-(2**15), 2**15, SEGMENTS + 1), entries) - wanted)
    index = rescale(b, x, float(zoom), INT16) if zoom > 1 else x
    return requantize(b, interpolated(b, index, entries, fine), out), errors * fine.scale


def interpolated(b: TosaBuilder, x: Value, entries: Array, like: TensorType) -> Value:
    """Exactly this pair of ops, with single rounding, is one lookup on an Ethos-U."""
    return rescale(b, lookup(b, x, entries), 2**-7, like, rounds_once=True)


def lookup(b: TosaBuilder, x: Value, entries: Array) -> Value:
    """Interpolates among 513 entries, to an int32 with 7 more fraction bits than they have."""
    table = _saturated(entries).round().astype(np.int64)
    if np.abs(np.diff(table)).max() > _INT16_MAX:  # TOSA requires each slope to fit int16
        for i in range(SEGMENTS):
            table[i + 1] = np.clip(table[i + 1], table[i] - _INT16_MAX, table[i] + _INT16_MAX)
    return b.tosa("table", [x], INT32.with_shape(x.shape), table=table.astype(np.int16))


def fit_segments(wanted: Array) -> Array:
    """The 513 entries whose interpolation has the least squared error on all 65,536 codes."""
    rising = np.arange(SEGMENT_CODES) / SEGMENT_CODES
    falling, segments = 1 - rising, wanted.reshape(SEGMENTS, SEGMENT_CODES)
    moments, weights = np.zeros((2, SEGMENTS + 1))
    for ends, share in ((slice(0, -1), falling), (slice(1, None), rising)):
        moments[ends] += (segments * share).sum(1)
        weights[ends] += (share * share).sum()
    overlap, entries = (rising * falling).sum(), np.append(segments[:, 0], wanted[-1])
    for _ in range(24):  # Jacobi's method halves the error in each step, and needs no BLAS
        entries = (moments - overlap * np.convolve(entries, [1, 0, 1], "same")) / weights
    return np.asarray(entries)


def _saturated(steps: Array) -> Array:
    return np.asarray(steps.clip(-_INT16_MAX - 1, _INT16_MAX))


def _results(op: ops.Pointwise, codes: Array, source: TensorType) -> Array:
    """In float64. Outside its domain a function keeps the value that it has at the nearest edge."""
    real = (codes - source.zero_point).astype(np.float32) * np.float32(source.scale)
    with np.errstate(all="ignore"):
        results = np.asarray(op.apply(real), np.float64).clip(-1e200, 1e200)
    defined = ~np.isnan(results)
    if defined.all() or not defined.any():
        return np.nan_to_num(results)
    return np.asarray(np.interp(codes, codes[defined], results[defined]))


def _zoom(results: Array) -> int:
    """How far the codes can be magnified, as the function is flat beyond those that then fit."""
    changes = np.flatnonzero(results[1:] != results[:-1]) - len(results) // 2
    span = int(np.abs(changes).max(initial=0)) + 2
    return min(1 << (max(_INT16_MAX // span, 1).bit_length() - 1), SEGMENT_CODES)


def _byte_entries(b: TosaBuilder, op: ops.Pointwise, source: TensorType, out: TensorType) -> Array:
    exact = litert_codes(op, source, out) if b.settings.follows_litert and b.double_round else None
    return out.encode(_results(op, np.arange(-128, 128), source)) if exact is None else exact
