"""Wide inputs: an int16 or int32 port with one scale, whose channels are narrowed inside.

One int8 scale cannot hold 1013 ± 8 beside 0.02 ± 0.01, nor data beside a sentinel such as -999. So
the first op standardizes each channel, and the weights that follow take in the inverse. A sentinel
saturates there, while the comparisons that look for it read the port itself.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.capabilities import Capabilities
from ir.graph import Graph, Op, Value
from ir.ops.affine import MOST_INT32_CODE
from ir.types import Array, TensorType, quantized
from quant.measure.runner import Runner
from quant.measure.samples import Subset, fed_names
from quant.measure.scores import relative_difference
from quant.plan.exactness import compared_constant, values_to_round
from quant.prepare.channel_scales import undo_standardization
from quant.prepare.matching import scalar_constant
from quant.prepare.prepare_lifting import prepare_lifting

_POOR_SHARE = 1 / 4  # of a range: a channel that spans less loses two of int8's bits
# A channel's own extremes rest on few values, so unseen ones pass them often. This costs one bit.
_MARGIN = 2
_STEPS_A_CHANNEL = {"int16": 2**7, "int32": 2**15}  # from its centre to its end, at the port
_MOST_SENTINELS = 4  # distinct numbers beyond a threshold; more are data
_CHECKED_SAMPLES = 64
_MOST_DIFFERENCE = 1e-3  # the port rounds nothing yet, so only float32's cancellation shows


@dataclass(frozen=True)
class _Input:
    """A port, and the moves after which its channels are on the last axis."""

    graph: Graph
    position: int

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
            yield x.reshape(-1, x.shape[-1])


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
        for ignored in [sentinels, []] if sentinels else [[]]:
            trial = _Input(graph.clone(), port.position)
            type = _standardize(trial, samples, ignored)
            if type and (not ignored or _gives_the_same(port, trial.graph, samples, ignored)):
                trial.graph.body.args[port.position].type = type
                graph.restore(trial.graph)
                counts[f"{type.dtype}_input"] += 1
                break
    return counts + prepare_lifting(graph) if counts else counts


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
    low, high = np.full((2, x.shape[-1]), [[np.inf], [-np.inf]])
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
    standard = b.emit(ops.ChannelAffine(gains, shifts, clamp=(-1, 1)), x)
    for op in readers:
        op.set_operands(standard if value is x else value for value in op.operands)
    undo_standardization(port.graph, standard, halves, centres, b.layer)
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
