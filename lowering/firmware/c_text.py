"""Spells names, numbers and arrays in C99."""

import math
import re
from collections.abc import Iterable

import numpy as np

from ir.types import Array

_LONGEST_STRING = 4095  # that a C99 compiler must take
_LONGEST_STEM = 32  # with a prefix and a number, within the 63 characters that C99 tells apart
_UNSAFE = re.compile(rb"[^A-Za-z0-9 _.,:;/()\[\]<>=+-]")  # '?' could start a trigraph
_NUMBERS_A_LINE, _BYTES_A_LINE = 16, 40


def string(text: str) -> str:
    """A literal with the text's UTF-8. An octal escape, unlike a hex one, ends after 3 digits."""
    data = text.encode(errors="replace")[:_LONGEST_STRING]
    return '"' + _UNSAFE.sub(lambda found: b"\\%03o" % found[0][0], data).decode() + '"'


def identifiers(names: Iterable[str]) -> list[str]:
    """A distinct run of capitals, digits and underscores for each name, to follow a prefix."""
    taken: dict[str, None] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", name).upper()[-_LONGEST_STEM:].strip("_") or "PORT"
        choice, count = stem, 1
        while choice in taken:
            count += 1
            choice = f"{stem}_{count}"
        taken[choice] = None
    return list(taken)


def element_type(dtype: str) -> str:
    return {"float32": "float", "float64": "double", "bool": "uint8_t"}.get(dtype, f"{dtype}_t")


def array(name: str, values: Array) -> str:
    """The definition of a flat, static array."""
    flat = values.ravel()
    if flat.dtype.kind == "f":
        numbers = [real(number, "f" if flat.itemsize == 4 else "") for number in flat.tolist()]
    else:
        numbers = list(map(str, flat.astype(np.int64).tolist()))
    starts = range(0, len(numbers), _NUMBERS_A_LINE)
    lines = ",\n    ".join(", ".join(numbers[i : i + _NUMBERS_A_LINE]) for i in starts)
    lines = lines.replace(str(-(2**63)), "INT64_MIN")  # C has no literal for it
    return f"static const {element_type(flat.dtype.name)} {name}[] = {{\n    {lines or 0}\n}};\n"


def real(number: float, suffix: str) -> str:
    if math.isfinite(number):
        return f"{number!r}{suffix}"
    return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"


def words(content: bytes) -> str:
    """Little-endian 64-bit words, of which a compiler has an eighth as many to parse as bytes."""
    whole = content + bytes(-len(content) % 8)
    data = np.frombuffer(whole, "<u8").byteswap().tobytes()
    lines = (data[i : i + _BYTES_A_LINE].hex(",", -8) for i in range(0, len(data), _BYTES_A_LINE))
    return "0x" + "\n".join(lines).replace(",", ",0x").replace("\n", ",\n0x")
