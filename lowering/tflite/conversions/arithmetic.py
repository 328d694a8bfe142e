"""Elementwise arithmetic on codes. The kernels take any scales, but only one dtype."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.errors import Unsupported
from ir.graph import Op
from ir.types import TensorType
from lowering.tflite import codes
from lowering.tflite.builder import LiteBuilder, Tensor, Tensors, constant
from lowering.tflite.codes import INT32, integer, reach, requantize, steps_of
from lowering.tflite.conversions.integers import COMPARISONS

# ADD and SUB abort where an operand's step is 2**14 of the result's (2**19 for int8).
_MOST_SUM_GAIN = 2.0**13
_CONSTANT_FRACTION = 256  # a compared constant is placed to this part of the other side's step


def add_or_subtract(b: LiteBuilder, op: ops.Arithmetic, xs: Tensors, out: TensorType) -> Tensor:
    xs, work = codes.in_one_dtype(b, xs, out)
    work = codes.at_least(work, max(x.type.scale for x in xs) / _MOST_SUM_GAIN)
    table = schema.AddOptionsT if isinstance(op, ops.Add) else schema.SubOptionsT

    def compute(activation: int) -> Tensor:
        return b.elementwise(op.mnemonic.upper(), xs, work, table(activation, potScaleInt16=False))

    return codes.fused(b, compute, work, out, op.clamp)


def product(b: LiteBuilder, op: ops.Mul, xs: Tensors, out: TensorType) -> Tensor:
    xs, work = codes.in_one_dtype(b, xs, out)
    # The kernel shifts the product left in int32, by up to twice its factor.
    work = codes.at_least(work, math.prod(_largest(x) for x in xs) / 2**29)

    def compute(activation: int) -> Tensor:
        return b.elementwise("MUL", xs, work, schema.MulOptionsT(activation))

    return codes.fused(b, compute, work, out, op.clamp)


def _largest(x: Tensor) -> float:
    if x.data is None:
        return reach(x.type) * x.type.scale
    return float(np.abs(x.type.decode(x.data)).max())


def times(b: LiteBuilder, x: Tensor, factor: float, out: TensorType) -> Tensor:
    return b.emit(ops.Mul(), x, codes.number(factor, x.dtype), like=out)


def divide(b: LiteBuilder, op: ops.Div, xs: Tensors, out: TensorType) -> Tensor:
    """In int32, since the quantized DIV is coarse and fails on zero. That counts as one step."""
    x, y = xs
    gain = 2**30 // reach(x.type)
    top = integer(b, "MUL", steps_of(b, x), gain)
    quotient = b.emit(ops.Div(), top, steps_of(b, y), like=INT32)
    return codes.from_steps(b, quotient, x.type.scale / y.type.scale / gain, out)


def extreme(b: LiteBuilder, op: ops.Binary, xs: Tensors, out: TensorType) -> Tensor:
    return b.elementwise(op.mnemonic.upper(), [requantize(b, x, out) for x in xs], out)


def compare(b: LiteBuilder, op: ops.Comparison, xs: Tensors, out: TensorType) -> Tensor:
    """In int32: the quantized kernels abort on scales of 1 or more, and Micro lacks most."""
    computed = [x.type for x in xs if x.data is None] or [x.type for x in xs]
    if len({type.scale for type in computed}) == 1:
        unit = computed[0].scale / (1 if len(computed) == 2 else _CONSTANT_FRACTION)
    else:
        unit = max(reach(type) * type.scale for type in computed) / 2**30

    def in_units(x: Tensor) -> Tensor:
        if x.data is not None:
            return constant(np.rint(x.type.decode(x.data) / unit).clip(-(2**30), 2**30))
        factor = max(round(x.type.scale / unit), 1)
        return steps_of(b, x) if factor == 1 else integer(b, "MUL", steps_of(b, x), factor)

    return b.elementwise(COMPARISONS[type(op)], [in_units(x) for x in xs], out)


def prelu(b: LiteBuilder, op: ops.Prelu, xs: Tensors, out: TensorType) -> Tensor:
    """TFLite Micro's PRELU takes only int8. Of the two halves that replace it, one is zero."""
    (x, alpha), work = codes.in_one_dtype(b, xs, out)
    if work.dtype == "int8" and x.shape == out.shape and x.type.scale < out.scale * 2**7:
        return b.elementwise("PRELU", [x, alpha], out)
    below = b.emit(ops.Mul(), codes.clamp(b, x, (-math.inf, 0)), alpha, like=work)
    return b.emit(ops.Add(), codes.clamp(b, x, (0, math.inf)), below, like=out)


def same_reals(b: LiteBuilder, op: Op, xs: Tensors, out: TensorType) -> Tensor:
    return requantize(b, xs[0], out)


def clamp(b: LiteBuilder, op: ops.Clamp, xs: Tensors, out: TensorType) -> Tensor:
    return codes.clamp(b, requantize(b, xs[0], out), op.bounds)


def negate(b: LiteBuilder, op: ops.Negate, xs: Tensors, out: TensorType) -> Tensor:
    return times(b, xs[0], -1, out)


def convert_type(b: LiteBuilder, op: ops.Cast, xs: Tensors, out: TensorType) -> Tensor:
    (x,) = xs
    if x.type.quant and out.quant:
        return requantize(b, x, out)
    if out.quant:
        return codes.from_steps(b, b.cast(x, INT32), 1, out)
    steps = steps_of(b, x)
    if out.dtype == "bool" or x.type.scale == 1:
        return b.cast(steps, out)
    bits = min(math.floor(-math.log2(reach(x.type) * x.type.scale)) + 30, 30)
    if bits < 0:
        raise Unsupported("its values are too large for an int32")
    # The factor is rounded up so that, as in float32, 10 steps of 0.1 make 1.
    fine = integer(b, "MUL", steps, math.ceil(x.type.scale * 2**bits))
    return b.cast(integer(b, "DIV", fine, 2**bits), out)
