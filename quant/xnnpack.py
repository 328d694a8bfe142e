"""Writes a run of float ops as a TFLite flatbuffer, so that XNNPACK computes them."""

import math
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.graph import Op, Value
from ir.types import Array, Shape

_Builtin, _Activation = schema.BuiltinOperator, schema.ActivationFunctionType
_ACTIVATIONS: dict[ops.Bounds | None, Any] = {
    None: _Activation.NONE,
    (0, math.inf): _Activation.RELU,
    (0, 6): _Activation.RELU6,
    (-1, 1): _Activation.RELU_N1_TO_1,
}
_POINTWISE: dict[type[Op], int] = {
    ops.Sigmoid: _Builtin.LOGISTIC,
    ops.Tanh: _Builtin.TANH,
    ops.HardSwish: _Builtin.HARD_SWISH,
}
_ARITHMETIC: dict[type[Op], tuple[int, Any]] = {
    ops.Add: (_Builtin.ADD, schema.AddOptionsT),
    ops.Sub: (_Builtin.SUB, schema.SubOptionsT),
    ops.Mul: (_Builtin.MUL, schema.MulOptionsT),
}
_REDUCTIONS: dict[type[Op], int] = {
    ops.ReduceMean: _Builtin.MEAN,
    ops.ReduceMax: _Builtin.REDUCE_MAX,
    ops.ReduceMin: _Builtin.REDUCE_MIN,
}
_MOST_PACKED_WEIGHTS = 1 << 22  # each thread packs a copy; BLAS reads larger ones in place


def takes(op: Op) -> bool:
    if op.regions and not isinstance(op, ops.Chain):
        return False
    if not all(v.type.is_real and 0 < v.rank <= 4 for v in op.results):
        return False
    if not all(v.type.is_real and v.rank <= 4 for v in op.operands):
        return False
    if isinstance(op, ops.Weighted):
        stored = all(isinstance(v.op, ops.Const) for v in op.operands[1:])
        plain = isinstance(op, ops.Conv) and (op.groups == 1 or op.is_depthwise)
        small = op.weights.type.size <= _MOST_PACKED_WEIGHTS
        return stored and small and (plain or (isinstance(op, ops.Dense) and op.x.rank > 1))
    if isinstance(op, ops.Chain):
        return all(isinstance(inner, ops.Const) or takes(inner) for inner in op.regions[0].ops)
    if isinstance(op, ops.Pool):
        return op.kernel != (1, 1) and _padding_mode(op, op.kernel, (1, 1)) is not None
    if isinstance(op, ops.Pad):
        return op.fill == 0
    if isinstance(op, ops.Resize):
        return op.mode == "bilinear" and not (op.align_corners and op.half_pixel)
    if isinstance(op, ops.Prelu):
        return op.lhs.shape == op.result.shape
    others = (ops.Clamp, ops.Reshape, ops.Concat, *_REDUCTIONS)
    return type(op) in _POINTWISE or type(op) in _ARITHMETIC or isinstance(op, others)


def _padding_mode(op: ops.Conv | ops.Pool, kernel: Shape, dilation: Shape) -> int | None:
    if not any(map(any, op.padding)):
        return int(schema.Padding.VALID)
    same = ops.same_padding(op.operands[0].shape[1:3], kernel, op.stride, dilation)
    return int(schema.Padding.SAME) if op.padding == same else None


def write(run: Sequence[Op], inputs: Sequence[Value], outputs: Sequence[Value]) -> bytes:
    """The model's tensors 0, 1, ... are the inputs, and its outputs are in the order given."""
    writer = _Writer()
    writer.tensors = {value: writer.tensor(value.shape) for value in inputs}
    for op in run:
        writer.tensors[op.result] = writer.op(op)
    writer.graph.inputs = list(range(len(inputs)))
    writer.graph.outputs = [writer.tensors[value] for value in outputs]
    builder = flatbuffers.Builder(writer.stored_bytes + 1024 * len(run))
    builder.Finish(writer.model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _Writer:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )
        self.tensors: dict[Value, int] = {}
        self.codes: dict[int, int] = {}
        self.stored_bytes = 0

    def tensor(self, shape: Shape, buffer: int = 0, type: int = schema.TensorType.FLOAT32) -> int:
        self.graph.tensors.append(schema.TensorT(np.array(shape, np.int32), type, buffer))
        return len(self.graph.tensors) - 1

    def stored(self, values: Any, dtype: str = "float32") -> int:
        data: Array = np.asarray(values, dtype, order="C")
        self.model.buffers.append(schema.BufferT(data.reshape(-1).view(np.uint8)))
        self.stored_bytes += data.nbytes
        type = getattr(schema.TensorType, dtype.upper())
        return self.tensor(data.shape, len(self.model.buffers) - 1, type)

    def read(self, value: Value) -> int:
        return self.tensors[value] if value in self.tensors else self.stored(ops.constant(value))

    def call(self, code: int, inputs: list[int], shape: Shape, options: Any = None) -> int:
        if code not in self.codes:
            self.codes[code] = len(self.codes)
            self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        result = self.tensor(shape)
        operator = schema.OperatorT(self.codes[code], inputs, [result], kind, options)
        self.graph.operators.append(operator)
        return result

    def op(self, op: Op) -> int:
        shape, x = op.result.shape, self.read(op.operands[0])
        if isinstance(op, ops.Fusing):
            result = self.fusing(
                op, x, _ACTIVATIONS[op.clamp if op.clamp in _ACTIVATIONS else None]
            )
            return (
                result if op.clamp in _ACTIVATIONS else self.clamp(result, shape, *op.clamp or ())
            )
        if isinstance(op, ops.Chain):
            (body,) = op.regions
            self.tensors[body.args[0]] = x
            for inner in (inner for inner in body.ops if not isinstance(inner, ops.Const)):
                self.tensors[inner.result] = self.op(inner)
            return self.tensors[body.outputs[0]]
        if isinstance(op, ops.Clamp):
            return self.clamp(x, shape, op.low, op.high)
        code, more, options = self.plain(op)
        return self.call(code, [x, *more], shape, options)

    def clamp(self, x: int, shape: Shape, low: float, high: float) -> int:
        x = self.call(_Builtin.MAXIMUM, [x, self.stored([low])], shape)
        return (
            x if high == math.inf else self.call(_Builtin.MINIMUM, [x, self.stored([high])], shape)
        )

    def plain(self, op: Op) -> tuple[int, list[int], Any]:
        """(operator, its inputs after the first, its options)."""
        others = [self.read(value) for value in op.operands[1:]]
        if isinstance(op, ops.Pool):
            code = _Builtin.MAX_POOL_2D if isinstance(op, ops.MaxPool) else _Builtin.AVERAGE_POOL_2D
            mode = _padding_mode(op, op.kernel, (1, 1))
            return code, [], schema.Pool2DOptionsT(mode, *op.stride[::-1], *op.kernel[::-1])
        if isinstance(op, ops.Resize):
            options = schema.ResizeBilinearOptionsT(op.align_corners, op.half_pixel)
            return _Builtin.RESIZE_BILINEAR, [self.stored(op.size, "int32")], options
        if isinstance(op, ops.Reduction):
            axes = self.stored(op.axes, "int32")
            return _REDUCTIONS[type(op)], [axes], schema.ReducerOptionsT(True)
        if isinstance(op, ops.Concat):
            return _Builtin.CONCATENATION, others, schema.ConcatenationOptionsT(op.axis)
        if isinstance(op, ops.Pad):
            return _Builtin.PAD, [self.stored(op.padding, "int32")], None
        if isinstance(op, ops.Reshape):
            return _Builtin.RESHAPE, [self.stored(op.shape, "int32")], None
        return _Builtin.PRELU if others else _POINTWISE[type(op)], others, None

    def fusing(self, op: ops.Fusing, x: int, activation: int) -> int:
        if isinstance(op, ops.Conv):
            code, inputs, options = self.conv(op, x)
        else:
            dense = (
                _Builtin.FULLY_CONNECTED,
                lambda: schema.FullyConnectedOptionsT(keepNumDims=True),
            )
            code, make_options = _ARITHMETIC.get(type(op), dense)
            inputs, options = [x, *map(self.read, op.operands[1:])], make_options()
        options.fusedActivationFunction = activation
        return self.call(code, inputs, op.result.shape, options)

    def conv(self, op: ops.Conv, x: int) -> tuple[int, list[int], Any]:
        mode = _padding_mode(op, op.weights.shape[1:3], op.dilation)
        if mode is None:
            padding, mode = ((0, 0), *op.padding, (0, 0)), schema.Padding.VALID
            shape = ops.Pad(padding).shape_from(op.x.type)
            x = self.call(_Builtin.PAD, [x, self.stored(padding, "int32")], shape)
        weights = np.asarray(ops.constant(op.weights))
        if op.is_depthwise:
            code, weights = _Builtin.DEPTHWISE_CONV_2D, weights.transpose(3, 1, 2, 0)
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=weights.shape[3] // op.groups)
        else:
            code, options = _Builtin.CONV_2D, schema.Conv2DOptionsT()
        options.padding, (options.strideH, options.strideW) = mode, op.stride
        options.dilationHFactor, options.dilationWFactor = op.dilation
        return code, [x, self.stored(weights), self.read(op.bias)], options
