"""Keeps the meaning of TensorFlow's other integer types, which are all int32 in our graph."""

from collections.abc import Sequence

from ir.errors import Unsupported
from ir.graph import Op, Value
from ir.importers.decompositions import arithmetic
from ir.importers.savedmodel.converters.context import ConversionContext
from ir.importers.savedmodel.source import attrs, kind

_WRAPPING = {
    *("Abs", "Add", "AddN", "AddV2", "BiasAdd", "Cumsum", "Invert", "LeftShift", "Mul", "Neg"),
    *("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "MatMul"),
    *("Pow", "Prod", "Square", "SquaredDifference", "Sub", "Sum"),
    *("ScatterNd", "TensorScatterAdd", "TensorScatterSub", "UnsortedSegmentSum"),
}
"""Their results can leave their type. The low bits of ours are right all the same."""
_READING_THE_SIGN = {
    *("ArgMax", "ArgMin", "ClipByValue", "Max", "Maximum", "Min", "Minimum", "TopKV2"),
    *("Greater", "GreaterEqual", "Less", "LessEqual", "Mean", "RightShift"),
    *("Div", "FloorDiv", "FloorMod", "Mod", "RealDiv", "TruncateDiv", "TruncateMod"),
}
_SHORT = ("int8", "int16", "uint16")
_TAKING_BOUNDS = {"ClipByValue", "Maximum", "Minimum", "StridedSlice"}


def _dtype(op: Op) -> str:
    """Of an arithmetic op's result. The reader keeps no attribute that says int32."""
    return str(next((attrs(op)[key] for key in ("DstT", "Tout", "T") if key in attrs(op)), "int32"))


def objection(op: Op) -> str | None:
    """uint8 is held as reals, which do not wrap, and a mean divides a sum that has wrapped."""
    dtype = _dtype(op)
    is_narrow_mean = kind(op) == "Mean" and dtype in ("uint8", *_SHORT)
    if is_narrow_mean or (dtype == "uint8" and kind(op) in _WRAPPING):
        return f"it computes in {dtype}, which wraps around; cast to int32 or float first"
    return None


def in_own_type(b: ConversionContext, operands: Sequence[Value], result: Value) -> Value:
    """The source op's result as its type would hold it."""
    name, dtype = kind(b.source), _dtype(b.source)
    if dtype in _SHORT and name in _WRAPPING:
        result = arithmetic.wrapped(b, result, dtype)
    result = b.wide.settle(b, operands, result, dtype, name in _TAKING_BOUNDS)
    if dtype in ("uint32", "uint64") and b.constants.of(result) is None:
        may_be_negative = name == "Cast" and "uint" not in attrs(b.source).get("SrcT", "")
        if name in _WRAPPING | _READING_THE_SIGN or (
            may_be_negative and operands[0].type.dtype != "bool"
        ):
            raise Unsupported(f"TOSA has no {dtype} arithmetic; use int32 or float")
    return result
