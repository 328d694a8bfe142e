"""The ports and states, as the macros and tables of model.h and model.c."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lowering.firmware import c_text
from lowering.firmware.parts import Ports, port_bytes

_SIDES = {"inputs": "IN", "outputs": "OUT"}


def port_fields(ports: Ports) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    arrays: list[str] = []
    for side, prefix in _SIDES.items():
        names = c_text.identifiers(port["name"] for port in ports[side])
        macros, rows = [], []
        for index, (name, port) in enumerate(zip(names, ports[side], strict=True)):
            shape = "x".join(map(str, port["shape"])) or "scalar"
            macros.append(f"#define TOSAQ_{prefix}_{name} {index} /* {shape} {port['dtype']} */")
            macros.append(f"#define TOSAQ_ELEMENTS_{prefix}_{name} {math.prod(port['shape'])}")
            rows.append(_port_row(port, f"{side[:-1]}_{index}", arrays))
        fields[f"{side}_count"] = len(rows)
        fields[f"{side}_macros"], fields[f"{side}_rows"] = "\n".join(macros), "".join(rows)
    return fields | {"port_arrays": "".join(arrays)}


def _port_row(port: Mapping[str, Any], stem: str, arrays: list[str]) -> str:
    """Adds to `arrays` the definitions that the row points to."""

    def pointer(key: str, dtype: str) -> str:
        if not port.get(key):
            return "NULL"
        arrays.append(c_text.array(f"{stem}_{key}", np.array(port[key], dtype)))
        return f"{stem}_{key}"

    members = (
        c_text.string(port["name"]),
        f"TOSAQ_{port['dtype'].upper()}",
        len(port["shape"]),
        pointer("shape", "int32"),
        math.prod(port["shape"]),
        port_bytes(port),
        f"{float(port['scale'] or 1)!r}f",
        port["zero_point"] or 0,
        pointer("channel_scales", "float32"),
        pointer("channel_offsets", "float32"),
    )
    return f"    {{{', '.join(map(str, members))}}},\n"


def state_fields(ports: Ports) -> dict[str, Any]:
    inputs, outputs = ([port["name"] for port in ports[side]] for side in _SIDES)
    arrays, rows, offset = [], [], 0
    for number, state in enumerate(ports["states"]):
        taken, given = inputs.index(state["input"]), outputs.index(state["output"])
        port = ports["inputs"][taken]
        initial = np.array(state["initial"], port["dtype"])
        arrays.append(c_text.array(f"initial_{number}", initial))
        rows.append(f"    {{{taken}, {given}, {offset}, initial_{number}, {initial.nbytes}}},\n")
        offset += port_bytes(port)
    return {
        "state_count": len(rows),
        "state_arrays": "".join(arrays),
        "state_rows": "".join(rows),
    }
