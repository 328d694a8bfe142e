"""Finds the elements of a state that a gate only blends with other values, as in a GRU."""

from collections.abc import Mapping, Sequence

import numpy as np

from ir import ops
from ir.evaluator import Evaluator, evaluate_op, snap_to_type
from ir.graph import Graph, Op, Value
from ir.types import Array
from quant.measure.samples import Sample, with_states

_FAR = 1e4  # a logit at which every sigmoid has levelled off
_PUSH = 16  # times a state's size, which is beyond what it is blended with
_ROUNDINGS = 4  # of float32, by which a shut gate may still move an element


def is_gate(op: Op | None) -> bool:
    """Whether it is a function that levels off at 0 and at 1."""
    if not (isinstance(op, ops.Pointwise) and op.operands[0].type.is_real):
        return False
    channels = op.result.shape[-1:]  # a trained range may differ from one to the next
    ends = [evaluate_op(op, [np.full(channels, x, np.float32)]) for x in (-_FAR, _FAR)]
    return bool(np.allclose(np.sort(ends, 0).T, (0, 1), atol=1e-3))


def blend_limits(
    graph: Graph,
    samples: Sequence[Sample],
    links: Mapping[int, int],
    states: Mapping[int, Array],
    directions: Mapping[int, Array],
) -> dict[int, Array]:
    """How much further each element can get in its direction. Infinite unless it is a blend.

    Real data may keep a gate all but shut, and then a blend creeps on like a sum. So each gate is
    opened or shut at random: a blend that is pushed far out then falls back or stays, but never
    gets further. `links` leads from a state's input position to its output's.
    """
    evaluator, rng = Evaluator(graph), np.random.default_rng(0)
    logits = {op.operands[0] for op in graph.walk() if is_gate(op)}

    def at_random(value: Value, x: Array) -> Array:
        if value in logits:
            return np.asarray(rng.choice(np.array([-_FAR, _FAR], np.float32), x.shape))
        return snap_to_type(value, x)

    pushes = {i: _PUSH * (1 + abs(states[i]).max()) for i in directions}
    pushed = {i: (states[i] + x * pushes[i]).astype(np.float32) for i, x in directions.items()}
    runs = [evaluator.run(with_states(each, {**states, **pushed}), at_random) for each in samples]
    limits = {}
    for i, direction in directions.items():
        after = np.stack([outputs[links[i]] for outputs in runs])
        slack = _ROUNDINGS * np.spacing(abs(pushed[i]))
        never_grows = ((after - pushed[i]) * direction <= slack).all(0)
        lead = (after - states[i]) * direction
        furthest = np.where(lead < pushes[i] / 2, lead, -np.inf).max(0)
        limits[i] = np.where(never_grows & np.isfinite(furthest), furthest.clip(0), np.inf)
    return limits
