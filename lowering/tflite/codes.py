"""Moves real values between quantized types, within what TFLite's kernels take."""

import math
from collections.abc import Callable

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir.types import Bounds, TensorType, quantized
from lowering.tflite.builder import LiteBuilder, Tensor, Tensors, constant

INT32 = TensorType((), "int32")
INT16_MAX = 2**15 - 1

_WIDENING = 128  # an int8 code is at most 255 steps from zero, and 255 * 128 fits int16
_MOST_GAIN = 2.0**14  # QUANTIZE shifts a code left in int32 before it multiplies
_MOST_NARROWED = 2**30 - 2**16  # twice this, and a little, fits int32
_Activation = schema.ActivationFunctionType
_ACTIVATIONS: dict[int, Bounds] = {
    _Activation.NONE: (-math.inf, math.inf),
    _Activation.RELU: (0, math.inf),
    _Activation.RELU6: (0, 6),
    _Activation.RELU_N1_TO_1: (-1, 1),
}


def same_grid(first: TensorType, second: TensorType) -> bool:
    """Whether a file, which keeps scales as float32, stores both alike."""
    grids = {(t.dtype, np.float32(t.scale), t.zero_point) for t in (first, second)}
    return len(grids) == 1


def reach(type: TensorType) -> int:
    """The most steps that a code can be from zero."""
    return max(abs(code - type.zero_point) for code in type.code_range)


def rescaled(type: TensorType, scale: float) -> TensorType:
    return quantized(type.shape, type.dtype, scale, type.zero_point)


def wide(type: TensorType) -> TensorType:
    """An int16 type that holds every value of this one exactly."""
    is_wide = type.dtype == "int16"
    return type if is_wide else quantized(type.shape, "int16", type.scale / _WIDENING)


def holding(dtype: str, low: float, high: float) -> TensorType:
    """A type for the reals in a range."""
    low, high = min(low, 0), max(high, 0)
    if dtype == "int16":
        return quantized((), dtype, max(-low, high) / INT16_MAX or 1)
    scale = (high - low) / 255 or 1
    return quantized((), dtype, scale, round(-128 - low / scale))


def number(real: float, dtype: str) -> Tensor:
    """A constant in a type of its own, which holds it exactly."""
    return constant(np.sign(real) * 127, quantized((), dtype, abs(real) / 127 or 1))


def requantize(b: LiteBuilder, x: Tensor, like: TensorType) -> Tensor:
    out = like.with_shape(x.shape)
    if not out.quant or same_grid(x.type, out):
        return x
    if x.data is not None:
        return constant(out.encode(x.type.decode(x.data)), out, x.name)
    if (x, out) not in b.requantized:
        source = x
        while source.type.scale > out.scale * _MOST_GAIN:
            source = b.call("QUANTIZE", [source], rescaled(out, source.type.scale / _MOST_GAIN))
        b.requantized[x, out] = b.call("QUANTIZE", [source], out)
    return b.requantized[x, out]


def widen(b: LiteBuilder, x: Tensor) -> Tensor:
    return requantize(b, x, wide(x.type))


def in_one_dtype(b: LiteBuilder, xs: Tensors, out: TensorType) -> tuple[Tensors, TensorType]:
    """The operands, and a type for the result: all int16 if any has to be."""
    narrowed = [
        number(float(x.type.decode(x.data).item()), "int8")
        if x.data is not None and x.data.size == 1
        else x
        for x in xs
    ]
    if all(t.dtype == "int8" for t in (out, *(x.type for x in narrowed))):
        return [b.reshape(new, old.shape) for new, old in zip(narrowed, xs, strict=True)], out
    return [widen(b, x) for x in xs], wide(out)


def at_least(type: TensorType, scale: float) -> TensorType:
    """For a kernel that cannot magnify enough to reach the type itself."""
    return type if type.scale >= scale else rescaled(type, scale)


def _codes_within(type: TensorType, bounds: Bounds) -> list[int]:
    return [int(code) for code in type.encode(np.array(bounds, np.float64))]


def clamp(b: LiteBuilder, x: Tensor, bounds: Bounds) -> Tensor:
    limits = zip(_codes_within(x.type, bounds), x.type.code_range, strict=True)
    for kind, (code, end) in zip(("MAXIMUM", "MINIMUM"), limits, strict=True):
        if code != end:
            x = b.elementwise(kind, [x, constant(code, x.type)], x.type)
    return x


def fused(
    b: LiteBuilder,
    compute: Callable[[int], Tensor],
    work: TensorType,
    out: TensorType,
    bounds: Bounds | None,
) -> Tensor:
    """`compute` gives a tensor of type `work`, with the fused activation that it is passed."""
    if bounds is None:
        return requantize(b, compute(_Activation.NONE), out)
    for activation, its_bounds in _ACTIVATIONS.items():
        if _codes_within(work, its_bounds) == _codes_within(work, bounds):
            return requantize(b, compute(activation), out)
    return clamp(b, requantize(b, compute(_Activation.NONE), out), bounds)


def integer(b: LiteBuilder, kind: str, x: Tensor | int, y: Tensor | int) -> Tensor:
    """An arithmetic operator on plain int32."""
    table = getattr(schema, f"{kind.title()}OptionsT", None)
    xs = [each if isinstance(each, Tensor) else constant(each) for each in (x, y)]
    return b.elementwise(kind, xs, INT32, table and table())


def within(b: LiteBuilder, x: Tensor, low: int, high: int) -> Tensor:
    if x.data is not None:
        return constant(x.data.clip(low, high))
    return integer(b, "MINIMUM", integer(b, "MAXIMUM", x, low), high)


def steps_of(b: LiteBuilder, x: Tensor) -> Tensor:
    """How far each code is from zero, as a plain int32."""
    codes = b.cast(x, INT32)
    return integer(b, "SUB", codes, x.type.zero_point) if x.type.zero_point else codes


def from_steps(b: LiteBuilder, steps: Tensor, scale: float, out: TensorType) -> Tensor:
    """The reals `steps * scale`, for plain int32 steps of any size."""
    edge = math.ceil(reach(out) * out.scale / scale)
    if b.for_npu:  # Vela crashes on a QUANTIZE from int32
        return requantize(b, _as_int16(b, steps, scale, min(edge, _MOST_NARROWED)), out)
    if scale >= out.scale / 2:  # QUANTIZE then shifts left, which could overflow
        steps = within(b, steps, -edge, edge)
    return requantize(b, b.cast(steps, quantized((), "int32", scale)), out)


def _as_int16(b: LiteBuilder, steps: Tensor, scale: float, edge: int) -> Tensor:
    """On the finest multiple of the scale that holds `edge` steps each way."""
    divisor = -(-edge // INT16_MAX)
    steps = within(b, steps, -edge, edge)
    if divisor > 1:  # DIV cuts toward zero, so it rounds only what has been made positive
        raised = integer(b, "ADD", steps, INT16_MAX * divisor + divisor // 2)
        steps = integer(b, "SUB", integer(b, "DIV", raised, divisor), INT16_MAX)
    return b.cast(steps, quantized((), "int16", scale * divisor))
