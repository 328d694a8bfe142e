"""The compiled loop of every integer convolution, with the RESCALE and CLAMP that follow it.

A tile is 8 output positions by 16 channels, summed in registers. Its code is LLVM's portable
vector IR, as Numba's own vectorizer keeps no tile in registers. On x86 a step becomes one
multiply-add of int16 pairs. Unlike a float32 matrix product, that is exact at any depth and needs
no copy of each window.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from ir.types import Array
from lowering.tosa.executor.compiled import compiled, vector

LANES = 16
_ROWS = 8  # enough independent sums to hide a multiply-add's latency
_GROUP = 64  # positions that share a pass over the weights, while their inputs stay in cache
_STEPS_IN_INT32 = 128  # a step adds two products of up to 2**15 * 255

BIAS, MULTIPLIER, SHIFT, HALF, NUDGE = range(5)
"""The rows of a block of channels' terms. HALF rounds, and NUDGE is double rounding's share."""

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))


class _Vectors:
    """An IR builder's helpers for vectors at plain addresses."""

    def __init__(self, builder: Any) -> None:
        self.b = builder

    def at(self, address: Any, index: Any, size: int) -> Any:
        index = _I64(index) if isinstance(index, int) else index
        return self.b.add(address, self.b.mul(index, _I64(size)))

    def load(self, address: Any, element: Any, lanes: int = LANES) -> Any:
        type = ir.VectorType(element, lanes) if lanes > 1 else element
        return self.b.load(self.b.inttoptr(address, type.as_pointer()), align=1)

    def store(self, value: Any, address: Any) -> None:
        self.b.store(value, self.b.inttoptr(address, value.type.as_pointer()), align=1)

    def pick(self, value: Any, lanes: Any) -> Any:
        order = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
        return self.b.shuffle_vector(value, value, order)

    def spread(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
        return self.pick(self.b.insert_element(empty, scalar, _I32(0)), [0] * LANES)

    def resized(self, value: Any, element: Any) -> Any:
        change = self.b.sext if element.width > value.type.element.width else self.b.trunc
        return change(value, ir.VectorType(element, value.type.count))


def _summing(is_depthwise: bool) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def sum_tile(_: Any, sums: Any, x: Any, starts: Any, taps: Any, weights: Any, n: Any) -> Any:
        """Stores the int32 sums of n steps. All else are addresses."""

        def generate(context: Any, b: Any, signature: Any, arguments: Any) -> None:
            (sums, x, starts, taps, weights, count), v = arguments, _Vectors(b)
            rows = [v.at(x, v.load(v.at(starts, i, 8), _I64, 1), 2) for i in range(_ROWS)]
            rows = [b.inttoptr(row, _I16.as_pointer()) for row in rows]
            totals = [cgutils.alloca_once_value(b, v.spread(_I32(0))) for _ in rows]
            lanes = LANES if is_depthwise else 2 * LANES
            with cgutils.for_range(b, count) as loop:
                tap = v.load(v.at(taps, loop.index, 8), _I64, 1)
                factors = v.resized(v.load(v.at(weights, loop.index, 2 * lanes), _I16, lanes), _I32)
                for row, total in zip(rows, totals, strict=True):
                    address = b.ptrtoint(b.gep(row, [tap]), _I64)
                    if is_depthwise:
                        step = b.mul(v.resized(v.load(address, _I16), _I32), factors)
                    else:
                        pair = v.spread(v.load(address, _I32, 1))
                        pairs = b.bitcast(pair, ir.VectorType(_I16, lanes))
                        products = b.mul(v.resized(pairs, _I32), factors)
                        step = b.add(*(v.pick(products, range(i, lanes, 2)) for i in (0, 1)))
                    b.store(b.add(b.load(total), step), total)
            for i, total in enumerate(totals):
                v.store(b.load(total), v.at(sums, i, 4 * LANES))

        return numba.void(*[numba.int64] * 6), generate

    return sum_tile


def _finishing(is_int48: bool) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def finish_tile(_: Any, arguments: Any) -> Any:
        """Adds the bias and stores rows of `width` bytes an element: rescaled if that is 1 or 2.

        Gives nonzero if a value is outside what RESCALE requires.
        """

        def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
            sums, terms, out, pitch, count, width, *rest = cgutils.unpack_tuple(b, arguments[0])
            v, element = _Vectors(b), _I64 if is_int48 else _I32
            zero_point, low, high = (v.spread(b.trunc(x, _I32)) for x in rest)
            bias, multiplier, shift, half, nudge = (
                v.load(v.at(terms, row, 8 * LANES), _I64) for row in range(5)
            )
            multiplier = v.resized(v.resized(multiplier, _I32), _I64)  # a cheaper product
            upward, downward = b.add(half, nudge), b.sub(half, nudge)
            zero = v.spread(_I64(0))
            faults = cgutils.alloca_once_value(b, zero)
            with cgutils.for_range(b, count) as loop:
                total = v.load(v.at(sums, loop.index, element.width // 8 * LANES), element)
                total = b.add(total, v.resized(bias, element))
                address = b.add(out, b.mul(loop.index, pitch))
                with b.if_else(b.icmp_signed(">", width, _I64(2))) as (as_it_is, rescaled):
                    with as_it_is:
                        v.store(total, address)
                    with rescaled:
                        total = v.resized(total, _I64)
                        rounding = b.select(b.icmp_signed("<", total, zero), downward, upward)
                        scaled = b.ashr(b.add(b.mul(total, multiplier), rounding), shift)
                        if is_int48:
                            excess = b.add(scaled, v.spread(_I64(2**31)))
                            excess = b.lshr(excess, v.spread(_I64(32)))
                        else:
                            excess = b.lshr(b.add(total, half), shift)
                        b.store(b.or_(b.load(faults), excess), faults)
                        code = v.resized(scaled, _I32)
                        for relation, edge in (("<", low), (">", high)):
                            edge = b.sub(edge, zero_point)
                            code = b.select(b.icmp_signed(relation, code, edge), edge, code)
                        code = b.add(code, zero_point)
                        with b.if_else(b.icmp_signed("==", width, _I64(1))) as branches:
                            for branch, stored in zip(branches, (_I8, _I16), strict=True):
                                with branch:
                                    v.store(v.resized(code, stored), address)
            lanes = b.icmp_signed("!=", b.load(faults), zero)
            return b.zext(b.bitcast(lanes, ir.IntType(LANES)), _I64)

        return numba.int64(numba.types.UniTuple(numba.int64, 9)), generate

    return finish_tile


_sum_pairs, _sum_lanes = _summing(is_depthwise=False), _summing(is_depthwise=True)
_finish_int32, _finish_int48 = _finishing(is_int48=False), _finishing(is_int48=True)


@compiled(
    *map(vector, ("int16", "int64", "int64", "int16", "int64", "int64")),
    numba.int64,
    numba.uint8[::1],
)
def convolve(
    x: Array,
    starts: Array,
    taps: Array,
    weights: Array,
    terms: Array,
    settings: Array,
    samples: int,
    out: Array,
) -> int:
    """A step reads x at a position's start plus a tap: a pair, or LANES channels if depthwise.

    `weights` is [block of channels, step, lane, pair]. x and `out` have LANES elements to spare.
    Gives nonzero if a result is undefined.
    """
    sample_size, channels, is_depthwise, is_int48, width, zero_point, low, high = settings
    blocks, steps, positions = -(-channels // LANES), len(taps), samples * len(starts)
    step_bytes = 2 * LANES if is_depthwise else 4 * LANES
    run = _STEPS_IN_INT32 if is_int48 else steps
    places = np.zeros(_GROUP, np.int64)
    sums, wide = np.zeros(_ROWS * LANES, np.int32), np.zeros(_ROWS * LANES, np.int64)
    x_at, taps_at, weights_at = np.int64(x.ctypes.data), taps.ctypes.data, weights.ctypes.data
    sums_at, wide_at = np.int64(sums.ctypes.data), np.int64(wide.ctypes.data)
    out_at = np.int64(out.ctypes.data)
    faults = sample_start = position = 0
    for first in range(0, positions, _GROUP):
        count = min(_GROUP, positions - first)
        for i in range(count):  # the rest of a last tile repeats earlier places, and is dropped
            places[i] = sample_start + starts[position]
            position += 1
            if position == len(starts):
                sample_start, position = sample_start + sample_size, 0
        # A last block's idle lanes spill over the next position, which is written after it.
        for block in range(blocks - 1, -1, -1):
            terms_at = np.int64(terms.ctypes.data) + block * 5 * 8 * LANES
            for row in range(0, count, _ROWS):
                starts_at = np.int64(places.ctypes.data) + 8 * row
                for step in range(0, steps, run):
                    some = np.int64(taps_at) + 8 * step
                    panel = np.int64(weights_at) + (block * steps + step) * step_bytes
                    n = min(run, steps - step)
                    if is_depthwise:
                        _sum_lanes(sums_at, x_at + 2 * LANES * block, starts_at, some, panel, n)
                    else:
                        _sum_pairs(sums_at, x_at, starts_at, some, panel, n)
                    if is_int48:
                        for i in range(_ROWS * LANES):
                            wide[i] = sums[i] + (wide[i] if step else 0)
                rows = min(_ROWS, count - row)
                target = out_at + ((first + row) * channels + block * LANES) * width
                rest = (terms_at, target, channels * width, rows, width, zero_point, low, high)
                if is_int48:
                    faults |= _finish_int48((wide_at,) + rest)  # noqa: RUF005
                else:
                    faults |= _finish_int32((sums_at,) + rest)  # noqa: RUF005
    # Numba frees an array after its last use by name, and the loop used only their addresses.
    return faults + 0 * (places[0] + sums[0] + wide[0])  # type: ignore[no-any-return]
