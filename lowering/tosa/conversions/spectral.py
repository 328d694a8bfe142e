"""The Fourier transform, in float32."""

import math

import numpy as np

from ir import ops
from ir.expansions import expand
from ir.graph import Value
from ir.importers.decompositions import fourier
from ir.ops.spectral import fits_an_fft
from ir.types import Array, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.dialect import Tosa

_LEAST_FACTOR = 4


def rfft(b: TosaBuilder, op: ops.Rfft, xs: Operands, out: TensorType) -> Value:
    """Each frame is an image of one row. RFFT2D gives both parts, so the clean-up leaves one."""
    (x,) = xs
    if not fits_an_fft(x.shape[-1]):
        return b.reshape(_by_products(b, op, x), out.shape)
    rows = b.reshape(x, (-1, 1, x.shape[-1]))
    part = TensorType((*rows.shape[:-1], out.shape[-1]))
    real, imag = b.insert(Tosa("tosa.rfft2d", {"local_bound": False}), [rows], [part, part])
    return b.reshape(real if op.part == "real" else imag, out.shape)


def _by_products(b: TosaBuilder, op: ops.Rfft, x: Value) -> Value:
    """One step of Cooley and Tukey's: at 400 points, 10 KiB of weights in place of 630.

    A frame is laid out in rows. Its columns are transformed, and turned by a phase, then its rows.
    """
    length = x.shape[-1]
    rows = max(n for n in range(1, math.isqrt(length) + 1) if not length % n)
    if rows < _LEAST_FACTOR:
        return expand(op, b, x)
    columns, bins = length // rows, length // 2 + 1

    def roots(outputs: int, inputs: int, period: int) -> Array:
        return np.exp(-2j * np.pi * np.outer(np.arange(outputs), np.arange(inputs)) / period)

    def times(x: Value, matrix: Array) -> Value:
        return b.apply(ops.Dense(), x, matrix, np.zeros(len(matrix)))

    def swapped(x: Value) -> Value:
        return b.transpose(x, (0, 2, 1))

    x, down = swapped(b.reshape(x, (-1, rows, columns))), roots(rows, rows, rows)
    phases = roots(columns, rows, length)
    turned = fourier.product(
        b,
        fourier.Complex(times(x, down.real), times(x, down.imag)),
        fourier.Complex(b.const(phases.real), b.const(phases.imag)),
    )
    across = roots(-(-bins // rows), columns, columns)
    both = getattr(np.hstack([across, 1j * across]), op.part)
    spectrum = swapped(times(b.concat(turned.each(swapped), -1), both))
    return b.narrow(b.reshape(spectrum, (x.shape[0], -1)), -1, 0, bins)
