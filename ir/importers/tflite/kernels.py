"""Which of LiteRT's kernels can be trusted with a file.

They check little: given types or scales that no converter writes, they abort or overrun a buffer.
"""

from typing import Any

from ai_edge_litert.interpreter import OpResolverType

from ir.importers.tflite.file import Operator, Tensor
from ir.importers.tflite.selection import Selection
from ir.importers.tflite.tensors import COMPLEX, FLOATS, holds_codes

_WRONG_REFERENCE = {"SUM", "LOCAL_RESPONSE_NORMALIZATION"}  # ignores scales; is a channel short
_NO_DATA = ("int32", "int64", "bool", "resource")
_ANY_TYPES = (
    *("CAST", "QUANTIZE", "DEQUANTIZE"),
    *("IF", "WHILE", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "READ_VARIABLE"),
)
_SPECTRAL = ("RFFT2D", "COMPLEX_ABS", "REAL", "IMAG")
_LAYERS = ("CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "EMBEDDING", "LSTM", "RNN", "SVDF")
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_NEED_SCALES = (*_COMPARISONS, "ADD", "SUB", "SQUARED_DIFFERENCE")


def resolvers(selection: Selection, default_kernels: bool = False) -> list[Any]:
    """Sets of kernels to try in turn, since some ops have no reference kernel."""
    used = {op.name for operators in selection.ops.values() for op in operators}
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    if default_kernels or not selection.is_quantized:
        return [OpResolverType.AUTO, plain]
    exact = [] if used & _WRONG_REFERENCE else [OpResolverType.BUILTIN_REF]
    return [*exact, plain, OpResolverType.AUTO]


def may_abort(op: Operator) -> bool:
    """The reference kernel of an 8-bit softmax does, on a row of 512 or more equal scores."""
    is_wide = op.name == "SOFTMAX" and op.outputs[0].shape[-1:] >= (512,)
    return is_wide and op.outputs[0].dtype in ("int8", "uint8")


def hazard(op: Operator) -> str | None:
    """Why LiteRT must not be given the op, if so."""
    if op.name in _ANY_TYPES:
        return None
    if op.name in _SPECTRAL:
        is_plain = all(t.dtype in ("float32", COMPLEX, "int32") for t in (*op.reads, *op.outputs))
        return None if is_plain else "mixes types"
    data = [tensor for tensor in (*op.reads, *op.outputs) if tensor.dtype not in _NO_DATA]
    if data and set(data) <= set(op.outputs):
        return "mixes types"
    if any(part in op.name for part in _LAYERS):  # weights and cells have types of their own
        data = [t for t in data if not (holds_codes(t) and (t.data is not None or t.is_variable))]
    if len({(tensor.dtype, holds_codes(tensor)) for tensor in data}) > 1:
        return "mixes types"
    if op.name != "DENSIFY" and any(tensor.dtype in FLOATS[1:] for tensor in data):
        return f"computes in {data[0].dtype}"
    return None if _has_usable_scales(op, data) else "has scales that its kernel cannot take"


def _scale(tensor: Tensor) -> float:
    scales = tensor.quantization.scale
    return 1.0 if scales is None else float(scales.max(initial=0))


def _has_usable_scales(op: Operator, data: list[Tensor]) -> bool:
    if not data or data[0].dtype in ("float32", COMPLEX):
        return True
    if not holds_codes(data[0]):
        return op.name not in _NEED_SCALES
    *inputs, output = [_scale(tensor) for tensor in data]
    coarsest = max(inputs, default=output)
    if op.name in ("ADD", "SUB"):
        return coarsest < output * 2**14
    if op.name == "SQUARED_DIFFERENCE":
        return coarsest**2 < output * 2**12
    if op.name in ("SOFTMAX", "LOG_SOFTMAX"):
        return bool(coarsest * getattr(op.options, "beta", 1) > 2**-25)
    return True
