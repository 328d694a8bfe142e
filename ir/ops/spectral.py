"""The Fourier transform. A complex tensor is a pair of real ones, so each op gives one part."""

from typing import Literal

import numpy as np

from ir.ops.base import Expandable, require
from ir.types import Array, TensorType

Part = Literal["real", "imag"]

LONGEST_FFT = 8192  # that TOSA's RFFT2D takes, at level 8k


def fits_an_fft(length: int) -> bool:
    return 2 <= length <= LONGEST_FFT and length.bit_count() == 1


def fourier_basis(length: int, part: Part) -> Array:
    """The matrix [bins, length] whose product with a frame is that part of its spectrum."""
    turns = np.outer(np.arange(length // 2 + 1), np.arange(length)) % length
    roots = np.exp(-2j * np.pi * np.arange(length) / length)
    # Rounding makes sin(pi) the zero that it is.
    return np.asarray(getattr(roots, part).round(12)[turns])


class Rfft(Expandable):
    """The transform of real frames, which lie along the last axis, from 0 Hz to half their rate."""

    part: Part

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.is_real and x.rank and x.size, "it takes frames of real numbers")
        return TensorType((*x.shape[:-1], x.shape[-1] // 2 + 1))

    def evaluate(self, *operands: Array) -> Array:
        return np.ascontiguousarray(getattr(np.fft.rfft(operands[0]), self.part), np.float32)
