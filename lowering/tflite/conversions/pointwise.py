"""Functions of one tensor of codes.

One becomes, by preference: a kernel that computes the same on every code; its own formula, op by
op, if that is nearly as exact; or a table, which is exact, but slow and not for an NPU.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.builder import Builder
from ir.expansions import expand
from ir.graph import Graph, Op, Region, Value
from ir.types import Array, TensorType, quantized
from lowering.tflite import codes
from lowering.tflite.builder import LiteBuilder, Tensor, Tensors, constant
from lowering.tflite.codes import requantize
from lowering.tflite.conversions.tables import all_values, by_table, is_close, results_of

FIXED_TYPES: dict[tuple[type[Op], str], tuple[float, int]] = {
    (ops.Sigmoid, "int8"): (2.0**-8, -128),
    (ops.Softmax, "int8"): (2.0**-8, -128),
    (ops.Tanh, "int8"): (2.0**-7, 0),
    **{(kind, "int16"): (2.0**-15, 0) for kind in (ops.Sigmoid, ops.Softmax, ops.Tanh)},
}
"""The scale and zero point that these kernels give their results."""

_GATES: dict[type[Op], str] = {ops.Sigmoid: "LOGISTIC", ops.Tanh: "TANH"}
_IN_FORMULAS = (
    *(ops.Const, ops.Arithmetic, ops.Maximum, ops.Minimum, ops.Clamp, ops.Negate),
    *(ops.Abs, ops.LeakyRelu, ops.HardSwish, *_GATES),
)
# An int8 swish is off by a step at the top of its range, where its gate stops at 255/256. That is
# what TFLiteConverter gives too, and several times as fast as a table.
_FORMULA_SLACK = 4
# Beyond it, the int16 kernels' factor overflows, and Micro's int8 ones saturate even at zero.
_COARSEST_GATE_STEP = 2
_MOST_GAIN = 64  # of a result's steps to one of the operand's; HARD_SWISH fails from 128 on
# How much coarser than planned a kernel's fixed type may be: int16 has bits to spare.
_MOST_COARSENING = {"int8": 1.5, "int16": 16}


def is_fine_enough(fixed: TensorType, out: TensorType) -> bool:
    """Whether a kernel's fixed type can stand in for the planned one."""
    return fixed.dtype == out.dtype and fixed.scale <= out.scale * _MOST_COARSENING[out.dtype]


def pointwise(b: LiteBuilder, op: ops.Pointwise, xs: Tensors, out: TensorType) -> Tensor:
    """The result may keep a kernel's fixed type."""
    (x,) = xs
    if isinstance(op, ops.FakeQuant) and len(op.scales) > 1:
        return _fake_quant(b, op, x, out)
    if result := _by_kernel(b, op, x, out):
        return result
    wanted = results_of(op, x.type, out)
    for twin in _twins(op, x.type, out, wanted):
        if result := _by_kernel(b, twin, x, out):
            return result
    if formula := _formula(op):
        is_narrow = x.dtype == out.dtype == "int8"
        # On a CPU, a table for int8 beats several int16 kernels.
        for dtype in ["int8"] * is_narrow + ["int16"] * (b.for_npu or not is_narrow):
            if types := _types_inside(formula, dtype, x.type, out, wanted):
                return _by_formula(b, formula, types, x)
    return by_table(b, x, wanted, out)


def _twins(op: Op, source: TensorType, out: TensorType, wanted: Array) -> Iterator[ops.Pointwise]:
    """The functions with a kernel that a chain merely spells out."""
    known = (ops.HardSwish(), ops.Gelu(), ops.Gelu(True), ops.Sigmoid(), ops.Tanh())
    for twin in known if isinstance(op, ops.Chain) else ():
        if is_close(results_of(twin, source, out) - wanted, out):
            yield twin


def _by_kernel(b: LiteBuilder, op: Op, x: Tensor, out: TensorType) -> Tensor | None:
    is_narrow = x.dtype == out.dtype == "int8"
    if type(op) in _GATES:
        dtype = "int8" if is_narrow else "int16"
        fixed = quantized(out.shape, dtype, *FIXED_TYPES[type(op), dtype])
        if not is_fine_enough(fixed, out if is_narrow else codes.wide(out)):
            return None
        x = x if is_narrow else codes.widen(b, x)
        if x.type.scale > _COARSEST_GATE_STEP:
            divisor = 2 ** math.ceil(math.log2(x.type.scale))  # so that no code is rounded
            x = requantize(b, x, quantized((), dtype, x.type.scale / divisor))
        result = b.call(_GATES[type(op)], [x], fixed)
        return result if dtype == out.dtype else requantize(b, result, out)
    kernel = _kernel(op, is_narrow, b.for_npu)
    if kernel is None or x.type.scale > out.scale * _MOST_GAIN:
        return None
    x, work = (x, out) if is_narrow else (codes.widen(b, x), codes.wide(out))
    return requantize(b, b.call(kernel[0], [x], work, kernel[1]), out)


def _kernel(op: Op, is_narrow: bool, for_npu: bool) -> tuple[str, Any] | None:
    match op:
        case ops.Abs():
            return "ABS", None
        case ops.LeakyRelu() if abs(op.alpha) <= 1:
            return "LEAKY_RELU", schema.LeakyReluOptionsT(op.alpha)
        case ops.HardSwish() if is_narrow:
            return "HARD_SWISH", None
        # Vela makes these a table on the NPU for int8, but TFLite Micro has them only in float.
        case ops.Gelu() if for_npu and is_narrow:
            return "GELU", schema.GeluOptionsT(op.approximate)
        case ops.Exp() if for_npu and is_narrow:
            return "EXP", None
    return None


def _formula(op: ops.Pointwise) -> Region | None:
    """The function as ops that each have a kernel."""
    if isinstance(op, ops.HardSwish):
        graph = Graph()
        graph.add_output("y", expand(op, Builder(graph), graph.add_input("x", TensorType(()))))
        return graph.body
    if not isinstance(op, ops.Chain):
        return None
    (body,) = op.regions
    has_kernels = all(isinstance(o, _IN_FORMULAS) and o.result.type.is_real for o in body.ops)
    return body if has_kernels else None


def _types_inside(
    formula: Region, dtype: str, source: TensorType, out: TensorType, wanted: Array
) -> dict[Value, TensorType] | None:
    """A type for each value from a trial on every code, if the result comes close enough."""
    known, types = {formula.args[0]: all_values(source)}, {formula.outputs[0]: out}
    for op in formula.ops:
        with np.errstate(all="ignore"):
            real = op.evaluate(*(known[value] for value in op.operands))
        if not np.isfinite(real).all():
            return None
        if fixed := FIXED_TYPES.get((type(op), dtype)):
            real = types.setdefault(op.result, quantized((), dtype, *fixed)).snap(real)
        elif op.result not in types:
            types[op.result] = codes.holding(dtype, float(real.min()), float(real.max()))
            real = types[op.result].snap(real)
        known[op.result] = real
    errors = known[formula.outputs[0]].clip(*out.real_range) - wanted
    return types if is_close(errors, out, _FORMULA_SLACK) else None


def _by_formula(
    b: LiteBuilder, formula: Region, types: dict[Value, TensorType], x: Tensor
) -> Tensor:
    known = {formula.args[0]: x}
    for op in formula.ops:
        like = types[op.result]
        if isinstance(op, ops.Const):
            known[op.result] = constant(like.encode(op.data.reshape(())), like)
        else:
            known[op.result] = b.emit(op, *(known[value] for value in op.operands), like=like)
    return known[formula.outputs[0]]


def _fake_quant(b: LiteBuilder, op: ops.FakeQuant, x: Tensor, out: TensorType) -> Tensor:
    """With a grid for each channel: counts its steps, which rounds, and scales them back."""
    scales, lowest = np.array(op.scales), np.array(op.lowest_steps)
    whole = quantized((), "int16", 1)

    def per_channel(values: Array) -> Tensor:
        type = codes.holding("int16", 0, values.max())
        return constant(type.encode(values), type)

    steps = b.emit(ops.Mul(), x, per_channel(1 / scales), like=whole)
    for kind, end in (("MAXIMUM", lowest), ("MINIMUM", lowest + op.steps)):
        steps = b.elementwise(kind, [steps, constant(whole.encode(end), whole)], whole)
    return b.emit(ops.Mul(), steps, per_channel(scales), like=out)
