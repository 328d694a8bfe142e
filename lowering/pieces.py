"""Cuts a long TOSA flatbuffer into runs of ops, as Arm's reference model links n tensors in n².

A piece is the unchanged file behind a new root, which lists some of its ops and tensors.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ir.flat_tables import FlatReader, FlatWriter, Place
from ir.types import Array
from lowering.flatbuffer import ENUMS

Run = Callable[[bytes, Sequence[Array]], Sequence[Array]]
"""Gives a flatbuffer's outputs for its inputs."""


@dataclass(frozen=True)
class _Operator:
    table: Place
    reads: list[Place]  # names, of which a file holds each once
    writes: list[Place]


@dataclass(frozen=True)
class _Piece:
    root: bytes
    inputs: list[Place]
    outputs: list[Place]


class Pieces:
    def __init__(self, flatbuffer: bytes, ops_a_piece: int = 400) -> None:
        self._flatbuffer, self._file = flatbuffer, FlatReader(flatbuffer)
        file = self._file
        main, *self._regions = file.vector(file.root, 1)
        (block,) = file.vector(main, 1)
        self._name, self._version = file.place(main, 0), file.place(file.root, 0)
        self._inputs, self._outputs = file.vector(block, 3), file.vector(block, 4)
        self._tensors, self._shapes = (
            {file.place(table, 0): table for table in file.vector(block, field)} for field in (2, 5)
        )
        operators = [
            _Operator(t, file.vector(t, 3), file.vector(t, 4)) for t in file.vector(block, 1)
        ]
        self._constants = {op.writes[0]: op for op in operators if not op.reads}
        runs = list(self._runs([op for op in operators if op.reads], ops_a_piece))
        self._pieces: list[_Piece] = []
        needed = set(self._outputs)
        for run in reversed(runs) if len(runs) > 1 else ():
            self._pieces.insert(0, self._piece(run, needed))
            needed.update(self._pieces[0].inputs)

    def run(self, run: Run, inputs: Sequence[Array]) -> Sequence[Array]:
        if not self._pieces:
            return run(self._flatbuffer, inputs)
        known = dict(zip(self._inputs, inputs, strict=True))
        for piece in self._pieces:
            outputs = run(piece.root + self._flatbuffer, [known[name] for name in piece.inputs])
            known.update(zip(piece.outputs, outputs, strict=True))
        return [known[name] for name in self._outputs]

    def _runs(self, operators: list[_Operator], length: int) -> Iterator[list[_Operator]]:
        """NumPy has no int48, so no cut parts such a sum from its readers."""
        last_read = {name: index for index, op in enumerate(operators) for name in op.reads}
        start = held_until = 0
        for index, op in enumerate(operators):
            if index >= start + length and index > held_until:
                yield operators[start:index]
                start = index
            for name in op.writes:
                if self._file.number(self._tensors[name], 2) == ENUMS["int64"]:
                    held_until = max(held_until, last_read[name])
        yield operators[start:]

    def _piece(self, run: list[_Operator], needed: set[Place]) -> _Piece:
        written = dict.fromkeys(name for op in run for name in op.writes)
        read = dict.fromkeys(name for op in run for name in op.reads if name not in written)
        constants = [self._constants[name] for name in read if name in self._constants]
        inputs = [name for name in read if name not in self._constants]
        outputs = [name for name in written if name in needed]
        tensors, shapes = (
            [tables[name] for name in read | written if name in tables]
            for tables in (self._tensors, self._shapes)
        )
        file = FlatWriter(before=len(self._flatbuffer))
        lists = [op.table for op in constants + run], tensors, inputs, outputs, shapes
        block = file.table(self._name, *map(file.vector, lists))
        regions = file.vector([file.table(self._name, file.vector([block])), *self._regions])
        return _Piece(file.finish(file.table(self._version, regions), b"TOSA"), inputs, outputs)
