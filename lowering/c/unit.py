"""The C file that is being written: its functions, its constants and the kernels that it needs."""

from collections.abc import Iterable

from ir.types import Array
from lowering.c.memory import Arena
from lowering.c.views import Buffer

C_TYPES = {"bool": "i8", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64"}
C_TYPES["float32"] = "f32"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def braced(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{", *indented(lines), "}"]


class Unit:
    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.headers = {"lanes.h"}
        self.functions: list[str] = []
        self.constants: dict[str, Array] = {}
        self.code_bytes = 0  # an estimate, from above
        self._names: dict[Buffer | tuple[str, bytes], str] = {}
        self._helpers: dict[str, str] = {}

    def pointer(self, buffer: Buffer) -> str:
        """Equal constants are stored once."""
        type = C_TYPES[buffer.dtype]
        if buffer.data is None:
            return f"({type} *)at(arena, {self.arena.offsets[buffer]})"
        if buffer not in self._names:
            content = buffer.dtype, buffer.data.tobytes()
            name = self._names.setdefault(content, f"constant_{len(self.constants)}")
            self._names[buffer], self.constants[name] = name, buffer.data
        return f"(const {type} *){self._names[buffer]}"

    def define(self, signature: str, lines: Iterable[str], comment: str = "") -> None:
        heading = [f"/* {comment} */"] if comment else []
        self.functions.append("\n".join([*heading, signature, "{", *indented(lines), "}"]))

    def helper(
        self,
        stem: str,
        parameters: str,
        lines: list[str],
        code_bytes: int,
        linkage: str = "OUTLINED",
    ) -> str:
        """A function with its sizes fixed, which layers of the same sizes share."""
        key = "\n".join([linkage, parameters, *lines])
        if key not in self._helpers or linkage == "INLINE":
            self.code_bytes += code_bytes
        if key not in self._helpers:
            self._helpers[key] = f"{stem}_{len(self.functions)}"
            self.define(f"{linkage} void {self._helpers[key]}({parameters})", lines)
        return self._helpers[key]


class Pointers:
    """The local names that one function gives to buffers."""

    def __init__(self, unit: Unit, parameters: dict[Buffer, str] | None = None) -> None:
        self._unit = unit
        self._names = dict(parameters or {})
        self.declarations: list[str] = []

    def name(self, buffer: Buffer, hint: str = "") -> str:
        if buffer not in self._names:
            stem = "x" if buffer.data is None else "k"
            name = self._names[buffer] = hint or f"{stem}{len(self._names)}"
            type = (
                C_TYPES[buffer.dtype] if buffer.data is None else f"const {C_TYPES[buffer.dtype]}"
            )
            self.declarations.append(f"{type} *const {name} = {self._unit.pointer(buffer)};")
        return self._names[buffer]
