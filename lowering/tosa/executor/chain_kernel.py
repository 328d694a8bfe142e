"""The compiled loop of all integer elementwise ops: an interpreter of short programs.

It takes a few hundred elements through a whole chain of ops, so that what lies between them stays
in the cache. Every register holds int32.
"""

from enum import IntEnum, auto
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic, register_jitable

from ir.types import Array
from lowering.tosa.executor.compiled import compiled, vector

SPAN = 512
"""Elements in a register. Two dozen registers then fill a first-level cache."""

WORDS = 10
"""An instruction is its code, its result's register, three operands' and five numbers."""


class Code(IntEnum):
    FILL = auto()
    LOAD = auto()
    STORE = auto()
    RESCALE = auto()
    RESCALE_CHANNELS = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    INTDIV = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    CLAMP = auto()
    TABLE8 = auto()
    TABLE16 = auto()
    ARITHMETIC_RIGHT_SHIFT = auto()
    LOGICAL_LEFT_SHIFT = auto()
    LOGICAL_RIGHT_SHIFT = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    ABS = auto()
    NEGATE = auto()
    CLZ = auto()
    WRAP = auto()
    IS_NONZERO = auto()
    EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()
    SELECT = auto()


def _pointer_to(element: Any) -> Any:
    """Unlike an array, a pointer has no count of references and no negative indices to slow it."""

    @intrinsic  # type: ignore[untyped-decorator]
    def pointer(_: Any, address: Any) -> Any:
        def generate(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
            return b.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return numba.types.CPointer(element)(numba.int64), generate

    return pointer


_int8s, _int16s, _int32s = map(_pointer_to, (numba.int8, numba.int16, numba.int32))


@intrinsic  # type: ignore[untyped-decorator]
def _prefer_wide_vectors(_: Any) -> Any:
    """LLVM leaves half of AVX-512's width unused unless a function asks. Others ignore this."""

    def generate(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` knows only the attributes that have no value.
        set.add(b.function.attributes, '"prefer-vector-width"="512"')

    return numba.void(), generate


@register_jitable  # type: ignore[untyped-decorator]
def _read(target: int, source: int, width: int, count: int) -> None:
    out = _int32s(target)
    if width == 1:
        for i in range(count):
            out[i] = _int8s(source)[i]
    elif width == 2:
        for i in range(count):
            out[i] = _int16s(source)[i]
    else:
        for i in range(count):
            out[i] = _int32s(source)[i]


@register_jitable  # type: ignore[untyped-decorator]
def _write(target: int, x: Any, width: int, count: int) -> None:
    if width == 1:
        for i in range(count):
            _int8s(target)[i] = x[i]
    elif width == 2:
        for i in range(count):
            _int16s(target)[i] = x[i]
    else:
        for i in range(count):
            _int32s(target)[i] = x[i]


@register_jitable  # type: ignore[untyped-decorator]
def _rescaled(value: int, multiplier: int, shift: int, nudge: int) -> tuple[int, int]:
    """And nonzero if the value is outside what RESCALE requires."""
    half, nudge = 1 << (shift - 1), nudge if shift > 31 else 0
    rounding = half - nudge if value < 0 else half + nudge
    return (value * multiplier + rounding) >> shift, (value + half) >> shift


@compiled(vector("int64"), vector("int32"), vector("int64"), numba.int64, numba.int64)
def run_chain(program: Array, tables: Array, arrays: Array, registers: int, total: int) -> int:
    """`arrays` has the address and the size of each that LOAD and STORE name.

    Gives the number, from 1, of an instruction whose result is undefined, or else 0.
    """
    _prefer_wide_vectors()
    memory = np.empty(registers * SPAN + 16, np.int32)
    base, i32, i64 = (np.int64(memory.ctypes.data) + 63) & -64, np.int32, np.int64
    for first in range(0, total, SPAN):
        n = min(SPAN, total - first)
        for at in range(0, len(program), WORDS):
            code, target = program[at], base + 4 * SPAN * program[at + 1]
            out, x = _int32s(target), _int32s(base + 4 * SPAN * program[at + 2])
            y = _int32s(base + 4 * SPAN * program[at + 3])
            z = _int32s(base + 4 * SPAN * program[at + 4])
            p, q, r = program[at + 5], program[at + 6], program[at + 7]
            s, t = program[at + 8], program[at + 9]
            fault, signs = 0, i32(0)  # undefined if nonzero, and if negative
            if code == Code.FILL:
                for i in range(0 if first else n):
                    out[i] = p
            elif code == Code.LOAD:
                # Each element comes r times, and each row of s elements t times.
                source, size, done = arrays[2 * p], arrays[2 * p + 1], 0
                if size == total:
                    _read(target, source + first * q, q, n)
                    continue
                while done < n:
                    element, repeat = divmod(first + done, r)
                    row, column = divmod(element, s)
                    place = source + (row // t * s + column) % size * q
                    count = min(s - column if r == 1 else r - repeat, n - done)
                    _read(target + 4 * done, place, q, count if r == 1 else 1)
                    if r > 1:
                        value, rest = out[done], _int32s(target + 4 * done)
                        for i in range(count):
                            rest[i] = value
                    done += count
            elif code == Code.STORE:
                _write(arrays[2 * p] + first * q, x, q, n)
            elif code == Code.RESCALE:
                multiplier, shift = i64(y[0]), i64(z[0])
                for i in range(n):
                    value, excess = _rescaled(i64(i32(x[i] - p)), multiplier, shift, t)
                    out[i] = min(max(i32(value), i32(r - q)), i32(s - q)) + q
                    fault |= excess
            elif code == Code.RESCALE_CHANNELS:
                for i in range(n):
                    value, excess = _rescaled(i64(i32(x[i] - p)), i64(y[i]), i64(z[i]), t)
                    out[i] = min(max(i32(value), i32(r - q)), i32(s - q)) + q
                    fault |= excess
            elif code == Code.ADD:
                for i in range(n):
                    a, b = x[i], y[i]
                    out[i] = c = i32(a + b)
                    signs = i32(signs | ((a ^ c) & (b ^ c)))
            elif code == Code.SUB:
                for i in range(n):
                    a, b = x[i], y[i]
                    out[i] = c = i32(a - b)
                    signs = i32(signs | ((a ^ b) & (a ^ c)))
            elif code == Code.MUL and p == 0:
                for i in range(n):
                    out[i] = x[i] * y[i]
            elif code == Code.MUL:
                for i in range(n):
                    out[i] = product = (i64(x[i]) * y[i] + (1 << (p - 1))) >> p
                    fault |= (product + 2**31) >> 32
            elif code == Code.INTDIV:
                for i in range(n):  # a float64 quotient of int32s never rounds up to a whole one
                    is_bad = (y[i] == 0) | ((x[i] == -(2**31)) & (y[i] == -1))
                    out[i] = i32(x[i] / (1 if is_bad else y[i]))
                    fault |= is_bad
            elif code == Code.MAXIMUM:
                for i in range(n):
                    out[i] = max(x[i], y[i])
            elif code == Code.MINIMUM:
                for i in range(n):
                    out[i] = min(x[i], y[i])
            elif code == Code.CLAMP:
                for i in range(n):
                    out[i] = min(max(x[i], i32(p)), i32(q))
            elif code == Code.TABLE8:
                entries = _int32s(i64(tables.ctypes.data) + 4 * (p + 128))
                for i in range(n):
                    out[i] = entries[x[i]]
            elif code == Code.TABLE16:
                entries = _int32s(i64(tables.ctypes.data) + 4 * (p + 256))
                for i in range(n):
                    below = entries[x[i] >> 7]
                    slope = entries[(x[i] >> 7) + 1] - below
                    out[i] = (below << 7) + slope * (x[i] & 127)
                    fault |= (slope + 2**15) >> 16
            elif code == Code.ARITHMETIC_RIGHT_SHIFT:
                for i in range(n):  # doubling first gives the last bit shifted out, or 0
                    a, b = x[i], y[i] & 31
                    out[i] = (a >> b) + ((i64(a) << 1 >> b) & q)
                    fault |= y[i] & -p
            elif code == Code.LOGICAL_LEFT_SHIFT:
                for i in range(n):
                    out[i] = i32(x[i] << (y[i] & 31) << (32 - p)) >> (32 - p)
                    fault |= y[i] & -p
            elif code == Code.LOGICAL_RIGHT_SHIFT:
                for i in range(n):
                    out[i] = i32((x[i] & ((1 << p) - 1)) >> (y[i] & 31) << (32 - p)) >> (32 - p)
                    fault |= y[i] & -p
            elif code == Code.AND:
                for i in range(n):
                    out[i] = x[i] & y[i]
            elif code == Code.OR:
                for i in range(n):
                    out[i] = x[i] | y[i]
            elif code == Code.XOR:
                for i in range(n):
                    out[i] = x[i] ^ y[i]
            elif code == Code.ABS:
                for i in range(n):
                    out[i] = c = i32(abs(x[i]))
                    signs = i32(signs | c)
            elif code == Code.NEGATE:
                for i in range(n):
                    out[i] = min(max(p - x[i], q), r)
                    fault |= x[i] == -(2**31)
            elif code == Code.CLZ:
                for i in range(n):
                    out[i] = leading_zeros(x[i])
            elif code == Code.WRAP:
                for i in range(n):
                    out[i] = i32(x[i] << (32 - p)) >> (32 - p)
            elif code == Code.IS_NONZERO:
                for i in range(n):
                    out[i] = x[i] != 0
            elif code == Code.EQUAL:
                for i in range(n):
                    out[i] = x[i] == y[i]
            elif code == Code.GREATER:
                for i in range(n):
                    out[i] = x[i] > y[i]
            elif code == Code.GREATER_EQUAL:
                for i in range(n):
                    out[i] = x[i] >= y[i]
            elif code == Code.SELECT:
                for i in range(n):
                    a, b = y[i], z[i]
                    out[i] = a if x[i] else b
            if fault or signs < 0:
                return at // WORDS + 1
    # Numba frees an array after its last use by name, and the loop used only its address.
    return 0 * memory[0]  # type: ignore[no-any-return]
