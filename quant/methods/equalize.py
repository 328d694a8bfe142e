"""Channel equalization: small channels are scaled up into their tensor's range, and back after.

A factor s divides a channel's rounding noise by s, and multiplies by s the noise from the weights
that read it. Each class takes the s with the least sum, as far as its headroom allows.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Value
from ir.rewrite import erase_dead
from ir.types import Array, TensorType, quantized
from quant.bench import Bench
from quant.methods.channels import FIXED, ChannelClasses
from quant.plan import Plan
from quant.statistics import FloatModel
from quant.survey import Extremes
from quant.tensors import Tensor
from quant.weights import set_constant

_LARGEST_FACTOR = 32
_LEAST_VALUES = 64  # of a channel, for its extremes to say anything about unseen samples
_SPANS_A_DEVIATION = 8


def equalize_channels(graph: Graph, bench: Bench, reach: float) -> Counter[str]:
    """A channel takes at most its headroom to the power `reach`; the rest is for unseen samples."""
    plan = Plan.of(graph)
    model = plan.float_model
    tensors = {name: tensor for tensor in plan.tensors for name in tensor.names}
    free = {name for name, tensor in tensors.items() if not tensor.is_interface}
    adjustable = {
        name
        for name, op in model.layers.items()
        if bench.overrides.of("weights", [op.layer]) != "per_tensor"
    }
    classes = ChannelClasses(graph, free, adjustable)
    extremes = dict(model.extremes)
    for lookup in (op for op in classes.sources if isinstance(op, ops.Gather)):
        extremes[lookup.result.name] = Extremes.of(_data(lookup.operands[0]))
    most = _headroom(classes, tensors, replace(model, extremes=extremes)) ** reach
    factors = np.ones(classes.count)
    for _ in range(2):  # the weights' own scales move with the factors
        factors = np.clip(
            _balance(classes, tensors, model, factors), 1, most.clip(1, _LARGEST_FACTOR)
        )
    scaled = {value: factors[each].astype(np.float32) for value, each in classes.of.items()}
    scaled = {value: each for value, each in scaled.items() if (each > 1).any()}
    if not scaled:
        return Counter()
    for value, each in scaled.items():
        if seen := extremes.get(value.name):
            extremes[value.name] = Extremes(seen.low * each, seen.high * each)
    count = _rescale(graph, classes, scaled)

    exact = graph.clone()
    for value in exact.values():
        value.type = value.type.real if value.name in tensors else value.type
    values = {value.name: value for value in graph.values()}

    def observed_anew(tensor: Tensor) -> Tensor:
        stored = [ops.constant(values[name]) for name in tensor.watched]
        seen = [Extremes.of(x) for x in stored if x is not None]
        seen += [extremes[name] for name in tensor.watched if name in extremes]
        lows, highs = zip(tensor.observed, *(each.bounds for each in seen), strict=True)
        return replace(tensor, observed=(min(lows), max(highs)))

    equalized = replace(model, graph=exact, extremes=extremes)
    Plan(tuple(map(observed_anew, plan.tensors)), equalized).apply(graph)
    return Counter(equalize_channels=count)


def _data(value: Value) -> Array:
    return np.asarray(ops.constant(value))


def _headroom(classes: ChannelClasses, tensors: dict[str, Tensor], model: FloatModel) -> Array:
    room = np.full(classes.count, np.inf)
    for value, each in classes.of.items():
        tensor, seen = tensors[value.name], model.extremes.get(value.name)
        is_clamped = isinstance(value.op, ops.Clamp) or getattr(value.op, "clamp", None)
        if seen is None or not (tensor.dtype == model.bench.dtype or is_clamped):
            continue
        low, high = tensor.observed
        with np.errstate(all="ignore"):
            above = np.where(seen.high > 0, high / seen.high, np.inf)
            below = np.where(seen.low < 0, low / seen.low, np.inf)
        known = value.type.size // len(each) * len(model.bench.fit) >= _LEAST_VALUES
        np.minimum.at(room, each, np.minimum(above, below) if known else 1)
    room[FIXED] = 1
    return np.where(np.isfinite(room), room, 1)


def _by_input_channel(layer: ops.Weighted) -> Array:
    """The weights as [group, filter, position, channel of the group]."""
    groups = layer.groups if isinstance(layer, ops.Conv) else 1
    weights = _data(layer.weights)
    return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])


def _balance(
    classes: ChannelClasses, tensors: dict[str, Tensor], model: FloatModel, factors: Array
) -> Array:
    from_inputs, from_weights = np.zeros(classes.count), np.zeros(classes.count)
    for layer in classes.sinks:
        each, seen = classes.of.get(layer.x), model.extremes.get(layer.x.name)
        if each is None or seen is None or not each.any():
            continue
        weights, result = _by_input_channel(layer), tensors.get(layer.result.name)
        groups, _, positions, width = weights.shape
        importance = (
            1 / max(np.ptp(result.observed if result else layer.result.type.real_range), 1e-12) ** 2
        )
        gains = np.einsum("gfpc,gfpc->gc", weights, weights).ravel()
        np.add.at(from_inputs, each, importance * layer.x.type.scale**2 * gains)
        if width > 1:  # a depthwise filter's own scale takes the factor at no cost
            peaks = (np.abs(weights).max(2) / factors[each].reshape(groups, 1, width)).max(2)
            steps = np.repeat(((peaks / 127) ** 2).sum(1), width) * positions
            deviations = (seen.high - seen.low) / _SPANS_A_DEVIATION
            np.add.at(from_weights, each, importance * deviations**2 * steps)
    return np.asarray((from_inputs / from_weights.clip(1e-60)) ** 0.25)


def _rescale(graph: Graph, classes: ChannelClasses, scaled: dict[Value, Array]) -> int:
    def store(layer: ops.Weighted, index: int, data: Array) -> None:
        shape = layer.operands[index].shape
        set_constant(graph, layer, index, data.reshape(shape), TensorType(shape))

    for layer in classes.sinks:
        if layer.x in scaled:
            weights = _by_input_channel(layer)
            store(layer, 1, weights / scaled[layer.x].reshape(len(weights), 1, 1, -1))
    changed = [op for op in classes.sources + classes.shifts if op.result in scaled]
    for op in changed:
        if isinstance(op, ops.Weighted):
            for index in (1, 2):
                store(op, index, (_data(op.operands[index]).T * scaled[op.result]).T)
        else:
            _scale_constant(graph, op, scaled[op.result])
    return len(changed)


def _scale_constant(graph: Graph, op: Op, factors: Array) -> None:
    if isinstance(op, ops.Requantize):  # the copy that layers read becomes a product
        b, type = (
            Builder(graph, op, op.layer),
            quantized(factors.shape, "int16", factors.max() / 32767),
        )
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
