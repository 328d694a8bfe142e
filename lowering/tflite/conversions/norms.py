"""Softmax, layer norm and L2 norm."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.types import TensorType, quantized
from lowering.tflite import codes
from lowering.tflite.builder import MOST_AXES, LiteBuilder, Tensor, Tensors, constant
from lowering.tflite.codes import INT16_MAX, INT32, integer, requantize
from lowering.tflite.conversions.arithmetic import times
from lowering.tflite.conversions.pointwise import FIXED_TYPES, is_fine_enough

_MASKED_GAP = 10.5  # the int16 kernel's exponential ends at exp(-10)
_LEAST_RATE = 2.0**-24  # the int8 kernel aborts where a step changes the exponent by less
# It also aborts, in LiteRT's reference form and in Micro, once the exponentials sum to 512, as
# those of so many equal scores do. A row whose best class has this probability is well clear of it.
_MOST_INT8_CLASSES, _LEAST_SAFE_PEAK = 511, 1 / 384

_UNIT = quantized((), "int16", 1 / INT16_MAX)
_ZOOM = 64  # a mean of squares is read a second time, this much finer
_SQUARE_UNIT = 2**14  # int32 steps to one step of `_UNIT`, so that two squares of 1 fit
_MOST_EXCESS = 8  # a row whose result passes its type's range by 4 to 8 times is scaled too little


def softmax(b: LiteBuilder, op: ops.Softmax, xs: Tensors, out: TensorType) -> Tensor:
    """The result may keep the kernel's fixed type."""
    x, *masks = xs
    beta = op.beta
    if beta <= 0:
        x, beta = times(b, x, np.sign(beta), codes.wide(x.type)), -beta or 1
    narrow = quantized(out.shape, "int8", *FIXED_TYPES[ops.Softmax, "int8"])
    rate = x.type.scale * beta
    wide = quantized(out.shape, "int16", *FIXED_TYPES[ops.Softmax, "int16"])
    if x.dtype == "int8" and not masks and rate > _LEAST_RATE and is_fine_enough(narrow, out):
        if out.shape[-1] <= _MOST_INT8_CLASSES:
            return _softmax(b, x, beta, narrow)
        if rate * 255 > _MASKED_GAP and not b.for_npu:
            return _softmax_of_many(b, x, beta, narrow, wide)
    x = _masked(b, x, masks[0], beta) if masks else codes.widen(b, x)
    result = _softmax(b, x, beta, wide)
    return result if out.dtype == "int16" else requantize(b, result, out)


def _softmax_of_many(
    b: LiteBuilder, x: Tensor, beta: float, narrow: TensorType, wide: TensorType
) -> Tensor:
    """Flat rows, on which the int8 kernel would abort, take the int16 kernel's result.

    Other rows do not, as that kernel gives every hopeless class exp(-10) of the best one's share:
    a thousand of those would take 3% from a confident answer.
    """
    coarse = _softmax(b, codes.widen(b, x), beta, wide)
    peak = b.cast(b.emit(ops.ReduceMax((x.rank - 1,)), coarse, like=wide), INT32)
    least = constant(round(_LEAST_SAFE_PEAK / wide.scale))
    is_flat = b.elementwise("GREATER", [least, peak], TensorType((), "bool"))
    one_winner = constant([127] + [-128] * (x.shape[-1] - 1), x.type)
    fine = _softmax(b, b.emit(ops.Select(), is_flat, one_winner, x, like=x.type), beta, narrow)
    return b.emit(ops.Select(), is_flat, coarse, fine, like=narrow)


def _softmax(b: LiteBuilder, x: Tensor, beta: float, out: TensorType) -> Tensor:
    if not 2 <= x.rank <= MOST_AXES:
        x = b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    result = b.call("SOFTMAX", [x], out.with_shape(x.shape), schema.SoftmaxOptionsT(beta))
    return b.reshape(result, out.shape)


def _masked(b: LiteBuilder, x: Tensor, keep: Tensor, beta: float) -> Tensor:
    """In a type with room below every score, where the masked ones go."""
    low, high = x.type.real_range
    type = codes.holding("int16", low - _MASKED_GAP / beta, high)
    ends = [constant(code, type) for code in type.code_range[::-1]]
    ceiling = b.elementwise("SELECT_V2", [keep, *ends], type)
    return b.elementwise("MINIMUM", [requantize(b, x, type), ceiling], type)


def layer_norm(b: LiteBuilder, op: ops.LayerNorm, xs: Tensors, out: TensorType) -> Tensor:
    x = codes.widen(b, xs[0])
    mean = b.emit(ops.ReduceMean(op.axes), x, like=x.type)
    low, high = xs[0].type.real_range
    centered = b.emit(ops.Sub(), x, mean, like=codes.holding("int16", 0, high - low))
    return _over_root_mean_square(b, centered, op.axes, (0, op.epsilon), 1, out)


def l2_norm(b: LiteBuilder, op: ops.L2Norm, xs: Tensors, out: TensorType) -> Tensor:
    (x,) = xs
    is_plain = op.axes == (x.rank - 1,) and op.floor + op.epsilon < x.type.scale**2 / 256
    is_native = x.dtype == "int8" and codes.same_grid(out, quantized((), "int8", 1 / 128))
    if is_plain and is_native and x.rank <= MOST_AXES:
        return b.call("L2_NORMALIZATION", [x], out, schema.L2NormOptionsT())
    count = math.prod(x.shape[axis] for axis in op.axes)
    constants = op.floor / count, op.epsilon / count
    return _over_root_mean_square(b, codes.widen(b, x), op.axes, constants, count**-0.5, out)


def _over_root_mean_square(
    b: LiteBuilder,
    x: Tensor,
    axes: tuple[int, ...],
    constants: tuple[float, float],
    gain: float,
    out: TensorType,
) -> Tensor:
    """gain * x / sqrt(max(mean of squares, floor) + epsilon), where `constants` are the last two.

    Each row is first multiplied by a whole number that brings its peak between 1/2 and 1, so that
    a faint row keeps as many bits as a loud one. What is one number a row is computed in int32.
    """
    roots = [math.sqrt(max(each, 0)) for each in constants]
    x = requantize(b, x, codes.at_least(x.type, max(roots) / INT16_MAX))
    roots = [root / x.type.scale for root in roots]
    peak = b.emit(ops.ReduceMax(axes), b.emit(ops.Abs(), x, like=x.type), like=x.type)
    least_peak = min(max(math.ceil(max(roots)), 1), INT16_MAX)
    boost = integer(b, "DIV", INT16_MAX, integer(b, "MAXIMUM", b.cast(peak, INT32), least_peak))
    boost_type = codes.rescaled(_UNIT, _UNIT.scale / x.type.scale)
    loud = b.elementwise("MUL", [x, b.cast(boost, boost_type)], _UNIT, schema.MulOptionsT())

    total = _mean_square(b, loud, axes)
    for kind, root in zip(("MAXIMUM", "ADD"), roots, strict=True):
        if factor := round(root * math.sqrt(_SQUARE_UNIT / INT16_MAX) * 2**15):
            boosted = integer(b, "DIV", integer(b, "MUL", boost, factor), 2**15)
            total = integer(b, kind, total, integer(b, "MUL", boosted, boosted))

    # A peak of 1/2 alone in its row has the least root that there is.
    one, count = math.sqrt(INT16_MAX * _SQUARE_UNIT), x.type.size // peak.type.size
    most_factor = min(2 * math.sqrt(count), _MOST_EXCESS * max(map(abs, out.real_range)) / gain)
    least = max(math.floor(one / max(most_factor, 2)), 1)
    divisor = _square_root(b, total, least, one * math.sqrt(2))
    inverse = integer(b, "DIV", INT16_MAX * least, divisor)
    inverse_type = codes.rescaled(_UNIT, gain * one / (INT16_MAX * least))
    return b.emit(ops.Mul(), loud, b.cast(inverse, inverse_type), like=out)


def _mean_square(b: LiteBuilder, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """In int32, with more bits than one MEAN gives: the finer reading wins unless it saturates."""
    squares = b.emit(ops.Mul(), x, x, like=_UNIT)
    coarse, fine = (
        b.cast(b.emit(ops.ReduceMean(axes), squares, like=type), INT32)
        for type in (_UNIT, codes.rescaled(_UNIT, _UNIT.scale / _ZOOM))
    )
    at_least = integer(b, "SUB", integer(b, "MUL", coarse, _ZOOM), _ZOOM // 2)
    return integer(b, "MUL", integer(b, "MAXIMUM", fine, at_least), _SQUARE_UNIT // _ZOOM)


def _square_root(b: LiteBuilder, x: Tensor, least: int, most: float) -> Tensor:
    """By Heron's method, and no less than `least`."""
    x = integer(b, "MAXIMUM", x, least**2)
    root, excess = constant(round(math.sqrt(least * most))), math.sqrt(most / least)
    while excess > 1 + 1 / INT16_MAX:
        root = integer(b, "DIV", integer(b, "ADD", root, integer(b, "DIV", x, root)), 2)
        excess = (excess + 1 / excess) / 2
    return root
