"""Removes TOSA that does nothing, or that another op can do for free. No result changes."""

import zlib
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Region, Value
from ir.rewrite import Rule, apply_rules
from lowering.targets import Target
from lowering.tosa.dialect import Tosa, made_by, stored_dtype
from lowering.tosa.limits import kernel_extent, problems

_DIGESTED_ELEMENTS = 4096

Rewrite = Callable[[Tosa, Builder], Value | None]


def clean_up(graph: Graph, target: Target) -> Counter[str]:
    rules = [
        _rule(drop_idle_clamp, "clamp"),
        _rule(merge_clamps, "clamp"),
        _rule(drop_idle_rescale, "rescale"),
        _rule(merge_reshapes, "reshape"),
        _rule(_transpose_merger(target), "transpose"),
        _rule(transpose_to_reshape, "transpose"),
        _rule(merge_slices, "slice"),
        _rule(trim_pad, "slice"),
        _rule(_pad_folder(target), "conv2d", "conv3d", "depthwise_conv2d", "max_pool2d"),
    ]
    counts = apply_rules(graph, rules)
    for region in [graph.body, *(inner for op in graph.walk() for inner in op.regions)]:
        counts.update(share_equal_values(region, target))
    return counts


def _rule(rewrite: Rewrite, *kinds: str) -> Rule:
    names = {f"tosa.{kind}" for kind in kinds}
    return Rule(rewrite.__name__, Tosa, lambda op, b: rewrite(op, b) if op.kind in names else None)


def _like(b: Builder, op: Tosa, kind: str, x: Value, **attributes: Any) -> Value:
    """An op that gives the same type as `op`."""
    return b.insert(Tosa(f"tosa.{kind}", attributes), [x], [op.result.type])[0]


def drop_idle_clamp(op: Tosa, b: Builder) -> Value | None:
    (x,) = op.operands
    whole = (-np.inf, np.inf) if x.type.dtype == "float32" else x.type.code_range
    return x if (op.attrs["min_val"], op.attrs["max_val"]) == whole else None


def merge_clamps(op: Tosa, b: Builder) -> Value | None:
    inner = made_by(op.operands[0], "tosa.clamp")
    if inner is None:
        return None
    low, high = op.attrs["min_val"], op.attrs["max_val"]
    bounds = {name: min(max(bound, low), high) for name, bound in inner.attrs.items()}
    if bounds == inner.attrs:
        return inner.result
    return _like(b, op, "clamp", inner.operands[0], **bounds) if inner.result.sole_user else None


def drop_idle_rescale(op: Tosa, b: Builder) -> Value | None:
    """One whose factor is too near 1 to move any code."""
    (x,), attrs = op.operands, op.attrs
    if x.type.dtype != op.result.type.dtype or attrs["input_zp"] != attrs["output_zp"]:
        return None
    low, high = x.type.code_range
    drift = np.abs(attrs["multiplier"] / 2.0 ** attrs["shift"] - 1).max() * (high - low)
    return x if drift < 0.5 else None


def merge_reshapes(op: Tosa, b: Builder) -> Value | None:
    (x,) = op.operands
    if x.shape == op.result.shape:
        return x
    inner = made_by(x, "tosa.reshape")
    return _like(b, op, "reshape", inner.operands[0], **op.attrs) if inner else None


def _transpose_merger(target: Target) -> Rewrite:
    def merge_transposes(op: Tosa, b: Builder) -> Value | None:
        inner = made_by(op.operands[0], "tosa.transpose")
        if inner is None:
            return None
        (x,), order = inner.operands, tuple(inner.attrs["perms"][i] for i in op.attrs["perms"])
        fits = target.takes_transpose(x.type, order)
        return _like(b, op, "transpose", x, perms=order) if fits else None

    return merge_transposes


def transpose_to_reshape(op: Tosa, b: Builder) -> Value | None:
    """One that moves only axes of size 1."""
    (x,) = op.operands
    order = [axis for axis in op.attrs["perms"] if x.shape[axis] > 1]
    return _like(b, op, "reshape", x, shape=op.result.shape) if order == sorted(order) else None


def merge_slices(op: Tosa, b: Builder) -> Value | None:
    inner = made_by(op.operands[0], "tosa.slice")
    if inner is None:
        return None
    start = tuple(i + j for i, j in zip(inner.attrs["start"], op.attrs["start"], strict=True))
    return _like(b, op, "slice", inner.operands[0], start=start, size=op.attrs["size"])


def trim_pad(op: Tosa, b: Builder) -> Value | None:
    """slice(pad(x))  ->  pad(slice(x)), so that the pad meets the window that reads it."""
    pad = made_by(op.operands[0], "tosa.pad")
    if pad is None or not pad.result.sole_user:
        return None
    (x,) = pad.operands
    first = np.subtract(op.attrs["start"], pad.attrs["padding"][::2])
    end = first + op.attrs["size"]
    start, stop = np.maximum(first, 0), np.minimum(end, x.shape)
    if (stop <= start).any():
        return None
    size = tuple((stop - start).tolist())
    if size != x.shape:
        cut = Tosa("tosa.slice", {"start": tuple(start.tolist()), "size": size})
        (x,) = b.insert(cut, [x], [x.type.with_shape(size)])
    padding = tuple(np.stack([start - first, end - stop], 1).ravel().tolist())
    return _like(b, op, "pad", x, **pad.attrs | {"padding": padding}) if any(padding) else x


def _pad_folder(target: Target) -> Rewrite:
    def fold_pad(op: Tosa, b: Builder) -> Value | None:
        """A convolution pads with its zero point, and a max pool with what never wins."""
        x, *others = op.operands
        pad = made_by(x, "tosa.pad")
        if pad is None:
            return None
        lowest = -np.inf if x.type.dtype == "float32" else x.type.code_range[0]
        padding, fill = pad.attrs["padding"], pad.attrs["pad_const"]
        if fill != op.attrs.get("input_zp", lowest) or any(padding[:2] + padding[-2:]):
            return None
        total = tuple(i + j for i, j in zip(op.attrs["pad"], padding[2:-2], strict=True))
        if any(size >= kernel_extent(op)[i // 2] for i, size in enumerate(total)):
            return None
        padded = Tosa(op.kind, op.attrs | {"pad": total})
        b.insert(padded, [*pad.operands, *others], [op.result.type])
        return None if any(problems(padded, target)) else padded.result

    return fold_pad


def _identity(op: Op) -> Hashable:
    """Equal for equal ops, and for constants that start alike."""
    stored = op.result.shape, stored_dtype(op.result.type)
    if isinstance(op, ops.Const):
        return stored, zlib.crc32(op.data.flat[:_DIGESTED_ELEMENTS].tobytes())
    attributes = [v.tobytes() if isinstance(v, np.ndarray) else v for v in op.attributes().values()]
    return stored, op.name, op.operands, *attributes


def share_equal_values(region: Region, target: Target) -> list[str]:
    seen: dict[Hashable, list[Op]] = {}
    shared = []
    for op in region.ops:
        # Vela fuses a rescale with its neighbour only if nothing else reads what lies between.
        if op.regions or (target.fuses_rescales and not isinstance(op, ops.Const)):
            continue
        alike = seen.setdefault(_identity(op), [])
        twin = next((other for other in alike if _holds_the_same(op, other)), None)
        if twin is None:
            alike.append(op)
            continue
        for result, kept in zip(op.results, twin.results, strict=True):
            result.replace_with(kept)
        op.erase()
        shared.append("share_constant" if isinstance(op, ops.Const) else "share_result")
    return shared


def _holds_the_same(op: Op, other: Op) -> bool:
    if isinstance(op, ops.Const) and isinstance(other, ops.Const):
        return op.data.tobytes() == other.data.tobytes()
    return True
