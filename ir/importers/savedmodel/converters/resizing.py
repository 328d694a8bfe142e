"""Resizing images. What TOSA's RESIZE cannot do is a constant matrix along each axis."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ir import ops
from ir.graph import Value
from ir.importers.decompositions import linear, resizing
from ir.importers.savedmodel.converters.context import ConversionContext, Table
from ir.ops.base import require
from ir.types import Array, Shape, TensorType

_Filter = tuple[float, Callable[[Array], Array]]  # its radius, and its weight at a distance

_CUBIC_PHASES = 1024  # TensorFlow looks its taps up in a table of this size


def _native(mode: Literal["bilinear", "nearest"]) -> Callable[..., Value]:
    def convert(b: ConversionContext, x: Value, size: Value) -> Value:
        corners, half_pixel = b.attrs["align_corners"], b.attrs["half_pixel_centers"]
        require(not (corners and half_pixel), "it aligns both corners and pixel centres")
        op = ops.Resize(b.integers(size, "size"), mode, corners, half_pixel)
        if mode == "bilinear":
            return b.emit(op, b.cast(x, "float32"))
        b.check_size(op.infer(TensorType(x.shape)).shape)
        return resizing.nearest(b, op, x)

    return convert


def _cubic(d: Array, blur: float, ringing: float) -> Array:
    """Mitchell and Netravali's family of filters, at distances up to 2. These are their B and C."""
    near = [12 - 9 * blur - 6 * ringing, 12 * blur + 6 * ringing - 18, 0, 6 - 2 * blur]
    far = blur * np.array([-1, 6, -12, 8]) + ringing * np.array([-6, 30, -48, 24])
    return np.asarray(np.where(d < 1, np.polyval(near, d), np.polyval(far, d)) / 6)


def _cubic_taps(
    b: ConversionContext, before: int, after: int, step: np.float32
) -> tuple[Array, Array]:
    half_pixel = b.attrs["half_pixel_centers"]
    shift, slope = (0.5, -0.5) if half_pixel else (0, -0.75)
    places = (np.arange(after, dtype=np.float32)[:, None] + shift) * step - shift
    sources = np.floor(places) + np.arange(-1, 3)
    d = np.abs(np.rint(places % 1 * _CUBIC_PHASES) / _CUBIC_PHASES - np.arange(-1, 3))
    shares = _cubic(d, 0, -slope)
    if half_pixel:  # taps beyond the edge count for nothing, in place of repeating it
        shares *= (sources >= 0) & (sources < before)
        shares /= shares.sum(1, keepdims=True)
    return sources, shares


def _area_taps(
    b: ConversionContext, before: int, after: int, step: np.float32
) -> tuple[Array, Array]:
    starts = np.arange(after)[:, None] * step
    sources = np.floor(starts) + np.arange(int(step) + 2)
    overlaps = np.minimum(sources + 1, starts + step) - np.maximum(sources, starts)
    return sources, overlaps.clip(0) / step


def _sizes(b: ConversionContext, x: Value, size: Value) -> Shape:
    sizes = b.integers(size, "size")
    require(x.rank == 4 and len(sizes) == 2 and min(sizes) > 0, f"it cannot resize to {sizes}")
    for before, after in zip(x.shape[1:3], sizes, strict=True):
        b.check_size((before + 8, after))
    return sizes


def _mix_along(b: ConversionContext, x: Value, axis: int, matrix: Array) -> Value:
    """`matrix` holds the share of each old place in each new one."""
    last = b.move_axis(b.cast(x, "float32"), axis, -1)
    return b.move_axis(linear.matmul(b, last, b.const(matrix)), -1, axis)


def _by_matrices(taps: Callable[..., tuple[Array, Array]]) -> Callable[..., Value]:
    def convert(b: ConversionContext, x: Value, size: Value) -> Value:
        for axis, after in enumerate(_sizes(b, x, size), start=1):
            before = x.shape[axis]
            ends = b.attrs["align_corners"] and after > 1
            step = np.float32(before - ends) / np.float32(after - ends)
            require(step > 0, "it aligns the corners of a single pixel")
            sources, shares = taps(b, before, after, step)
            matrix = np.zeros((before, after), np.float32)
            rows = sources.clip(0, before - 1).astype(int)
            np.add.at(matrix, (rows, np.arange(after)[:, None]), shares)
            x = _mix_along(b, x, axis, matrix)
        return x

    return convert


def _lanczos(lobes: int) -> _Filter:
    return lobes, lambda d: np.sinc(d) * np.sinc(d / lobes)


_FILTERS: dict[str, _Filter] = {
    "box": (1, lambda d: np.heaviside(0.5 - d, 0.5)),
    "gaussian": (1.5, lambda d: np.exp(-2 * d * d)),
    "keyscubic": (2, lambda d: _cubic(d, 0, 1 / 2)),
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "mitchellcubic": (2, lambda d: _cubic(d, 1 / 3, 1 / 3)),
    "triangle": (1, lambda d: 1 - d),
}


def _filter_matrix(
    b: ConversionContext, before: int, after: int, scale: np.float32, shift: np.float32
) -> Array:
    """Places are float32, as in TensorFlow, since two of the filters jump at their edge."""
    name = b.attrs["kernel_type"].lower()
    require(name in _FILTERS, f"its kernel is {name!r}")
    (radius, weigh), step = _FILTERS[name], 1 / scale
    width = max(step, np.float32(1)) if b.attrs["antialias"] else np.float32(1)
    centres = (np.arange(after, dtype=np.float32) + 0.5) * step - step * shift
    pixels = np.arange(before, dtype=np.float32)[:, None] + 0.5
    distances = np.abs((pixels - centres) * (1 / width))
    counts = (distances < radius) & (centres >= 0) & (centres <= before)
    shares = np.where(counts, weigh(distances), 0)
    totals = shares.sum(0)
    return np.asarray(shares / np.where(totals == 0, 1, totals))


def _scale_and_translate(
    b: ConversionContext, x: Value, size: Value, scale: Value, translation: Value
) -> Value:
    """What tf.image.resize calls for antialiasing, and for the filters that have no other op."""
    scales, shifts = b.known(scale, "scale"), b.known(translation, "translation")
    require(scales.min() > 0, "its scale is not positive")
    axes = zip(_sizes(b, x, size), scales, shifts, strict=True)
    for axis, placement in enumerate(axes, start=1):
        x = _mix_along(b, x, axis, _filter_matrix(b, x.shape[axis], *placement))
    return x


RESIZING: Table = {
    "ResizeArea": _by_matrices(_area_taps),
    "ResizeBicubic": _by_matrices(_cubic_taps),
    "ResizeBilinear": _native("bilinear"),
    "ResizeNearestNeighbor": _native("nearest"),
    "ScaleAndTranslate": _scale_and_translate,
}
