"""Valid TOSA that IREE 3.14 rejects or gets wrong, in forms that give it the same bits.

Only model.scf.mlir holds these forms, since that is the file for IREE.
"""

from collections import Counter

import numpy as np

from ir.builder import Builder
from ir.graph import Graph, Value
from ir.ops import Const
from ir.rewrite import apply_rules, rewrites
from ir.types import TensorType
from lowering.tosa.dialect import Int4Type, Tosa, is_convolution


@rewrites(Tosa)
def widen_int4(op: Tosa, b: Builder) -> Value | None:
    """The same weights in int8, so that the file asks IREE for no extension of TOSA."""
    if not is_convolution(op) or not isinstance(op.operands[1].type, Int4Type):
        return None
    weights = op.operands[1]
    assert isinstance(weights.op, Const)
    op.set_operand(1, b.const(weights.op.data, hint=weights.name))
    return op.result


@rewrites(Tosa)
def add_idle_tap(op: Tosa, b: Builder) -> Value | None:
    """IREE turns a depthwise kernel of one tap into ops that it rejects. A tap of zero stops it."""
    if op.kind != "tosa.depthwise_conv2d" or op.result.type.dtype == "float32":
        return None
    x, weights, bias = op.operands
    *pad, right = op.attrs["pad"]
    if weights.shape[:2] != (1, 1) or not (x.type.dtype == "int16" or any(op.attrs["pad"])):
        return None
    weights = _padded(b, weights, [(0, 0), (0, 1), (0, 0), (0, 0)], op.attrs["weight_zp"])
    wider = op.attrs | {"pad": (*pad, right + 1), "dilation": (1, 1)}
    return _tosa(b, "depthwise_conv2d", [x, weights, bias], op.result.type, **wider)


@rewrites(Tosa)
def convolve_spread_input(op: Tosa, b: Builder) -> Value | None:
    """IREE has no transposed convolution in int48. Zeros between the inputs make it a plain one."""
    if op.kind != "tosa.transpose_conv2d" or op.result.type.dtype != "int64":
        return None
    x, weights, bias = op.operands
    (batch, rows, columns, depth), (down, across) = x.shape, op.attrs["stride"]
    x = _reshaped(b, x, (batch * rows, 1, columns, 1, depth))
    x = _padded(b, x, [(0, 0), (0, down - 1), (0, 0), (0, across - 1), (0, 0)], 0)
    x = _reshaped(b, x, (batch, rows * down, columns * across, depth))
    size = (batch, (rows - 1) * down + 1, (columns - 1) * across + 1, depth)
    x = _tosa(b, "slice", [x], x.type.with_shape(size), start=(0, 0, 0, 0), size=size)
    for axis in (1, 2):
        weights = _tosa(b, "reverse", [weights], weights.type, axis=axis)
    pad = tuple(weights.shape[1 + i // 2] - 1 + n for i, n in enumerate(op.attrs["out_pad"]))
    zero_points = {name: op.attrs[name] for name in ("input_zp", "weight_zp")}
    window = {"pad": pad, "stride": (1, 1), "dilation": (1, 1)}
    return _tosa(b, "conv2d", [x, weights, bias], op.result.type, **window, **zero_points)


def rewrite_convolutions(graph: Graph) -> Counter[str]:
    return apply_rules(graph, [widen_int4, add_idle_tap, convolve_spread_input])


def _tosa(b: Builder, kind: str, operands: list[Value], type: TensorType, **attrs: object) -> Value:
    return b.insert(Tosa(f"tosa.{kind}", attrs), operands, [type])[0]


def _reshaped(b: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    return _tosa(b, "reshape", [x], x.type.with_shape(shape), shape=shape)


def _padded(b: Builder, x: Value, padding: list[tuple[int, int]], fill: int) -> Value:
    shape = tuple(n + sum(pair) for n, pair in zip(x.shape, padding, strict=True))
    type = TensorType(shape, x.type.dtype)
    if isinstance(x.op, Const):
        return b.const(np.pad(x.op.data, padding, constant_values=fill), type, x.name)
    flat = tuple(n for pair in padding for n in pair)
    return _tosa(b, "pad", [x], type, padding=flat, pad_const=fill)
