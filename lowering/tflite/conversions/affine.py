"""A gain and a shift for each channel, between codes of any two widths.

TFLite's int32 product has no shift, so each channel's factor has to become a whole number.
"""

import numpy as np

from ir import ops
from ir.ops.affine import AffineSteps
from ir.types import Array, TensorType, quantized
from lowering.tflite import codes
from lowering.tflite.builder import LiteBuilder, Tensor, Tensors, constant
from lowering.tflite.codes import INT16_MAX, integer, steps_of

_MOST_KEPT_STEPS = 2**16  # of an operand; more would leave its factor too few bits
_LARGEST_SUM = 2**29


def channel_affine(b: LiteBuilder, op: ops.ChannelAffine, xs: Tensors, out: TensorType) -> Tensor:
    (x,) = xs
    if out.dtype == "int32":
        return _widened(b, op, x, out)
    steps = op.in_steps(x.type, out)
    y = _from_centre(b, steps_of(b, x), steps)
    divisors = np.maximum(steps.reach // _MOST_KEPT_STEPS, 1)
    if (divisors > 1).any():
        y = integer(b, "DIV", y, constant(divisors))
    unit = _LARGEST_SUM / max((steps.reach * abs(steps.factor) + abs(steps.base)).max(), 1)
    factors = np.where(steps.reach, steps.factor * divisors * unit, 0)
    y = integer(b, "ADD", integer(b, "MUL", y, _whole(factors)), _whole(steps.base * unit))
    result = codes.from_steps(b, y, out.scale / unit, out)
    return codes.clamp(b, result, op.clamp) if op.clamp else result


def _widened(b: LiteBuilder, op: ops.ChannelAffine, x: Tensor, out: TensorType) -> Tensor:
    """An int16 product first takes on the part of each factor that is not whole."""
    x = codes.widen(b, x)
    factors = abs(op.by_channel(op.gains)) * x.type.scale / out.scale
    shares = np.maximum(np.rint(factors / np.ceil(factors).clip(1) * INT16_MAX), 1)
    stored = constant(shares, quantized((), "int16", 1 / INT16_MAX))
    x = b.emit(ops.Mul(), x, stored, like=x.type)
    gains = tuple((np.array(op.gains) * INT16_MAX / shares.ravel()).tolist())
    steps = ops.ChannelAffine(gains, op.shifts, op.axis, clamp=op.clamp).in_steps(x.type, out)
    y = integer(b, "MUL", _from_centre(b, steps_of(b, x), steps), _whole(steps.factor))
    y = integer(b, "ADD", y, _whole(steps.base))
    if op.clamp:
        y = codes.within(b, y, *out.encode(np.array(op.clamp)).tolist())
    return b.cast(y, out)


def _from_centre(b: LiteBuilder, y: Tensor, steps: AffineSteps) -> Tensor:
    y = integer(b, "MINIMUM", integer(b, "MAXIMUM", y, constant(steps.low)), constant(steps.high))
    return integer(b, "SUB", y, constant(steps.centre)) if steps.centre.any() else y


def _whole(numbers: Array) -> Tensor:
    return constant(np.rint(numbers))
