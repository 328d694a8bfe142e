"""Does an op ahead of its operands' gains and shifts. A rule gives None where it cannot."""

from collections.abc import Mapping, Sequence

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import Op, Value
from ir.types import Array, Bounds
from quant.measure.intervals import bound_values
from quant.plan.plan import EVERYTHING
from quant.prepare.matching import scalar_constant
from quant.prepare.units.affine import NEGLIGIBLE, Affine, compact, per_channel

Known = Mapping[Value, Affine]

_LARGEST_BIAS_MAP = 1 << 16  # elements; a larger one costs more flash than a small model has
_LEAST_MASK = 1e8  # beside such a shift, float32 keeps no digit of x
_FARTHEST_LIMIT = 16  # in the units of x, whose range must cover it


def carry(op: Op, known: Known, b: Builder) -> Affine | None:
    """The op's result. Some of its operands are `known`."""
    if op.result.type.dtype != "float32":
        return None
    found = _at_no_cost(op, known, b)
    # Elsewhere the model's own formulas stay as they are, for lifting to recognize.
    if found is None and any(known[value].is_harsh for value in op.operands if value in known):
        found = _with_further_ops(op, known, b)
    if found and isinstance(op, ops.Fusing) and op.clamp:
        return _clamped(found, op.clamp, b)
    return found


def _at_no_cost(op: Op, known: Known, b: Builder) -> Affine | None:
    if isinstance(op, ops.Concat):
        return _moved(op, [known.get(value) or Affine.of(value) for value in op.operands], b)
    if masked := _masked(op, known, b):
        return masked
    if isinstance(op, ops.Arithmetic) and (composed := _composed(op, known)):
        return composed
    if (source := known.get(op.operands[0])) is None:
        return None
    if isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Reverse | ops.Tile):
        return _moved(op, [source], b)
    if isinstance(op, ops.Gather) and (places := ops.constant(op.operands[1])) is not None:
        units = (op.evaluate(each, places) for each in (source.gain, source.shift))
        return Affine(b.emit(op.detached(), source.x, op.operands[1]), *units)
    if isinstance(op, ops.Negate):
        return Affine(source.x, -source.gain, -source.shift)
    if isinstance(op, ops.Pad):
        if not op.fill:
            source = ready_for_padding(source, op.result, b)
        gain = np.pad(source.gain, op.padding, "edge")  # any gain will do where x is 0
        shift = np.pad(source.shift, op.padding, constant_values=op.fill)
        return Affine(b.pad(source.x, op.padding), gain, shift)
    keeps_channels = isinstance(op, ops.Pool) or (
        isinstance(op, ops.ReduceMean | ops.ReduceMax | ops.ReduceMin)
        and source.x.rank - 1 not in op.axes
    )
    gains, shifts = per_channel(source.gain), per_channel(source.shift)
    if not keeps_channels or gains is None or shifts is None or (gains <= 0).any():
        return None
    return Affine.of(b.emit(op.detached(), source.x), gains, shifts)


def _with_further_ops(op: Op, known: Known, b: Builder) -> Affine | None:
    if isinstance(op, ops.Add | ops.Sub):
        return _sum(op, known, b)
    if isinstance(op, ops.Mul | ops.Div):
        return _product(op, known, b)
    if (source := known.get(op.operands[0])) is None:
        return None
    if isinstance(op, ops.Clamp):
        return _clamped(source, op.bounds, b)
    if isinstance(op, ops.Maximum | ops.Minimum) and op.result.shape == source.x.shape:
        limit = ops.constant(op.rhs)
        return None if limit is None else _limited(source, type(op), limit, b)
    if isinstance(op, ops.ReduceSum | ops.ReduceMean):
        gain = abs(source.gain).max(op.axes, keepdims=True)
        x = source.in_units(gain, source.shift, b).x
        return Affine.of(b.emit(op.detached(), x), gain, op.evaluate(source.shift))
    if isinstance(op, ops.ReduceMax | ops.ReduceMin):
        return _moved(op, [source.alike_along(op.axes, b)], b)
    if isinstance(op, ops.Dense):
        return _mixed_within_channels(op, source, b)
    return _power_or_logarithm(op, source, b)


def _masked(op: Op, known: Known, b: Builder) -> Affine | None:
    """A choice between the value and a constant, or a product with truth values."""
    carried = [value for value in op.operands if value in known]
    source, other = known[carried[0]], next((v for v in op.operands[::-1] if v not in known), None)
    if len(carried) > 1 or other is None or op.result.shape != source.x.shape:
        return None
    if not source.gain.all():
        return None
    if isinstance(op, ops.Select) and (filler := ops.constant(other)) is not None:
        standard = compact((filler - source.shift) / source.gain)
        choices = [source.x if value in known else standard for value in op.operands[1:]]
        return Affine(b.select(op.operands[0], *choices), source.gain, source.shift)
    is_mask = isinstance(other.op, ops.Cast) and other.op.operands[0].type.dtype == "bool"
    if isinstance(op, ops.Mul) and is_mask:
        return Affine.of(b.mul(source.in_units(source.gain, 0, b).x, other), source.gain)
    return None


def _moved(op: Op, parts: Sequence[Affine], b: Builder) -> Affine:
    return Affine(
        b.emit(op.detached(), *(part.x for part in parts)),
        op.evaluate(*(part.gain for part in parts)),
        op.evaluate(*(part.shift for part in parts)),
    )


def _composed(op: ops.Arithmetic, known: Known) -> Affine | None:
    """With a constant. This is where a model's own normalization cancels the units."""
    value, other = op.operands if op.lhs in known else op.operands[::-1]
    source, constant = known[value], ops.constant(other)
    if constant is None or op.result.shape != source.x.shape:
        return None
    if isinstance(op, ops.Mul):
        return Affine(source.x, source.gain * constant, source.shift * constant)
    gain = -source.gain if isinstance(op, ops.Sub) and value is op.rhs else source.gain
    shift = op.function(*(source.shift if each is value else constant for each in op.operands))
    if (abs(shift) > np.maximum(_LEAST_MASK, 2 * abs(source.shift))).any():
        return None
    # What rounding leaves of a shift that cancels goes. An epsilon is as small, and must stay.
    cancels = abs(shift) <= np.minimum(NEGLIGIBLE * abs(gain), abs(source.shift) / 2)
    return Affine(source.x, gain, np.where(cancels, 0, shift))


def ready_for_padding(source: Affine, result: Value, b: Builder) -> Affine:
    """Padding stands for raw zeros, so a shift acts differently at the border.

    A mild shift is added first. Another ends as a bias for each position, if there are few.
    """
    needs_map = result.type.size <= _LARGEST_BIAS_MAP and not source.has_mild_shift
    if not source.shift.any() or not source.gain.all() or needs_map:
        return source
    return source.in_units(source.gain, 0, b)


def _clamped(source: Affine, bounds: Bounds, b: Builder) -> Affine:
    found: Affine | None = source if source.is_harsh else None
    for kind, limit in zip((ops.Maximum, ops.Minimum), bounds, strict=True):
        if found and np.isfinite(limit):
            found = _limited(found, kind, np.asarray(limit), b)
    return found or Affine.of(b.clamp(source.build(b), *bounds))


def _limited(source: Affine, kind: type[ops.Binary], limit: Array, b: Builder) -> Affine | None:
    """A limit that x cannot reach is moved to its end, as it would widen the range."""
    source = source.in_units(abs(source.gain), source.shift, b)
    low, high = _bounds(source.x, b)
    end = low if kind is ops.Maximum else high
    limits = kind.function((limit - source.shift) / source.gain, end)
    if (limits == end).all():
        return source
    if abs(limits).max() > _FARTHEST_LIMIT:
        return None
    return Affine(b.apply(kind(), source.x, compact(limits)), source.gain, source.shift)


def compare(op: ops.Greater | ops.GreaterEqual, known: Known, b: Builder) -> Value | None:
    """With a threshold for each channel. One that x cannot reach is moved to just past its end."""
    value, other = op.operands if op.lhs in known else op.operands[::-1]
    source, thresholds = known[value], ops.constant(other)
    if thresholds is None or not source.is_harsh:
        return None
    source = source.in_units(abs(source.gain), source.shift, b)
    low, high = _bounds(source.x, b)
    limits = compact(((thresholds - source.shift) / source.gain).clip(low - 1, high + 1))
    return b.apply(op.detached(), *(source.x if v is value else limits for v in op.operands))


def _bounds(x: Value, b: Builder) -> Bounds:
    """An interval only samples a curve, so it misses a pole or a dip. These must be sure."""
    sure = ops.Abs | ops.Negate | ops.Clamp | ops.Requantize | ops.Sqrt | ops.Tanh | ops.Sigmoid
    curves = (op for op in b.graph.walk() if isinstance(op, ops.Pointwise))
    unsure = {op.result.name: EVERYTHING for op in curves if not isinstance(op, sure)}
    return bound_values(b.graph, unsure).get(x.name, EVERYTHING)


def _sum(op: ops.Add | ops.Sub, known: Known, b: Builder) -> Affine:
    """A term whose units are unknown is taken to have those of the other."""
    terms = [known.get(value) or _traced(value, b) for value in op.operands]
    gain = np.zeros(op.result.shape)
    for value, term in zip(op.operands, terms, strict=True):
        if value in known or term.x is not value:
            gain = np.maximum(gain, abs(term.gain))
    gain = np.where(gain, gain, 1)
    operands = [Affine(t.x, t.gain / gain, np.zeros(())).build(b) for t in terms]
    shift = op.function(*(term.shift for term in terms))
    return Affine.of(b.emit(type(op)(), *operands), gain, shift)


def _traced(value: Value, b: Builder) -> Affine:
    """The units that the model gave a value itself, as a forecast gets those of its input."""
    op = value.op
    if isinstance(op, ops.Reshape | ops.Transpose):
        source = _traced(op.operands[0], b)
        return Affine.of(value) if source.x is op.operands[0] else _moved(op, [source], b)
    if not isinstance(op, ops.Fusing) or op.clamp or value.type.quant:
        return Affine.of(value)
    constants = [ops.constant(operand) for operand in op.operands[1:]]
    if any(each is None for each in constants):
        return Affine.of(value)
    if isinstance(op, ops.Arithmetic):
        return _composed(op, {op.lhs: _traced(op.lhs, b)}) or Affine.of(value)
    if isinstance(op, ops.Weighted):  # fusion takes the inverse into its weights again
        weights, bias = (np.asarray(each, np.float64) for each in constants)
        norms = np.linalg.norm(weights.reshape(len(weights), -1), axis=1)
        return Affine.of(value).in_units(norms, bias, b)
    return Affine.of(value)


def _product(op: ops.Mul | ops.Div, known: Known, b: Builder) -> Affine:
    factors = {
        value: known[value].without_shift(b) if value in known else Affine.of(value)
        for value in dict.fromkeys(op.operands)
    }
    lhs, rhs = (factors[value] for value in op.operands)
    gain = lhs.gain * rhs.gain if isinstance(op, ops.Mul) else lhs.gain / rhs.gain
    return Affine.of(b.emit(type(op)(), lhs.x, rhs.x), gain)


def _power_or_logarithm(op: Op, source: Affine, b: Builder) -> Affine | None:
    """f(x g) is f(x) f(g) for the one, and f(x) + f(g) for the other."""
    exponents = [scalar_constant(value) for value in op.operands[1:]]
    kinds = ops.Abs | ops.Sqrt | ops.Rsqrt | ops.Reciprocal | ops.Pow | ops.Log
    if not isinstance(op, kinds) or None in exponents:
        return None
    source = source.without_shift(b)
    y = b.emit(op.detached(), source.x, *op.operands[1:])
    of_gain = op.evaluate(source.gain, *map(np.asarray, exponents))
    return Affine.of(y, 1.0, of_gain) if isinstance(op, ops.Log) else Affine.of(y, of_gain)


def _mixed_within_channels(layer: ops.Dense, source: Affine, b: Builder) -> Affine | None:
    """A layer along time, say, which every channel shares."""
    weights, bias = ops.constant(layer.weights), ops.constant(layer.bias)
    last = (source.x.rank - 1,)
    if weights is None or bias is None or not source.has_one_gain_along(last):
        return None
    y = b.emit(layer.detached(clamp=None), source.x, layer.weights, b.const(np.zeros(bias.shape)))
    shift = layer.compute(source.shift, weights.astype(np.float64), bias.astype(np.float64))
    return Affine.of(y, source.gain[..., :1], shift).alike_along(last, b)
