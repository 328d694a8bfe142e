"""Reads the blocks of any writer's TOSA 1.0 flatbuffer, by the schema tosa.fbs.

No library serves. Vela's generated code is for the schema of TOSA 0.80. The deserializer of
tosa_tools prints two warnings for each 1.0 file, and took 10 ms to copy a 3.7 MB model that this
reads in 5, with the weights left in place.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ir.errors import TosaqError
from ir.flat_tables import Table
from ir.types import Array, Shape
from lowering.tosa.flatbuffer import ENUMS, OPS
from lowering.tosa.reference_model import undefined_result

Kernel = Callable[..., Array]
"""Gives an op's result for its operands.

Each has a leading batch axis, whose length is 1 where all samples have the same value.
"""

_KINDS = {number: name.removeprefix("tosa.") for name, number in OPS.items()}
_DTYPES = {ENUMS[name]: name for name in ("bool", "int8", "int16", "int32", "int64", "float32")}
_DTYPES[ENUMS["int4"]] = "int8"
_NO_ATTRIBUTES = Table(bytes([8, 0, 0, 0, 4, 0, 4, 0, 4, 0, 0, 0]))


@dataclass(eq=False, slots=True)
class Tensor:
    """int48 is held in int64, and int4 in int8. A constant has `data`, with a batch axis of 1."""

    shape: Shape
    dtype: str
    data: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Array:
        """Of an operand that TOSA wants constant, such as a zero point or a shape."""
        if self.data is None:
            raise unsupported("a zero point, multiplier, table or shape that is not constant")
        return self.data.reshape(-1)


@dataclass(eq=False, slots=True)
class Operator:
    kind: str
    attributes: Table
    inputs: list[Tensor]
    outputs: list[Tensor]
    table: Table

    @property
    def result(self) -> Tensor:
        return self.outputs[0]

    def undefined(self) -> TosaqError:
        location = self.table.table(5)
        text = location.string(0).decode(errors="replace") if location else ""
        place = f" at {text}" if text else ""
        return undefined_result(f"model.tosa has no defined result for {self.kind.upper()}{place}.")


@dataclass(frozen=True)
class Block:
    """Its operators are in an order in which they can run, and without those of constants."""

    inputs: list[Tensor]
    operators: list[Operator]
    outputs: list[Tensor]


def unsupported(what: str) -> TosaqError:
    return TosaqError("verification_failed", f"model.tosa has {what}, which tosaq never writes.")


def read_blocks(flatbuffer: bytes) -> dict[bytes, Block]:
    """By name. The entry point comes first."""
    tables = [block for region in Table(flatbuffer).tables(1) for block in region.tables(1)]
    tables.sort(key=lambda block: block.string(0) != b"main")
    return {block.string(0): _block(block) for block in tables}


def _block(block: Table) -> Block:
    tensors = {table.string(0): _tensor(table) for table in block.tables(2)}
    for table in block.tables(5):
        sizes = table.data(2).view(np.int64)[: table.number(1)]
        tensors[table.string(0)] = Tensor(sizes.shape, "int64", sizes[None])
    operators = []
    for table in block.tables(1):
        kind = _KINDS.get(table.number(0), "an op from after TOSA 1.0")
        if kind not in ("const", "const_shape"):
            reads, writes = ([tensors[name] for name in table.strings(field)] for field in (3, 4))
            operators.append(Operator(kind, table.table(2) or _NO_ATTRIBUTES, reads, writes, table))
    inputs, outputs = ([tensors[name] for name in block.strings(field)] for field in (3, 4))
    return Block(inputs, _in_order(operators), outputs)


def _tensor(table: Table) -> Tensor:
    shape, type, stored = table.integers(1), table.number(2), table.data(3)
    if type not in _DTYPES:
        raise unsupported(f"a tensor of type number {type}")
    tensor = Tensor(shape, _DTYPES[type])
    if len(stored):
        if type == ENUMS["int4"]:  # the first of a pair is in the low bits
            stored = np.stack([stored << 4, stored], 1).view(np.int8) >> 4
        elif type == ENUMS["int64"]:
            padded = np.zeros((tensor.size, 8), np.uint8)
            padded[:, 2:] = stored[: 6 * tensor.size].reshape(-1, 6)
            stored = padded.view(np.int64) >> 16
        tensor.data = np.frombuffer(stored, tensor.dtype, tensor.size).reshape(1, *shape)
    return tensor


def _in_order(operators: list[Operator]) -> list[Operator]:
    """A file may list them in any order. One that can run as it stands is kept."""
    unwritten = {tensor for op in operators for tensor in op.outputs}
    waiting: dict[Tensor, list[Operator]] = {}
    ordered, stack = [], operators[::-1]
    while stack:
        op = stack.pop()
        if unwritten.isdisjoint(op.inputs):
            ordered.append(op)
            unwritten.difference_update(op.outputs)
            for tensor in op.outputs:
                stack += waiting.pop(tensor, ())
        else:
            waiting.setdefault(next(x for x in op.inputs if x in unwritten), []).append(op)
    if waiting:
        raise unsupported("a cycle of ops")
    return ordered
