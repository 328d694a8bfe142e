"""Writes a run of float ops as a TFLite flatbuffer, so that XNNPACK computes them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.graph import Op, Value
from ir.tflite_writer import ModelWriter, pack
from ir.types import Shape, TensorType

_Builtin = schema.BuiltinOperator
_Activation = schema.ActivationFunctionType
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


def write(
    run: Sequence[Op], inputs: Sequence[Value], outputs: Sequence[Value]
) -> tuple[bytes, list[int]]:
    """The model, whose tensors 0, 1, ... are the inputs, and the outputs' tensors."""
    writer = _Writer()
    main = writer.main
    writer.places = {value: main.tensor(value.shape) for value in inputs}
    for op in run:
        writer.places[op.result] = writer.snap(writer.op(op), op.result.type)
    results = [writer.places[value] for value in outputs]
    main.graph.inputs, main.graph.outputs = range(len(inputs)), results
    return pack(main.file.model), results


class _Writer:
    def __init__(self) -> None:
        self.main = ModelWriter().subgraph()
        self.places: dict[Value, int] = {}

    def stored(self, values: Any, dtype: str = "float32") -> int:
        return self.main.constant(np.asarray(values, dtype))

    def read(self, value: Value) -> int:
        return self.places[value] if value in self.places else self.stored(ops.constant(value))

    def call(self, code: int, inputs: list[int], shape: Shape, options: Any = None) -> int:
        result = self.main.tensor(shape)
        self.main.operator(code, inputs, [result], options)
        return result

    def op(self, op: Op) -> int:
        shape, x = op.result.shape, self.read(op.operands[0])
        if isinstance(op, ops.Chain):
            (body,) = op.regions
            self.places[body.args[0]] = x
            for inner in (inner for inner in body.ops if not isinstance(inner, ops.Const)):
                self.places[inner.result] = self.op(inner)
            return self.places[body.outputs[0]]
        if isinstance(op, ops.Clamp):
            return self.clamp(x, shape, op.low, op.high)
        clamp = op.clamp if isinstance(op, ops.Fusing) else None
        activation = _ACTIVATIONS[clamp if clamp in _ACTIVATIONS else None]
        if isinstance(op, ops.Conv):
            result = self.conv(op, x, activation)
        else:
            code, settings, options = _describe(op, activation)
            more = [self.stored(settings, "int32")] if settings else map(self.read, op.operands[1:])
            result = self.call(code, [x, *more], shape, options)
        return self.clamp(result, shape, *clamp) if clamp and clamp not in _ACTIVATIONS else result

    def snap(self, x: int, type: TensorType) -> int:
        """Rounds to a quantized type's grid, as the evaluator does."""
        if type.quant is None:
            return x
        low, high = (code - type.zero_point for code in type.code_range)
        plain, shape = schema.MulOptionsT(), type.shape
        steps = self.call(_Builtin.MUL, [x, self.stored([1 / type.scale])], shape, plain)
        steps = self.call(_Builtin.ROUND, [self.clamp(steps, shape, low, high)], shape)
        return self.call(_Builtin.MUL, [steps, self.stored([type.scale])], shape, plain)

    def clamp(self, x: int, shape: Shape, low: float, high: float) -> int:
        """XNNPACK drops a bound of infinity, and may then leave that op's result unwritten."""
        for code, bound in ((_Builtin.MAXIMUM, low), (_Builtin.MINIMUM, high)):
            if math.isfinite(bound):
                x = self.call(code, [x, self.stored([bound])], shape)
        return x

    def conv(self, op: ops.Conv, x: int, activation: int) -> int:
        mode = _padding_mode(op, op.weights.shape[1:3], op.dilation)
        if mode is None:
            padding, mode = ((0, 0), *op.padding, (0, 0)), schema.Padding.VALID
            shape = ops.Pad(padding).shape_from(op.x.type)
            x = self.call(_Builtin.PAD, [x, self.stored(padding, "int32")], shape)
        weights = np.asarray(ops.constant(op.weights))
        code, table, multiplier = _Builtin.CONV_2D, schema.Conv2DOptionsT, []
        if op.is_depthwise:
            code, table = _Builtin.DEPTHWISE_CONV_2D, schema.DepthwiseConv2DOptionsT
            multiplier, weights = [len(weights) // op.groups], weights.transpose(3, 1, 2, 0)
        options = table(mode, *op.stride[::-1], *multiplier, activation, *op.dilation[::-1])
        inputs = [x, self.stored(weights), self.read(op.bias)]
        return self.call(code, inputs, op.result.shape, options)


def _describe(op: Op, activation: int) -> tuple[int, Sequence[Any], Any]:
    """(operator, the integers that are its second input if it has such, its options)."""
    if isinstance(op, ops.Dense):
        return (
            _Builtin.FULLY_CONNECTED,
            (),
            schema.FullyConnectedOptionsT(activation, keepNumDims=True),
        )
    if isinstance(op, ops.Arithmetic):
        code, table = _ARITHMETIC[type(op)]
        return code, (), table(activation)
    if isinstance(op, ops.Pool):
        code = _Builtin.MAX_POOL_2D if isinstance(op, ops.MaxPool) else _Builtin.AVERAGE_POOL_2D
        mode = _padding_mode(op, op.kernel, (1, 1)) or 0
        return code, (), schema.Pool2DOptionsT(mode, *op.stride[::-1], *op.kernel[::-1])
    if isinstance(op, ops.Resize):
        options = schema.ResizeBilinearOptionsT(op.align_corners, op.half_pixel)
        return _Builtin.RESIZE_BILINEAR, op.size, options
    if isinstance(op, ops.Reduction):
        return _REDUCTIONS[type(op)], op.axes, schema.ReducerOptionsT(keepDims=True)
    if isinstance(op, ops.Concat):
        return _Builtin.CONCATENATION, (), schema.ConcatenationOptionsT(op.axis)
    if isinstance(op, ops.Pad):
        return _Builtin.PAD, op.padding, None
    if isinstance(op, ops.Reshape):
        return _Builtin.RESHAPE, op.shape, None
    return _Builtin.PRELU if isinstance(op, ops.Prelu) else _POINTWISE[type(op)], (), None
