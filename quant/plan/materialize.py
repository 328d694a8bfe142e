"""Builds the quantized graph that a plan describes."""

from collections import Counter

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Value
from ir.rewrite import erase_dead
from ir.types import Array, Quantization, TensorType, quantized
from quant.float_model import FloatModel, float_layers, is_lookup_table
from quant.plan.groups import activations
from quant.plan.plan import ChannelFactors, Plan, ScaleGroup, covering
from quant.plan.weights import least_scales, nearest_codes, weight_type

_BIAS_DTYPE = {"int8": "int32", "int16": "int64"}
_MOST_WIDE_TABLE_ELEMENTS = 1 << 16  # widening this many costs 64 KiB


def materialize(model: FloatModel, plan: Plan) -> Graph:
    """A new graph with the plan's types and weights. `store_constants` does the rest."""
    graph = scaled_graph(model, plan.factors)
    for value in graph.values():
        if value.name in plan.group_of and not isinstance(value.op, ops.Const):
            value.type = plan.group_of[value.name].type.with_shape(value.shape)
    layers = float_layers(graph)
    for name, rounded in plan.weights.items():
        type = weight_type(rounded.codes, rounded.scales)
        set_constant(graph, layers[name], 1, rounded.codes, type)
    for name, shift in plan.bias_shifts.items():
        shift_bias(graph, layers[name], shift)
    return graph


def shift_bias(graph: Graph, layer: ops.Weighted, shift: Array) -> None:
    bias = (_data(layer.bias) + shift).astype(np.float32)
    set_constant(graph, layer, 2, bias, TensorType(bias.shape))


def set_constant(
    graph: Graph, layer: ops.Weighted, index: int, data: Array, type: TensorType
) -> None:
    """Replaces one layer's weights or bias, in place unless another op reads them too."""
    old = layer.operands[index]
    if isinstance(old.op, ops.Const) and sum(old.uses.values()) == 1:
        old.type = type
        old.op.store(data)
    else:
        layer.set_operand(index, Builder(graph, layer, layer.layer).const(data, type, old.name))
        erase_dead([old.op] if old.op else [])


def _data(value: Value) -> Array:
    return np.asarray(ops.constant(value))


def by_input_channel(layer: ops.Weighted) -> Array:
    """The weights as [group, filter, position, channel of the group]."""
    groups = layer.groups if isinstance(layer, ops.Conv) else 1
    weights = _data(layer.weights)
    return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])


def scaled_graph(model: FloatModel, factors: ChannelFactors) -> Graph:
    """A new float graph that gives the same outputs, with the factors on its inner channels."""
    graph = model.graph.clone()

    def store(layer: ops.Weighted, index: int, data: Array) -> None:
        shape = layer.operands[index].shape
        set_constant(graph, layer, index, data.reshape(shape), TensorType(shape))

    made_by = {op.result.name: op for op in graph.body.ops if op.results}
    for layer in made_by.values():
        if isinstance(layer, ops.Weighted) and layer.x.name in factors.of:
            weights = by_input_channel(layer)
            store(layer, 1, weights / factors.of[layer.x.name].reshape(len(weights), 1, 1, -1))
    for name in factors.sources:
        if isinstance(op := made_by[name], ops.Weighted):
            for index in (1, 2):
                store(op, index, (_data(op.operands[index]).T * factors.of[name]).T)
        else:
            _scale_constant(graph, op, factors.of[name])
    return graph


def _scale_constant(graph: Graph, op: Op, factors: Array) -> None:
    if isinstance(op, ops.Requantize):  # the copy that layers read becomes a product
        b = Builder(graph, op, op.layer)
        type = quantized(factors.shape, "int16", factors.max() / 32767)
        product = b.emit(
            ops.Mul(), op.operands[0], b.const(type.encode(factors), type), like=op.result.type
        )
        product.name = op.result.name
        op.result.replace_with(product)
        erase_dead([op])
        return
    stored = op.operands[0 if isinstance(op, ops.Gather) else 1]
    assert isinstance(stored.op, ops.Const)
    stored.op.store(_data(stored) * factors)
    stored.type = TensorType(stored.op.data.shape)


def store_constants(graph: Graph, plan: Plan) -> Counter[str]:
    """Stores biases and the other constants as codes, and checks that no float is left."""
    counts: Counter[str] = Counter()
    for value in list(activations(graph)):
        if isinstance(value.op, ops.Const) and value.name in plan.group_of:
            value.type = _stored_type(value, plan.group_of[value.name]).with_shape(value.shape)
            value.op.store(value.type.encode(np.nan_to_num(value.op.data)))
            counts["constant"] += 1
    for layer in [op for op in graph.walk() if isinstance(op, ops.Weighted)]:
        if not _has_accumulator_bias(layer):
            _quantize_bias(graph, layer, plan)
            counts["bias"] += 1
    if left := [value for value in activations(graph) if not value.type.quant]:
        raise RuntimeError(f"still in float: {[_layer_of(value) for value in left]}")
    return counts


def _stored_type(constant: Value, group: ScaleGroup) -> TensorType:
    """A large embedding table is weights, and stays int8 although the rows read from it widen."""
    is_table = is_lookup_table(constant) and constant.type.size > _MOST_WIDE_TABLE_ELEMENTS
    if not is_table or group.dtype == "int8" or group.fixed:
        return group.type
    table = np.nan_to_num(_data(constant))
    return covering("int8", float(table.min()), float(table.max()))


def _layer_of(value: Value) -> str:
    return value.op.layer if value.op else value.name


def _has_accumulator_bias(layer: ops.Weighted) -> bool:
    bias, weights = layer.bias.type, layer.weights.type
    if bias.quant is None or weights.quant is None or bias.dtype not in _BIAS_DTYPE.values():
        return False
    wanted = np.multiply(weights.quant.scales, layer.x.type.scale)
    # A file's own bias scales may stray a little, and LiteRT then takes the codes as they are.
    return bool(np.allclose(bias.quant.scales, wanted, 0.02, 0.02 * layer.result.type.scale))


def _quantize_bias(graph: Graph, layer: ops.Weighted, plan: Plan) -> None:
    assert layer.weights.type.quant is not None
    scales, least = np.array(layer.weights.type.quant.scales), least_scales(layer, plan)
    weights = ops.constant(layer.weights)
    if weights is not None and (scales * 1.5 < least).any():
        peaks = np.abs(weights).reshape(len(weights), -1).max(1)
        # The plan's steps may be coarse on purpose, and its codes must not outgrow their width.
        scales = np.maximum(scales if layer.result.name in plan.weights else peaks / 127, least)
        set_constant(graph, layer, 1, nearest_codes(weights, scales), weight_type(weights, scales))
    steps = Quantization(tuple((scales * layer.x.type.scale).tolist()))
    type = TensorType(layer.bias.shape, _BIAS_DTYPE[layer.x.type.dtype], steps)
    set_constant(graph, layer, 2, type.encode(np.asarray(ops.constant(layer.bias))), type)
