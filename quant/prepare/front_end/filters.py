"""Rewrites a layer whose weights are a window times sines or cosines as an FFT.

At 512 points, that saves 500 KiB of weights, and all but a fortieth of the multiplications.
"""

from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Value
from ir.importers.decompositions import fourier
from ir.ops.spectral import Part, fourier_basis
from ir.rewrite import drop_dead_code
from ir.types import Array

# As a share of the weights' size. Frameworks work the angles out in float32, which costs 1e-5 at
# 256 points and 1e-4 at 2,048. Weights that were trained have moved further.
_MOST_ERROR = 2e-4
_PADDINGS = (1, 2, 4)  # how many times as long as the next power of two a transform may be


@dataclass(frozen=True, eq=False)
class _Transform:
    """Gives the first `bins` of one part of a spectrum."""

    window: Array
    length: int
    part: Part
    sign: int
    bins: int


def filters_as_ffts(graph: Graph) -> None:
    layers = [
        (op, weights.reshape(len(weights), -1))
        for op in graph.body.ops
        if isinstance(op, ops.Weighted) and _filters_one_axis(op)
        if (weights := ops.constant(op.weights)) is not None
    ]
    windows: list[Array] = []
    # Cosines go first: they show all of a window, and sines that take the same share their FFT.
    for layer, rows in sorted(layers, key=lambda pair: not pair[1][0].any()):
        for parts in ([rows], np.array_split(rows, 2)):
            transforms = [found for part in parts if (found := _recognize(part, windows))]
            if len(transforms) == len(parts):
                layer.result.replace_with(
                    _emit(Builder(graph, layer, layer.layer), layer, transforms)
                )
                break
    drop_dead_code(graph)


def _filters_one_axis(layer: ops.Weighted) -> bool:
    if not isinstance(layer, ops.Conv):
        return isinstance(layer, ops.Dense)
    _, *kernel, channels = layer.weights.shape
    across = int(np.argmin(kernel))
    is_plain = len(kernel) == 2 and channels == layer.groups == max(layer.dilation) == 1
    return is_plain and kernel[across] == layer.stride[across] == 1


def _recognize(rows: Array, windows: list[Array]) -> _Transform | None:
    """It tries the known `windows` first, and adds a new one to them."""
    bins, taps = rows.shape
    parts: tuple[Part, ...] = ("real", "imag")
    padded = [times << (taps - 1).bit_length() for times in _PADDINGS]
    for length in dict.fromkeys([2 * (bins - 1), taps, *padded]):
        suits = taps <= length and length // 4 <= bins <= length // 2 + 1
        if not (suits and fourier.can_transform(length)):
            continue
        for part in parts:
            basis = fourier_basis(length, part)[:bins, :taps]
            fitted = (rows * basis).sum(0) / np.square(basis).sum(0).clip(1e-9)
            tries = [(each, sign) for each in windows if len(each) == taps for sign in (1, -1)]
            for window, sign in [*tries, (fitted, 1)]:
                if np.linalg.norm(rows - sign * window * basis) < _MOST_ERROR * np.linalg.norm(
                    rows
                ):
                    if window is fitted:
                        windows.append(window)
                    return _Transform(window, length, part, sign, bins)
    return None


def _emit(b: Builder, layer: ops.Weighted, transforms: list[_Transform]) -> Value:
    frames = layer.x
    if isinstance(layer, ops.Conv):
        time = 1 + int(np.argmax(layer.weights.shape[1:-1]))
        x = b.pad(layer.x, ((0, 0), *layer.padding, (0, 0)))
        x = b.move_axis(b.reshape(x, x.shape[:-1]), time, -1)
        frames = fourier.frames(b, x, layer.weights.shape[time], layer.stride[time - 1])
    parts = []
    for each in transforms:
        spectrum = fourier.rfft(b, b.mul(frames, each.window), each.length)
        part = b.narrow(getattr(spectrum, each.part), -1, 0, each.bins)
        parts.append(part if each.sign > 0 else b.emit(ops.Negate(), part))
    result = b.concat(parts, -1)
    if isinstance(layer, ops.Conv):
        result = b.move_axis(result, -2, time)
    if (bias := ops.constant(layer.bias)) is None or bias.any():
        result = b.add(result, layer.bias)
    return b.clamp(result, *layer.clamp) if layer.clamp else result
