"""Layer norm and L2 norm on codes.

Each row is shifted until its peak nears 2**30, so a faint row keeps as many bits as a loud one.
"""

import math

from ir import ops
from ir.graph import Value
from ir.types import TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.conversions.reductions import sum_of_steps
from lowering.tosa.fixed_point import (
    INT32,
    excess_bits,
    in_units,
    inverse_root,
    leading_zeros,
    multiply,
    rescale,
    shift_left,
    shift_right,
    wide_sum,
)

_FRACTION_BITS = {"int8": 20, "int16": 13}
_SQUARE_BOUND = 2**29


def normalize(
    b: TosaBuilder, op: ops.LayerNorm | ops.L2Norm, xs: Operands, out: TensorType
) -> Value:
    """Both are gain * x / sqrt(max(sum of squares, floor) + epsilon)."""
    (x,) = xs
    count = math.prod(x.shape[axis] for axis in op.axes)
    if isinstance(op, ops.LayerNorm):
        gain, floor, epsilon = math.sqrt(count), 0.0, op.epsilon * count
    else:
        gain, floor, epsilon = 1.0, op.floor, op.epsilon
    bits = excess_bits(count * _SQUARE_BOUND)
    # The constants as elements, whose squares stand beside the sum, less its lowest bits.
    roots = [math.sqrt(max(constant, 0) / 2**bits) for constant in (floor, epsilon)]
    unit = max(x.type.scale / 2 ** _FRACTION_BITS[x.type.dtype], max(roots) / 2**28)
    floor_root, epsilon_root = (round(root / unit) for root in roots)

    steps, peak = _steps_and_peak(b, op, x, unit)
    peak = b.clamp(peak, max(round(x.type.scale / unit), floor_root, epsilon_root, 2))
    headroom = b.sub(leading_zeros(b, peak), 2)
    steps = shift_left(b, steps, headroom)

    def square_of(root: int) -> Value:
        element = shift_left(b, b.scalar(root, peak), headroom)
        return multiply(b, element, element, 31)

    total, _ = wide_sum(b, multiply(b, steps, steps, 31), op.axes, _SQUARE_BOUND)
    if floor_root:
        total = b.emit(ops.Maximum(), total, square_of(floor_root))
    if epsilon_root:
        total = b.add(total, square_of(epsilon_root))

    # Only a row of zeros falls below this: half of the peak has a square of 2**25.
    least_bits = max(24 - bits, 0)
    total = b.clamp(total, 1 << least_bits)
    halves = shift_right(b, b.sub(leading_zeros(b, total), 2), 1)
    most_halves = (30 - least_bits) // 2
    inverse = inverse_root(
        b, shift_left(b, total, b.add(halves, halves)), 2 + (out.dtype != "int8")
    )
    result = multiply(b, steps, shift_right(b, inverse, b.sub(most_halves, halves)), 30)
    return rescale(b, result, gain * 2 ** (most_halves - 30 - bits / 2) / out.scale, out)


def _steps_and_peak(
    b: TosaBuilder, op: ops.LayerNorm | ops.L2Norm, x: Value, unit: float
) -> tuple[Value, Value]:
    """What gets squared, in int32 units; and for each row, once to twice its largest magnitude."""
    high, low = (
        in_units(b, b.emit(kind(op.axes), x, like=x.type), unit)
        for kind in (ops.ReduceMax, ops.ReduceMin)
    )
    steps = in_units(b, x, unit)
    if isinstance(op, ops.L2Norm):
        return steps, b.emit(ops.Maximum(), high, b.sub(0, low))
    total, bits, bound = sum_of_steps(b, x, op.axes)
    factor = x.type.scale / unit * 2**bits * high.type.size / x.type.size
    mean = b.reshape(rescale(b, total, factor, INT32, bound), high.shape)
    return b.sub(steps, mean), b.sub(high, low)
