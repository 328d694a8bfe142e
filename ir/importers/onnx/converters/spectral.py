"""Fourier transforms. ONNX holds a complex number as a last axis of size 2."""

import numpy as np

from ir.builder import Builder, normal_axis
from ir.graph import Value
from ir.importers.decompositions import fourier, indexing
from ir.importers.decompositions.fourier import Complex
from ir.importers.onnx.node import Node, Table
from ir.importers.onnx.tensors import Tensor
from ir.ops.base import require


def _transform(b: Builder, parts: list[Value], is_one_sided: bool, is_inverse: bool) -> Complex:
    """Along the last axis, of a real signal or of a complex one's two parts."""
    require(len(parts) in (1, 2), "its last axis holds neither real nor complex numbers")
    if is_one_sided and len(parts) == 1:
        return fourier.rfft(b, parts[0])
    z = fourier.fft(b, parts[0] if len(parts) == 1 else Complex(*parts), is_inverse)
    return z.each(lambda x: fourier.fit(b, x, x.shape[-1] // 2 + 1)) if is_one_sided else z


def _dft(n: Node) -> Value:
    b, x = n.b, n.input(0)
    given = n.number(2, "axis") if n.has(2) else n.get("axis", 1 if n.opset < 20 else -2)
    axis, is_one_sided = normal_axis(given, x.rank), bool(n.get("onesided"))
    require(x.shape[-1] <= 2, "its last axis holds neither real nor complex numbers")
    parts = [b.move_axis(part, axis, -1) for part in indexing.unstack(b, x, -1)]
    gives_reals = is_one_sided and n.get("inverse")
    whole = 2 * (x.shape[axis] - 1) if gives_reals else x.shape[axis]
    n.check_size(length := n.number(1, "length") if n.has(1) else whole)
    if gives_reals:
        results = [fourier.irfft(b, Complex(*parts), length)]
    else:
        fitted = [fourier.fit(b, part, length) for part in parts]
        results = list(_transform(b, fitted, is_one_sided, bool(n.get("inverse"))))
    return indexing.stack(b, [b.move_axis(part, -1, axis) for part in results], -1)


def _stft(n: Node) -> Value:
    b, x, step = n.b, n.input(0), n.number(1, "step")
    require(x.rank == 2 or x.shape[2:] in ((1,), (2,)), f"its signal has the shape {list(x.shape)}")
    length = n.number(3, "length") if n.has(3) else n.shape(2)[0]
    n.check_size(x.shape[1] // max(step, 1), length)
    parts = [x] if x.rank == 2 else indexing.unstack(b, x, -1)
    parts = [fourier.frames(b, part, length, step) for part in parts]
    parts = [b.mul(part, n.input(2)) for part in parts] if n.has(2) else parts
    return indexing.stack(b, _transform(b, parts, bool(n.get("onesided", 1)), False), -1)


def _mel_weights(n: Node) -> Tensor:
    """Triangles whose corners lie on whole bins."""
    names = "number of bands", "length", "rate", "lowest frequency", "highest frequency"
    bands, length, rate, *edges = (n.number(index, name) for index, name in enumerate(names))
    n.check_size(length // 2 + 1, bands + 2)
    low, high = np.log10(1 + np.array(edges) / 700)
    hertz = 700 * (10 ** (low + np.arange(bands + 2) * (high - low) / (bands + 2)) - 1)
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, middle, right = corners[:-2], corners[1:-1], corners[2:]
    rising = 1 - (middle - bins) / np.maximum(middle - left, 1)
    falling = 1 - (bins - middle) / np.maximum(right - middle, 1)
    return n.constant(np.minimum(rising, falling).clip(0), "float32")


CONVERTERS: Table = {"DFT": _dft, "MelWeightMatrix": _mel_weights, "STFT": _stft}
