"""Gives an input a scale and an offset for each channel.

One int8 scale cannot hold 1013 ± 8 beside 0.002 ± 0.001. So the caller standardizes the channels,
and the inverse is carried forward through the graph, until weights take it in.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import Graph, Op, Value
from ir.rewrite import drop_dead_code
from ir.types import Array
from quant.prepare.ports import make_plain, port_index, read_instead

# Offsets in units of the scale. The first is a sixth of an int16 step for data within ±4. Adding
# the second ahead of a layer widens that range by a quarter at most.
_NEGLIGIBLE, _MILD = 2e-5, 1.0
_LARGEST_BIAS_MAP = 1 << 16  # elements; a larger one costs more flash than a small model has


@dataclass(frozen=True)
class _Affine:
    """A value as x * gain + shift, with both arrays in the shape of x."""

    x: Value
    gain: Array
    shift: Array

    @property
    def has_mild_shift(self) -> bool:
        return bool((abs(self.shift) <= _MILD * abs(self.gain)).all())

    @property
    def is_mild(self) -> bool:
        """Whether one scale suits the value about as well as it suits x: within a bit."""
        return self.has_mild_shift and bool(abs(self.gain).max() <= 2 * abs(self.gain).min())

    def build(self, b: Builder) -> Value:
        is_one = (abs(self.gain - 1) < _NEGLIGIBLE / 4).all()
        y = self.x if is_one else b.mul(self.x, _compact(self.gain))
        return b.add(y, _compact(self.shift)) if self.shift.any() else y


def scale_channels(
    graph: Graph, name: str, scales: Sequence[float] | Array, offsets: Sequence[float] | Array
) -> Counter[str]:
    """The input becomes (real - offsets) / scales, along its last axis.

    The count `left_unfolded` is of the places where channels of unlike ranges remain.
    """
    x = graph.body.args[port_index("channel_scales", "input", name, graph.input_names)]
    gain, shift = np.asarray(scales, np.float64), np.asarray(offsets, np.float64)
    if problem := _problem(graph, name, x, gain, shift):
        detail = f"The input {name!r} cannot have a scale for each channel: {problem}."
        raise TosaqError("invalid_options", detail)
    counts = make_plain(graph) + Counter(scaled_input=1)
    return counts + undo_standardization(graph, x, gain, shift, name)


def undo_standardization(
    graph: Graph, x: Value, gain: Array, shift: Array, layer: str
) -> Counter[str]:
    """Has the readers of x read x * gain + shift, and moves that on into the next weights."""
    counts: Counter[str] = Counter()
    first = _Affine(x, np.broadcast_to(gain, x.shape), np.broadcast_to(shift, x.shape))
    readers, b = graph.body.ops, Builder(graph, x.op.next if x.op else graph.body.first, layer)
    read_instead(x, raw := first.build(b), b)
    known = {raw: first}
    for op in readers:
        if not any(value in known for value in op.operands) or op.regions or op.result.type.quant:
            continue
        b = Builder(graph, op, op.layer)
        if isinstance(op, ops.Weighted) and op.x in known:
            if folded := _fold(op, known[op.x], b):
                op.result.replace_with(folded)
                counts["folded_into_weights"] += 1
        elif moved := _carry(op, known, b):
            known[result := moved.build(b)] = moved
            op.result.replace_with(result)
    drop_dead_code(graph)
    left = sum(bool(value.uses) and not each.is_mild for value, each in known.items())
    return counts + Counter(left_unfolded=left)


def _problem(graph: Graph, name: str, x: Value, gain: Array, shift: Array) -> str | None:
    if x.type.quant:
        return "the model gives it a scale of its own"
    if not x.type.is_real or not x.rank:
        return f"it is {x.type}, and has no channels of real numbers"
    if any(state.input == name for state in graph.states):
        return "it is a state, whose codes are copied from an output"
    if not gain.shape == shift.shape == x.shape[-1:]:
        return f"it has {x.shape[-1]} channels, for {gain.size} scales and {shift.size} offsets"
    if not (np.isfinite([gain, shift]).all() and (gain > 0).all()):
        return "each scale must be positive, and each scale and offset finite"
    return None


def _compact(values: Array) -> Array:
    """With size 1 along each axis where nothing changes."""
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values


def _per_channel(values: Array) -> Array | None:
    row = values[(0,) * (values.ndim - 1)]
    return row if values.ndim and (values == row).all() else None


def _carry(op: Op, known: dict[Value, _Affine], b: Builder) -> _Affine | None:
    """The op's result, with the op done ahead of the gain and the shift."""
    if isinstance(op, ops.Concat):
        parts = [
            known.get(v) or _Affine(v, np.ones(v.shape), np.zeros(v.shape)) for v in op.operands
        ]
        return _moved(op, parts, b)
    if masked := _masked(op, known, b):
        return masked
    if (source := known.get(op.operands[0])) is None:
        return None
    if isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Reverse | ops.Tile):
        return _moved(op, [source], b)
    if isinstance(op, ops.Add | ops.Mul):
        return _composed(op, source)
    if isinstance(op, ops.Pad):
        if not op.fill:
            source = _ready_for_padding(source, op.result, b)
        gain = np.pad(source.gain, op.padding, "edge")  # any gain will do where x is 0
        shift = np.pad(source.shift, op.padding, constant_values=op.fill)
        return _Affine(b.pad(source.x, op.padding), gain, shift)
    keeps_channels = isinstance(op, ops.Pool) or (
        isinstance(op, ops.ReduceMean | ops.ReduceMax | ops.ReduceMin)
        and source.x.rank - 1 not in op.axes
    )
    gains, shifts = _per_channel(source.gain), _per_channel(source.shift)
    if not keeps_channels or gains is None or shifts is None or (gains <= 0).any():
        return None
    y = b.emit(op.detached(), source.x)
    return _Affine(y, np.broadcast_to(gains, y.shape), np.broadcast_to(shifts, y.shape))


def _masked(op: Op, known: dict[Value, _Affine], b: Builder) -> _Affine | None:
    """A choice between the value and a constant, or a product with truth values."""
    carried = [value for value in op.operands if value in known]
    source, other = known[carried[0]], next((v for v in op.operands[::-1] if v not in known), None)
    if len(carried) > 1 or other is None or op.result.shape != source.x.shape:
        return None
    if not source.gain.all():
        return None
    if isinstance(op, ops.Select) and (filler := ops.constant(other)) is not None:
        standard = _compact((filler - source.shift) / source.gain)
        choices = [source.x if value in known else standard for value in op.operands[1:]]
        return _Affine(b.select(op.operands[0], *choices), source.gain, source.shift)
    is_mask = isinstance(other.op, ops.Cast) and other.op.operands[0].type.dtype == "bool"
    if isinstance(op, ops.Mul) and is_mask and not op.clamp:
        x = b.add(source.x, _compact(source.shift / source.gain))
        return _Affine(b.mul(x, other), source.gain, np.zeros(x.shape))
    return None


def _moved(op: Op, parts: Sequence[_Affine], b: Builder) -> _Affine:
    return _Affine(
        b.emit(op.detached(), *(part.x for part in parts)),
        op.evaluate(*(part.gain for part in parts)),
        op.evaluate(*(part.shift for part in parts)),
    )


def _composed(op: ops.Add | ops.Mul, source: _Affine) -> _Affine | None:
    """This is where a model's own normalization cancels the inverse."""
    constant = ops.constant(op.rhs)
    if constant is None or op.clamp or op.result.shape != source.x.shape:
        return None
    if isinstance(op, ops.Mul):
        return _Affine(source.x, source.gain * constant, source.shift * constant)
    shift = source.shift + constant
    return _Affine(source.x, source.gain, shift * (abs(shift) > _NEGLIGIBLE * abs(source.gain)))


def _ready_for_padding(source: _Affine, result: Value, b: Builder) -> _Affine:
    """Padding stands for raw zeros, so a shift acts differently at the border.

    A mild shift is added first. Another ends as a bias for each position, if there are few.
    """
    needs_map = result.type.size <= _LARGEST_BIAS_MAP and not source.has_mild_shift
    if not source.shift.any() or not source.gain.all() or needs_map:
        return source
    x = b.add(source.x, _compact(source.shift / source.gain))
    return _Affine(x, source.gain, np.zeros(x.shape))


def _fold(layer: ops.Weighted, source: _Affine, b: Builder) -> Value | None:
    """(x g + s) * W + b  ->  x * (W g) + (s * W + b)."""
    weights, bias = ops.constant(layer.weights), ops.constant(layer.bias)
    gain = _per_channel(source.gain)
    if weights is None or bias is None or gain is None:
        return None
    if isinstance(layer, ops.TransposeConv) or (
        isinstance(layer, ops.Conv) and any(map(any, layer.padding))
    ):
        source = _ready_for_padding(source, layer.result, b)
    groups = layer.groups if isinstance(layer, ops.Conv) else 1
    gains = np.repeat(gain.reshape(groups, -1), len(weights) // groups, axis=0)
    scaled = weights * np.expand_dims(gains, tuple(range(1, weights.ndim - 1)))
    operands = source.x, b.const(scaled, hint=layer.weights.name)

    biases = layer.compute(source.shift, weights.astype(np.float64), bias.astype(np.float64))
    rows = biases.reshape(-1, len(weights))
    reach = abs(scaled).reshape(len(weights), -1).sum(axis=1)
    if (np.ptp(rows, axis=0) <= _NEGLIGIBLE * reach).all():
        return b.emit(layer.detached(), *operands, b.const(rows[0], hint=layer.bias.name))
    plain = b.emit(layer.detached(clamp=None), *operands, b.const(np.zeros(len(weights))))
    return b.apply(ops.Add(clamp=layer.clamp), plain, _compact(biases.astype(np.float32)))
