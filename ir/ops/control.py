"""Control flow. The evaluator runs the regions."""

from collections.abc import Sequence

from ir.graph import Op, Value
from ir.ops.base import require
from ir.types import TensorType


def _require_alike(*groups: Sequence[Value]) -> None:
    types = [[str(value.type.real) for value in group] for group in groups]
    require(all(t == types[0] for t in types), f"its shapes or types change on the way: {types}")


def _require_condition(values: Sequence[Value]) -> None:
    holds = [value.type for value in values] == [TensorType((), "bool")]
    require(holds, "its condition is not one truth value")


class ControlFlow(Op):
    def carried(self) -> list[tuple[Value, ...]]:
        """For each result, all the values that are one and the same tensor in turn."""
        raise NotImplementedError


class If(ControlFlow):
    """(condition), with a then and an else region that take no arguments."""

    def carried(self) -> list[tuple[Value, ...]]:
        return list(zip(self.results, *(r.outputs for r in self.regions), strict=True))

    def infer(self, *operands: TensorType) -> None:
        _require_condition(self.operands)
        _require_alike(self.results, *(region.outputs for region in self.regions))


class While(ControlFlow):
    """(first values), with a condition region and a body region that take the current ones."""

    def _stages(self) -> list[Sequence[Value]]:
        condition, body = self.regions
        return [self.results, self.operands, condition.args, body.args, body.outputs]

    def carried(self) -> list[tuple[Value, ...]]:
        return list(zip(*self._stages(), strict=True))

    def infer(self, *operands: TensorType) -> None:
        _require_condition(self.regions[0].outputs)
        _require_alike(*self._stages())
