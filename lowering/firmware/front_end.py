"""An audio front end as a part of firmware.zip: generated C, whatever runs the network."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ir.types import Array
from lowering.c import Program
from lowering.firmware import c_text
from lowering.firmware.parts import Part, Ports, filled
from lowering.firmware.ports import port_fields


def front_end_memory(program: Program) -> Part:
    """Without its files, which a search for a budget has no use for."""
    return Part(files={}, ram_bytes=program.arena_bytes, flash_bytes=program.flash_bytes)


def front_end_part(
    program: Program, own: Ports, network: Ports, example: Mapping[str, Array]
) -> Part:
    """`example` is for the self-test: the audio, and the codes of its features, by port name."""
    places = [port["name"] for port in network["inputs"]]
    fields: dict[str, Any] = port_fields({"inputs": own["inputs"], "outputs": []}) | {
        "arena_bytes": program.arena_bytes,
        "feature_count": len(own["outputs"]),
        "feature_places": ", ".join(str(places.index(port["name"])) for port in own["outputs"]),
        "are_floats": ", ".join(str(int(port["dtype"] == "float32")) for port in own["outputs"]),
    }
    fields["inputs_macros"] = fields["inputs_macros"].replace(
        "#define TOSAQ_", "#define TOSAQ_FRONT_END_"
    )
    fields["example_arrays"] = ""
    for side in ("inputs", "outputs"):
        arrays = {f"tosaq_example_{side}_{i}": example[p["name"]] for i, p in enumerate(own[side])}
        fields["example_arrays"] += "".join(map(c_text.array, arrays, arrays.values()))
        fields[f"example_{side}"] = ", ".join(arrays)
    files = {name: filled(name, fields) for name in ("front_end.c", "front_end_test.h")}
    return replace(
        front_end_memory(program),
        files=program.files("tosaq_front_end") | files,
        declarations=filled("front_end.h", fields),
        readme=filled("front_end.md", fields),
    )
