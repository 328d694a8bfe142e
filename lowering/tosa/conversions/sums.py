"""Sums of products that cannot overflow, and their way back to codes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ir import ops
from ir.errors import Unsupported
from ir.graph import Value
from ir.types import Array, Shape, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.fixed_point import (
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
class Layer:
    """Weights are [output, *kernel, input]. `factors` take each accumulator to the result."""

    x: Value
    weights: Value
    bias: Value
    weight_zp: int
    factors: Array

    @property
    def bias_codes(self) -> Array:
        assert isinstance(self.bias.op, ops.Const)
        return self.bias.op.data.astype(np.int64)

    def convolve(self, b: TosaBuilder, kind: str, shape: Shape, **attributes: Any) -> Convolve:
        def make(x: Value, weights: Value, bias: Value) -> Value:
            if kind == "depthwise_conv2d":
                weights = b.transpose(weights, (1, 2, 0, 3))
                weights = b.reshape(weights, (*weights.shape[:2], x.shape[-1], -1))
            total = TensorType((*shape[:-1], bias.shape[0]), _ACCUMULATORS[x.type.dtype])
            zero_points = {"input_zp": x.type.zero_point, "weight_zp": self.weight_zp}
            return b.tosa(kind, [x, weights, bias], total, **attributes, **zero_points)

        return make


def layer_of(b: TosaBuilder, xs: Operands, out: TensorType) -> Layer:
    x, weights, bias = xs
    quant = weights.type.quant
    if quant is None:
        return Layer(x, weights, bias, 0, np.ones(1))
    if weights.type.dtype != "int8" or not isinstance(bias.op, ops.Const):
        raise Unsupported("TOSA takes int8 weights and a constant bias")
    factors = np.array(quant.scales) * x.type.scale
    is_in_an_lstm = b.settings.follows_litert and x.type.dtype != out.dtype
    if b.settings.was_uint8 or is_in_an_lstm:  # those kernels multiply the scales in float32
        factors = factors.astype(np.float32).astype(np.float64)
    dtype = _ACCUMULATORS[x.type.dtype]
    if bias.type.dtype != dtype:
        edge = INT32_MAX if dtype == "int32" else _INT48_MAX
        codes = bias.op.data.astype(np.int64).clip(-edge - 1, edge)
        bias = b.const(codes, TensorType(bias.shape, dtype), bias.name)
    return Layer(x, weights, bias, quant.zero_point, factors / out.scale)


def _accumulator_bound(layer: Layer, enough: float) -> Array:
    """For each channel. It reads the weights only where their count alone gives too much."""
    taps, bias = math.prod(layer.weights.shape[1:]), np.abs(layer.bias_codes)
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


def sum_and_rescale(b: TosaBuilder, layer: Layer, convolve: Convolve, out: TensorType) -> Value:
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
    total = b.const((layer.bias_codes + (1 << (bits - 1))) >> bits)
    for start, size in _spans(depth, INT32_MAX // widest):
        x = layer.x if size == depth else b.narrow(layer.x, -1, start, size)
        weights = b.narrow(without_scales(b, layer.weights), -1, start, size)
        total = b.add(total, shift_right(b, convolve(x, weights, no_bias), bits))
    return rescale(b, total, layer.factors * 2**bits, out)


def _spans(length: int, most: int) -> list[tuple[int, int]]:
    return [(start, min(most, length - start)) for start in range(0, length, most)]


def without_scales(b: TosaBuilder, x: Value) -> Value:
    """A constant without its scales, which a new layout would part from their channels."""
    if not isinstance(x.op, ops.Const) or not x.type.quant:
        return x
    return b.const(x.op.data, TensorType(x.shape, x.type.dtype), x.name)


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
