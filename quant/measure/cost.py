"""Budgets work by a model of its cost. A clock would make results depend on the load."""

from collections.abc import Mapping
from dataclasses import dataclass

from ir import ops
from ir.graph import Graph

# Fitted to XNNPACK and NumPy on one core of a 2025 server. Only their rough size matters.
_SECONDS_A_CALL, _SECONDS_A_MULTIPLY, _SECONDS_AN_ELEMENT = 2e-5, 4e-11, 2e-9
_SECONDS_A_WEIGHT = 3e-10  # a dense layer waits for memory, not for its multiplier


@dataclass(frozen=True)
class Cost:
    """The seconds that simulating one sample takes."""

    calls: float
    arithmetic: float

    @classmethod
    def of(cls, graph: Graph, visits: Mapping[str, float]) -> "Cost":
        calls = arithmetic = 0.0
        for op in graph.walk():
            if op.operands and op.results:
                times = visits.get(op.result.name, 1)
                calls += times * _SECONDS_A_CALL
                arithmetic += times * ops.multiply_adds(op) * _SECONDS_A_MULTIPLY
                if isinstance(op, ops.Weighted):
                    arithmetic += times * op.weights.type.size * _SECONDS_A_WEIGHT
                arithmetic += times * op.result.type.size * _SECONDS_AN_ELEMENT
        return cls(calls, arithmetic)

    @property
    def seconds(self) -> float:
        return self.calls + self.arithmetic + _SECONDS_A_CALL

    @property
    def is_parallel(self) -> bool:
        """Threads help only where most time passes outside Python."""
        return self.arithmetic > self.calls

    def samples_in(self, seconds: float, least: int) -> int:
        return max(int(seconds / self.seconds), least)
