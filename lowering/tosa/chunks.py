"""Cuts a large TOSA flatbuffer into runs of ops, for Arm's reference model.

That links n tensors in n² steps, keeps every result, and holds several copies of all weights. A
piece is a new root that lists some of the file's own ops, in front of the file. The weights at the
file's end are left off, and the piece brings a copy of those that it reads.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ir.flat_tables import FlatReader, FlatWriter, Place
from ir.types import Array
from lowering.tosa.flatbuffer import ENUMS

_WEIGHT_BYTES_A_PIECE = 32 << 20
_ELEMENTS_A_PIECE = 32 << 20  # of its results, which it stores in four bytes each

Run = Callable[[bytes, Sequence[Array]], Sequence[Array]]
"""Gives a flatbuffer's outputs for its inputs."""


@dataclass(frozen=True)
class _Operator:
    table: Place
    reads: list[Place]  # names, of which a file holds each once
    writes: list[Place]


@dataclass(frozen=True)
class _Piece:
    operators: list[_Operator]
    inputs: list[Place]
    outputs: list[Place]


class ChunkedModel:
    def __init__(self, flatbuffer: bytes, ops_a_piece: int = 400) -> None:
        self._flatbuffer = flatbuffer
        self._file = file = FlatReader(flatbuffer)
        main, *self._regions = file.vector(file.root, 1)
        (block,) = file.vector(main, 1)
        self._name, self._version = file.place(main, 0), file.place(file.root, 0)
        self._inputs, self._outputs = file.vector(block, 3), file.vector(block, 4)
        self._tensors, self._shapes = (
            {file.place(table, 0): table for table in file.vector(block, field)} for field in (2, 5)
        )
        operators = [
            _Operator(table, file.vector(table, 3), file.vector(table, 4))
            for table in file.vector(block, 1)
        ]
        self._constants = {op.writes[0]: op for op in operators if not op.reads}
        stored = {k: file.place(v, 3) for k, v in self._tensors.items() if k in self._constants}
        first_table = min(file.place(op.table, 2) for op in operators)  # of the file's graph
        self._weights = {name: place for name, place in stored.items() if place < first_table}
        runs = list(self._runs([op for op in operators if op.reads], ops_a_piece))
        self._pieces = list(self._link(runs))[::-1] if len(runs) > 1 else []

    def run(self, run: Run, inputs: Sequence[Array]) -> Sequence[Array]:
        if not self._pieces:
            return run(self._flatbuffer, inputs)
        known = dict(zip(self._inputs, inputs, strict=True))
        last_read = {name: piece for piece in self._pieces for name in piece.inputs}
        for piece in self._pieces:
            outputs = run(self._write(piece), [known[name] for name in piece.inputs])
            known.update(zip(piece.outputs, outputs, strict=True))
            for name in piece.inputs:
                if last_read[name] is piece and name not in self._outputs:
                    del known[name]
        return [known[name] for name in self._outputs]

    def _runs(self, operators: list[_Operator], length: int) -> Iterator[list[_Operator]]:
        """NumPy has no int48, so no cut parts such a sum from its readers."""
        last_read = {name: index for index, op in enumerate(operators) for name in op.reads}
        start = held_until = size = elements = 0
        for index, op in enumerate(operators):
            is_full = size > _WEIGHT_BYTES_A_PIECE or elements > _ELEMENTS_A_PIECE
            if (index >= start + length or is_full) and index > held_until:
                yield operators[start:index]
                start, size, elements = index, 0, 0
            weights = [self._weights[name] for name in op.reads if name in self._weights]
            size += sum(len(self._file.data(place)) for place in weights)
            for name in op.writes:
                elements += math.prod(self._file.integers(self._tensors[name], 1))
                if self._file.number(self._tensors[name], 2) == ENUMS["int64"]:
                    held_until = max(held_until, last_read[name])
        yield operators[start:]

    def _link(self, runs: list[list[_Operator]]) -> Iterator[_Piece]:
        """From the last to the first, as each gives what the later ones need."""
        needed = set(self._outputs)
        for run in reversed(runs):
            written = dict.fromkeys(name for op in run for name in op.writes)
            read = dict.fromkeys(name for op in run for name in op.reads if name not in written)
            constants = [self._constants[name] for name in read if name in self._constants]
            inputs = [name for name in read if name not in self._constants]
            yield _Piece(constants + run, inputs, [name for name in written if name in needed])
            needed.update(inputs)

    def _write(self, piece: _Piece) -> bytes:
        old, new = self._file, FlatWriter(before=len(self._flatbuffer))

        def tensor(name: Place) -> Place:
            table = self._tensors[name]
            if name not in self._weights:
                return table
            data = new.data(old.data(self._weights[name]))
            return new.table(name, old.place(table, 1), old.number(table, 2), data)

        names = [*piece.inputs, *(name for op in piece.operators for name in op.writes)]
        tensors = [tensor(name) for name in names if name in self._tensors]
        shapes = [self._shapes[name] for name in names if name in self._shapes]
        lists = [op.table for op in piece.operators], tensors, piece.inputs, piece.outputs, shapes
        block = new.table(self._name, *map(new.vector, lists))
        regions = new.vector([new.table(self._name, new.vector([block])), *self._regions])
        end = len(self._flatbuffer) - max(self._weights.values(), default=0)
        return new.finish(new.table(self._version, regions), b"TOSA") + self._flatbuffer[:end]
