"""Finds the ops from a model's inputs, through a transform and a logarithm, to its network."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from ir import ops
from ir.graph import Graph, Op, Value
from ir.types import Array

_LAYER = ops.Weighted | ops.Matmul
_LEAST_TAPS, _LEAST_BANDS = 32, 8  # a network's own kernels are shorter, and a score has fewer
_MOST_AUDIO_CHANNELS = 2
# A filter counts as tuned if half its energy lies in this share of the spectrum.
_NARROW_BAND = 1 / 16
_MOST_NEGATIVE_SHARE = 0.25  # of mel weights, which drift below zero if they are trained


class _Stage(IntEnum):
    """How far along a front end a value is."""

    SIGNAL = 0
    SPECTRUM = 1
    ENERGY = 2
    LOGARITHM = 3


def find_front_end(graph: Graph, *, filters: bool = True, cascades: bool = True) -> list[Op]:
    """Its ops in order, without those that make constants. Empty if the model has none.

    An FFT of the inputs starts one. With `filters`, so does a convolution or a matrix product, if
    a logarithm of its energy follows. `cascades` allows those that resample between their banks,
    as a constant-Q transform does.
    """
    stages, varying = _stages(graph, filters)
    anchors = [v.op for v, stage in stages.items() if v.op and _is_anchor(v.op, stage, stages)]
    required = _with_sources(anchors, varying)
    has_fft = any(isinstance(op, ops.Rfft) for op in required)
    if not required or not (has_fft or cascades or _has_one_rate(required)):
        return []
    front_end = _up_to_the_narrowest_cut(graph, required, stages, varying)
    has_logarithm = _Stage.LOGARITHM in stages.values()
    has_network = any(isinstance(op, _LAYER) and op not in front_end for op in graph.walk())
    return [op for op in graph.body.ops if op in front_end] if has_logarithm or has_network else []


def _stages(graph: Graph, filters: bool) -> tuple[dict[Value, _Stage], set[Value]]:
    """The stage of each value that a front end could make, and all values that are not constant."""
    carried = {state.input for state in graph.states}  # a front end has no memory
    fed = zip(graph.input_names, graph.body.args, strict=True)
    stages = {value: _Stage.SIGNAL for name, value in fed if name not in carried}
    varying = set(graph.body.args)
    for op in graph.body.ops:
        read = [value for value in op.operands if value in varying]
        if read or op.regions:
            varying.update(op.results)
        if op.regions or not read or not all(value in stages for value in read):
            continue
        stage = _stage_after(op, read, max(stages[value] for value in read), filters)
        # Where the model has codes of its own past the transform, the integer part keeps them.
        if stage is not None and (stage == _Stage.SIGNAL or not op.result.type.quant):
            stages[op.result] = stage
    return stages, varying


def _stage_after(op: Op, read: list[Value], before: _Stage, filters: bool) -> _Stage | None:
    """None for an op of the network."""
    if isinstance(op, ops.Weighted):
        weights = ops.constant(op.weights)
        return None if weights is None else _stage_after_layer(op, weights, before, filters)
    if isinstance(op, _LAYER) or (isinstance(op, ops.Gather) and op.operands[1] in read):
        return None
    if isinstance(op, ops.Rfft):
        return max(before, _Stage.SPECTRUM)
    is_square = isinstance(op, ops.Mul) and len(read) == 2
    rectifies = is_square or isinstance(op, ops.Abs | ops.Pow) or _cuts_at_zero(op)
    if before == _Stage.SPECTRUM and rectifies:
        return _Stage.ENERGY
    if before == _Stage.ENERGY and isinstance(op, ops.Log) and op.result.type.size >= _LEAST_BANDS:
        return _Stage.LOGARITHM
    return before


def _stage_after_layer(
    layer: ops.Weighted, weights: Array, before: _Stage, filters: bool
) -> _Stage | None:
    if before == _Stage.LOGARITHM:
        return None
    if before == _Stage.ENERGY:  # mel bands, or a smoothing over time
        is_average = -weights.clip(max=0).sum() <= _MOST_NEGATIVE_SHARE * np.abs(weights).sum()
        return before if is_average else None
    if filters and _is_filter_bank(layer, weights):
        return _Stage.ENERGY if _cuts_at_zero(layer) else _Stage.SPECTRUM
    is_one_filter = isinstance(layer, ops.Conv) and len(weights) <= _MOST_AUDIO_CHANNELS
    return before if is_one_filter and layer.clamp is None else None  # pre-emphasis, or resampling


def _cuts_at_zero(op: Op) -> bool:
    return op.bounds is not None and op.bounds[0] >= 0


def _is_filter_bank(layer: ops.Weighted, weights: Array) -> bool:
    """Long filters that slide along a signal, or a matrix whose rows are tuned to frequencies."""
    rows = weights.reshape(len(weights), -1)
    if len(rows) < _LEAST_BANDS or rows.shape[1] < _LEAST_TAPS:
        return False
    if isinstance(layer, ops.Conv) and max(weights.shape[1:-1]) == rows.shape[1]:
        return True
    if weights.shape[-1] != rows.shape[1]:
        return False
    some = rows[:: len(rows) // _LEAST_BANDS]
    energy = np.abs(np.fft.rfft(some)) ** 2
    strongest = np.sort(energy)[:, -max(int(energy.shape[1] * _NARROW_BAND), 1) :]
    return bool(np.median(2 * strongest.sum(1) - energy.sum(1)) > 0)


def _is_anchor(op: Op, stage: _Stage, stages: dict[Value, _Stage]) -> bool:
    """Whether it cannot be left to the integer part."""
    if isinstance(op, ops.Rfft):
        return stage != _Stage.ENERGY
    is_first_logarithm = isinstance(op, ops.Log) and stages[op.operands[0]] == _Stage.ENERGY
    return is_first_logarithm and stage == _Stage.LOGARITHM


def _with_sources(last: Iterable[Op], varying: set[Value]) -> set[Op]:
    found, pending = set(), list(last)
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [value.op for value in op.operands if value.op and value in varying]
    return found


def _has_one_rate(front_end: set[Op]) -> bool:
    resamplers = [
        op
        for op in front_end
        if isinstance(op, ops.Conv)
        and max(op.stride) > 1
        and op.weights.shape[0] <= _MOST_AUDIO_CHANNELS
    ]
    return len(resamplers) < 2


def _up_to_the_narrowest_cut(
    graph: Graph, required: set[Op], stages: dict[Value, _Stage], varying: set[Value]
) -> set[Op]:
    """Adds what follows, such as a floor in decibels or a normalization, as far as that pays.

    The cut is the last one with the fewest numbers to hand over, in the fewest tensors.
    """
    inside, added = set(required), []
    # For each value that crosses the cut, its readers on the other side.
    crossing = {op.result: readers for op in inside if (readers := op.result.uses.keys() - inside)}
    size = sum(value.type.size for value in crossing)
    narrowest, count = (size, len(crossing)), 0
    for op in graph.body.ops:
        if op in inside or op.regions or stages.get(op.result, _Stage.SIGNAL) == _Stage.SIGNAL:
            continue
        read = {value for value in op.operands if value in varying}
        if not all(value.op in inside for value in read):
            continue
        inside.add(op)
        added.append(op)
        for value in read:
            crossing[value].discard(op)
            if not crossing[value]:
                del crossing[value]
                size -= value.type.size
        crossing[op.result] = set(op.result.uses)
        size += op.result.type.size
        if (size, len(crossing)) <= narrowest:
            narrowest, count = (size, len(crossing)), len(added)
    return required.union(added[:count])
