"""Converts every op of the IR to TOSA, and checks that the target can run what comes of it."""

import json
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from ir import ops
from ir.errors import Unsupported
from ir.graph import Graph, Op, Value, Yield
from ir.refusals import Refusals
from ir.rewrite import apply_rules, drop_dead_code
from ir.types import TensorType, quantized
from lowering.targets import Target
from lowering.tosa import limits
from lowering.tosa.builder import Conversion, Operands, Rounding, Settings, TosaBuilder
from lowering.tosa.conversions import (
    affine,
    arithmetic,
    control,
    lstm_gates,
    movement,
    norms,
    plain,
    ranks,
    reductions,
    resize,
    softmax,
    spectral,
    sums,
    tables,
    weighted,
    windows,
)
from lowering.tosa.dialect import Tosa
from lowering.tosa.int4 import store_as_int4

Conversions = dict[type[Op], Conversion]

_FALLBACK = {"cpu_fallback": True}


def _each(conversion: Conversion, *kinds: type[Op]) -> Conversions:
    return dict.fromkeys(kinds, conversion)


_ON_ANY_TYPE: Conversions = {
    **_each(movement.rearrange, ops.Reshape, ops.Transpose, ops.Slice, ops.Reverse),
    **_each(reductions.extreme, ops.ReduceMax, ops.ReduceMin),
    ops.ArgReduction: reductions.index_of_extreme,
    ops.AvgPool: windows.avg_pool,
    ops.Concat: movement.concat,
    ops.Conv: weighted.conv,
    ops.Dense: weighted.dense,
    ops.Gather: movement.gather,
    ops.Matmul: sums.matmul,
    ops.MaxPool: windows.max_pool,
    ops.Pad: movement.pad,
    ops.Resize: resize.resize,
    ops.Scatter: movement.scatter,
    ops.Select: movement.select,
    ops.Tile: movement.tile,
    ops.TransposeConv: weighted.transpose_conv,
}

_ON_PLAIN_TYPES: Conversions = {
    **_ON_ANY_TYPE,
    **_each(plain.same_name, ops.Arithmetic, ops.Maximum, ops.Minimum, ops.Comparison),
    **_each(plain.same_name, ops.Abs, ops.Negate, ops.Ceil, ops.Floor, ops.Reciprocal, ops.Rsqrt),
    **_each(plain.same_name, ops.Exp, ops.Log, ops.Sin, ops.Cos, ops.Tanh, ops.Sigmoid, ops.Erf),
    **_each(plain.bitwise, ops.Bitwise, ops.Not),
    **_each(plain.shift, ops.ShiftLeft, ops.ShiftRight),
    **_each(reductions.by_axis, ops.ReduceSum, ops.ReduceAny, ops.ReduceAll),
    ops.Cast: plain.convert_type,
    ops.ChannelAffine: affine.on_floats,
    ops.Clamp: plain.clamp,
    ops.Div: plain.divide,
    ops.Equal: plain.equal,
    ops.Expandable: plain.by_expansion,
    ops.Pow: plain.power,
    ops.ReduceMean: reductions.float_mean,
    ops.ReduceProduct: reductions.product,
    ops.Requantize: plain.identity,
    ops.Rfft: spectral.rfft,
    ops.Sign: plain.sign,
}

_ON_CODES: Conversions = {
    **_ON_ANY_TYPE,
    **_each(arithmetic.add_or_subtract, ops.Add, ops.Sub),
    **_each(arithmetic.extreme, ops.Maximum, ops.Minimum),
    **_each(reductions.sum_or_mean, ops.ReduceSum, ops.ReduceMean),
    **_each(norms.normalize, ops.LayerNorm, ops.L2Norm),
    ops.Cast: arithmetic.convert_type,
    ops.ChannelAffine: affine.on_codes,
    ops.Clamp: arithmetic.clamp,
    ops.Comparison: arithmetic.compare,
    ops.Div: arithmetic.divide,
    ops.Mul: arithmetic.product,
    ops.Pointwise: tables.pointwise,
    ops.Prelu: arithmetic.prelu,
    ops.Requantize: arithmetic.same_reals,
    ops.Softmax: softmax.softmax,
}


def conversion_for(kind: type[Op], on_codes: bool) -> Conversion | None:
    known = _ON_CODES if on_codes else _ON_PLAIN_TYPES
    return next((known[family] for family in kind.__mro__ if family in known), None)


def legalize(
    graph: Graph,
    target: Target,
    rounding: Rounding,
    source_quantized: bool,
    *,
    was_uint8: bool | None = None,
    int4: bool = False,
) -> Counter[str]:
    """Leaves only TOSA ops and constants, or refuses with every layer that stands in the way.

    `was_uint8` says whether the source's codes were uint8. Without it, the weights have to tell.
    With `int4`, weights that fit four bits are stored in four, if the target has that type.
    """
    drop_dead_code(graph)
    counts, refusals = apply_rules(graph, target.rewrites), Refusals()
    if target.affords_exact_gates:
        lstm_gates.keep_recurrent_terms_whole(graph)
    control_flow = [op for op in graph.walk() if isinstance(op, ops.ControlFlow)]
    for each in control_flow:
        control.unify_carried_types(graph, each)
    sources = [op for op in graph.walk() if _needs_conversion(op)]
    if was_uint8 is None:
        was_uint8 = source_quantized and any(map(_has_asymmetric_weights, sources))
    has_int48 = any(map(_sums_in_int48, sources))
    settings = Settings(target, rounding, source_quantized, was_uint8, has_int48)

    counts.update(op.name for op in sources)
    # A layer of several ops, such as an einsum, goes by one that does more than lay values out.
    layout_first = sorted(sources, key=lambda op: not isinstance(op, ops.Reshape | ops.Transpose))
    origins = {op.layer: op.name for op in layout_first}
    for op in sources:
        if not isinstance(op, ops.ControlFlow):
            with refusals.catching(op.layer, op.name):
                _replace(graph, op, settings)
    for each in reversed(control_flow):
        control.isolate(graph, each)
    drop_dead_code(graph)

    _refuse(graph, target, refusals, origins)
    if int4 and target.has_int4:
        counts += apply_rules(graph, [store_as_int4])
    return counts


def _refuse(graph: Graph, target: Target, refusals: Refusals, origins: dict[str, str]) -> None:
    """Adds what passes a limit to the refusals, and raises them if there are any."""

    def add(problems: Callable[[Op], Iterable[str]]) -> None:
        for op in graph.walk():
            for problem in problems(op):
                refusals.add(op.layer, origins.get(op.layer, op.name), problem)

    for name, value in zip(graph.input_names, graph.body.args, strict=True):
        for problem in limits.tensor_problems(value):
            refusals.add(name, "input", problem)
    add(limits.level_problems)
    way_out = "Change those layers, or cut the graph before them with the option 'outputs'"
    if target.accelerator is None:
        refusals.raise_any(f"{way_out}.")

    # With a fallback model.tosa is still written, so it is no way around TOSA's own limits.
    can_fall_back = target.offers_cpu_fallback and not refusals
    add(lambda op: target.problems(target, op) if isinstance(op, Tosa) else ())
    way_out += f", or choose another target than {target.name}."
    if can_fall_back:
        way_out = f"Run those layers on the CPU with the option {json.dumps(_FALLBACK)}. {way_out}"
    refusals.raise_any(way_out, "unsupported_on_target", _FALLBACK if can_fall_back else None)


def _needs_conversion(op: Op) -> bool:
    is_in_chain = op.parent is not None and isinstance(op.parent.owner, ops.Chain)
    return not (is_in_chain or isinstance(op, ops.Const | Yield | Tosa))


def _has_asymmetric_weights(op: Op) -> bool:
    """Among quantized .tflite files, only those of uint8 do."""
    return isinstance(op, ops.Weighted) and op.weights.type.zero_point != 0


def _sums_in_int48(op: Op) -> bool:
    is_product = isinstance(op, ops.Weighted | ops.Matmul)
    return is_product and any(x.type.dtype == "int16" for x in op.operands[:2])


def _rounds_twice(op: Op, settings: Settings) -> bool:
    """LiteRT's reference kernels all do, except FULLY_CONNECTED. An LSTM's sums widen, and do."""
    if settings.rounding == "auto":
        is_plain_dense = isinstance(op, ops.Dense) and op.x.type.dtype == op.result.type.dtype
        return settings.follows_litert and not is_plain_dense
    return settings.rounding == "double"


def _replace(graph: Graph, op: Op, settings: Settings) -> None:
    b = TosaBuilder(graph, op, settings, _convert, _rounds_twice(op, settings))
    result = _convert(b, op, op.operands, op.result.type)
    assert result.type == op.result.type, f"{op} became {result}"
    if result.op in b.made:
        result.name = op.result.name
    op.result.replace_with(result)
    op.erase()


def _convert(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    types = [out, *(x.type for x in xs)]
    on_codes = any(type.quant for type in types)
    if on_codes and any(type.dtype == "float32" for type in types):
        return _convert_in_float(b, op, xs, out)
    if on_codes and not isinstance(op, ops.Weighted):
        xs = [_per_tensor(b, x, out if isinstance(op, ops.Movement) else None) for x in xs]
    if max(type.rank for type in types) > limits.MAX_RANK and (
        collapsed := ranks.collapse(b, op, xs, out)
    ):
        return collapsed
    conversion = conversion_for(type(op), on_codes)
    if conversion is None:
        raise Unsupported(f"TOSA has no such op on {'quantized' if on_codes else out.dtype} values")
    return conversion(b, op, xs, out)


def _convert_in_float(b: TosaBuilder, op: Op, xs: Operands, out: TensorType) -> Value:
    def flat(x: Value) -> Value:
        return b.reshape(x, [-1]) if x.rank > limits.MAX_RANK else x

    reals = [b.reshape(plain.dequantize(b, flat(x)), x.shape) if x.type.quant else x for x in xs]
    result = _convert(b, op, reals, out.real)
    return b.reshape(plain.quantize(b, flat(result), out), out.shape) if out.quant else result


def _per_tensor(b: TosaBuilder, x: Value, like: TensorType | None) -> Value:
    """Only weights can keep a scale for each channel."""
    if not x.type.quant or len(x.type.quant.scales) == 1:
        return x
    real = ops.constant(x)
    if real is None:
        raise Unsupported("an activation can have one scale, not one for each channel")
    like = like or quantized((), "int16", float(np.abs(real).max()) / (2**15 - 1) or 1)
    return b.const(like.encode(real), like.with_shape(x.shape), x.name)
