"""Arithmetic that int32, the widest integer of a graph, would get wrong."""

from collections.abc import Sequence

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.evaluator import ConstantValues, evaluate_op
from ir.graph import Graph, Op, Value
from ir.importers.integer_bounds import outgrowing_ops
from ir.refusals import Refusals
from ir.types import Array

WIDE_TYPES = ("int64", "uint32", "uint64")
TOO_WIDE = "its integers do not fit the 32 bits that TOSA has"
_MAY_OUTGROW = (
    "its 64-bit result can outgrow the 32 bits that TOSA has; clip its operands in the model, or "
    "compute it before the model"
)


class WideIntegers:
    """Works constants out in 64 bits. One that does not fit stands in the graph saturated,
    and may only go into other constants, or stand for "no bound"."""

    def __init__(self, constants: ConstantValues) -> None:
        self.constants = constants
        self._true: dict[Value, Array] = {}
        self._computed: list[Value] = []  # what the source computes in 64 bits

    def constant(self, b: Builder, numbers: Array) -> Value:
        if numbers.dtype == np.uint64 and (numbers >> np.uint64(63)).any():
            numbers = np.minimum(numbers, np.uint64(2**63 - 1))  # as a bound, it is as good
        numbers = np.asarray(numbers, np.int64)
        value = b.const(numbers)
        if (numbers.astype(np.int32) != numbers).any():
            self._true[value] = numbers
        return value

    def any_too_wide(self, values: Sequence[Value]) -> bool:
        return any(value in self._true for value in values)

    def numbers(self, value: Value) -> Array | None:
        """A constant's true values, with integers as int64."""
        found = self._true[value] if value in self._true else self.constants.of(value)
        return found.astype(np.int64) if found is not None and found.dtype.kind == "i" else found

    def settle(
        self, b: Builder, operands: Sequence[Value], result: Value, dtype: str, takes_bounds: bool
    ) -> Value:
        """The true result of a source op of type `dtype`, for which `b` has made its ops."""
        too_wide = [value for value in operands if value in self._true]
        computes = any(isinstance(op, _COMPUTING) for op in b.made)
        if not too_wide and not (dtype in WIDE_TYPES and (computes or dtype != "int64")):
            return result
        read = {result, *(value for op in b.made for value in op.operands)}
        exact = self._evaluate(b.made, result) if read.issuperset(too_wide) else None
        if exact is None:
            if dtype == "int64":
                self._computed += [value for op in b.made for value in op.results]
            if too_wide and not takes_bounds:
                raise Unsupported(TOO_WIDE)
            for op in b.made if too_wide else ():  # copies, since the originals must end unread
                inner = Builder(b.graph, op, b.layer)
                op.set_operands(
                    inner.const(self._true[v]) if v in too_wide else v for v in op.operands
                )
            return result
        if exact.dtype.kind != "i":
            return b.const(exact)
        if dtype == "uint64" and (exact < 0).any():
            raise Unsupported(TOO_WIDE)
        return self.constant(b, exact.astype(dtype) if "int" in dtype else exact)

    def refuse_unsettled(self, graph: Graph, refusals: Refusals) -> None:
        """Call it once dead ops are gone: what is left reaches an output, a loop or a branch."""
        names = {value.name for value in self._true}
        for op in graph.body.walk() if names else ():
            if isinstance(op, ops.Const) and op.result.name in names:
                refusals.add(op.layer, "the constant", TOO_WIDE)
        computed = {value.name for value in self._computed}
        for op in outgrowing_ops(graph, computed) if computed else ():
            refusals.add(op.layer, op.name, _MAY_OUTGROW)

    def _evaluate(self, made: Sequence[Op], result: Value) -> Array | None:
        known: dict[Value, Array] = {}

        def of(value: Value) -> Array | None:
            return known[value] if value in known else self.numbers(value)

        for op in made:
            operands = [x for value in op.operands if (x := of(value)) is not None]
            if op.regions or len(operands) < len(op.operands):
                return None
            if isinstance(op, ops.Cast) and op.dtype == "int32":
                known[op.result] = operands[0].astype(np.int64)
            elif operands and self.constants.of(op.result) is not None:  # or else it is too large
                known[op.result] = evaluate_op(op, operands)
        return of(result)


_COMPUTING = (ops.Binary, ops.Pointwise, ops.Reduction, ops.Cast)
