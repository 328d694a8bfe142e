"""QDQ and QLinear files, which keep their codes, and files that quantize at run time.

Each QLinear op is the float op between DequantizeLinear and QuantizeLinear.
"""

from dataclasses import replace

import numpy as np

from ir import ops
from ir.builder import normal_axis
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.onnx.converters import elementwise, layers, norms, pools, shapes
from ir.importers.onnx.node import Converter, Node, Table, as_tensor
from ir.importers.onnx.scope import dequantized
from ir.importers.onnx.tensors import Entry, Tensor, code_range, held_dtype
from ir.ops.base import require
from ir.rewrite import producer
from ir.types import Array, TensorType, quantized

_DEAD_SCALE = 2.0**-60  # in place of 0, which some tools give to a channel of zeros


def _grid(n: Node) -> tuple[Array, Array]:
    """Scales and zero points of the first operand's rank, which broadcast to it."""
    shape, scales = n.shape(0), n.array(1, "scale")
    zeros = n.array(2, "zero point") if n.has(2) else np.zeros(scales.shape, int)
    require(np.isfinite(scales).all() and scales.size, "a scale is invalid")
    if scales.min() < 0:
        raise Unsupported("one of its scales is negative")
    scales, zeros = np.maximum(scales, np.float32(_DEAD_SCALE)), zeros.astype(np.int64)
    if scales.size == zeros.size == 1:
        return scales.reshape([1] * len(shape)), zeros.reshape([1] * len(shape))
    axis, block = normal_axis(n.get("axis", 1), len(shape)), n.get("block_size", 0)
    if block:
        places = np.arange(shape[axis]) // block
        return scales.take(places, axis), zeros.reshape(scales.shape).take(places, axis)
    sizes = [size if a == axis else 1 for a, size in enumerate(shape)]
    require({scales.size, zeros.size} <= {1, shape[axis]}, "its scales do not suit its input")
    return np.resize(scales, sizes), np.resize(zeros, sizes)


def _type_for(dtype: str, scale: float, zero: int) -> TensorType | None:
    """TOSA's int16 has no zero point, and it has no activations of fewer than 8 bits."""
    is_held = dtype in ("int8", "uint8") or (dtype == "int16" and not zero)
    return quantized((), dtype, scale, zero) if is_held else None


def _rounded(n: Node, x: Value, dtype: str, scale: float, zero: int) -> Value:
    if type := _type_for(dtype, scale, zero):
        return n.b.emit(ops.Requantize(), x, like=type)
    low, high = code_range(dtype)
    return n.b.emit(ops.FakeQuant((scale,), (low - zero,), high - low, halves_to_even=True), x)


def _quantize(n: Node) -> Tensor:
    b, (scales, zeros), held = n.b, _grid(n), n.tensor(0).held
    dtype = held_dtype(n.get("output_dtype")) if n.get("output_dtype") else "uint8"
    dtype = n.tensor(2).dtype if n.has(2) else dtype
    low, high = code_range(dtype)
    require(low <= zeros.min() <= zeros.max() <= high <= 65535, "a zero point is invalid")
    if (known := n.known(0)) is not None:
        codes = np.clip(np.rint(known / scales) + zeros, low, high)
        stored = np.asarray(codes, dtype if high > 15 else "int8")
        return Tensor(Constant(held.name, stored), dtype)
    x = b.cast(n.input(0), "float32")
    if scales.size > 1:  # TOSA has one scale for an activation, so these are plain integers
        codes = b.add(b.emit(ops.Round(), b.div(x, scales)), zeros)
        return Tensor(b.cast(b.clamp(codes, low, high), "int32"), dtype)
    grid = float(scales.item()), int(zeros.item())
    return Tensor(_rounded(n, x, dtype, *grid), dtype, grid)


def _dequantize(n: Node) -> Tensor:
    b, tensor, (scales, zeros) = n.b, n.tensor(0), _grid(n)
    held, is_quantized = tensor.held, n.scope.conversion.selection.is_quantized
    if tensor.is_unrounded:
        return Tensor(held)
    if isinstance(held, Constant):
        keeps_codes = is_quantized and held.data.itemsize == 1
        weights = Constant(held.name, held.data, scales, zeros)
        return Tensor(weights if keeps_codes else weights.widened)
    if scales.size > 1:
        return Tensor(b.mul(b.sub(n.scope.codes(b, tensor), zeros), scales))
    scale, zero = float(scales.item()), int(zeros.item())
    if tensor.grid == (scale, zero):
        return Tensor(dequantized(b, held))
    type = _type_for(tensor.dtype, scale, zero)
    if type and held in b.graph.body.args and not held.uses and tensor.grid in (None, (1, 0)):
        # An input that nothing else has read takes the scale, and its samples are real values.
        held.type, tensor.grid = type.with_shape(held.shape), (scale, zero)
        return Tensor(dequantized(b, held))
    if (lookup := producer(held, ops.Gather)) and isinstance(lookup.operands[0].op, ops.Const):
        table = Constant(lookup.operands[0].name, lookup.operands[0].op.data.astype(tensor.dtype))
        rows = n.on(_dequantize(n.on(Tensor(table, tensor.dtype), *n.operands[1:]))).input(0)
        return Tensor(dequantized(b, b.emit(lookup.detached(), rows, lookup.operands[1])))
    real = b.mul(b.sub(n.scope.codes(b, tensor), zero), scale)
    return Tensor(dequantized(b, b.emit(ops.Requantize(), real, like=type)) if type else real)


def _quantize_at_run_time(n: Node) -> list[Entry]:
    """Its scale is only ever multiplied back in, so leaving the tensor real leaves the meaning."""
    unrounded = Tensor(n.input(0), "uint8", is_unrounded=True)
    return [unrounded, n.constant(1, "float32"), n.constant(0, "uint8")]


def _on_unrounded(layer: Converter, axis: int) -> Converter:
    """For (x, weights, x's zero point, the weights'), whose scales the file applies afterwards."""

    def convert(n: Node) -> Tensor:
        def real(index: int) -> Tensor:
            tensor = n.tensor(index)
            if tensor.is_unrounded:
                return Tensor(tensor.held)
            if index == 0:
                raise Unsupported("it multiplies plain integers; export the model as QDQ, or float")
            zero = n.operands[3] if n.has(3) else None
            return _dequantize(n.on(tensor, n.constant(1, "float32"), zero, axis=axis))

        return Tensor(_result(layer, n.on(real(0), real(1))).held, "int32", is_unrounded=True)

    return convert


def _result(converter: Converter, n: Node) -> Tensor:
    found = converter(n)
    assert isinstance(found, Value | Tensor)
    return as_tensor(n.typed(found, None))


def _real(n: Node, first: int, axis: int = 1) -> Tensor:
    """Of the codes, the scale and the zero point that are operands from `first` on."""
    return _dequantize(n.on(*n.operands[first : first + 3], axis=axis))


def _bias(n: Node, index: int) -> Tensor | None:
    if not n.has(index):
        return None
    steps = n.array(1, "scale").astype(np.float64) * n.array(4, "scale")
    return n.constant(n.array(index, "bias") * steps, "float32")


def _requantized(n: Node, y: Tensor, first: int, like: int = 0) -> Tensor:
    """With the scale and the zero point that are operands from `first` on."""
    zero = n.operands[first + 1] if n.has(first + 1) else n.constant(0, n.tensor(like).dtype)
    return _quantize(n.on(y, n.tensor(first), zero))


def _conv(n: Node) -> Tensor:
    return _requantized(n, _result(layers.conv, n.on(_real(n, 0), _real(n, 3, 0), _bias(n, 8))), 6)


def _matmul(n: Node) -> Tensor:
    return _requantized(n, _result(layers.matmul, n.on(_real(n, 0), _real(n, 3, -1))), 6)


def _gemm(n: Node) -> Tensor:
    operands = _real(n, 0), _real(n, 3, 0 if n.get("transB") else 1), _bias(n, 6)
    y = _result(layers.gemm, n.on(*operands, beta=n.get("alpha", 1)))
    return _requantized(n, y, 7) if n.has(7) else y


def _concat(n: Node) -> Tensor:
    parts = [_real(n, first) for first in range(2, len(n.operands), 3)]
    return _requantized(n, _result(shapes.CONVERTERS["Concat"], n.on(*parts)), 0, like=2)


def _where(n: Node) -> Tensor:
    chosen = n.on(n.tensor(0), _real(n, 1), _real(n, 4))
    return _requantized(n, _result(elementwise.CONVERTERS["Where"], chosen), 7, like=1)


def _around(converter: Converter, count: int = 1) -> Converter:
    def convert(n: Node) -> Tensor:
        if n.get("channels_last"):
            raise Unsupported("ONNX Runtime has changed its layout; send the model as it was")
        inner = n.on(*(_real(n, 3 * index) for index in range(count)))
        y = _result(converter, replace(inner, opset=n.get("opset", n.opset)))
        return _requantized(n, y, 3 * count)

    return convert


# ONNX Runtime's quantizer writes these where the standard has no such op.
_ONNX_RUNTIMES: Table = {
    "DequantizeLinear": _dequantize,
    "QGemm": _gemm,
    "QLinearAdd": _around(elementwise.CONVERTERS["Add"], 2),
    "QLinearAveragePool": _around(pools.average_pool),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _around(pools.global_average_pool),
    "QLinearLeakyRelu": _around(elementwise.CONVERTERS["LeakyRelu"]),
    "QLinearMul": _around(elementwise.CONVERTERS["Mul"], 2),
    "QLinearSigmoid": _around(elementwise.CONVERTERS["Sigmoid"]),
    "QLinearSoftmax": _around(norms.CONVERTERS["Softmax"]),
    "QLinearWhere": _where,
    "QuantizeLinear": _quantize,
}

CONVERTERS: Table = {
    **{f"com.microsoft.{name}": converter for name, converter in _ONNX_RUNTIMES.items()},
    "ConvInteger": _on_unrounded(layers.conv, 0),
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_at_run_time,
    "MatMulInteger": _on_unrounded(layers.matmul, -1),
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "QuantizeLinear": _quantize,
}
