"""Constants, and what the families of ops share."""

import zlib
from dataclasses import field
from typing import Any

import numpy as np

from ir.errors import InvalidOp
from ir.graph import Op, Value
from ir.types import Array, Bounds, Order, Shape, TensorType

Padding = tuple[tuple[int, int], ...]

_PRINTED_ELEMENTS = 8


def require(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidOp(problem)


def common_dtype(*types: TensorType) -> str:
    dtypes = {t.real.dtype for t in types}
    require(len(dtypes) == 1, f"its operands mix the types {sorted(dtypes)}")
    return dtypes.pop()


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [
        set(c) - {1} for c in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    ]
    require(all(len(c) < 2 for c in columns), f"the shapes {list(shapes)} do not broadcast")
    return tuple(c.pop() if c else 1 for c in columns)


def describe_array(data: Array) -> str:
    """Small arrays in full and large ones as a digest, so that weights do not drown a diff."""
    if data.size > _PRINTED_ELEMENTS:
        return f"#{zlib.crc32(np.ascontiguousarray(data).data):08x}"
    spell = "{:.7g}".format if data.dtype.kind == "f" else str
    return f"[{', '.join(map(spell, data.ravel().tolist()))}]"


class Const(Op):
    """Read-only stored data: codes, if the result's type is quantized."""

    data: Array
    summary: str = field(default="")

    def attributes(self) -> dict[str, Any]:
        return {}

    def store(self, data: Array) -> None:
        """Replaces the data. The old array stays as it is, since clones may share it."""
        self.data, self.summary = np.asarray(data), ""
        self.data.flags.writeable = False

    def describe(self) -> str:
        self.summary = self.summary or describe_array(self.data)
        return self.summary

    def infer(self, *operands: TensorType) -> None:
        require(self.data.shape == self.result.shape, "its data has another shape than its type")

    def evaluate(self, *operands: Array) -> Array:
        return self.result.type.decode(self.data)


def constant(value: Value) -> Array | None:
    """The real values of a constant."""
    return value.op.evaluate() if isinstance(value.op, Const) else None


class Elementwise(Op):
    """Makes each element from the elements at the same place, and so works in any layout."""

    def transposed(self, order: Order) -> Op | None:
        return None if self.regions else self.detached()


class AlongAxes(Op):
    """Works along its `axes`, and treats all the others alike."""

    axes: tuple[int, ...]

    def transposed(self, order: Order) -> Op:
        return self.detached(axes=tuple(sorted(map(order.index, self.axes))))


class ChannelWise(Op):
    """Makes each channel from the same channel of its input, and commutes with a factor on it."""

    def channel_sources(self) -> Array | None:
        channels = self.result.shape[-1]
        return np.arange(channels) if self.operands[0].shape[-1] == channels else None


class Fusing(Op):
    """An op that can take in the ReLU, or any other clamp, that follows it."""

    clamp: Bounds | None = field(default=None, kw_only=True)

    @property
    def bounds(self) -> Bounds | None:
        return self.clamp

    def compute(self, *operands: Array) -> Array:
        """A new array with the result before the clamp."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array:
        result = np.asarray(self.compute(*operands))
        return result if self.clamp is None else result.clip(*self.clamp, out=result)


class Expandable(Op):
    """An op that can be written with simpler ones: `ir.expansions` says how."""
