"""Any function of one tensor of codes, as a table for GATHER: TFLite has no operator for that."""

import numpy as np

from ir import ops
from ir.types import Array, TensorType
from lowering.tflite import codes
from lowering.tflite.builder import LiteBuilder, Tensor, constant
from lowering.tflite.codes import INT32, integer
from lowering.tflite.conversions.movement import take, take_wide

_POLE_CODES = 512  # a logarithm or a root bends so sharply here that each code needs an entry
# (codes to a segment, codes each side of zero that have an entry each), by the table's size
_LAYOUTS = [(128, 0), (32, 0), (128, _POLE_CODES), (32, _POLE_CODES), (8, 0)]
# In steps of the result. For int8: little more than rounding. For int16: about 80 dB, and
# a quarter of an int8 step at a kink, which keeps such a function's table at 1 to 4 KiB.
_TOLERANCES = {"int8": (0.15, 0.5), "int16": (3.0, 64.0)}


def all_values(type: TensorType) -> Array:
    low, high = type.code_range
    return type.decode(np.arange(low, high + 1))


def results_of(op: ops.Pointwise, source: TensorType, out: TensorType) -> Array:
    """For each code, saturated but not rounded. Outside its domain, the nearest edge's value."""
    with np.errstate(all="ignore"):
        results = np.asarray(op.apply(all_values(source)), np.float64).clip(*out.real_range)
    (defined,) = np.nonzero(~np.isnan(results))
    if not len(defined):
        return np.zeros_like(results)
    return np.asarray(np.interp(np.arange(len(results)), defined, results[defined]))


def is_close(errors: Array, out: TensorType, slack: float = 1) -> bool:
    """Whether an approximation with these real errors, before its last rounding, will do."""
    typical, worst = (steps * out.scale * slack for steps in _TOLERANCES[out.dtype])
    return bool(np.sqrt(np.mean(errors**2)) <= typical and np.abs(errors).max() <= worst)


def by_table(b: LiteBuilder, x: Tensor, wanted: Array, out: TensorType) -> Tensor:
    """`wanted` has the real result for each code of x."""
    lowest, entries = x.type.code_range[0], out.encode(wanted)
    first, last, places = 0, len(wanted) - 1, b.cast(x, INT32)
    if x.dtype == "int16":
        changes = np.flatnonzero(entries[1:] != entries[:-1])
        first, last = (int(changes[0]), int(changes[-1]) + 1) if len(changes) else (0, 1)
        if last - first < len(wanted) - 1:  # the function is flat beyond
            places = codes.within(b, places, first + lowest, last + lowest)
        inside = np.arange(first, last + 1)
        for width, pole in _LAYOUTS:
            spots = _stretched(inside + lowest, width, pole)
            knots = np.arange(spots[0] // width, spots[-1] // width + 2) * width
            heights = np.interp(knots, spots, wanted[inside])
            errors = np.interp(spots, knots, heights) - wanted[inside]
            if len(knots) < len(inside) and is_close(errors, out):
                if pole:
                    extra = integer(b, "MUL", codes.within(b, places, -pole, pole), width - 1)
                    places = integer(b, "ADD", places, extra)
                return _interpolate(b, integer(b, "SUB", places, knots[0]), width, heights, out)
    places, entries = integer(b, "SUB", places, first + lowest), entries[first : last + 1]
    if out.dtype == "int8":
        return take(b, constant(entries, out), places)
    return b.cast(take_wide(b, entries, places), out)


def _stretched(places: Array, width: int, pole: int) -> Array:
    """Codes near zero move apart, until each is a knot."""
    return np.asarray(places + (width - 1) * places.clip(-pole, pole))


def _interpolate(
    b: LiteBuilder, places: Tensor, width: int, heights: Array, out: TensorType
) -> Tensor:
    fine = codes.wide(out)
    segment = integer(b, "DIV", places, width)
    rest = integer(b, "SUB", places, integer(b, "MUL", segment, width))
    left, right = (
        take_wide(b, fine.encode(heights), knot)
        for knot in (segment, integer(b, "ADD", segment, 1))
    )
    rise = integer(b, "MUL", integer(b, "SUB", right, left), rest)
    total = integer(b, "ADD", integer(b, "MUL", left, width), rise)
    return codes.from_steps(b, total, fine.scale / width, out)
