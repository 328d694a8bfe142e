"""Convolutions, dense layers and matrix products."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ir import ops
from ir.errors import Unsupported
from ir.graph import Value
from ir.types import Array, Shape, TensorType
from lowering.builder import Operands, TosaBuilder
from lowering.conversions.plain import clamped
from lowering.conversions.windows import fit_windows
from lowering.fixed_point import (
    INT32,
    INT32_MAX,
    centered,
    excess_bits,
    reach,
    rescale,
    shift_right,
)

_ACCUMULATORS = {"float32": "float32", "int8": "int32", "int16": "int64"}
_INT48_MAX = 2**47 - 1
_CHUNK = 1 << 22  # weights to widen at a time

Convolve = Callable[[Value, Value, Value], Value]
"""Makes the accumulator of (x, weights, bias)."""


@dataclass(frozen=True)
class _Layer:
    """Weights are [output, *kernel, input]. `factors` take each accumulator to the result."""

    x: Value
    weights: Value
    bias: Value
    weight_zp: int
    factors: Array

    def convolve(self, b: TosaBuilder, kind: str, shape: Shape, **attributes: Any) -> Convolve:
        def make(x: Value, weights: Value, bias: Value) -> Value:
            if kind == "depthwise_conv2d":
                weights = b.transpose(weights, (1, 2, 0, 3))
                weights = b.reshape(weights, (*weights.shape[:2], x.shape[-1], -1))
            total = TensorType((*shape[:-1], bias.shape[0]), _ACCUMULATORS[x.type.dtype])
            zero_points = {"input_zp": x.type.zero_point, "weight_zp": self.weight_zp}
            return b.tosa(kind, [x, weights, bias], total, **attributes, **zero_points)

        return make


def _layer(b: TosaBuilder, xs: Operands, out: TensorType) -> _Layer:
    x, weights, bias = xs
    quant = weights.type.quant
    if quant is None:
        return _Layer(x, weights, bias, 0, np.ones(1))
    if weights.type.dtype != "int8" or not isinstance(bias.op, ops.Const):
        raise Unsupported("TOSA takes int8 weights and a constant bias")
    factors = np.array(quant.scales) * x.type.scale
    if b.settings.follows_litert and quant.zero_point:  # as its kernels for uint8 do
        factors = factors.astype(np.float32).astype(np.float64)
    dtype = _ACCUMULATORS[x.type.dtype]
    if bias.type.dtype != dtype:
        edge = INT32_MAX if dtype == "int32" else _INT48_MAX
        codes = bias.op.data.astype(np.int64).clip(-edge - 1, edge)
        bias = b.const(codes, TensorType(bias.shape, dtype), bias.name)
    return _Layer(x, weights, bias, quant.zero_point, factors / out.scale)


def _bias_codes(layer: _Layer) -> Array:
    assert isinstance(layer.bias.op, ops.Const)
    return layer.bias.op.data.astype(np.int64)


def _accumulator_bound(layer: _Layer, enough: float) -> Array:
    """For each channel. It reads the weights only where their count alone gives too much."""
    taps, bias = math.prod(layer.weights.shape[1:]), np.abs(_bias_codes(layer))
    bound = taps * (128 + abs(layer.weight_zp)) * reach(layer.x.type) + bias
    safe = np.minimum(enough, 2**29 / np.maximum(layer.factors, 1e-30))
    if np.all(bound <= safe) or not isinstance(layer.weights.op, ops.Const):
        return np.asarray(bound)
    rows, step = layer.weights.op.data.reshape(-1, taps), max(_CHUNK // taps, 1)
    sums = [
        np.abs(rows[i : i + step].astype(np.int16) - layer.weight_zp).sum(1, np.int64)
        for i in range(0, len(rows), step)
    ]
    return np.asarray(np.concatenate(sums) * reach(layer.x.type) + bias)


def _finish(b: TosaBuilder, layer: _Layer, convolve: Convolve, out: TensorType) -> Value:
    if not out.quant:
        return convolve(layer.x, layer.weights, layer.bias)
    room = INT32_MAX if layer.x.type.dtype == "int8" else _INT48_MAX
    bound = _accumulator_bound(layer, room)
    if layer.x.type.dtype == "int16" or bound.max() <= room:
        total = convolve(layer.x, layer.weights, layer.bias)
        bound = bound if len(layer.factors) > 1 else bound.max()
        return rescale(b, total, layer.factors, out, bound)
    # The sum could leave int32: add up parts that cannot, less their lowest bits.
    bits, depth = excess_bits(bound.max()), layer.weights.shape[-1]
    widest = math.prod(layer.weights.shape[1:-1]) * 255 * 255
    if widest > INT32_MAX:
        raise Unsupported("the sum over its kernel could overflow int32")
    no_bias = b.const(np.zeros(layer.bias.shape, np.int32))
    total = b.const((_bias_codes(layer) + (1 << (bits - 1))) >> bits)
    for start, size in _spans(depth, INT32_MAX // widest):
        x = layer.x if size == depth else b.narrow(layer.x, -1, start, size)
        weights = b.narrow(_plain(b, layer.weights), -1, start, size)
        total = b.add(total, shift_right(b, convolve(x, weights, no_bias), bits))
    return rescale(b, total, layer.factors * 2**bits, out)


def _spans(length: int, most: int) -> list[tuple[int, int]]:
    return [(start, min(most, length - start)) for start in range(0, length, most)]


def _plain(b: TosaBuilder, x: Value) -> Value:
    """A constant without its scales, which a new layout would part from their channels."""
    if not isinstance(x.op, ops.Const) or not x.type.quant:
        return x
    return b.const(x.op.data, TensorType(x.shape, x.type.dtype), x.name)


def _convolution(b: TosaBuilder, op: ops.Conv, layer: _Layer, out: TensorType) -> Value:
    kernel = layer.weights.shape[1:-1]
    extent = tuple((k - 1) * d + 1 for k, d in zip(kernel, op.dilation, strict=True))
    x, pad, stride = fit_windows(b, layer.x, extent, op.stride, op.padding)
    dilation = tuple(d if k > 1 else 1 for k, d in zip(kernel, op.dilation, strict=True))
    is_depthwise = op.groups > 1 and layer.weights.shape[-1] == 1 and len(kernel) == 2
    kind = "depthwise_conv2d" if is_depthwise else f"conv{len(kernel)}d"
    convolve = layer.convolve(b, kind, out.shape, pad=pad, stride=stride, dilation=dilation)
    if is_depthwise:
        return _finish(b, replace(layer, x=x, weights=_plain(b, layer.weights)), convolve, out)
    if op.groups == 1:
        return _finish(b, replace(layer, x=x), convolve, out)
    weights, bias, parts = _plain(b, layer.weights), _plain(b, layer.bias), []
    depth, width = weights.shape[-1], weights.shape[0] // op.groups
    for group in range(op.groups):
        first = group * width
        part = _Layer(
            b.narrow(x, -1, group * depth, depth),
            b.narrow(weights, 0, first, width),
            b.narrow(bias, 0, first, width),
            layer.weight_zp,
            layer.factors[first : first + width] if len(layer.factors) > 1 else layer.factors,
        )
        parts.append(_finish(b, part, convolve, out))
    return b.concat(parts, -1)


def conv(b: TosaBuilder, op: ops.Conv, xs: Operands, out: TensorType) -> Value:
    return clamped(b, _convolution(b, op, _layer(b, xs, out), out), op.clamp)


def dense(b: TosaBuilder, op: ops.Dense, xs: Operands, out: TensorType) -> Value:
    layer = _layer(b, xs, out)
    *outer, columns, depth = (1, *layer.x.shape)
    x = b.reshape(layer.x, (1, math.prod(outer), columns, depth))
    weights = b.reshape(_plain(b, layer.weights), (-1, 1, 1, depth))
    convolve = layer.convolve(b, "conv2d", x.shape, pad=(0,) * 4, stride=(1, 1), dilation=(1, 1))
    result = _finish(b, replace(layer, x=x, weights=weights), convolve, out)
    return b.reshape(clamped(b, result, op.clamp), out.shape)


def transpose_conv(b: TosaBuilder, op: ops.TransposeConv, xs: Operands, out: TensorType) -> Value:
    layer = _layer(b, xs, out)
    is_native = op.stride in ((1, 1), (2, 2)) and layer.x.type.dtype == "int8"
    if b.target == "ethos-u55" and not is_native:
        return clamped(b, _spread_and_convolve(b, op, layer, out), op.clamp)
    kernel = layer.weights.shape[1:3]
    # TOSA crops less than a kernel's size; a slice takes the rest.
    crop = [[min(n, k - 1) for n in pair] for pair, k in zip(op.crop, kernel, strict=True)]
    shape = ops.TransposeConv(op.stride, tuple((i, j) for i, j in crop)).positions(
        layer.x.shape, layer.weights.shape
    )
    out_pad = tuple(-n for pair in crop for n in pair)
    convolve = layer.convolve(b, "transpose_conv2d", (*shape, 0), out_pad=out_pad, stride=op.stride)
    result = clamped(b, _finish(b, layer, convolve, out), op.clamp)
    top, left = (wanted[0] - done[0] for wanted, done in zip(op.crop, crop, strict=True))
    return b.slice(result, (0, top, left, 0), out.shape)


def _spread_and_convolve(
    b: TosaBuilder, op: ops.TransposeConv, layer: _Layer, out: TensorType
) -> Value:
    """A transposed convolution is an ordinary one, mirrored, on an input with zeros put between."""
    x, weights, padding = layer.x, _plain(b, layer.weights), []
    for axis, step, (before, after) in zip((1, 2), op.stride, op.crop, strict=True):
        shape, margin = list(x.shape), weights.shape[axis] - 1
        rows = b.reshape(x, (math.prod(shape[: axis + 1]), 1, -1))
        shape[axis] *= step
        x = b.reshape(b.pad(rows, [(0, 0), (0, step - 1), (0, 0)]), shape)
        padding.append((max(margin - before, 0), max(margin - after - step + 1, 0)))
        weights = b.emit(ops.Reverse(axis), weights)
    conv = ops.Conv((1, 1), (1, 1), tuple(padding))
    whole = out.with_shape((*conv.positions(x.shape, weights.shape), out.shape[3]))
    result = _convolution(b, conv, replace(layer, x=x, weights=weights), whole)
    top, left = (max(op.crop[i][0] - weights.shape[i + 1] + 1, 0) for i in (0, 1))
    return b.slice(result, (0, top, left, 0), out.shape)


def matmul(b: TosaBuilder, op: ops.Matmul, xs: Operands, out: TensorType) -> Value:
    def product(lhs: Value, rhs: Value) -> Value:
        total = TensorType(out.shape, _ACCUMULATORS[lhs.type.dtype])
        zero_points = {"input_zp": lhs.type.zero_point, "weight_zp": rhs.type.zero_point}
        return b.tosa("matmul", [lhs, rhs], total, **zero_points)

    x, y = xs
    if not out.quant:
        return product(x, y)
    factor, depth = x.type.scale * y.type.scale / out.scale, x.shape[2]
    widest = reach(x.type) * reach(y.type)
    if x.type.dtype != y.type.dtype:
        x, y = centered(b, x, "int16"), centered(b, y, "int16")
    room = INT32_MAX if x.type.dtype == "int8" else _INT48_MAX
    if depth * widest <= room:
        return rescale(b, product(x, y), factor, out, depth * widest)
    bits, total = excess_bits(depth * widest), None
    for start, size in _spans(depth, room // widest):
        part = product(b.narrow(x, 2, start, size), b.narrow(y, 1, start, size))
        part = rescale(b, part, 2.0**-bits, INT32, size * widest)
        total = b.add(total, part) if total else part
    assert total is not None
    return rescale(b, total, factor * 2**bits, out)
