"""Fourier transforms, and the ops that make, move or read complex tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ir import ops
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import arithmetic, fourier, speech
from ir.importers.decompositions.fourier import Complex
from ir.importers.savedmodel.converters.context import ConversionContext, Table
from ir.importers.savedmodel.converters.elementwise import ELEMENTWISE
from ir.importers.savedmodel.converters.movement import MOVEMENT
from ir.importers.savedmodel.converters.reductions import REDUCTIONS
from ir.importers.savedmodel.converters.sources import SOURCES
from ir.importers.savedmodel.source import COMPLEX_TYPES, kind

_ON_EACH_PART = {
    *("Add", "AddN", "AddV2", "Mean", "Neg", "Sub", "Sum", "ZerosLike"),
    *("BroadcastTo", "ConcatV2", "ExpandDims", "GatherV2", "MirrorPad", "Pack", "Pad", "Reshape"),
    *("ReverseV2", "Roll", "Slice", "Split", "SplitV", "Squeeze", "StridedSlice", "Tile"),
    *("Transpose", "Unpack"),
}
_ON_REALS = ELEMENTWISE | MOVEMENT | REDUCTIONS | SOURCES


def _cast(b: ConversionContext, z: Complex | Value) -> Complex | Value:
    """To a real type, it drops the imaginary part."""
    if b.attrs["DstT"] not in COMPLEX_TYPES:
        assert isinstance(z, Complex)
        real: Value = _ON_REALS["Cast"](b, z.real)
        return real
    return z if isinstance(z, Complex) else fourier.from_real(b, b.cast(z, "float32"))


def _join(b: ConversionContext, real: Value, imag: Value) -> Complex:
    shape = ops.Add().infer(real.type, imag.type).shape
    return Complex(b.broadcast_to(real, shape), b.broadcast_to(imag, shape))


def _divide(b: ConversionContext, y: Complex, z: Complex) -> Complex:
    power = fourier.power(b, z)
    return fourier.product(b, y, fourier.conjugate(b, z)).each(lambda part: b.div(part, power))


def _exp(b: ConversionContext, z: Complex) -> Complex:
    radius = b.emit(ops.Exp(), z.real)
    return Complex(*(b.mul(radius, b.emit(wave, z.imag)) for wave in (ops.Cos(), ops.Sin())))


def _fft(b: ConversionContext, z: Complex) -> Complex:
    """A real signal that was cast to complex needs one real transform, not two."""
    imag = b.constants.of(z.imag)
    is_real = imag is not None and not imag.any()
    return fourier.fft(b, z.real if is_real else z, inverse=kind(b.source) == "IFFT")


def _spectrogram(b: ConversionContext, x: Value) -> Value:
    window, step = b.attrs["window_size"], b.attrs["stride"]
    b.check_size((x.type.size // max(step, 1), window))
    return speech.spectrogram(b, x, window, step, b.attrs["magnitude_squared"])


def _mfcc(b: ConversionContext, power: Value, rate: Value) -> Value:
    limits = b.attrs["lower_frequency_limit"], b.attrs["upper_frequency_limit"]
    counts = b.attrs["filterbank_channel_count"], b.attrs["dct_coefficient_count"]
    return speech.mfcc(b, power, b.integer(rate, "sample rate"), *limits, *counts)


SPECTRAL: Table = {
    "Angle": lambda b, z: arithmetic.atan2(b, z.imag, z.real),
    "AudioSpectrogram": _spectrogram,
    "Complex": _join,
    "ComplexAbs": fourier.magnitude,
    "Conj": fourier.conjugate,
    "FFT": _fft,
    "IFFT": _fft,
    "IRFFT": lambda b, z, length: fourier.irfft(b, z, b.integer(length, "length")),
    "Imag": lambda b, z: z.imag,
    "Mfcc": _mfcc,
    "RFFT": lambda b, x, length: fourier.rfft(b, x, b.integer(length, "length")),
    "RFFT2D": lambda b, x, lengths: fourier.rfft2d(b, x, *b.integers(lengths, "length")),
    "Real": lambda b, z: z.real,
}
"""Ops that real tensors alone have no use for."""

_ON_COMPLEX: Table = {
    **SPECTRAL,
    "Cast": _cast,
    "Const": lambda b: Complex(*(b.const(part(b.attrs["value"])) for part in (np.real, np.imag))),
    "Exp": _exp,
    "Mul": fourier.product,
    "Rank": lambda b, z: _ON_REALS["Rank"](b, z.real),
    "RealDiv": _divide,
    "Shape": lambda b, z: _ON_REALS["Shape"](b, z.real),
    "Size": lambda b, z: _ON_REALS["Size"](b, z.real),
    "Square": lambda b, z: fourier.product(b, z, z),
}


def is_spectral(b: ConversionContext, operands: Sequence[object]) -> bool:
    if kind(b.source) in SPECTRAL or any(isinstance(each, Complex) for each in operands):
        return True
    given = b.source.attributes()
    return given.get("DstT") in COMPLEX_TYPES or np.iscomplexobj(given.get("value", 0))


def convert(b: ConversionContext, operands: Sequence[object]) -> list[Complex | Value]:
    """The results of a source op for which `is_spectral` holds."""
    name = kind(b.source)

    def on_part(index: int) -> Any:
        parts = (each[index] if isinstance(each, Complex) else each for each in operands)
        found = _ON_REALS[name](b, *parts)
        return [found] if isinstance(found, Value) else found

    if name in _ON_COMPLEX:
        results = [_ON_COMPLEX[name](b, *operands)]
    elif name in _ON_EACH_PART:
        results = list(map(Complex, on_part(0), on_part(1)))
    else:
        raise Unsupported("it is not supported on complex tensors")
    b.attrs.excuse("Tcomplex", "Tout", "Treal")  # all are held in float32
    b.attrs.require_read(name)
    return results
