"""Checks the user's settings for Vela, and writes them as its compiler reads them.

A vendor's .ini is never passed on. We write a file of our own, from the known keys and the checked
values of the two chosen sections, so no other part of the compiler can be reached through it.
"""

import configparser
import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Literal

from ir.errors import TosaqError
from lowering.targets.target import Target

Section = dict[str, str]

_SYSTEM, _MODE = "System_Config", "Memory_Mode"
# What Vela 5.2's command line assumes: the system, the memory mode and the width of an address.
_DEFAULTS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram", 32),
    "u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB", 40),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB", 40),
}
_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_AREAS = ("const_mem_area", "arena_mem_area", "cache_mem_area")
_COUNTS = ("burst_length", "read_latency", "write_latency", "ports_used", "max_reads", "max_writes")
_WHOLE = (r"[0-9]{1,12}", "a whole number")
_REAL = (r"(?=[0.]*[1-9])([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", "a positive number")
_KEYS = {
    _SYSTEM: {
        "core_clock": _REAL,
        **dict.fromkeys(("axi0_port", "axi1_port"), ("|".join(_MEMORIES), " or ".join(_MEMORIES))),
        **{f"{memory}_clock_scale": _REAL for memory in _MEMORIES},
        **{f"{memory}_{count}": _WHOLE for memory in _MEMORIES for count in _COUNTS},
    },
    _MODE: {**dict.fromkeys(_AREAS, ("Axi[01]", "Axi0 or Axi1")), "arena_cache_size": _WHOLE},
}
"""For each kind of section and each key, a pattern for its values, and that pattern in words."""


@dataclass(frozen=True)
class VelaSettings:
    system_config: str | None = None
    memory_mode: str | None = None
    optimise: Literal["performance", "size"] = "performance"
    arena_cache_size: int | None = None
    ini: str | None = None


@dataclass(frozen=True)
class Configuration:
    system_config: str
    memory_mode: str
    clock_hz: float
    has_weights_in_sram: bool
    family: str  # this and the two texts are the compiler's arguments
    system: str
    options: str


def configure(target: Target, settings: VelaSettings) -> Configuration:
    """Refuses bad settings as `invalid_options`. It compiles nothing, so a job calls it first."""
    if target.accelerator is None:
        raise _refusal(f"it is for an Ethos-U, and the target is {target.name!r}")
    _, family, macs = target.accelerator.split("-")
    default_system, default_mode, address_bits = _DEFAULTS[family]
    own = _sections(settings.ini or "")
    system_name, system = _choose(_SYSTEM, settings.system_config, default_system, own)
    mode_name, mode = _choose(_MODE, settings.memory_mode, default_mode, own)
    if settings.ini and not {f"{_SYSTEM}.{system_name}", f"{_MODE}.{mode_name}"} & set(own):
        raise _refusal(f"no {_SYSTEM} or {_MODE} of 'ini' is chosen. It has {list(own)}")

    ports = [mode.get(area, "Axi0") for area in _AREAS]
    weights, arena, fast = (system.get(f"{port.lower()}_port", "Sram") for port in ports)
    fits = arena in ("Sram", "Dram") and fast == "Sram" and (weights != "Sram" or len({*ports}) < 2)
    if not fits:
        raise _refusal(
            f"the memory mode {mode_name!r} does not suit the system {system_name!r}: it puts the "
            f"weights in {weights}, the arena in {arena} and the cache in {fast}. Choose another "
            "'memory_mode', such as 'Shared_Sram' or 'Sram_Only'"
        )
    limit = settings.arena_cache_size
    if limit is None:
        limit = min(int(mode.get("arena_cache_size", 1 << address_bits)), 1 << address_bits)
    elif settings.optimise == "size" and arena == fast:
        raise _refusal(
            f"Vela ignores 'arena_cache_size' when it optimises for size in the memory mode "
            f"{mode_name!r}. Leave out one of the two"
        )

    # The name counts: Vela assumes the U55's narrow bus only if it starts with Ethos_U55.
    title = re.sub(r"[^A-Za-z0-9]", "_", system_name)
    cores = 2 if (family, macs) == ("u65", "512") else 1
    return Configuration(
        system_name,
        mode_name,
        float(system.get("core_clock", 1)),
        weights == "Sram",
        f"Ethos{family.upper()}",
        _text("architecture", {"macs": str(int(macs) // cores), "cores": str(cores)})
        + _text("vela", {"system_config_name": title, "memory_mode_name": "chosen"})
        + _text(f"{_SYSTEM}.{title}", system)
        + _text(f"{_MODE}.chosen", mode),
        _text("compiler", {"enable_db": "true", "output_format": "TFLite", "cop_format": "COP1"})
        + _text(
            "scheduler",
            {
                "optimize": settings.optimise.title(),
                "arena_size_limit": str(limit),
                "cpu_tensor_alignment": "16",
                "tensor_allocator": "HillClimb",
            },
        )
        + _text("graph", {"softmax_int16_neg_exp_range": "10.0"}),
    )


def _refusal(problem: str) -> TosaqError:
    return TosaqError("invalid_options", f"The option 'vela' cannot be used: {problem}.")


def _text(name: str, section: Section) -> str:
    return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in section.items())


def _sections(text: str) -> dict[str, Section]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(text.removeprefix("\ufeff"), "ini")
    except configparser.Error as error:
        problem = " ".join(error.message.split())[:300]
        raise _refusal(f"'ini' is not the text of an .ini file ({problem})") from None
    return {name: dict(parser[name]) for name in parser.sections()}


@cache
def _arms_sections() -> dict[str, Section]:
    return _sections((resources.files("ethosu") / "config_files" / "Arm" / "vela.ini").read_text())


def _choose(
    kind: str, name: str | None, default: str, own: dict[str, Section]
) -> tuple[str, Section]:
    """The name of the section to use, and its keys with those that it inherits."""
    sections, field = _arms_sections() | own, kind.lower()
    known, offered = (
        [title.partition(".")[2] for title in titles if title.startswith(f"{kind}.")]
        for titles in (sections, own)
    )
    if name is None and len(offered) > 1:
        raise _refusal(f"'ini' has several choices for {field!r}. Name one of {offered}")
    name = name or (offered[0] if offered else default)
    if name not in known:
        raise _refusal(f"there is no {field} {name!r}. The known ones are {known}")

    title, seen = f"{kind}.{name}", set()
    merged: Section = {}
    while title:
        if title in seen or title not in sections:
            problem = "inherits from itself" if title in seen else "is inherited but is missing"
            raise _refusal(f"in 'ini', the section {title[:100]!r} {problem}")
        seen.add(title)
        merged = sections[title] | merged
        title = merged.pop("inherit", "")
    return name, _checked(kind, name, merged)


def _checked(kind: str, name: str, section: Section) -> Section:
    spelled = {key.lower(): key for key in _KEYS[kind]}  # the parser gives keys in lower case
    for key, value in section.items():
        if key not in spelled:
            raise _refusal(f"in 'ini', {name!r} has the key {key[:100]!r}, which no {kind} takes")
        pattern, words = _KEYS[kind][spelled[key]]
        if len(value) > 32 or not re.fullmatch(pattern, value):
            raise _refusal(f"in 'ini', {key} of {name!r} is {value[:100]!r}, and must be {words}")
    return {spelled[key]: section[key] for key in spelled if key in section}
