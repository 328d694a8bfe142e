"""Resizing: by RESIZE where TOSA's rational scales reach, and by gathering rows elsewhere."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ir import ops
from ir.graph import Value
from ir.types import TensorType, quantized
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.fixed_point import in_units, multiply, reach, requantize, rescale

_MAX_UNIT, _MAX_SIZE, _MAX_ENLARGEMENT, _MAX_REDUCTION = 2048, 16383, 256, 16
_MAX_BLUR = 32


class _Axis(NamedTuple):
    """Output i reads the input at (offset + i * step) / unit."""

    unit: int
    step: int
    offset: int
    border: int

    @property
    def fits(self) -> bool:
        farthest = _MAX_REDUCTION * self.unit
        return (
            self.unit <= min(_MAX_UNIT, _MAX_ENLARGEMENT * self.step)
            and max(self.step, self.offset) < farthest
            and -farthest <= self.border < self.unit
        )

    @property
    def is_enlargement(self) -> bool:
        """By a small whole factor."""
        return not self.unit % self.step and self.unit // self.step <= _MAX_BLUR


_U55_NEAREST = {_Axis(2 * factor, 2, 1 - factor, factor - 1) for factor in (2, 4, 8)}


def _axis(op: ops.Resize, before: int, after: int) -> _Axis:
    step, start = op.sampling(before, after) if before > 1 else (Fraction(1), Fraction(0))
    after = after if before > 1 else 1
    if op.mode == "nearest" and step.numerator == 1 and not op.align_corners:
        start = (step - 1) / 2  # repeats each element all the same, in the form that Vela knows
    unit = math.lcm(step.denominator, start.denominator)
    border = (start + (after - 1) * step - (before - 1)) * unit
    return _Axis(unit, int(step * unit), int(start * unit), int(border))


def resize(b: TosaBuilder, op: ops.Resize, xs: Operands, out: TensorType) -> Value:
    (x,) = xs
    # An axis of one element is only repeated.
    sizes = [(n, m if n > 1 else 1) for n, m in zip(x.shape[1:3], op.size, strict=True)]
    shape = (x.shape[0], sizes[0][1], sizes[1][1], x.shape[3])
    axes = [_axis(op, *pair) for pair in sizes]
    fits = all(axis.fits for axis in axes) and max(map(max, sizes)) <= _MAX_SIZE
    lacks_int48 = x.type.dtype == "int16" and not b.settings.has_int48
    is_bilinear, is_limited = op.mode == "bilinear", not b.target.has_any_resize
    if is_limited:
        fits = not is_bilinear and axes[0] == axes[1] and axes[0] in _U55_NEAREST
    if shape == x.shape and not any(axis.offset for axis in axes):
        result = x
    elif fits and not (is_bilinear and lacks_int48):
        result = _native(b, op, x, axes, out.with_shape(shape))
    elif is_limited and is_bilinear and not lacks_int48 and all(a.is_enlargement for a in axes):
        result = _blurred(b, x, axes, out.with_shape(shape))
    else:
        result = _gathered(b, op, x, out.with_shape(shape))
    return b.broadcast_to(requantize(b, result, out), out.shape)


def _native(b: TosaBuilder, op: ops.Resize, x: Value, axes: list[_Axis], out: TensorType) -> Value:
    rows, columns = axes
    geometry = {
        "scale": (rows.unit, rows.step, columns.unit, columns.step),
        "offset": (rows.offset, columns.offset),
        "border": (rows.border, columns.border),
        "mode": op.mode.upper(),
    }
    if x.shape[0] > 1 and not b.target.has_any_resize:  # it repeats rows, so images may be stacked
        stacked = b.reshape(x, (1, -1, *x.shape[2:]))
        tall = out.with_shape((1, out.shape[0] * out.shape[1], *out.shape[2:]))
        return b.reshape(_native(b, op, stacked, axes, tall), out.shape)
    if op.mode == "nearest" or not out.quant:
        return b.tosa("resize", [x], x.type.with_shape(out.shape), **geometry)
    if b.target.int32_is_slow and x.type.dtype == out.dtype == "int8" and x.type.quant != out.quant:
        # Only a shift fuses with RESIZE, so the scale changes before it where that clips nothing.
        (low, high), (lowest, highest) = x.type.real_range, out.real_range
        x = requantize(b, x, out) if lowest <= low and high <= highest else x
        return _native(b, op, x, axes, x.type.with_shape(out.shape))
    wide = TensorType(out.shape, "int32" if x.type.dtype == "int8" else "int64")
    total, area = b.tosa("resize", [x], wide, **geometry), rows.unit * columns.unit
    bound = reach(x.type) * area
    if (x.type.dtype, x.type.quant) == (out.dtype, out.quant):
        # A trifle more rounds halves away from zero, as LiteRT does. Vela would not fuse that.
        goes_away = b.double_round and not (b.target.fuses_rescales or b.settings.was_uint8)
        factor = (1 + goes_away * 2**-29) / area
        return rescale(b, total, factor, out, bound, raw=True, rounds_once=True)
    if x.type.zero_point:
        total = b.sub(total, x.type.zero_point * area)
    return rescale(b, total, x.type.scale / out.scale / area, out, bound)


def _blurred(b: TosaBuilder, x: Value, axes: list[_Axis], out: TensorType) -> Value:
    """Repeating each element n times and then averaging n neighbours is bilinear enlargement.

    Vela compiles no bilinear RESIZE for the Ethos-U55, but it does compile this.
    """
    sizes, starts, taps = [], [], []
    for index, axis in enumerate(axes, start=1):
        size, factor = x.shape[index], axis.unit // axis.step
        x = b.emit(ops.Gather(index), x, b.const(np.arange(-1, size + 1).clip(0, size - 1)))
        first, is_between = divmod(axis.offset, axis.step)
        sizes.append((size + 2) * factor)
        starts.append(factor + first)
        taps.append(np.convolve(np.ones(factor), [1, 1] if is_between else [1]))
    kernel, depth = np.outer(*taps), x.shape[3]
    spans = [n + len(each) - 1 for n, each in zip(out.shape[1:3], taps, strict=True)]
    x = b.emit(ops.Resize(tuple(sizes), "nearest"), x)
    x = b.slice(x, (0, *starts, 0), (x.shape[0], *spans, depth))
    stored = quantized((depth, *kernel.shape, 1), "int8", 1 / kernel.sum())
    weights = b.const(np.broadcast_to(kernel[..., None], stored.shape), stored)
    bias = b.const(np.zeros(depth), quantized((depth,), "int32", x.type.scale * stored.scale))
    return b.emit(ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), depth), x, weights, bias, like=out)


def _gathered(b: TosaBuilder, op: ops.Resize, x: Value, out: TensorType) -> Value:
    unit = x.type.scale / 2**13
    is_fixed_point = op.mode == "bilinear" and out.quant is not None
    if is_fixed_point:
        x = in_units(b, x, unit)
    for axis in (1, 2):
        before, after = x.shape[axis], out.shape[axis]
        grid = _axis(op, before, after)
        places = (grid.offset + np.arange(after) * grid.step).clip(0, (before - 1) * grid.unit)
        if op.mode == "nearest":
            x = b.emit(ops.Gather(axis), x, b.const((2 * places + grid.unit) // (2 * grid.unit)))
            continue
        below, rest = np.divmod(places, grid.unit)
        share = (rest / grid.unit).reshape(-1, *[1] * (3 - axis))
        lower = b.emit(ops.Gather(axis), x, b.const(below))
        upper = b.emit(ops.Gather(axis), x, b.const(np.minimum(below + 1, before - 1)))
        rise = b.sub(upper, lower)
        part = multiply(b, rise, share * 2**30, 30) if is_fixed_point else b.mul(rise, share)
        x = b.add(lower, part)
    return rescale(b, x, unit / out.scale, out, 2**28) if is_fixed_point else x
