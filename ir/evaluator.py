"""The NumPy evaluator: it defines what a graph means.

Values are reals. A value of a quantized type is rounded to that type's grid.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ir import ops
from ir.errors import InvalidOp, TosaqError
from ir.graph import GenericOp, Graph, Op, Region, Value
from ir.types import Array

Known = dict[Value, Array]
Hook = Callable[[Value, Array], Array]
"""Sees each computed value, on every step of a loop, and gives what is stored for it."""


def snap_to_type(value: Value, real: Array) -> Array:
    return value.type.snap(real) if value.type.quant else real


def reads(op: Op) -> list[Value]:
    return [*op.operands, *(value for region in op.regions for value in region.captures())]


def last_reads(steps: Sequence[Sequence[Value]]) -> list[list[Value]]:
    """Given what each step reads, what no later step needs."""
    last = {value: index for index, step in enumerate(steps) for value in step}
    dead: list[list[Value]] = [[] for _ in steps]
    for value, index in last.items():
        dead[index].append(value)
    return dead


class Evaluator:
    """Runs one graph, from any number of threads. Make a new one after changing the graph."""

    def __init__(self, graph: Graph) -> None:
        self._body, self._loop_steps = graph.body, graph.loop_steps
        self._constants = {
            op.result: op.evaluate() for op in graph.body.walk() if isinstance(op, ops.Const)
        }
        self._ops = {graph.body: _computed(graph.body)} | {
            region: _computed(region) for op in graph.body.walk() for region in op.regions
        }
        self._dead = last_reads([*map(reads, self._ops[graph.body]), graph.body.outputs])

    def start(self, inputs: Sequence[Array], hook: Hook = snap_to_type) -> Known:
        """What is known before the first op."""
        fed = {v: hook(v, x) for v, x in zip(self._body.args, inputs, strict=True)}
        return self._constants | fed

    def run(self, inputs: Sequence[Array], hook: Hook = snap_to_type) -> list[Array]:
        known = self.start(inputs, hook)
        for op, dead in zip(self._ops[self._body], self._dead, strict=False):
            self.step(op, known, hook)
            for value in dead:
                del known[value]
        return [known[value] for value in self._body.outputs]

    def step(self, op: Op, known: Known, hook: Hook = snap_to_type) -> None:
        """Adds one op's results to what is known."""
        with np.errstate(all="ignore"):
            self._run_ops((op,), known, hook)

    def _run_ops(self, run: Sequence[Op], known: Known, hook: Hook) -> None:
        for op in run:
            operands = [known[value] for value in op.operands]
            if op.regions and isinstance(op, ops.ControlFlow):
                results = self._control(op, operands, known, hook)
                known.update((v, hook(v, x)) for v, x in zip(op.results, results, strict=True))
                continue
            try:
                known[op.results[0]] = hook(op.results[0], op.evaluate(*operands))
            except InvalidOp as error:
                raise _cannot_run(op, error) from None

    def _control(self, op: Op, carried: list[Array], known: Known, hook: Hook) -> list[Array]:
        if isinstance(op, ops.If):
            return self._enter(op.regions[0 if carried[0] else 1], (), known, hook)
        condition, body = op.regions
        for _ in range(self._loop_steps + 1):
            if not self._enter(condition, carried, known, hook)[0]:
                return carried
            carried = self._enter(body, carried, known, hook)
        raise TosaqError(
            "limit_exceeded",
            f"The loop {op.layer!r} did not end within {self._loop_steps} steps. "
            "Check the inputs that bound it.",
        )

    def _enter(self, body: Region, args: Sequence[Array], known: Known, hook: Hook) -> list[Array]:
        for value, x in zip(body.args, args, strict=True):
            known[value] = hook(value, x)
        self._run_ops(self._ops[body], known, hook)
        return [known[value] for value in body.outputs]


def _computed(region: Region) -> list[Op]:
    return [op for op in region.ops if not isinstance(op, ops.Const)]


def _cannot_run(op: Op, error: InvalidOp) -> TosaqError:
    detail = f"Layer {op.layer!r} cannot run: {error}. Check the values that reach it."
    return TosaqError("invalid_values", detail)


def evaluate_op(op: Op, operands: Sequence[Array]) -> Array:
    try:
        with np.errstate(all="ignore"):
            return op.evaluate(*operands)
    except InvalidOp as error:
        raise _cannot_run(op, error) from None


class ConstantValues:
    """Works out values that depend on constants alone, such as shapes, and changes no op."""

    def __init__(self, known: Mapping[Value, Array] | None = None, most_bytes: int = 1 << 28):
        self._known: dict[Value, Array | None] = dict(known or {})
        self._most_bytes = most_bytes

    def of(self, wanted: Value) -> Array | None:
        pending = [wanted]
        while pending:
            value = pending[-1]
            op = value.op
            if value in self._known:
                pending.pop()
            elif op is None or self._is_out_of_reach(op):
                self._known[value] = None
            elif missing := [v for v in op.operands if v not in self._known]:
                pending.append(missing[0])
            else:
                operands = [x for v in op.operands if (x := self._known[v]) is not None]
                result = evaluate_op(op, operands)
                self._known[value] = snap_to_type(value, result) if operands else result
        return self._known[wanted]

    def _is_out_of_reach(self, op: Op) -> bool:
        if isinstance(op, GenericOp | ops.ControlFlow):
            return True
        too_large = bool(op.operands) and op.result.type.nbytes > self._most_bytes
        return too_large or any(self._known.get(value, 0) is None for value in op.operands)
