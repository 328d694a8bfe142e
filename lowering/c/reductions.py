"""Reductions and pools, as loops that fold the last axes of a view."""

import math
from dataclasses import replace

import numpy as np

from ir.types import Array
from lowering.c.builder import StepBuilder
from lowering.c.elementwise import call, function_for, plus, saturated, scaled
from lowering.c.expressions import Literal, Load, Reduce, constant
from lowering.c.views import View
from lowering.tosa.executor.reader import Operator
from lowering.tosa.executor.scaling import RANGES

FUNCTIONS = {
    "reduce_all": "bitwise_and",
    "reduce_any": "bitwise_or",
    "reduce_max": "maximum",
    "reduce_min": "minimum",
    "reduce_product": "mul",
    "reduce_sum": "add",
    "argmax": "beats",
}


def _identity(function: str, dtype: str) -> float:
    low, high = RANGES.get(dtype, (-math.inf, math.inf))
    by_function = {"maximum": low, "beats": low, "minimum": high, "mul": 1, "bitwise_and": 1}
    return by_function.get(function, 0)


def _folded(function: str, x: View, axes: int, dtype: str) -> Reduce:
    initial = Literal(_identity(function, x.dtype), x.dtype)
    return Reduce(function_for(function, x.dtype), (Load(x),), dtype, x.shape[-axes:], initial)


def reduce(b: StepBuilder, op: Operator, x: View) -> View:
    axis, dtype = op.attributes.number(0), op.result.dtype
    x = x.transposed([*(i for i in range(len(x.shape)) if i != axis), axis])
    result = b.compute(dtype, x.shape[:-1], _folded(FUNCTIONS[op.kind], x, 1, dtype))
    return result.reshaped(op.result.shape)


def _windows(b: StepBuilder, op: Operator, x: View, fill: float) -> View:
    """As [*the result's shape, *kernel]."""
    kernel, (down, across), (top, bottom, left, right) = map(op.attributes.integers, range(3))
    x = b.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], fill)
    batch, row, column, channel = x.strides
    strides = batch, row * down, column * across, channel, row, column
    return replace(x, shape=op.result.shape + kernel, strides=strides)


def max_pool2d(b: StepBuilder, op: Operator, x: View) -> View:
    windows = _windows(b, op, x, _identity("maximum", x.dtype))
    return b.compute(x.dtype, op.result.shape, _folded("maximum", windows, 2, x.dtype))


def _counts(op: Operator) -> Array:
    """How many elements of each window lie inside the input, as [row, column, 1]."""
    kernel, stride, pad = map(op.attributes.integers, range(3))
    covered = []
    for axis, size in enumerate(op.inputs[0].shape[1:3]):
        starts = np.arange(op.result.shape[axis + 1]) * stride[axis] - pad[2 * axis]
        covered.append((starts + kernel[axis]).clip(0, size) - starts.clip(0, size))
    return np.asarray(np.multiply.outer(*covered)[..., None])


def avg_pool2d(b: StepBuilder, op: Operator, x: View) -> View:
    shape, counts = op.result.shape, _counts(op)
    if x.dtype == "float32":
        total = _folded("add", _windows(b, op, x, 0), 2, x.dtype)
        mean = call("divide", x.dtype, total, constant(counts, x.dtype, shape))
        return b.compute(x.dtype, shape, mean)
    input_zp, output_zp = (zero_point.values.item() for zero_point in op.inputs[1:])
    total = _folded("add", _windows(b, op, x, input_zp), 2, "int32")
    taps = math.prod(total.extents)
    bits = np.frexp(counts - 1)[1].astype(np.int64)  # TOSA's reciprocal_scale
    multiplier, bound = ((2**30 + 1) << bits) // counts, taps << 8 * x.buffer.itemsize
    steps = plus(total, -input_zp * taps)
    codes = scaled(steps, shape, multiplier, 30 + bits, output_zp, bound=bound)
    return b.compute(x.dtype, shape, saturated(codes, x.dtype))
