"""TOSA ops in the IR, and the operands and attributes that they have in a file.

TOSA passes zero points, multipliers, tables and shapes as constant operands. In the IR they are
attributes, which keeps an op on one line of a diff; the writers make constants of them.
A tensor of dtype int64 is TOSA's int48.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ir.graph import GenericOp, Op, Value
from ir.types import Array, TensorType

SHAPE = "shape"
"""Stands in the place of a dtype for TOSA's shape values."""

_HELD_IN = {SHAPE: "int64", "int4": "int8"}
_SHAPES = {"shape", "start", "size", "padding", "multiples", "scale", "offset", "border"}
_CONVOLUTIONS = {"tosa.conv2d", "tosa.conv3d", "tosa.depthwise_conv2d", "tosa.transpose_conv2d"}
_SEES_NAN = {
    *("tosa.argmax", "tosa.clamp", "tosa.max_pool2d", "tosa.maximum", "tosa.minimum"),
    *("tosa.reduce_max", "tosa.reduce_min"),
}

Literal = tuple[str, bytes]
"""The dtype and the bytes of a constant operand of rank 1."""


class Tosa(GenericOp):
    """An op of TOSA 1.0, under its name in MLIR."""


@dataclass(frozen=True)
class ScalarType(TensorType):
    """A bare `i1`, `i32` or `index`, which SCF needs beside tensors."""

    @cached_property
    def text(self) -> str:
        return self.dtype


@dataclass(frozen=True)
class Int4Type(TensorType):
    """Weights that a file packs two to a byte. In the IR they are held in int8."""

    @cached_property
    def text(self) -> str:
        return "x".join([*map(str, self.shape), "i4"])


def stored_dtype(type: TensorType) -> str:
    return "int4" if isinstance(type, Int4Type) else type.dtype


def made_by(value: Value, kind: str) -> Tosa | None:
    op = value.op
    return op if isinstance(op, Tosa) and op.kind == kind else None


def is_convolution(op: Op) -> bool:
    return op.name in _CONVOLUTIONS


def _operand_dtype(op: Tosa, name: str) -> str | None:
    match name:
        case "input_zp" | "pad_const" | "table":
            return op.operands[0].type.dtype
        case "weight_zp":
            return stored_dtype(op.operands[1].type)
        case "output_zp":
            return op.result.type.dtype
        case "multiplier":
            return "int16" if op.operands[0].type.dtype == "int64" else "int32"
        case "shift":
            return "int8"
    return SHAPE if name in _SHAPES else None


def signature(op: Tosa) -> tuple[list[Literal], dict[str, Any]]:
    """The constant operands that follow an op's others, and all of its true attributes."""
    literals, attributes = [], {}
    for name, value in op.attrs.items():
        if dtype := _operand_dtype(op, name):
            stored = np.asarray(value, _HELD_IN.get(dtype, dtype))
            literals.append((dtype, stored.tobytes()))
        else:
            attributes[name] = value
    if op.kind in _CONVOLUTIONS:
        attributes["acc_type"] = op.result.type.dtype
    elif op.kind == "tosa.rescale":
        attributes["scale32"] = op.operands[0].type.dtype != "int64"
        attributes["per_channel"] = len(op.attrs["shift"]) > 1
        attributes["input_unsigned"] = attributes["output_unsigned"] = False
    elif op.kind == "tosa.avg_pool2d":
        attributes["acc_type"] = "float32" if op.result.type.dtype == "float32" else "int32"
    elif op.kind in _SEES_NAN:
        attributes["nan_mode"] = "PROPAGATE"
    return literals, attributes


def literal_values(literal: Literal) -> Array:
    dtype, data = literal
    return np.frombuffer(data, _HELD_IN.get(dtype, dtype))
