"""Reverse-mode differentiation of a float graph: what a small error in each value does to others.

One backward run gives that for every tensor at once, where rounding one tensor at a time would
take a forward run for each.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.evaluator import evaluate_op, snap_to_type
from ir.graph import Graph, Op, Region, Value
from ir.ops.base import Elementwise
from ir.types import Array
from quant.measure.derivatives import Derivatives
from quant.measure.memory import is_large
from quant.measure.runner import Runner


@dataclass(eq=False)
class Step:
    """One computed value. A loop makes a step for each of its values on each turn."""

    value: Value
    inputs: Sequence["Step | None"]  # None for a constant
    is_carried: bool  # into or out of a region, so it is its one input
    held: Array | None  # None where the result is computed again when it is needed

    @property
    def result(self) -> Array:
        if self.held is None:
            assert self.value.op is not None
            self.held = snap_to_type(self.value, evaluate_op(self.value.op, operands_of(self)))
        return self.held


Tape = list[Step]
Visitor = Callable[[Step, Array], None]
"""Sees each step, last first, with the gradient of its result."""


class Differentiator:
    """Serves any number of threads."""

    def __init__(self, graph: Graph) -> None:
        self._runner = Runner(graph, set(graph.values()))
        self._derivatives = Derivatives()
        self._regions = {
            arg: region for op in graph.walk() for region in op.regions for arg in region.args
        }

    def record(self, sample: Sequence[Array]) -> Tape:
        tape: Tape = []
        latest: dict[Value, Step] = {}
        turning: set[Op] = set()

        def hook(value: Value, x: Array) -> Array:
            x = snap_to_type(value, x)
            source = self._carried_from(value, latest, turning)
            read = [source] if source else value.op.operands if value.op else []
            held = None if _is_recomputed(value) else np.array(x)
            latest[value] = Step(value, [latest.get(v) for v in read], source is not None, held)
            tape.append(latest[value])
            return x if held is None else held

        self._runner.run(sample, hook)
        return tape

    def _carried_from(
        self, value: Value, latest: Mapping[Value, Step], turning: set[Op]
    ) -> Value | None:
        """`turning` holds the loops whose body has run since they were entered."""
        if isinstance(op := value.op, ops.If):
            condition = op.operands[0]
            holds = latest[condition].result if condition in latest else ops.constant(condition)
            return op.regions[0 if holds else 1].outputs[op.results.index(value)]
        if isinstance(op, ops.While):
            turning.discard(op)
            return op.regions[0].args[op.results.index(value)]
        region: Region | None = self._regions.get(value)
        if region is None or region.owner is None:
            return None
        loop, index = region.owner, region.args.index(value)
        condition_region, body = loop.regions
        if region is body:
            turning.add(loop)
            return condition_region.args[index]
        return (body.outputs if loop in turning else loop.operands)[index]

    def run_backward(self, tape: Tape, seeds: Mapping[Value, Array], visit: Visitor) -> None:
        """`seeds` are the gradients of values outside any region. It empties the tape."""
        pending = {step: seeds[step.value] for step in tape if step.value in seeds}
        with np.errstate(all="ignore"):
            while tape:
                step = tape.pop()
                if (gradient := pending.pop(step, None)) is None:
                    continue
                visit(step, gradient)
                for source, each in zip(step.inputs, self._of(step, gradient), strict=False):
                    if source and each is not None and source.value.type.is_real:
                        pending[source] = pending[source] + each if source in pending else each

    def _of(self, step: Step, gradient: Array) -> Sequence[Array | None]:
        op = step.value.op
        if step.is_carried or op is None:
            return [gradient]
        return self._derivatives.of(op, gradient, step.result, operands_of(step))


def _is_recomputed(value: Value) -> bool:
    """Long attention's scores would fill the tape, and follow quickly from much smaller tensors."""
    is_quick = isinstance(value.op, ops.Matmul | ops.Softmax | Elementwise | ops.Movement)
    return is_quick and is_large(value.type)


def operands_of(step: Step) -> list[Array]:
    assert step.value.op is not None
    pairs = zip(step.inputs, step.value.op.operands, strict=True)
    return [source.result if source else np.asarray(ops.constant(v)) for source, v in pairs]
