"""Ranges that came with the model: trained fake quantization, and a file's own codes."""

import math
from collections import Counter

from ir import ops
from ir.builder import Builder
from ir.evaluator import ConstantValues
from ir.expansions import expand
from ir.graph import Graph, Value
from ir.rewrite import apply_rules, rewrites
from ir.types import quantized
from quant.plan.exactness import closure, moved_from
from quant.prepare.dynamic_quantization import drop_dynamic_quantization


@rewrites(ops.FakeQuant)
def keep_trained_range(op: ops.FakeQuant, b: Builder) -> Value:
    x, known = op.operands[0], ConstantValues().of(op.result)
    if len(op.scales) > 1:  # weights land on their grid, where `weights.trained_scales` finds it
        return expand(op, b, x) if known is None else b.const(known)
    (scale,), (lowest,) = op.scales, op.lowest_steps
    if op.steps <= 255:
        type = quantized(x.shape, "int8", scale, 127 - op.steps - lowest)
    else:  # int16 has no zero point, so a lopsided range may need coarser steps
        widest = max(-lowest - 1, lowest + op.steps)
        type = quantized(x.shape, "int16", scale * math.ceil(widest / 32767))
    if known is not None:
        return b.const(type.encode(known), type)
    if op.steps != 255:
        if not closure([x], moved_from).isdisjoint(b.graph.body.args):
            # The input takes the type, and so needs no calibration.
            x = b.emit(ops.Requantize(), x, like=type)
        x = b.clamp(x, lowest * scale, (lowest + op.steps) * scale)
    return b.emit(ops.Requantize(), x, like=type)


def keep_trained_ranges(graph: Graph) -> Counter[str]:
    """Turns trained fake quantization into types, and leaves dynamic ranges to calibration."""
    return apply_rules(graph, [keep_trained_range, drop_dynamic_quantization])


@rewrites(ops.Requantize)
def drop_dequantize(op: ops.Requantize, b: Builder) -> Value | None:
    """Any op can read codes, and a float output becomes the codes before it."""
    (x,) = op.operands
    return x if op.result.type.quant in (None, x.type.quant) else None


@rewrites(ops.Requantize)
def absorb_quantize(op: ops.Requantize, b: Builder) -> Value | None:
    """A float value that is only ever quantized one way is made in that type to begin with."""
    (x,) = op.operands
    type = op.result.type
    alike = all(isinstance(user, ops.Requantize) and user.result.type == type for user in x.uses)
    made_here = x in b.graph.body.args if x.op is None else not isinstance(x.op, ops.Const)
    if x.type.quant or not alike or not made_here:
        return None
    x.type = type
    return x
