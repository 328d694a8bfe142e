"""What plugs into firmware.zip: the runtime that runs the model, and any code beside it.

A part spells every public name with `tosaq_` or `TOSAQ_`, which the archive replaces by the user's.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from string import Template
from typing import Any, TypedDict

import numpy as np

Ports = Mapping[str, Sequence[Mapping[str, Any]]]
"""`inputs`, `outputs` and `states`, as in report.json."""


@dataclass(frozen=True, kw_only=True)
class Part:
    files: Mapping[str, str]  # by name; each .c or .cc but the program's joins the library
    declarations: str = ""  # for model.h
    readme: str = ""  # sections of README.md
    cmake: str = ""  # for CMakeLists.txt, where the library is `tosaq_model`
    ram_bytes: int = 0  # outside the arena
    flash_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class Runtime(Part):
    """Its files define `tosaq_init`, `tosaq_input`, `tosaq_output` and `tosaq_invoke`.

    One that cannot print with printf brings a `main.cc` too, which takes the place of `main.c`.
    """

    name: str  # completes "a model for"
    arena_bytes: int
    arena_alignment: int = 16
    # By a condition of the preprocessor, for the unusual builds that need more.
    larger_arenas: Mapping[str, int] = field(default_factory=dict)


class Memory(TypedDict):
    """The report's `firmware`. model.h has the same figures."""

    ram_bytes: int
    flash_bytes: int
    arena_bytes: int
    state_bytes: int


def memory_of(runtime: Runtime, ports: Ports, parts: Sequence[Part] = ()) -> Memory:
    states = {state["input"] for state in ports["states"]}
    state_bytes = sum(port_bytes(port) for port in ports["inputs"] if port["name"] in states)
    beside_arena = sum(part.ram_bytes for part in (runtime, *parts))
    return Memory(
        ram_bytes=runtime.arena_bytes + state_bytes + beside_arena,
        flash_bytes=sum(part.flash_bytes for part in (runtime, *parts)),
        arena_bytes=runtime.arena_bytes,
        state_bytes=state_bytes,
    )


def port_bytes(port: Mapping[str, Any]) -> int:
    return int(math.prod(port["shape"])) * np.dtype(port["dtype"]).itemsize


def filled(template: str, fields: Mapping[str, Any]) -> str:
    """A file of templates/, with its `${fields}` replaced."""
    text = (resources.files(__package__) / "templates" / f"{template}.in").read_text()
    return Template(text).substitute(fields)
