"""Wide outputs: an int32 port with one scale, for columns too unlike for int16.

The last layer gives every column in the same range, and one op spreads them over the port.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Value
from ir.rewrite import apply_rules, before_reshape, drop_dead_code, rewrites, sole_producer
from ir.types import Array, Bounds, TensorType
from quant.float_model import is_float_constant, results_of
from quant.measure.extremes import Extremes, collect_min_max
from quant.measure.samples import Subset
from quant.measure.workers import Workers
from quant.plan.materialize import set_constant
from quant.plan.plan import INT16_HEADROOM
from quant.prepare.matching import per_channel_constant

_LEAST_STEPS = 256  # across a column: as many as int8 gives one that has a port to itself
_MOST_SAMPLES = 256  # enough to tell the sizes of columns, which set no range here


@dataclass(frozen=True)
class _Part:
    """What `reader` takes as its operand `index`, on the way to a port: x * gain + shift."""

    reader: Op
    index: int
    x: Value
    gain: Array
    shift: Array
    clamp: Bounds | None

    @property
    def layer(self) -> ops.Weighted | None:
        """The one that makes x, if it may be changed."""
        op = self.x.op
        if not isinstance(op, ops.Weighted) or not _is_private(self.x):
            return None
        is_scaled = self.x is not self.reader.operands[self.index]
        is_stored = all(map(is_float_constant, op.operands[1:]))
        return op if is_stored and not (op.clamp and is_scaled) else None


def widen_outputs(graph: Graph, samples: Subset) -> Counter[str]:
    """Leaves alone an output whose every column has enough of int16's steps."""
    results = results_of(graph)
    places = [i for i, name in enumerate(graph.output_names) if name in results]
    ports = [list(_parts(graph.body.end, place)) for place in places if samples]
    ports = [parts for parts in ports if parts and all(map(_is_float_tensor, parts))]
    if not ports:
        return Counter()
    seen = _extremes(graph, [part for parts in ports for part in parts], samples)
    wide = [parts for parts in ports if _outgrows_int16(parts, seen)]
    for part in (part for parts in wide for part in parts):
        _spread(graph, part, seen[part.x.name])
    if not wide:
        return Counter()
    counts = Counter(int32_output=len(wide)) + drop_dead_code(graph)
    return counts + apply_rules(graph, [widen_after_transposing])


@rewrites(ops.Transpose)
def widen_after_transposing(move: ops.Transpose, b: Builder) -> Value | None:
    """TFLite Micro transposes no int32, and an NPU moves fewer bytes so."""
    if (op := sole_producer(move.operands[0], ops.ChannelAffine)) is None:
        return None
    if before_reshape(op.operands[0]).type.quant:  # it narrows an input's port
        return None
    return b.emit(op.with_axes_in(move.order), b.transpose(op.operands[0], move.order))


def _is_private(value: Value) -> bool:
    return sum(value.uses.values()) == 1 and not value.type.quant


def _is_float_tensor(part: _Part) -> bool:
    return part.x.type.dtype == "float32" and part.x.rank > 0 and part.x.type.size > 0


def _parts(reader: Op, index: int) -> Iterator[_Part]:
    """Looks back through moves, and then through products and sums with constants."""
    x = reader.operands[index]
    if isinstance(x.op, ops.Const):
        return
    if isinstance(x.op, ops.Reshape | ops.Transpose | ops.Concat) and _is_private(x):
        for place in range(len(x.op.operands)):
            yield from _parts(x.op, place)
        return
    gain, shift, clamp = np.ones(x.shape[-1:]), np.zeros(x.shape[-1:]), None
    while isinstance(op := x.op, ops.Add | ops.Mul) and _is_private(x):
        vector = per_channel_constant(op.rhs, op.lhs)
        if vector is None or (op.clamp and x is not reader.operands[index]):
            break
        clamp, x = clamp or op.clamp, op.lhs
        if isinstance(op, ops.Mul):
            gain = gain * vector
        else:
            shift = shift + gain * vector
    yield _Part(reader, index, x, gain, shift, clamp)


def _extremes(graph: Graph, parts: list[_Part], samples: Subset) -> dict[str, Extremes]:
    """Those of a layer are from before its clamp, which hides how large a quiet column can get."""
    probe, layers = graph.clone(), {part.x.name for part in parts if part.layer}
    for op in probe.body.ops:
        if isinstance(op, ops.Weighted) and op.result.name in layers:
            op.clamp = None
    names = {part.x.name for part in parts}
    found = collect_min_max(probe, names, samples.first(_MOST_SAMPLES), Workers()).extremes
    for part in parts:
        if isinstance(part.x.op, ops.Sigmoid | ops.Softmax):  # whatever the samples raised
            found[part.x.name] = Extremes(np.zeros(1), np.ones(1))
        elif not part.layer:  # its channels share one scale already
            found[part.x.name] = Extremes(*np.array(found[part.x.name].bounds)[:, None])
    return found


def _outgrows_int16(parts: list[_Part], seen: dict[str, Extremes]) -> bool:
    ends = np.hstack(
        [
            np.array([seen[part.x.name].low, seen[part.x.name].high]) * part.gain + part.shift
            for part in parts
        ]
    )
    spans, step = abs(ends[1] - ends[0]), abs(ends).max() * INT16_HEADROOM / 32767
    return bool(((spans > 0) & (spans < _LEAST_STEPS * step)).any())


def _spread(graph: Graph, part: _Part, seen: Extremes) -> None:
    gain, shift, clamp = part.gain, part.shift, part.clamp
    if layer := part.layer:
        low, high = seen.low.astype(float), seen.high.astype(float)
        centres = (low + high) / 2
        halves = np.where(high > low, (high - low) / 2, np.ptp([low, high], axis=0).max() or 1)
        weights, bias = (np.asarray(ops.constant(value)) for value in layer.operands[1:])
        for index, data in ((1, (weights.T / halves).T), (2, (bias - centres) / halves)):
            set_constant(graph, layer, index, data.astype(np.float32), TensorType(data.shape))
        gain, shift, clamp = gain * halves, shift + gain * centres, clamp or layer.clamp
        layer.clamp = None
    old = part.reader.operands[part.index]
    b = Builder(graph, part.reader, old.op.layer if old.op else old.name)
    spread = ops.ChannelAffine(tuple(gain.tolist()), tuple(shift.tolist()), clamp=clamp)
    part.reader.set_operand(part.index, b.emit(spread, part.x))
