"""The codes that LiteRT's 8-bit kernels give, for the functions that they compute in fixed point.

A few differ from the true function's, and a deep model amplifies even those few.
"""

import numpy as np

from ir import ops
from ir.types import Array, TensorType
from lowering.tosa.fixed_point import double_rounded, multiplier_and_shift


def litert_codes(op: ops.Pointwise, source: TensorType, out: TensorType) -> Array | None:
    """For all 256 codes of the source, or None where LiteRT rounds the true function."""
    steps, factor = np.arange(-128, 128) - source.zero_point, source.scale / out.scale
    if isinstance(op, ops.LeakyRelu | ops.Abs):
        slope = op.alpha if isinstance(op, ops.LeakyRelu) else -1
        below, above = (double_rounded(steps, factor * each) for each in (slope, 1))
        results = np.where(steps < 0, below, above)
    elif isinstance(op, ops.HardSwish) and 2**-20 < factor < 127 and 2**-20 < source.scale < 2**20:
        results = _hard_swish(steps, source.scale, out.scale)
    else:
        return None
    return np.asarray((results + out.zero_point).clip(-128, 127), np.int8)


def _hard_swish(steps: Array, scale: float, out_scale: float) -> Array:
    """x times its gate, both in 16 bits. The gate is x / 3, saturated, and moved to 0 to 1."""
    fine, unit = steps * 128, np.float32(scale) / np.float32(128)
    x, x_shift = _times(fine, unit / np.float32(out_scale))
    gate_factor = unit / np.float32(3 / 2**15)
    gate, gate_shift = _times(fine, gate_factor)
    if gate_shift < 0:  # all but the last doubling come before the product
        gate = _int16(2 * _times(_int16(fine << (-gate_shift - 1)), gate_factor)[0])
    else:
        gate = _halved(gate, gate_shift)
    product = x * ((gate + 2**15) >> 1)
    return _halved(np.sign(product) * (np.abs(product) >> 15), x_shift)


def _times(x: Array, factor: np.float32) -> tuple[Array, int]:
    """x times the factor's 15-bit fraction, and the right shift that is still due."""
    multiplier, shift = multiplier_and_shift(float(factor), 16)
    return (x * multiplier + 2**14) >> 15, int(shift[0]) - 15


def _halved(x: Array, times: int) -> Array:
    """Rounds halves away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + (1 << times >> 1)) >> times))


def _int16(x: Array) -> Array:
    return np.asarray(x.clip(-(2**15), 2**15 - 1))
