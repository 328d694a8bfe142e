"""Resize. Each axis gets the places that it reads; where those are TOSA's, its RESIZE does it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ir import ops
from ir.builder import normal_axis
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.onnx.converters.indexing import weighted_taps
from ir.importers.onnx.converters.layers import channels_first, channels_last
from ir.importers.onnx.node import Node, Table
from ir.importers.onnx.scope import dequantized
from ir.ops.base import require
from ir.types import Array

_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)
_SAME_PLACE = 1e-4  # of a pixel: float32 scales stray by less


@dataclass(frozen=True)
class _Axis:
    before: int
    after: int
    scale: float
    region: tuple[float, float]


def _axes(n: Node) -> dict[int, _Axis]:
    shape, scales_at = n.shape(0), 2 if n.opset > 10 else 1
    axes = [normal_axis(axis, len(shape)) for axis in n.get("axes", range(len(shape)))]
    before = np.array([shape[axis] for axis in axes])
    if n.has(3) and 0 not in n.shape(3):
        after = np.array(n.integers(3, "size"))
        scales = after / before
        policy = n.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            after = np.floor(scales * before + 0.5)
    else:
        scales = n.array(scales_at, "scale").ravel()
        after = np.floor(scales * before.astype(np.float32))
    require(len(scales) == len(axes) and after.min() > 0, "its sizes do not suit its input")
    regions = [(0.0, 1.0)] * len(axes)
    if _transform(n) == "tf_crop_and_resize":
        regions = [*map(tuple, n.array(1, "region").reshape(2, -1).T.tolist())]
    found = {
        axis: _Axis(shape[axis], int(after[i]), float(scales[i]), regions[i])
        for i, axis in enumerate(axes)
    }
    n.check_size(*(found[axis].after if axis in found else size for axis, size in enumerate(shape)))
    return {k: v for k, v in found.items() if (v.scale, v.region) != (1, (0, 1))}


def _transform(n: Node) -> str:
    return (
        n.choice("coordinate_transformation_mode", *_TRANSFORMS) if n.opset > 10 else "asymmetric"
    )


def _places(n: Node, axis: _Axis, dtype: str = "float64") -> Array:
    """Where in the input each element of the result lies."""
    transform, last = _transform(n), axis.before - 1
    at: Array = np.arange(axis.after, dtype=dtype)
    if transform == "align_corners" and abs(axis.scale * axis.before - axis.after) > 1e-3:
        raise Unsupported(
            "it aligns corners at a scale that gives no whole size, on which the standard and "
            "ONNX Runtime disagree; export it with a size in place of the scale"
        )
    if transform == "tf_crop_and_resize" and axis.after == 1:
        return at + sum(axis.region) / 2 * last
    if transform in ("align_corners", "tf_crop_and_resize"):
        low, high = axis.region
        return low * last + at * (high - low) * last / max(axis.after - 1, 1)
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and axis.after == 1):
        return at / axis.scale
    centres = (at + 0.5) / axis.scale
    if transform == "half_pixel_symmetric":
        centres += (axis.before - axis.after / axis.scale) / 2
    return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5


def _nearest(n: Node, axis: _Axis) -> Array:
    """In float32, as ONNX Runtime has it, since a place between two rows can fall either way."""
    places = _places(n, axis, "float32").astype(np.float64)
    rule = n.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if n.opset <= 10:
        rule = "ceil" if axis.scale < 1 else "floor"
    shift = 0.5 if rule.startswith("round") else 0
    goes_up = rule in ("ceil", "round_prefer_floor")
    rows = np.ceil(places - shift) if goes_up else np.floor(places + shift)
    return np.asarray(rows.clip(0, axis.before - 1), np.int32)


def _is_tosas(n: Node, op: ops.Resize, axis: _Axis) -> bool:
    step, start = op.sampling(axis.before, axis.after)
    places = (float(start) + np.arange(axis.after) * float(step)).clip(0, axis.before - 1)
    if op.mode == "nearest":
        return np.array_equal(np.floor(places + 0.5 + 1e-9), _nearest(n, axis))
    if n.get("antialias") and axis.scale < 1:
        return False
    return np.allclose(places, _places(n, axis).clip(0, axis.before - 1), 0, _SAME_PLACE)


def _native(n: Node, x: Value, mode: str, axes: dict[int, _Axis]) -> Value | None:
    """For two axes of an image in either layout, or the one of a sequence."""
    is_first = x.rank in (3, 4) and min(axes) >= 2
    is_last = x.rank == 4 and axes.keys() <= {1, 2}
    if mode == "cubic" or not x.type.is_real or not (is_first or is_last):
        return None
    sizes = [axes[axis].after if axis in axes else size for axis, size in enumerate(x.shape)]
    size = (1, *sizes[2:])[-2:] if is_first else tuple(sizes[1:3])
    kind: Literal["nearest", "bilinear"] = "nearest" if mode == "nearest" else "bilinear"
    for corners, half in ((False, False), (False, True), (True, False)):
        op = ops.Resize(size, kind, corners, half)
        if all(_is_tosas(n, op, axis) for axis in axes.values()):
            y = n.b.emit(op, channels_last(n.b, x) if is_first else x)
            return channels_first(n.b, y, x.rank) if is_first else y
    return None


def _filtered(n: Node, x: Value, mode: str, index: int, axis: _Axis) -> Value:
    """A tent or a cubic around each place, which `antialias` stretches when it shrinks."""
    zoom = min(axis.scale, 1) if n.get("antialias") else 1
    reach = math.ceil((2 if mode == "cubic" else 1) / zoom)
    n.check_size(axis.after, 2 * reach, x.type.size // axis.before)
    places = _places(n, axis)[:, None]
    taps = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)
    gap, a = np.abs(taps - places) * zoom, n.get("cubic_coeff_a", -0.75)
    weights = np.maximum(1 - gap, 0)
    if mode == "cubic":
        near, far = ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2
        weights = np.where(gap <= 1, near, np.where(gap < 2, far, 0))
    if n.get("exclude_outside"):
        weights *= (taps >= 0) & (taps < axis.before)
    weights = np.nan_to_num(weights / weights.sum(1, keepdims=True))
    return weighted_taps(n.b, x, index, taps, weights)


def _resize(n: Node) -> Value:
    b, x, axes = n.b, n.moved(), _axes(n)
    mode = n.choice("mode", "nearest", "linear", "cubic", "bilinear")
    if mode != "nearest" and not x.type.is_real:
        raise Unsupported("it interpolates integers; cast them to float first")
    crops = _transform(n) == "tf_crop_and_resize"
    if axes and not crops and (native := _native(n, x, mode, axes)):
        return native
    stored = x.type
    for index, axis in axes.items():
        if mode == "nearest":
            x = b.emit(ops.Gather(index), x, b.const(_nearest(n, axis)))
        else:
            x = _filtered(n, dequantized(b, x), mode, index, axis)
        if crops:
            places = _places(n, axis).reshape(-1, *[1] * (x.rank - index - 1))
            inside = (places >= 0) & (places <= axis.before - 1)
            scale, zero = n.tensor(0).grid or (1, 0)
            x = b.select(b.const(inside), x, (n.get("extrapolation_value", 0) - zero) * scale)
    is_off_grid = n.tensor(0).grid and not x.type.quant
    return b.emit(ops.Requantize(), x, like=stored) if is_off_grid else x


CONVERTERS: Table = {"Resize": _resize, "Upsample": _resize}
