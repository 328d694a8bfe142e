"""Resizing images. What TOSA's RESIZE cannot do is a constant matrix along each axis."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ir import ops
from ir.graph import Value
from ir.importers.decompositions import linear, resizing
from ir.importers.savedmodel.converters.context import ConversionContext, Table
from ir.ops.base import require
from ir.types import Array, TensorType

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


def _cubic_taps(
    b: ConversionContext, before: int, after: int, step: np.float32
) -> tuple[Array, Array]:
    half_pixel = b.attrs["half_pixel_centers"]
    shift, slope = (0.5, -0.5) if half_pixel else (0, -0.75)
    places = (np.arange(after, dtype=np.float32)[:, None] + shift) * step - shift
    sources = np.floor(places) + np.arange(-1, 3)
    d = np.abs(np.rint(places % 1 * _CUBIC_PHASES) / _CUBIC_PHASES - np.arange(-1, 3))
    near, far = ((slope + 2) * d - slope - 3) * d * d + 1, slope * (((d - 5) * d + 8) * d - 4)
    shares = np.where(d <= 1, near, far)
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


def _by_matrices(taps: Callable[..., tuple[Array, Array]]) -> Callable[..., Value]:
    def convert(b: ConversionContext, x: Value, size: Value) -> Value:
        sizes, x = b.integers(size, "size"), b.cast(x, "float32")
        require(x.rank == 4 and len(sizes) == 2 and min(sizes) > 0, f"it cannot resize to {sizes}")
        for axis, after in enumerate(sizes, start=1):
            before = x.shape[axis]
            b.check_size((before + 8, after))
            ends = b.attrs["align_corners"] and after > 1
            step = np.float32(before - ends) / np.float32(after - ends)
            require(step > 0, "it aligns the corners of a single pixel")
            sources, shares = taps(b, before, after, step)
            matrix = np.zeros((before, after), np.float32)
            rows = sources.clip(0, before - 1).astype(int)
            np.add.at(matrix, (rows, np.arange(after)[:, None]), shares)
            x = b.move_axis(linear.matmul(b, b.move_axis(x, axis, -1), b.const(matrix)), -1, axis)
        return x

    return convert


RESIZING: Table = {
    "ResizeArea": _by_matrices(_area_taps),
    "ResizeBicubic": _by_matrices(_cubic_taps),
    "ResizeBilinear": _native("bilinear"),
    "ResizeNearestNeighbor": _native("nearest"),
}
