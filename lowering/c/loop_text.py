"""Writes a loop as C. Each value is computed in the outermost `for` that determines it."""

import math
import re
from dataclasses import dataclass, field
from functools import cache

from lowering.c.expressions import Call, Expression, Literal, Load, Reduce
from lowering.c.kernel_files import kernel_files
from lowering.c.steps import Loop
from lowering.c.unit import C_TYPES, Pointers, Unit, braced
from lowering.c.views import Buffer, View
from lowering.firmware import c_text

LANES = 4
_LOCAL_TYPES = {"float32": "float", "int64": "int64_t"}
_MOST_UNROLLED_TAPS = 9
_FEWEST_BYTES_FOR_A_CALL = 32  # of memmove or memset


@dataclass
class Level:
    """One `for`, over an axis of the views."""

    axis: int
    variable: str
    count: int | str
    unrolls: bool = False
    lines: list[str] = field(default_factory=list)
    values: dict[Expression, str] = field(default_factory=dict)


@cache
def _lane_functions() -> frozenset[str]:
    return frozenset(re.findall(r"lanes (\w+)_x4\(", kernel_files()["kernels/lanes.h"]))


def takes_lanes(loop: Loop) -> bool:
    """Whether neighbours along the loop's last axis can be computed side by side."""
    axis = len(loop.target.shape) - 1
    return (
        axis >= 0
        and loop.target.strides[axis] == 1
        and all(view.strides[axis] in (0, 1) for view in loop.loads)
        and not any(each.indices.strides[axis] for view in loop.views for each in view.lookups)
        and all(node.dtype not in _LOCAL_TYPES for node in loop.nodes)
        and all(x.function in _lane_functions() for x in loop.nodes if isinstance(x, Call | Reduce))
    )


def _number(literal: Literal) -> str:
    if literal.dtype == "float32":
        return c_text.real(float(literal.value), "f")
    return "INT32_MIN" if literal.value == -(2**31) else str(int(literal.value))


class LoopWriter:
    """`levels` run from the outermost in."""

    def __init__(self, unit: Unit, loop: Loop, levels: list[Level], pointers: Pointers) -> None:
        self._loop, self._pointers = loop, pointers
        self._levels = [Level(-1, "", 0), *levels]
        self._lane_axis = len(loop.target.shape) - 1 if takes_lanes(loop) else None
        self._locals, self._live = 0, "LANES"
        for level in levels:
            if level.axis == self._lane_axis and loop.target.shape[-1] % LANES:
                self._live = f"{level.count} - {level.variable}"
        if any(node.dtype == "float32" for node in loop.nodes):
            unit.headers.add("floats.h")

    def statement(self, accumulates: bool = False) -> list[str]:
        target = self._loop.target
        value, _ = self._value(self._loop.value)
        pointer, (index, _) = self._pointers.name(target.buffer, "out"), self._index(target)
        type = C_TYPES[target.dtype]
        if accumulates:
            value = f"{self._function('add')}({self._load(target)[0]}, {value})"
        if self._lane_axis is None:
            return self._closed(f"{pointer}[{index}] = ({type}){value};")
        return self._closed(f"store_{type}(&{pointer}[{index}], {value}, {self._live});")

    def row_copy(self, row_bytes: int) -> list[str]:
        """For levels that leave out the last axis, which is copied or filled by one call."""
        target, value = self._loop.target, self._loop.value
        to = f"&{self._pointers.name(target.buffer, 'out')}[{self._index(target)[0]}]"
        if isinstance(value, Literal):
            return self._closed(f"memset({to}, {int(value.value)}, {row_bytes});")
        assert isinstance(value, Load)
        source = f"&{self._pointers.name(value.view.buffer)}[{self._index(value.view)[0]}]"
        return self._closed(f"memmove({to}, {source}, {row_bytes});")

    def _closed(self, statement: str, depth: int = 1) -> list[str]:
        """Ends the innermost level with a statement, and closes all levels from `depth` on."""
        self._levels[-1].lines.append(statement)
        while len(self._levels) > depth:
            level = self._levels.pop()
            i = level.variable
            advance = f"{i} += LANES" if level.axis == self._lane_axis else f"{i}++"
            lines = self._levels[-1].lines
            if level.unrolls:
                lines.append("UNROLL(4)")
            lines += braced(f"for (int {i} = 0; {i} < {level.count}; {advance})", level.lines)
        return self._pointers.declarations + self._levels[0].lines

    def _fresh(self, stem: str = "t") -> str:
        self._locals += 1
        return f"{stem}{self._locals}"

    def _type(self, dtype: str) -> str:
        return _LOCAL_TYPES.get(dtype, "int32_t") if self._lane_axis is None else "lanes"

    def _function(self, name: str) -> str:
        return name if self._lane_axis is None else f"V({name})"

    def _spread(self, number: str) -> str:
        return number if self._lane_axis is None else f"splat({number})"

    def _index(self, view: View) -> tuple[str, int]:
        """Of the current element in the view's buffer, and the innermost level that changes it."""
        terms, depth = [], 0
        for number, level in enumerate(self._levels):
            if 0 <= level.axis < len(view.shape) and (stride := view.strides[level.axis]):
                terms.append(level.variable if stride == 1 else f"{level.variable} * {stride}")
                depth = number
        for lookup in view.lookups:
            (place, at), row = self._index(lookup.indices), self._fresh("row")
            lines = self._levels[at].lines
            lines.append(
                f"const int32_t {row} = {self._pointers.name(lookup.indices.buffer)}[{place}];"
            )
            if lookup.limit:
                lines.append(f"if ({row} < 0 || {row} >= {lookup.limit}) return 1;")
            terms.append(f"{row} * {lookup.stride}")
            depth = max(depth, at)
        if view.offset or not terms:
            terms.append(str(view.offset))
        return " + ".join(terms), depth

    def _value(self, node: Expression) -> tuple[str, int]:
        """Its C, and the level in which it is computed."""
        if isinstance(node, Literal):
            return self._spread(_number(node)), 0
        for depth, level in enumerate(self._levels):
            if node in level.values:
                return level.values[node], depth
        if isinstance(node, Reduce):
            name, depth = self._reduce(node), len(self._levels) - 1
        else:
            text, depth = self._load(node.view) if isinstance(node, Load) else self._call(node)
            name = self._fresh()
            self._levels[depth].lines.append(f"const {self._type(node.dtype)} {name} = {text};")
        self._levels[depth].values[node] = name
        return name, depth

    def _load(self, view: View) -> tuple[str, int]:
        index, depth = self._index(view)
        element = f"{self._pointers.name(view.buffer)}[{index}]"
        if self._lane_axis is None or not view.strides[self._lane_axis]:
            return self._spread(element), depth
        return f"load_{C_TYPES[view.dtype]}(&{element}, {self._live})", depth

    def _call(self, node: Call) -> tuple[str, int]:
        operands, depths = zip(*map(self._value, node.operands), strict=True)
        settings = [
            self._pointers.name(x) if isinstance(x, Buffer) else _number(Literal(x, "int32"))
            for x in node.settings
        ]
        arguments, depth = ", ".join([*operands, *settings]), max(depths)
        if node.function == "intdiv":
            self._levels[depth].lines.append(f"if (!can_divide({arguments})) return 1;")
        return f"{self._function(node.function)}({arguments})", depth

    def _reduce(self, node: Reduce) -> str:
        depth, total, lines = len(self._levels), self._fresh(), self._levels[-1].lines
        initial, _ = self._value(node.initial)
        finds_position = node.function.startswith("beats")
        type = self._type(node.initial.dtype if finds_position else node.dtype)
        lines.append(f"{type} {total} = {initial};")
        is_pool = (
            isinstance(node.operands[0], Load) and math.prod(node.extents) <= _MOST_UNROLLED_TAPS
        )
        for axis, count in enumerate(node.extents, depth - 1):
            self._levels.append(Level(axis, f"i{axis}", count, unrolls=is_pool))
        element, _ = self._value(node.operands[0])
        if not finds_position:
            self._closed(f"{total} = {self._function(node.function)}({total}, {element});", depth)
            return total
        position = self._fresh()
        lines.append(f"int32_t {position} = 0;")
        update = f"{total} = {element}, {position} = i{depth - 1};"
        self._closed(f"if ({node.function}({element}, {total})) {update}", depth)
        return position


def _with_fewest_axes(loop: Loop) -> Loop:
    shape: list[int] = []
    rest = [size for size in loop.target.shape if size > 1]
    while rest:
        size = rest.pop(0)
        if shape and loop.can_reshape((*shape[:-1], shape[-1] * size, *rest)):
            shape[-1] *= size
        else:
            shape.append(size)
    return loop.reshaped(tuple(shape))


def _row_bytes(loop: Loop) -> int:
    """The length of the rows that a loop only copies or fills, or else 0."""
    value, target = loop.value, loop.target
    if isinstance(value, Literal):
        is_plain = target.buffer.itemsize == 1 or (
            value.value == 0 and math.copysign(1, value.value) > 0
        )
    else:
        is_plain = isinstance(value, Load) and value.dtype == target.dtype
    rows = all(
        view.strides[-1:] == (1,) and not any(each.indices.strides[-1] for each in view.lookups)
        for view in loop.views
    )
    return target.shape[-1] * target.buffer.itemsize if is_plain and rows else 0


def loop_lines(unit: Unit, loop: Loop) -> list[str]:
    loop = _with_fewest_axes(loop)
    levels = [Level(axis, f"i{axis}", size) for axis, size in enumerate(loop.target.shape)]
    if (row_bytes := _row_bytes(loop)) >= _FEWEST_BYTES_FOR_A_CALL:
        return LoopWriter(unit, loop, levels[:-1], Pointers(unit)).row_copy(row_bytes)
    return LoopWriter(unit, loop, levels, Pointers(unit)).statement()
