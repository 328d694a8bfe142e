"""What a converter works with."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ir import ops
from ir.builder import Builder, ints
from ir.errors import Unsupported
from ir.graph import Graph, Op, Region, Value
from ir.importers.fixed_inputs import KnownTooLate
from ir.importers.request import ImportRequest
from ir.importers.savedmodel.attributes import Attributes
from ir.importers.wide_integers import WideIntegers
from ir.ops.base import require
from ir.types import Array, TensorType

Table = dict[str, Callable[..., Any]]


class ConversionContext(Builder):
    """A builder that knows the source op's attributes, and which of its operands are constant."""

    def __init__(
        self, graph: Graph, before: Op, op: Op, wide: WideIntegers, request: ImportRequest
    ) -> None:
        super().__init__(graph, before, op.layer)
        self.source, self.attrs = op, Attributes(op.attributes())
        self.wide, self.constants = wide, wide.constants
        self._request = request

    @property
    def region_here(self) -> Region:
        assert self.before.parent is not None
        return self.before.parent

    def emit(self, op: Op, *operands: Value, like: TensorType | None = None) -> Value:
        """These ops inherit a uint8 input's grid, though their results need not lie on it."""
        leaves_grid = isinstance(op, ops.AvgPool | ops.Resize | ops.Scatter)
        if leaves_grid or (isinstance(op, ops.Pad) and op.fill):
            like = operands[0].type.real
        result = super().emit(op, *operands, like=like)
        self.check_size(result.shape)
        return result

    def check_size(self, shape: Iterable[int]) -> None:
        """Call it before allocating anything of a size that the model chose."""
        self._request.check_size(self.layer, TensorType(tuple(n or 1 for n in shape)))

    def known(self, value: Value, what: str) -> Array:
        found = self.constants.of(value)
        if found is None:
            reason = f"its {what} is known only at run time, and TOSA needs it fixed"
            raise KnownTooLate(reason, value)
        return found

    def integers(self, value: Value, what: str) -> tuple[int, ...]:
        return ints(self.known(value, what).ravel())

    def integer(self, value: Value, what: str) -> int:
        return int(self.known(value, what).item())

    def pairs(self, value: Value, what: str) -> ops.Padding:
        return tuple((int(a), int(b)) for a, b in self.known(value, what).reshape(-1, 2))

    def entries(self, vector: Value) -> list[int | Value]:
        """A vector of indices, of which only some may be constant."""
        require(vector.type.size <= 64, "it has too many indices")
        if (found := self.constants.of(vector)) is not None:
            return list(ints(found.ravel()))
        is_joined = isinstance(vector.op, ops.Concat) and vector.rank == 1
        if vector.op and is_joined:
            return [entry for part in vector.op.operands for entry in self.entries(part)]
        flat = self.reshape(vector, [-1])
        return [self.reshape(self.narrow(flat, 0, i, 1), ()) for i in range(flat.shape[0])]

    def full(self, shape: Iterable[int], number: float, dtype: str) -> Value:
        return full(self, shape, number, dtype)

    def channels_last(self, x: Value) -> Value:
        return self.move_axis(x, 1, -1) if self.is_channels_first else x

    def source_layout(self, x: Value) -> Value:
        return self.move_axis(x, -1, 1) if self.is_channels_first else x

    @property
    def is_channels_first(self) -> bool:
        layout = self.attrs.get("data_format", "NHWC")
        if layout in ("NCHW", "NCDHW", "CHANNELS_FIRST"):
            return True
        if layout not in ("NHWC", "NDHWC", "CHANNELS_LAST"):
            raise Unsupported(f"its data format is {layout!r}")
        return False


def full(b: Builder, shape: Iterable[int], number: float, dtype: str) -> Value:
    sizes = ints(shape)
    return b.broadcast_to(b.const(np.full((1,) * len(sizes), number, dtype)), sizes)
