"""Pointwise math, comparisons, casts and fake quantization."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ir import ops
from ir.builder import normal_axis
from ir.errors import Unsupported
from ir.graph import Op, Value
from ir.importers.decompositions import arithmetic
from ir.importers.savedmodel.converters.context import ConversionContext, Table
from ir.importers.savedmodel.source import STORED_AS
from ir.ops.base import require

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LARGEST_UNROLLED_POWER = 64


def _plain(kind: type[Op]) -> Callable[..., Value]:
    return lambda b, *operands: b.emit(kind(), *operands)


def _on_integers(formula: Callable[..., Value]) -> Callable[..., Value]:
    """For ops that differ on integers: uint8 tensors are held as reals, so they are cast."""

    def convert(b: ConversionContext, *operands: Value) -> Value:
        if b.attrs.get("T") != "uint8":
            return formula(b, *operands)
        return b.cast(formula(b, *(b.cast(x, "int32") for x in operands)), "float32")

    return convert


def _rounding(kind: type[Op]) -> Callable[..., Value]:
    return lambda b, x: b.emit(kind(), x) if x.type.is_real else x


def _cast(b: ConversionContext, x: Value) -> Value:
    wanted = b.attrs["DstT"]
    if wanted in ("int8", "int16", "uint8", "uint16") and x.type.dtype != "bool":
        if wanted == "uint8" and x.type.is_real:
            return b.emit(ops.Floor(), b.clamp(x, 0, 255))
        x = arithmetic.wrapped(b, b.cast(x, "int32"), wanted)
    return b.cast(x, STORED_AS[wanted])


def _power(b: ConversionContext, x: Value, exponent: Value) -> Value:
    """TOSA's power takes neither integers nor a negative base, so whole powers are products."""
    known = b.constants.of(exponent)
    whole = known is not None and known.size == 1 and float(known.item()).is_integer()
    if known is None or not whole or not 0 < abs(known.item()) <= _LARGEST_UNROLLED_POWER:
        if x.type.is_real:
            return b.emit(ops.Pow(), x, exponent)
        powers = b.known(x, "base").astype(np.int64) ** b.known(exponent, "exponent")
        return b.wide.constant(b, np.asarray(powers).astype(b.attrs.get("T", "int32")))
    result = x = b.reshape(x, (1,) * (exponent.rank - x.rank) + x.shape)
    for bit in f"{int(abs(known.item())):b}"[1:]:
        result = b.mul(result, result)
        result = b.mul(result, x) if bit == "1" else result
    return result if known.item() > 0 else b.emit(ops.Reciprocal(), result)


def _truncate_mod(b: ConversionContext, lhs: Value, rhs: Value) -> Value:
    return arithmetic.truncated_mod(b, lhs, rhs, b.constants)


def _shift(kind: type[Op]) -> Callable[..., Value]:
    """TensorFlow shifts by at most the type's width less one. Only constants get past 32 bits."""

    def convert(b: ConversionContext, x: Value, by: Value) -> Value:
        bits = np.iinfo(b.attrs.get("T", "int32")).bits
        if b.constants.of(x) is None or b.constants.of(by) is None:
            bits = min(bits, 32)
        return b.emit(kind(), x, b.clamp(by, 0, bits - 1))

    return convert


def _zero_where(
    b: ConversionContext, x: Value, formula: Callable[[Callable[[Value], Value]], Value]
) -> Value:
    """Zero where x is. There, `formula` computes on ones, so that no range sees an infinity."""
    is_zero = b.apply(ops.Equal(), x, 0)
    return b.select(is_zero, 0, formula(lambda operand: b.select(is_zero, 1, operand)))


def _divide_no_nan(b: ConversionContext, x: Value, y: Value) -> Value:
    divisor = b.constants.of(y)
    if divisor is not None and divisor.all():
        return b.div(x, y)
    return _zero_where(b, y, lambda safe: b.div(x, safe(y)))


def _select_rows(b: ConversionContext, condition: Value, chosen: Value, other: Value) -> Value:
    """TF1's Select: a vector of conditions picks along the first axis."""
    column = b.reshape(condition, condition.shape + (1,) * (chosen.rank - condition.rank))
    return b.select(column, chosen, other)


def _clip(b: ConversionContext, x: Value, low: Value, high: Value) -> Value:
    return b.emit(ops.Maximum(), b.emit(ops.Minimum(), x, high), low)


def _exp(b: ConversionContext, x: Value) -> Value:
    return b.emit(ops.Exp(), x)


def _log(b: ConversionContext, x: Value) -> Value:
    return b.emit(ops.Log(), x)


def _abs(b: ConversionContext, x: Value) -> Value:
    return b.emit(ops.Abs(), x)


def _root(b: ConversionContext, x: Value, offset: float) -> Value:
    """sqrt(x² + offset)."""
    return b.emit(ops.Sqrt(), b.add(b.mul(x, x), offset))


def _asin(b: ConversionContext, x: Value) -> Value:
    cosine = b.emit(ops.Sqrt(), b.clamp(b.sub(1, b.mul(x, x)), 0))
    return b.mul(b.emit(ops.Atan(), b.div(x, b.add(cosine, 1))), 2)


def _asinh(b: ConversionContext, x: Value) -> Value:
    return b.mul(b.emit(ops.Sign(), x), _log(b, b.add(_abs(b, x), _root(b, x, 1))))


def _selu(b: ConversionContext, x: Value) -> Value:
    below = b.mul(b.sub(_exp(b, b.clamp(x, high=0)), 1), _SELU_ALPHA)
    return b.mul(b.add(b.clamp(x, 0), below), _SELU_SCALE)


def _fake_quant(b: ConversionContext, x: Value, *bounds: Value) -> Value:
    low, high = [b.known(bound, "range") for bound in bounds] or [
        np.asarray(b.attrs[name]) for name in ("min", "max")
    ]
    return arithmetic.fake_quant(b, x, low, high, b.attrs["num_bits"], b.attrs["narrow_range"])


def _quantize_and_dequantize(
    b: ConversionContext, x: Value, low: Value, high: Value, *bits: Value
) -> Value:
    """A symmetric grid: the finest that covers both ends of the range."""
    width = b.integer(bits[0], "width") if bits else b.attrs["num_bits"]
    require(2 <= width <= 16, f"it has {width} bits")
    axis = -1 if b.attrs["axis"] == -1 else normal_axis(b.attrs["axis"], x.rank)
    if b.attrs["range_given"]:
        lows, highs = b.known(low, "range").ravel(), b.known(high, "range").ravel()
    else:
        values = b.known(x, "range")
        rows = np.moveaxis(values, axis, 0).reshape(x.shape[axis] if axis >= 0 else 1, -1)
        lows, highs = rows.min(1), rows.max(1)
    first, last, is_narrow = 0, 2**width - 1, b.attrs["narrow_range"]
    if b.attrs["signed_input"]:
        first, last = is_narrow - 2 ** (width - 1), 2 ** (width - 1) - 1
    scales = np.maximum(lows / first if first else 0, highs / last)
    require(len(scales) == (x.shape[axis] if axis >= 0 else 1), "its ranges do not suit its input")
    to_even = b.attrs.get("round_mode") != "HALF_UP"
    is_off = (lows == 0) & (highs == 0)
    if is_off.all():
        return b.full(x.shape, 0, "float32")
    if is_off.any():  # such a channel gives zeros, which any grid keeps
        x = b.mul(x, (~is_off).reshape(-1, *[1] * (x.rank - 1 - axis)))
        scales = np.where(is_off, scales.max(), scales)
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise Unsupported("its range is empty")
    op = ops.FakeQuant(tuple(scales.tolist()), (first,) * len(scales), last - first, to_even)
    return (
        b.emit(op, x) if axis < 0 else b.move_axis(b.emit(op, b.move_axis(x, axis, -1)), -1, axis)
    )


_UNARY: Table = {
    "Abs": _abs,
    "Acos": lambda b, x: b.sub(math.pi / 2, _asin(b, x)),
    "Acosh": lambda b, x: _log(b, b.add(x, _root(b, x, -1))),
    "Asin": _asin,
    "Asinh": _asinh,
    "Atan": _plain(ops.Atan),
    "Atanh": lambda b, x: b.mul(_log(b, b.div(b.add(x, 1), b.sub(1, x))), 0.5),
    "Cast": _cast,
    "Ceil": _plain(ops.Ceil),
    "Cos": _plain(ops.Cos),
    "Cosh": lambda b, x: b.mul(b.add(_exp(b, x), _exp(b, b.emit(ops.Negate(), x))), 0.5),
    "Elu": _plain(ops.Elu),
    "Erf": _plain(ops.Erf),
    "Erfc": lambda b, x: b.sub(1, b.emit(ops.Erf(), x)),
    "Exp": _exp,
    "Expm1": lambda b, x: b.sub(_exp(b, x), 1),
    "Floor": _plain(ops.Floor),
    "Inv": _plain(ops.Reciprocal),
    "Invert": _plain(ops.Not),
    "IsFinite": lambda b, x: b.apply(ops.GreaterEqual(), _LARGEST_FLOAT, _abs(b, x)),
    "IsInf": lambda b, x: b.greater(_abs(b, x), _LARGEST_FLOAT),
    "IsNan": lambda b, x: arithmetic.not_equal(b, x, x),
    "LeakyRelu": lambda b, x: b.emit(ops.LeakyRelu(b.attrs["alpha"]), x),
    "Log": _log,
    "Log1p": lambda b, x: _log(b, b.add(x, 1)),
    "LogicalNot": _plain(ops.Not),
    "Neg": _plain(ops.Negate),
    "Reciprocal": _plain(ops.Reciprocal),
    "Relu": lambda b, x: b.clamp(x, 0),
    "Relu6": lambda b, x: b.clamp(x, 0, 6),
    "Rint": _plain(ops.Round),
    "Round": _rounding(ops.Round),
    "Rsqrt": _plain(ops.Rsqrt),
    "Selu": _selu,
    "Sigmoid": _plain(ops.Sigmoid),
    "Sign": _plain(ops.Sign),
    "Sin": _plain(ops.Sin),
    "Sinh": lambda b, x: b.mul(b.sub(_exp(b, x), _exp(b, b.emit(ops.Negate(), x))), 0.5),
    "Softplus": _plain(ops.Softplus),
    "Softsign": lambda b, x: b.div(x, b.add(_abs(b, x), 1)),
    "Sqrt": _plain(ops.Sqrt),
    "Square": lambda b, x: b.mul(x, x),
    "Tan": lambda b, x: b.div(b.emit(ops.Sin(), x), b.emit(ops.Cos(), x)),
    "Tanh": _plain(ops.Tanh),
}

_BINARY: Table = {
    "Add": _plain(ops.Add),
    "AddN": lambda b, *terms: functools.reduce(b.add, terms),
    "AddV2": _plain(ops.Add),
    "Atan2": arithmetic.atan2,
    "BitwiseAnd": _on_integers(_plain(ops.And)),
    "BitwiseOr": _on_integers(_plain(ops.Or)),
    "BitwiseXor": _on_integers(_plain(ops.Xor)),
    "ClipByValue": _clip,
    "Div": _on_integers(_plain(ops.Div)),
    "DivNoNan": _divide_no_nan,
    "FloorDiv": _on_integers(arithmetic.floor_div),
    "FloorMod": _on_integers(lambda b, x, y: arithmetic.floor_mod(b, x, y, b.constants)),
    "LeftShift": _shift(ops.ShiftLeft),
    "LogicalAnd": _plain(ops.And),
    "LogicalOr": _plain(ops.Or),
    "Maximum": _plain(ops.Maximum),
    "Minimum": _plain(ops.Minimum),
    "Mod": _truncate_mod,
    "Mul": _plain(ops.Mul),
    "MulNoNan": lambda b, x, y: b.select(b.apply(ops.Equal(), y, 0), 0, b.mul(x, y)),
    "Pow": _power,
    "RealDiv": _on_integers(_plain(ops.Div)),
    "RightShift": _on_integers(_shift(ops.ShiftRight)),
    "SquaredDifference": arithmetic.squared_difference,
    "Sub": _plain(ops.Sub),
    "TruncateDiv": _on_integers(arithmetic.truncated_div),
    "TruncateMod": _truncate_mod,
    "Xdivy": lambda b, x, y: _zero_where(b, x, lambda safe: b.div(x, safe(y))),
    "Xlog1py": lambda b, x, y: _zero_where(b, x, lambda safe: b.mul(x, _log(b, b.add(safe(y), 1)))),
    "Xlogy": lambda b, x, y: _zero_where(b, x, lambda safe: b.mul(x, _log(b, safe(y)))),
}

_CHOOSING: Table = {
    "ApproximateEqual": lambda b, x, y: b.greater(b.attrs["tolerance"], _abs(b, b.sub(x, y))),
    "Equal": _plain(ops.Equal),
    "Greater": _plain(ops.Greater),
    "GreaterEqual": _plain(ops.GreaterEqual),
    "Less": lambda b, x, y: b.greater(y, x),
    "LessEqual": lambda b, x, y: b.emit(ops.GreaterEqual(), y, x),
    "NotEqual": arithmetic.not_equal,
    "Select": _select_rows,
    "SelectV2": _plain(ops.Select),
}

_TRAINED: Table = {
    "FakeQuantWithMinMaxArgs": _fake_quant,
    "FakeQuantWithMinMaxVars": _fake_quant,
    "FakeQuantWithMinMaxVarsPerChannel": _fake_quant,
    "QuantizeAndDequantizeV2": _quantize_and_dequantize,
    "QuantizeAndDequantizeV3": _quantize_and_dequantize,
    "QuantizeAndDequantizeV4": _quantize_and_dequantize,
}

ELEMENTWISE = _UNARY | _BINARY | _CHOOSING | _TRAINED
