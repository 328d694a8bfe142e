"""A builder whose every helper yields TOSA."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ir.builder import Builder
from ir.graph import Graph, Op, Region, Value
from ir.types import TensorType
from lowering.targets import Target
from lowering.tosa.dialect import Tosa

Rounding = Literal["auto", "single", "double"]
Operands = Sequence[Value]
Conversion = Callable[["TosaBuilder", Any, Operands, TensorType], Value]
"""Given an op of the IR, its operands and its result's type, makes TOSA that gives that type."""


@dataclass(frozen=True)
class Settings:
    target: Target
    rounding: Rounding
    follows_litert: bool  # to the very codes of its reference kernels
    was_uint8: bool  # whose kernels round halves upward, where int8's round away from zero
    has_int48: bool  # already, in some layer's sum


class TosaBuilder(Builder):
    """Converts each op of the IR as it is emitted, so a conversion may be written in simpler ops.

    It stands before the op `source`, whose layer and name the new ops take.
    """

    def __init__(
        self, graph: Graph, source: Op, settings: Settings, convert: Conversion, double_round: bool
    ) -> None:
        super().__init__(graph, source, source.layer)
        self.settings, self.target, self.convert = settings, settings.target, convert
        self.double_round = double_round

    def insert(
        self,
        op: Op,
        operands: Iterable[Value],
        types: Iterable[TensorType],
        regions: Iterable[Region] = (),
        hint: str = "",
    ) -> list[Value]:
        return super().insert(op, operands, types, regions, hint or self.before.result.name)

    def emit(self, op: Op, *operands: Value, like: TensorType | None = None) -> Value:
        inferred = op.infer(*(value.type for value in operands))
        assert inferred is not None
        out = like.with_shape(inferred.shape) if like else inferred
        return self.convert(self, op, operands, out)

    def tosa(self, kind: str, operands: Operands, out: TensorType, **attributes: Any) -> Value:
        return self.insert(Tosa(f"tosa.{kind}", attributes), operands, [out])[0]

    def elementwise(self, kind: str, operands: Operands, like: TensorType, **attrs: Any) -> Value:
        """A TOSA op that broadcasts, on operands of any ranks."""
        rank = max(x.rank for x in operands)
        ranked = [self.reshape(x, (1,) * (rank - x.rank) + x.shape) for x in operands]
        shape = tuple(map(max, zip(*(x.shape for x in ranked), strict=True)))
        return self.tosa(kind, ranked, like.with_shape(shape), **attrs)
