"""Weights of four bits, by TOSA's extension int4."""

from ir import ops
from ir.builder import Builder
from ir.graph import Value
from ir.rewrite import rewrites
from lowering.tosa.dialect import Int4Type, Tosa, is_convolution

_LARGEST_CODE = 7  # TOSA's int4 leaves out -8


@rewrites(Tosa)
def store_as_int4(op: Tosa, b: Builder) -> Value | None:
    """TOSA takes int4 weights only with int8 inputs, and with no zero point."""
    if not is_convolution(op) or op.operands[0].type.dtype != "int8" or op.attrs["weight_zp"]:
        return None
    weights = op.operands[1]
    if not isinstance(weights.op, ops.Const) or isinstance(weights.type, Int4Type):
        return None
    codes = weights.op.data
    if codes.min() < -_LARGEST_CODE or codes.max() > _LARGEST_CODE:
        return None
    op.set_operand(1, b.const(codes, Int4Type(weights.shape, "int8"), weights.name))
    return op.result
