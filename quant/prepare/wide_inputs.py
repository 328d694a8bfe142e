"""Wide inputs: an int16 or int32 port with one scale, whose channels are narrowed inside.

One int8 scale cannot hold 1013 ± 8 beside 0.02 ± 0.01, nor data beside a sentinel such as -999. So
the first op standardizes each channel, and the weights that follow take in the inverse. A sentinel
saturates there, while the comparisons that look for it read the port itself.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ir import ops
from ir.builder import Builder, ints
from ir.capabilities import Capabilities
from ir.graph import Graph, Op, Value
from ir.ops.affine import MOST_INT32_CODE
from ir.rewrite import apply_rules, producer, rewrites
from ir.types import Array, TensorType, quantized
from quant.measure.runner import Runner
from quant.measure.samples import Subset, fed_names
from quant.measure.scores import relative_difference
from quant.plan.exactness import compared_constant, values_to_round
from quant.prepare.matching import scalar_constant
from quant.prepare.prepare_lifting import prepare_lifting
from quant.prepare.units.undoing import undo_standardization

_POOR_SHARE = 1 / 4  # of a range: a channel that spans less loses two of int8's bits
# A channel's own extremes rest on few values, so unseen ones pass them often. This costs one bit.
_MARGIN = 2
_STEPS_A_CHANNEL = {"int16": 2**7, "int32": 2**15}  # from its centre to its end, at the port
_MOST_SENTINELS = 4  # distinct numbers beyond a threshold; more are data
_CHECKED_SAMPLES = 64
_MOST_DIFFERENCE = 1e-3  # the port rounds nothing yet, so only float32's cancellation shows


@dataclass(frozen=True)
class _Input:
    """A port, and the moves after which its channels are on `axis`."""

    graph: Graph
    position: int
    axis: int = -1  # counted from the end

    @property
    def moves(self) -> list[Op]:
        found, value = list[Op](), self.graph.body.args[self.position]
        while isinstance(op := value.sole_user, ops.Reshape | ops.Transpose):
            found.append(op)
            value = op.result
        while found and isinstance(found[-1], ops.Reshape):
            found.pop()
        return found

    @property
    def value(self) -> Value:
        return self.moves[-1].result if self.moves else self.graph.body.args[self.position]

    @property
    def channel_axes(self) -> tuple[int, ...]:
        """A layer reads the channels last, and arithmetic may read them first."""
        x = self.value
        meets_a_layer = any(isinstance(op, ops.Conv | ops.Pool) for op in x.uses)
        return (-1,) if x.rank < 3 or meets_a_layer else (-1, 1 - x.rank)

    @property
    def comparisons(self) -> dict[Op, float]:
        """Those with one number, and that number."""
        constants = {op: compared_constant(op) for op in self.value.uses}
        numbers = {op: scalar_constant(value) for op, value in constants.items() if value}
        same_shape = (op for op in numbers if op.result.shape == self.value.shape)
        return {op: number for op in same_shape if (number := numbers[op]) is not None}

    def rows(self, samples: Subset) -> Iterator[Array]:
        """Of each sample, [position, channel]."""
        moves = self.moves
        for sample in samples:
            x = sample[self.position]
            for op in moves:
                x = op.evaluate(x)
            yield np.moveaxis(x, self.axis, -1).reshape(-1, x.shape[self.axis])


def widen_inputs(graph: Graph, samples: Subset, capabilities: Capabilities) -> Counter[str]:
    """Leaves alone an input that one int8 scale suits, and one of ids."""
    counts: Counter[str] = Counter()
    for name in fed_names(graph) if samples else ():
        port = _Input(graph, graph.input_names.index(name))
        x = port.value
        if x.type.dtype != "float32" or not x.rank or not x.uses or x in values_to_round(graph):
            continue
        if port.comparisons and not capabilities.has_truth_values:
            continue  # there a comparison only works as a part of one table over the input
        sentinels = _sentinels(port, samples)
        for ignored, axis in product([sentinels, []] if sentinels else [[]], port.channel_axes):
            trial = _Input(graph.clone(), port.position, axis)
            type = _standardize(trial, samples, ignored)
            if type and (not ignored or _gives_the_same(port, trial.graph, samples, ignored)):
                trial.graph.body.args[port.position].type = type
                graph.restore(trial.graph)
                counts[f"{type.dtype}_input"] += 1
                break
    if not counts:
        return counts
    return counts + apply_rules(graph, [narrow_before_transposing]) + prepare_lifting(graph)


@rewrites(ops.ChannelAffine)
def narrow_before_transposing(op: ops.ChannelAffine, b: Builder) -> Value | None:
    """TFLite Micro transposes no int32, and an NPU moves fewer bytes so."""
    if (move := producer(op.operands[0], ops.Transpose)) is None:
        return None
    back = ints(np.argsort(move.order))
    return b.transpose(b.emit(op.with_axes_in(back), move.operands[0]), move.order)


def _sentinels(port: _Input, samples: Subset) -> list[float]:
    """What is tested for equality, and the few numbers that lie on one side of a threshold."""
    found: set[float] = set()
    for op, number in port.comparisons.items():
        if isinstance(op, ops.Equal):
            found.add(number)
            continue
        sides: list[set[float]] = [set(), set()]
        for x in port.rows(samples):
            holds = op.evaluate(*(x if v is port.value else np.array(number) for v in op.operands))
            for side, values in zip(sides, (x[holds], x[~holds]), strict=True):
                if len(side) <= _MOST_SENTINELS:
                    side.update(np.unique(values)[: _MOST_SENTINELS + 1].tolist())
        fewer, more = sorted(sides, key=len)
        if len(fewer) <= _MOST_SENTINELS < len(more):
            found |= fewer
    return sorted(found)


def _standardize(port: _Input, samples: Subset, sentinels: list[float]) -> TensorType | None:
    """Rewrites the graph, and gives the type that the port needs. None where int8 will do."""
    x = port.value
    low, high = np.full((2, x.shape[port.axis]), [[np.inf], [-np.inf]])
    ends = [0.0]
    for rows in port.rows(samples):
        is_data = ~np.isin(rows, np.array(sentinels, np.float32))
        low = np.minimum(low, rows.min(0, where=is_data, initial=np.inf))
        high = np.maximum(high, rows.max(0, where=is_data, initial=-np.inf))
        ends += [float(rows.min()), float(rows.max())]
    varies = high > low
    if not varies.any() or (high - low)[varies].min() >= _POOR_SHARE * np.ptp(ends):
        return None
    if (high - low)[varies].min() >= _POOR_SHARE * (high.max() - low.min()):
        low, high = low.min(keepdims=True), high.max(keepdims=True)  # any layer can undo that
    low, high = (np.where(np.isfinite(end), end, 0) for end in (low, high))
    centres = (low + high) / 2
    halves = np.where(high > low, _MARGIN * (high - low) / 2, np.maximum(abs(high), 1))

    comparisons = port.comparisons
    reach = float((abs(centres) + halves).max())
    marks = max(map(abs, [0, *sentinels, *comparisons.values()]))
    type = _port_type(reach, marks, float(halves.min()))
    readers = [op for op in x.uses if op not in comparisons]
    for op, number in comparisons.items():
        op.result.replace_with(
            _compare_codes(Builder(port.graph, op, op.layer), op, x, number, type)
        )
    first = x.op.next if x.op else port.graph.body.first
    b = Builder(port.graph, first, port.graph.input_names[port.position])
    gains, shifts = tuple((1 / halves).tolist()), tuple((-centres / halves).tolist())
    narrowing = ops.ChannelAffine(gains, shifts, port.axis, clamp=(-1, 1))
    standard = b.emit(narrowing, x)
    for op in readers:
        op.set_operands(standard if value is x else value for value in op.operands)
    undo_standardization(
        port.graph, standard, narrowing.by_channel(halves), narrowing.by_channel(centres), b.layer
    )
    return type.with_shape(port.graph.body.args[port.position].shape)


def _port_type(reach: float, marks: float, finest: float) -> TensorType:
    """It holds the data's `reach` and, unless they are absurdly far, the `marks` beside it."""
    step = max(reach, marks) * 1.01 / 32767
    if step <= finest / _STEPS_A_CHANNEL["int16"]:
        return quantized((), "int16", np.float32(step).item())
    for_marks = min(2 * marks / MOST_INT32_CODE, finest / _STEPS_A_CHANNEL["int16"])
    step = max(finest / _STEPS_A_CHANNEL["int32"], 2 * reach / MOST_INT32_CODE, for_marks)
    # With a power of two, a caller's float32 division gives the same codes as ours.
    return quantized((), "int32", 2.0 ** math.ceil(math.log2(step)))


def _compare_codes(b: Builder, op: Op, x: Value, number: float, port: TensorType) -> Value:
    """The same comparison, of the sign of the steps from the number's code."""
    code = round(np.clip(number / port.scale, -MOST_INT32_CODE + 1, MOST_INT32_CODE - 1))
    sign = b.emit(ops.ChannelAffine((1 / port.scale,), (-code,), clamp=(-1, 1)), x)
    if isinstance(op, ops.Equal):
        if abs(code) == MOST_INT32_CODE - 1:  # the number saturates, and no data gets that far
            return b.greater(sign, -0.5) if code > 0 else b.greater(0.5, sign)
        return b.emit(ops.And(), b.greater(sign, -0.5), b.greater(0.5, sign))
    edge = 0.5 if isinstance(op, ops.Greater) else -0.5
    return b.greater(sign, edge) if op.operands[0] is x else b.greater(-edge, sign)


def _gives_the_same(port: _Input, trial: Graph, samples: Subset, sentinels: list[float]) -> bool:
    """Whether the model masks its sentinels everywhere, so that they may saturate."""
    marked = [np.isin(x, np.array(sentinels, np.float32)).any() for x in port.rows(samples)]
    rows = tuple(np.array(samples.rows)[marked][:_CHECKED_SAMPLES].tolist())
    before, after = Runner(port.graph), Runner(trial)
    return all(
        relative_difference(before.run(sample), after.run(sample)) <= _MOST_DIFFERENCE
        for sample in replace(samples, rows=rows)
    )
