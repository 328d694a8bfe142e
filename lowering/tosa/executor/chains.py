"""Translates neighbouring integer elementwise ops of one shape into a program of `run_chain`."""

import math
from collections.abc import Sequence

import numpy as np

from ir.types import Array, Shape
from lowering.tosa.executor.chain_kernel import SPAN, WORDS, Code, run_chain
from lowering.tosa.executor.reader import Operator, Tensor
from lowering.tosa.executor.scaling import RANGES, Scaling, clamp_bounds

_PLAIN = {
    kind: Code[kind.upper()]
    for kind in "add sub intdiv maximum minimum abs clz equal greater greater_equal select".split()  # noqa: SIM905
} | {
    f"{family}_{name}": Code[name.upper()]
    for family in ("bitwise", "logical")
    for name in ("and", "or", "xor")
}
_SHIFTS = ("arithmetic_right_shift", "logical_left_shift", "logical_right_shift")
KINDS = {*_PLAIN, *_SHIFTS, "bitwise_not", "logical_not"}
KINDS |= {"cast", "clamp", "mul", "negate", "rescale", "table"}
_WIDTHS = {"bool": 1, "int8": 1, "int16": 2, "int32": 4}


def can_chain(op: Operator) -> bool:
    return op.kind in KINDS and op.inputs[0].dtype in _WIDTHS and op.result.dtype in _WIDTHS


def _repeats(shape: Shape, full: Shape) -> tuple[int, int, int] | None:
    """A broadcast as (copies of each element, elements in a row, copies of each row), if it is."""
    counts, part = [1, 1, 1, 1], 0
    for has, wanted in zip(shape[::-1], full[::-1], strict=True):
        if wanted > 1:
            part += (has == wanted) != part % 2
            if part == len(counts):
                return None
            counts[part] *= wanted
    return counts[0], counts[1], counts[2]


class Chain:
    """Called with the arrays of `inputs`, it gives those of `outputs`."""

    def __init__(self, operators: Sequence[Operator], outputs: list[Tensor]) -> None:
        self.inputs: list[Tensor] = []
        self.outputs, self._shape = outputs, operators[0].result.shape
        self._size = math.prod(self._shape)
        self._rows: list[list[int]] = []
        self._blamed: list[Operator] = []
        self._entries: list[int] = []
        self._registers: dict[Tensor | int, int] = {}
        self._count = 0
        self._expanded: list[int] = []  # inputs whose broadcast LOAD cannot follow
        for op in operators:
            self._registers[op.result] = self._translate(op)
            self._blamed += [op] * (len(self._rows) - len(self._blamed))
        self._finish([self._registers[tensor] for tensor in outputs])
        if len(operators) > 2 and [(x.dtype, x.shape) for x in self.inputs] == [
            ("int8", self._shape)
        ]:
            self._tabulate()

    def _finish(self, registers: list[int]) -> None:
        for index, (tensor, register) in enumerate(zip(self.outputs, registers, strict=True)):
            self._emit(Code.STORE, [register], len(self.inputs) + index, _WIDTHS[tensor.dtype])
        self._program = np.array(self._rows, np.int64).reshape(-1)
        self._tables = np.array(self._entries, np.int32)

    def _tabulate(self) -> None:
        """Any function of one int8 tensor is a lookup, if it is defined for every code."""
        results = [np.empty(256, x.dtype) for x in self.outputs]
        if self._run([np.arange(-128, 128, dtype=np.int8), *results], 256):
            return
        self._rows, self._count = [], 0
        self._entries = [entry for result in results for entry in result.tolist()]
        x = self._emit(Code.LOAD, [], 0, 1, 1, self._size, 1)
        self._finish([self._emit(Code.TABLE8, [x], 256 * i) for i in range(len(results))])

    def _run(self, arrays: list[Array], total: int) -> int:
        places = np.array([n for x in arrays for n in (x.ctypes.data, x.size)], np.int64)
        return run_chain(self._program, self._tables, places, self._count, total)

    def __call__(self, *operands: Array) -> list[Array]:
        held = list(operands)
        for index in self._expanded:
            held[index] = np.broadcast_to(held[index], (len(held[index]), *self._shape))
        held = [np.ascontiguousarray(x) for x in held]
        samples = max(map(len, held), default=1)
        results = [np.empty((samples, *self._shape), x.dtype) for x in self.outputs]
        if at := self._run(held + results, samples * self._size):
            raise self._blamed[at - 1].undefined()
        return results

    def _emit(self, code: Code, operands: Sequence[int], *numbers: int) -> int:
        row = [int(code), self._count, *operands, *[0] * (3 - len(operands)), *numbers]
        self._rows.append(row + [0] * (WORDS - len(row)))
        self._count += code != Code.STORE
        return self._count - 1

    def _number(self, value: int) -> int:
        if value not in self._registers:
            self._registers[value] = self._emit(Code.FILL, [], value)
        return self._registers[value]

    def _register(self, tensor: Tensor) -> int:
        if tensor.data is not None and tensor.data.size == 1:
            return self._number(int(tensor.data.item()))
        if tensor not in self._registers:
            self._registers[tensor] = self._load(tensor)
        return self._registers[tensor]

    def _load(self, tensor: Tensor) -> int:
        shape = (1,) * (len(self._shape) - len(tensor.shape)) + tensor.shape
        repeats = _repeats(shape, self._shape)
        if repeats is None:
            self._expanded.append(len(self.inputs))
            repeats = (1, self._size, 1)
        elif tensor.data is not None and repeats[:2] == (1, tensor.size) and tensor.size < SPAN:
            # A short row of constants is laid out many times, to be loaded in few pieces.
            data = np.tile(tensor.values, SPAN // tensor.size + 1)
            tensor, repeats = Tensor(data.shape, tensor.dtype, data[None]), (1, data.size, 1)
        self.inputs.append(tensor)
        return self._emit(Code.LOAD, [], len(self.inputs) - 1, _WIDTHS[tensor.dtype], *repeats)

    def _translate(self, op: Operator) -> int:
        """Gives the register of its result."""
        if op.kind in _PLAIN:
            return self._emit(_PLAIN[op.kind], [self._register(x) for x in op.inputs])
        source, dtype = op.inputs[0], op.result.dtype
        x, bits = self._register(source), 8 * _WIDTHS[dtype]
        match op.kind:
            case "rescale":
                s = Scaling.of(op)
                code = Code.RESCALE if len(s.shift) == 1 else Code.RESCALE_CHANNELS
                numbers = (s.input_zp, s.output_zp, s.low, s.high, s.rounds_twice << 30)
                return self._emit(code, [x, *map(self._register, op.inputs[1:3])], *numbers)
            case "mul":
                y = self._register(op.inputs[1])
                return self._emit(Code.MUL, [x, y], op.inputs[2].values.item())
            case "clamp":
                return self._emit(Code.CLAMP, [x], *map(int, clamp_bounds(op)))
            case "table":
                start = len(self._entries)
                self._entries += op.inputs[1].values.tolist()
                return self._emit(Code.TABLE8 if dtype == "int8" else Code.TABLE16, [x], start)
            case "negate":
                origin = sum(zero_point.values.item() for zero_point in op.inputs[1:])
                return self._emit(Code.NEGATE, [x], origin, *RANGES[dtype])
            case "bitwise_not" | "logical_not":
                return self._emit(Code.XOR, [x, self._number(1 if dtype == "bool" else -1)])
            case "cast" if dtype == "bool":
                return self._emit(Code.IS_NONZERO, [x])
            case "cast":
                return x if bits >= 8 * _WIDTHS[source.dtype] else self._emit(Code.WRAP, [x], bits)
        rounds = op.kind == "arithmetic_right_shift" and op.attributes.flag(0)
        return self._emit(Code[op.kind.upper()], [x, self._register(op.inputs[1])], bits, rounds)
