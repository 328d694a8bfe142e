"""TensorFlow's AudioSpectrogram and Mfcc, with which its keyword spotters begin."""

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Value
from ir.importers.decompositions import fourier
from ir.ops.base import require
from ir.types import Array

_LEAST_ENERGY = 1e-12
_MOST_BANDS = 1024


def spectrogram(b: Builder, x: Value, window: int, step: int, is_squared: bool) -> Value:
    """[samples, channels] to [channels, frames, bins], under a periodic Hann window."""
    require(x.rank == 2 and window > 1, "it takes [samples, channels], and a window of 2 or more")
    frames = fourier.frames(b, b.transpose(x, (1, 0)), window, step)
    z = fourier.rfft(b, b.mul(frames, np.hanning(window + 1)[:-1]), 1 << (window - 1).bit_length())
    return fourier.power(b, z) if is_squared else fourier.magnitude(b, z)


def mfcc(
    b: Builder, power: Value, rate: int, low: float, high: float, bands: int, count: int
) -> Value:
    """The first `count` terms of a cosine transform of the logarithm of mel bands."""
    require(power.rank == 3 and power.shape[-1] > 1, "it takes [channels, frames, bins]")
    require(0 < count <= bands <= _MOST_BANDS, f"it takes {count} terms of {bands} bands")
    require(0 <= low < high <= rate / 2, f"{low} to {high} Hz do not suit a rate of {rate}")
    filters = _mel_filters(power.shape[-1], rate, low, high, bands)
    energy = b.apply(ops.Dense(), b.emit(ops.Sqrt(), power), filters, np.zeros(bands))
    angles = np.outer(np.arange(count), np.arange(bands) + 0.5) * np.pi / bands
    logs = b.emit(ops.Log(), b.clamp(energy, _LEAST_ENERGY))
    return b.apply(ops.Dense(), logs, np.cos(angles) * np.sqrt(2 / bands), np.zeros(count))


def _mel_filters(bins: int, rate: int, low: float, high: float, bands: int) -> Array:
    """Triangles, evenly spaced in mels, from one neighbour's peak to the other's."""
    spacing = rate / 2 / (bins - 1)
    mels = np.log1p(np.arange(bins) * spacing / 700)
    peaks, width = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, retstep=True)
    filters: Array = np.maximum(1 - np.abs(mels - peaks[1:-1, None]) / width, 0)
    filters[:, : int(1.5 + low / spacing)] = 0  # TensorFlow skips a bin within half a step of `low`
    return filters
