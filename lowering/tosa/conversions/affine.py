"""A gain and a shift for each channel, between codes of any two widths."""

import math

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import Array, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.plain import clamped
from lowering.tosa.fixed_point import INT32, centered, multiply, rescale

_FRACTION_BITS = 8  # kept until a narrow result is rounded, so that it is rounded once


def on_floats(b: TosaBuilder, op: ops.ChannelAffine, xs: Operands, out: TensorType) -> Value:
    product = b.mul(xs[0], op.by_channel(op.gains))
    return b.apply(ops.Add(clamp=op.clamp), product, op.by_channel(op.shifts))


def on_codes(b: TosaBuilder, op: ops.ChannelAffine, xs: Operands, out: TensorType) -> Value:
    """By MUL with a shift, which every Ethos-U has for int32."""
    (x,) = xs
    steps, y = op.in_steps(x.type, out), centered(b, x)
    unit = 1 if out.dtype == "int32" else 2**_FRACTION_BITS

    def by_channel(kind: str, y: Value, numbers: Array) -> Value:
        return b.elementwise(kind, [y, b.const(numbers.astype(np.int64))], INT32)

    y = by_channel("minimum", by_channel("maximum", y, steps.low), steps.high)
    if steps.centre.any():
        y = by_channel("sub", y, steps.centre)
    largest = max(float(np.abs(steps.factor).max()) * unit, 2.0**-32)
    shift = min(max(30 - math.ceil(math.log2(largest)), 0), 62)
    y = multiply(b, y, b.const(np.rint(steps.factor * unit * 2.0**shift).astype(np.int64)), shift)
    if out.dtype == "int32":
        y = by_channel("add", y, np.rint(steps.base))
        ends = np.divide(op.clamp or (-np.inf, np.inf), out.scale).clip(*out.code_range)
        for kind, end in zip(("maximum", "minimum"), np.rint(ends), strict=True):
            y = y if end in out.code_range else by_channel(kind, y, end)
        y.type = out
        return y
    if (bases := np.rint(steps.base * unit)).any():
        y = by_channel("add", y, bases)
    return clamped(b, rescale(b, y, 1 / unit, out, 2**27), op.clamp)
