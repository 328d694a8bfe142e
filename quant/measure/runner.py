"""Runs a graph quickly: long runs of ops on XNNPACK, and the rest on the NumPy evaluator."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from ir import ops
from ir.builder import Builder
from ir.evaluator import Evaluator, Hook, Known, last_reads, reads, snap_to_type
from ir.graph import Graph, Op, Value
from ir.types import Array, Shape, TensorType
from quant.measure import xnnpack
from quant.measure.memory import is_large

_MOST_OPS_A_KERNEL = 400  # LiteRT prepares a model in more than linear time
_WORTH_A_KERNEL = 50_000  # multiply-adds; below that, NumPy is done before LiteRT has started
_SLOW_IN_NUMPY = ops.Conv | ops.Pool | ops.Resize | ops.Prelu

Step = Callable[[Known, Hook], None]


class Kernel:
    """Consecutive ops on XNNPACK. Each thread that runs it gets an interpreter of its own."""

    def __init__(self, run: Sequence[Op], watched: Collection[Value] = ()) -> None:
        inside = set(run)
        self.inputs = list(
            dict.fromkeys(
                value
                for op in run
                for value in op.operands
                if value.op not in inside and not isinstance(value.op, ops.Const)
            )
        )
        results = [op.result for op in run]
        self._kept = {value for value in results if not inside.issuperset(value.uses)}
        self._outputs = [value for value in results if value in self._kept or value in watched]
        self._run, self._watched = run, watched
        self._idle: list[tuple[Any, list[Any]]] = []

    @cached_property
    def _model(self) -> tuple[bytes, list[int]]:
        return xnnpack.write(self._run, self.inputs, self._outputs)

    def _start(self) -> tuple[Any, list[Any]]:
        content, outputs = self._model
        lite = Interpreter(model_content=content, num_threads=1)
        lite.allocate_tensors()
        return lite, [lite.tensor(index) for index in outputs]

    def __call__(self, known: Known, hook: Hook) -> None:
        try:
            lite, views = self._idle.pop()
        except IndexError:
            lite, views = self._start()
        for index, value in enumerate(self.inputs):
            lite.set_tensor(index, known[value])
        lite.invoke()
        for value, view in zip(self._outputs, views, strict=True):
            self._hand_over(value, view(), known, hook)
        self._idle.append((lite, views))

    def _hand_over(self, value: Value, view: Array, known: Known, hook: Hook) -> None:
        result = hook(value, view) if value in self._watched else view
        if value in self._kept:
            known[value] = view.copy() if result is view else result


def _computed(op: Op) -> list[Value]:
    return [value for value in (*op.operands, op.result) if not isinstance(value.op, ops.Const)]


def _suits_xnnpack(run: Sequence[Op]) -> bool:
    first = run[0]
    if not xnnpack.takes(first):
        return False
    if not any(isinstance(op, _SLOW_IN_NUMPY) for op in run):
        # A kernel keeps its tensors between runs, where NumPy frees them.
        if any(is_large(value.type) for op in run for value in _computed(op)):
            return False
        if len(run) == 1 and not first.result.type.quant:
            return False
    return sum(map(ops.multiply_adds, run)) >= _WORTH_A_KERNEL


@dataclass(frozen=True)
class Stage:
    ops: list[Op]
    step: Step
    reads: list[Value]
    dead: list[Value]  # what no later stage reads

    def advance(self, known: Known, hook: Hook = snap_to_type) -> None:
        self.step(known, hook)
        for value in self.dead:
            known.pop(value, None)


class Runner:
    """Like `Evaluator`, but a hook is sure to see only the `watched` values.

    What a hook sees may be a view that the next run overwrites, and may be rounded already. An op
    for which `starts_stage` holds is not fused with those before it.
    """

    def __init__(
        self,
        graph: Graph,
        watched: Collection[Value] = (),
        starts_stage: Callable[[Op], bool] = lambda op: False,
    ) -> None:
        self.graph, self.evaluator = graph, Evaluator(graph)
        runs = _group([op for op in graph.body.ops if not isinstance(op, ops.Const)], starts_stage)
        steps: list[Step] = [
            Kernel(run, watched) if _suits_xnnpack(run) else partial(self.evaluator.step, run[0])
            for run in runs
        ]
        read = [[value for op in run for value in reads(op)] for run in runs]
        self.stages = list(map(Stage, runs, steps, read, last_reads([*read, graph.body.outputs])))

    def run(self, inputs: Sequence[Array], hook: Hook = snap_to_type) -> list[Array]:
        known = self.evaluator.start(inputs, hook)
        for stage in self.stages:
            stage.advance(known, hook)
        return [known[value] for value in self.graph.body.outputs]


def conv_runner(conv: ops.Conv, shape: Shape, weights: Array) -> Runner:
    """One convolution of an input of that shape, without a bias."""
    graph = Graph()
    b, x = Builder(graph), graph.add_input("x", TensorType(shape))
    graph.add_output("y", b.emit(conv, x, b.const(weights), b.const(np.zeros(len(weights)))))
    return Runner(graph)


def _group(all_ops: list[Op], starts_stage: Callable[[Op], bool]) -> list[list[Op]]:
    runs: list[list[Op]] = []
    for op in all_ops:
        has_room = runs and len(runs[-1]) < _MOST_OPS_A_KERNEL
        if has_room and not starts_stage(op) and xnnpack.takes(op) and xnnpack.takes(runs[-1][0]):
            runs[-1].append(op)
        else:
            runs.append([op])
    return [part for run in runs for part in ([run] if _suits_xnnpack(run) else [[o] for o in run])]
