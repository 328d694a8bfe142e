"""Wide inputs: an int16 or int32 port with one scale, whose channels are narrowed inside.

One int8 scale cannot hold 1013 ± 8 beside 0.02 ± 0.01, nor data beside a sentinel such as -999. So
the first op standardizes each channel, and the weights that follow take in the inverse. A sentinel
saturates there, while the comparisons that look for it read the port itself.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from ir import ops
from ir.builder import Builder, ints
from ir.capabilities import Capabilities
from ir.graph import Graph, Op, Value
from ir.ops.affine import MOST_INT32_CODE
from ir.rewrite import apply_rules, drop_dead_code, producer, rewrites
from ir.types import Array, TensorType, quantized
from quant.measure.extremes import collect_min_max
from quant.measure.runner import Runner
from quant.measure.samples import Subset, fed_names
from quant.measure.scores import relative_difference
from quant.measure.workers import Workers
from quant.plan.exactness import largest_id, makes_integers, values_to_round
from quant.prepare.port_readers import (
    Comparison,
    comparisons_of,
    logarithms_of,
    moved_by,
    moves_after,
    replay,
    round_codes,
    roundings_of,
)
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.units.undoing import undo_standardization

_POOR_SHARE = 1 / 4  # of a range: a channel that spans less loses two of int8's bits
# A channel's own extremes rest on few values, so unseen ones pass them often. This costs one bit.
_MARGIN = 2
_STEPS_A_CHANNEL = {"int16": 2**7, "int32": 2**15}  # from its centre to its end, at the port
_CHECKED_SAMPLES = 64
_MOST_DIFFERENCE = 1e-3  # the port rounds nothing yet, so only float32's cancellation shows


@dataclass(frozen=True)
class _Input:
    """A port, and the reals called `name` that are moved or cast from it."""

    graph: Graph
    position: int
    name: str
    is_joined_with_unlike_ones: bool
    has_truth_values: bool  # of the target
    axis: int = -1  # of its channels, counted from the end

    @cached_property
    def value(self) -> Value:
        return next(value for value in self.graph.values() if value.name == self.name)

    @cached_property
    def moves(self) -> list[Op]:
        """With the cast, if there is one."""
        found, value = list[Op](), self.value
        while value.op:
            found.insert(0, value.op)
            value = value.op.operands[0]
        return found

    @property
    def holds_integers(self) -> bool:
        return any(isinstance(op, ops.Cast) for op in self.moves)

    @property
    def channel_axes(self) -> tuple[int, ...]:
        """A layer reads the channels last, and arithmetic may read them first."""
        x = self.value
        meets_a_layer = any(isinstance(op, ops.Conv | ops.Pool) for op in x.uses)
        return (-1,) if x.rank < 3 or meets_a_layer else (-1, 1 - x.rank)

    @property
    def comparisons(self) -> list[Comparison]:
        return list(comparisons_of(self.value)) if self.has_truth_values else []

    def arrays(self, samples: Subset) -> Iterator[Array]:
        return (moved_by(self.moves, sample[self.position]) for sample in samples)

    def rows(self, samples: Subset) -> Iterator[Array]:
        """Of each sample, [position, channel]."""
        for x in self.arrays(samples):
            yield np.moveaxis(x, self.axis, -1).reshape(-1, x.shape[self.axis])


def widen_inputs(graph: Graph, samples: Subset, capabilities: Capabilities) -> Counter[str]:
    """Leaves alone an input that one int8 scale suits, and one of ids."""
    counts: Counter[str] = Counter()
    positions = map(graph.input_names.index, fed_names(graph) if samples else ())
    reals = [(place, x) for place in positions for x in _reals_of(graph.body.args[place])]
    joined = _joined_with_unlike_ones(graph, [x for _, x in reals], samples)
    if not (compares := capabilities.has_truth_values):
        # A comparison then only works as a part of one table over the input.
        reals = [(place, x) for place, x in reals if all(c.moves for c in comparisons_of(x))]
    for port in [_Input(graph, place, x.name, x in joined, compares) for place, x in reals]:
        counts += _widen(port, samples)
    if not counts:
        return counts
    return counts + apply_rules(graph, [narrow_before_transposing]) + prepare_lifting(graph)


def _reals_of(port: Value) -> list[Value]:
    """Where the model starts to compute with a port: after the moves that put its channels last."""
    starts = [port]
    if port.type == TensorType(port.shape, "int32"):
        readers = (op for value, _ in moves_after(port) for op in value.uses)
        starts = [op.result for op in readers if isinstance(op, ops.Cast)]
    found = []
    for last in starts:
        value = last
        while isinstance(op := value.sole_user, ops.Reshape | ops.Transpose):
            value = op.result
            last = value if isinstance(op, ops.Transpose) else last
        if last.type.dtype == "float32" and last.rank and last.uses:
            found.append(last)
    return found


def _joined_with_unlike_ones(graph: Graph, reals: list[Value], samples: Subset) -> set[Value]:
    """An accelerometer's port and a gyroscope's each suit int8, until the two are joined."""
    joins = [
        (x, op)
        for x in reals
        for value, _ in moves_after(x)
        for op in value.uses
        if isinstance(op, ops.Concat)
    ]
    parts = {v.name for _, op in joins for v in op.operands if not isinstance(v.op, ops.Const)}
    if not parts:
        return set()
    seen = collect_min_max(graph, parts, samples.first(_CHECKED_SAMPLES), Workers()).extremes

    def is_poor(join: Op) -> bool:
        ends = np.array([seen[value.name].bounds for value in join.operands if value.name in seen])
        spans = np.ptp(ends.reshape(-1, 2), axis=1)  # none in a branch that no sample takes
        return bool(((spans > 0) & (spans < _POOR_SHARE * np.ptp([0, *ends.flat]))).any())

    return {x for x, join in joins if is_poor(join)}


def _widen(port: _Input, samples: Subset) -> Counter[str]:
    sentinels = _sentinels(port, samples)
    for ignored, axis in product([sentinels, []] if sentinels else [[]], port.channel_axes):
        trial = replace(port, graph=port.graph.clone(), axis=axis)
        type = _standardize(trial, samples, ignored)
        if type and (not ignored or _gives_the_same(port, trial.graph, samples, ignored)):
            if not port.holds_integers:
                taken = trial.graph.body.args[port.position]
                taken.type = type.with_shape(taken.shape)
            port.graph.restore(trial.graph)
            return Counter({f"{type.dtype}_input": 1})
    return Counter()


@rewrites(ops.ChannelAffine)
def narrow_before_transposing(op: ops.ChannelAffine, b: Builder) -> Value | None:
    """TFLite Micro transposes no int32, and an NPU moves fewer bytes so."""
    if (move := producer(op.operands[0], ops.Transpose)) is None:
        return None
    back = ints(np.argsort(move.order))
    return b.transpose(b.emit(op.with_axes_in(back), move.operands[0]), move.order)


def _sentinels(port: _Input, samples: Subset) -> list[float]:
    found: set[float] = set()
    for each in port.comparisons:
        found |= each.sentinels(port.arrays(samples))
    return sorted(found)


def _standardize(port: _Input, samples: Subset, sentinels: list[float]) -> TensorType | None:
    """Rewrites the graph, and gives the type that the port needs. None where int8 will do."""
    x, graph, comparisons = port.value, port.graph, port.comparisons
    logarithms = [each.within(lambda: port.arrays(samples)) for each in logarithms_of(x)]
    wide_logarithms, roundings = list(filter(None, logarithms)), roundings_of(x)
    centres, halves, is_poor = _units(port, samples, sentinels)
    if not (is_poor or wide_logarithms or port.is_joined_with_unlike_ones):
        return None
    last_ids = [largest_id(op) for op in roundings if makes_integers(op)]  # unseen ones too
    reach = max(
        [float((abs(centres) + halves).max()), *last_ids, *(each.reach for each in wide_logarithms)]
    )
    marks = max(map(abs, [0, *sentinels, *(each.number for each in comparisons)]))
    finest = min(float(halves.min()), _typical_span(port, samples, len(halves) > 1))
    type = _port_type(reach, marks, 0 if wide_logarithms or roundings else finest)

    readers = list(x.uses)  # those that read the codes from here on are left dead
    b = Builder(graph, x.op.next if x.op else graph.body.first, graph.input_names[port.position])
    codes = x
    if port.holds_integers:
        if reach > MOST_INT32_CODE or any(each.number % 1 for each in comparisons):
            return None
        moves = (op for op in port.moves if not isinstance(op, ops.Cast))
        codes, type = replay(moves, graph.body.args[port.position], b), quantized((), "int32", 1)
    for test in comparisons:
        test.op.result.replace_with(
            test.build(Builder(graph, test.op, test.op.layer), codes, type.scale)
        )
    for op, path in roundings.items():
        op.result.replace_with(round_codes(Builder(graph, op, op.layer), op, path, codes))
    for each in wide_logarithms:
        each.op.result.replace_with(each.build(Builder(graph, each.op, each.op.layer), codes))
    gains, shifts = tuple((1 / halves).tolist()), tuple((-centres / halves).tolist())
    narrowing = ops.ChannelAffine(gains, shifts, port.axis, clamp=(-1, 1))
    standard = b.emit(narrowing, codes)
    for op in readers:
        op.set_operands(standard if value is x else value for value in op.operands)
    drop_dead_code(graph)
    if standard in values_to_round(graph):  # arithmetic leads from it to a rounding
        return None
    tests = (
        op for v, _ in moves_after(standard) for op in v.uses if isinstance(op, ops.Comparison)
    )
    if port.holds_integers and any(tests):  # they are exact only while the integers are whole
        return None
    if is_read := bool(standard.uses):
        gain, shift = map(narrowing.by_channel, (halves, centres))
        undo_standardization(graph, standard, gain, shift, b.layer)
    return type if is_read or wide_logarithms else None


def _units(port: _Input, samples: Subset, sentinels: list[float]) -> tuple[Array, Array, bool]:
    """Each channel's centre and half its range, and whether one scale would serve any poorly."""
    low, high = np.full((2, port.value.shape[port.axis]), [[np.inf], [-np.inf]])
    ends = [0.0]
    for rows in port.rows(samples):
        x = np.ascontiguousarray(rows.T)  # NumPy reduces a few long rows far faster
        is_data = ~np.isin(x, np.array(sentinels, np.float32)) if sentinels else True
        low = np.minimum(low, x.min(1, where=is_data, initial=np.inf))
        high = np.maximum(high, x.max(1, where=is_data, initial=-np.inf))
        ends += [float(x.min()), float(x.max())]
    finest = (high - low).min(where=high > low, initial=np.inf)
    if finest >= _POOR_SHARE * (high.max() - low.min()):
        low, high = low.min(keepdims=True), high.max(keepdims=True)  # any layer can undo that
    low, high = (np.where(np.isfinite(end), end, 0) for end in (low, high))
    halves = np.where(high > low, _MARGIN * (high - low) / 2, np.maximum(abs(high), 1))
    return (low + high) / 2, halves, bool(finest < _POOR_SHARE * np.ptp(ends))


def _typical_span(port: _Input, samples: Subset, by_channel: bool) -> float:
    """Within one sample. A model may look at that alone, on an offset that drifts far more."""
    spans = [np.ptp(rows, 0 if by_channel else None) for rows in port.rows(samples)]
    typical = np.median(spans, 0)
    return float(np.min(typical, where=typical > 0, initial=np.inf))


def _port_type(reach: float, marks: float, finest: float) -> TensorType:
    """It holds the data's `reach` and, unless they are absurdly far, the `marks` beside it.

    `finest` is half of the least range that needs all its steps.
    """
    step = max(reach, marks) * 1.01 / 32767
    if step <= finest / _STEPS_A_CHANNEL["int16"]:
        return quantized((), "int16", np.float32(step).item())
    for_marks = min(2 * marks / MOST_INT32_CODE, finest / _STEPS_A_CHANNEL["int16"])
    step = max(finest / _STEPS_A_CHANNEL["int32"], 2 * reach / MOST_INT32_CODE, for_marks)
    # With a power of two, a caller's float32 division gives the same codes as ours.
    return quantized((), "int32", 2.0 ** math.ceil(math.log2(step)))


def _gives_the_same(port: _Input, trial: Graph, samples: Subset, sentinels: list[float]) -> bool:
    """Whether the model masks its sentinels everywhere, so that they may saturate."""
    marked = [np.isin(x, np.array(sentinels, np.float32)).any() for x in port.rows(samples)]
    rows = tuple(np.array(samples.rows)[marked][:_CHECKED_SAMPLES].tolist())
    before, after = Runner(port.graph), Runner(trial)
    return all(
        relative_difference(before.run(sample), after.run(sample)) <= _MOST_DIFFERENCE
        for sample in replace(samples, rows=rows)
    )
