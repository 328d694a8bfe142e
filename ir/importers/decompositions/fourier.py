"""Complex arithmetic and Fourier transforms, on pairs of real tensors and along the last axis."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.ops.base import require
from ir.ops.spectral import LONGEST_FFT, fits_an_fft, fourier_basis

_LONGEST_PRODUCT = 4096  # whose two matrices take 64 MiB


class Complex(NamedTuple):
    real: Value
    imag: Value

    def each(self, function: Callable[[Value], Value]) -> "Complex":
        return Complex(function(self.real), function(self.imag))


def from_real(b: Builder, x: Value) -> Complex:
    return Complex(x, b.broadcast_to(b.const(0.0), x.shape))


def conjugate(b: Builder, z: Complex) -> Complex:
    return Complex(z.real, b.emit(ops.Negate(), z.imag))


def power(b: Builder, z: Complex) -> Value:
    return b.add(b.mul(z.real, z.real), b.mul(z.imag, z.imag))


def magnitude(b: Builder, z: Complex) -> Value:
    return b.emit(ops.Sqrt(), power(b, z))


def product(b: Builder, y: Complex, z: Complex) -> Complex:
    return Complex(
        b.sub(b.mul(y.real, z.real), b.mul(y.imag, z.imag)),
        b.add(b.mul(y.real, z.imag), b.mul(y.imag, z.real)),
    )


def fit(b: Builder, x: Value, length: int, axis: int = -1) -> Value:
    """Cut to that length, or padded to it with zeros."""
    require(x.rank >= -axis and length > 0, f"it cannot transform {list(x.shape)} at {length}")
    padding = [(0, 0)] * x.rank
    padding[axis] = (0, max(length - x.shape[axis], 0))
    return b.narrow(b.pad(x, padding), axis, 0, length)


def frames(b: Builder, x: Value, length: int, step: int) -> Value:
    """[..., samples] as [..., frames, length]. Whole blocks are gathered, for fewer indices."""
    *outer, samples = x.shape
    require(0 < length <= samples and step > 0, f"{samples} samples hold no frame of {length}")
    count, block = (samples - length) // step + 1, math.gcd(length, step)
    x = b.narrow(x, -1, 0, (count - 1) * step + length)
    if step != length:
        starts = np.arange(count)[:, None] * step + np.arange(0, length, block)
        x = b.emit(
            ops.Gather(len(outer)), b.reshape(x, (*outer, -1, block)), b.const(starts // block)
        )
    return b.reshape(x, (*outer, count, length))


def can_transform(length: int) -> bool:
    return length <= _LONGEST_PRODUCT or fits_an_fft(length)


def rfft(b: Builder, x: Value, length: int | None = None) -> Complex:
    require(x.rank, "it cannot transform a scalar")
    length = x.shape[-1] if length is None else length
    if not can_transform(length):
        raise Unsupported(
            f"its length is {length}, and must be {LONGEST_FFT} or at most {_LONGEST_PRODUCT}"
        )
    x = fit(b, x, length)
    return Complex(b.emit(ops.Rfft("real"), x), b.emit(ops.Rfft("imag"), x))


def _two_sided(b: Builder, x: Value) -> Complex:
    """The bins above half the rate mirror those below, conjugated."""
    half, missing = rfft(b, x), (x.shape[-1] - 1) // 2
    if not missing:
        return half
    below = half.each(lambda part: b.emit(ops.Reverse(x.rank - 1), b.narrow(part, -1, 1, missing)))
    return Complex(*(b.concat(pair, -1) for pair in zip(half, conjugate(b, below), strict=True)))


def fft(b: Builder, z: Complex | Value, inverse: bool = False) -> Complex:
    """F(x + iy) = F(x) + i F(y). The inverse conjugates before and after, and scales."""
    if isinstance(z, Value):
        result = _two_sided(b, z)
    else:
        x, y = (_two_sided(b, part) for part in (conjugate(b, z) if inverse else z))
        result = Complex(b.sub(x.real, y.imag), b.add(x.imag, y.real))
    if inverse:
        return conjugate(b, result).each(lambda part: b.mul(part, 1 / part.shape[-1]))
    return result


def rfft2d(b: Builder, x: Value, rows: int, columns: int) -> Complex:
    """Over the last two axes. TFLite writes a transform over one axis so, with one row."""
    z = rfft(b, fit(b, x, rows, -2), columns)
    if rows == 1:
        return z
    turned = fft(b, z.each(lambda part: b.move_axis(part, -2, -1)))
    return turned.each(lambda part: b.move_axis(part, -1, -2))


def irfft(b: Builder, z: Complex, length: int) -> Value:
    """A matrix product: it follows the network, and integer TOSA has no FFT."""
    if length > _LONGEST_PRODUCT:
        raise Unsupported(f"its length is {length}, and must be at most {_LONGEST_PRODUCT}")
    real, imag = z.each(lambda part: fit(b, part, length // 2 + 1))
    # Each bin stands for its mirror image too, but for those at 0 Hz and at half the rate.
    gains = np.where(2 * np.arange(length // 2 + 1) % length, 2, 1) / length
    basis = np.hstack([fourier_basis(length, part).T * gains for part in ("real", "imag")])
    return b.apply(ops.Dense(), b.concat([real, imag], -1), basis, np.zeros(length))
