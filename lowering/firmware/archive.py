"""Joins a runtime and any other parts with the files that every bundle has, and zips them."""

import io
import re
import zipfile
from collections.abc import Sequence

from lowering.firmware.parts import Part, Ports, Runtime, filled, memory_of
from lowering.firmware.ports import port_fields, state_fields
from lowering.firmware.self_test import SelfTest, vector_fields

_SHARED = (
    *("README.md", "CMakeLists.txt", "model.h", "tosaq_model.h", "model.c"),
    *("vectors.h", "vectors.c", "self_test.h"),
)
# A string literal may hold the name of a user's port, so it is matched only to be skipped.
_STRING_OR_PREFIX = re.compile(r'(?<!#include )"(?:[^"\\\n]|\\.)*"|\b(tosaq|TOSAQ)_')


def firmware_zip(
    runtime: Runtime,
    ports: Ports,
    self_test: SelfTest,
    c_name: str = "tosaq",
    parts: Sequence[Part] = (),
) -> bytes:
    """`c_name` takes the place of tosaq in every name. The same arguments give the same bytes."""
    every_part = [runtime, *parts]
    files = {name: text for part in every_part for name, text in part.files.items()}
    program = "main.cc" if "main.cc" in files else "main.c"
    sources = [name for name in files if name.endswith((".c", ".cc")) and name != program]
    fields = {
        "runs_on": runtime.name,
        "arena_alignment": runtime.arena_alignment,
        "larger_arenas": "".join(
            f"#elif {case}\n#define TOSAQ_ARENA_BYTES {size}\n"
            for case, size in runtime.larger_arenas.items()
        ),
        "program": program,
        "sources": " ".join(["model.c", *sources]),
        "declarations": _joined([part.declarations for part in every_part]),
        "readme": _joined([part.readme for part in every_part]),
        "cmake": _joined([part.cmake for part in every_part]),
        **memory_of(runtime, ports, parts),
        **port_fields(ports),
        **state_fields(ports),
        **vector_fields(ports, self_test),
    }
    shared = {name: filled(name, fields) for name in (*_SHARED, program) if name not in files}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in (shared | files).items():
            entry = zipfile.ZipInfo(_renamed(name, c_name))  # dated 1980
            entry.external_attr = 0o644 << 16
            # A higher level gains little on weights.
            archive.writestr(entry, _renamed(text, c_name), zipfile.ZIP_DEFLATED, compresslevel=1)
    return content.getvalue()


def _joined(sections: list[str]) -> str:
    return "".join(f"\n{section.strip()}\n" for section in sections if section)


def _renamed(text: str, c_name: str) -> str:
    if c_name == "tosaq":  # a large model's text takes seconds to scan
        return text
    prefixes = {"tosaq": f"{c_name}_", "TOSAQ": f"{c_name.upper()}_"}
    return _STRING_OR_PREFIX.sub(lambda found: prefixes.get(found[1], found[0]), text)
