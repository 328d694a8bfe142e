"""Fills in the templates, and zips them."""

import io
import math
import textwrap
import zipfile
from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from ir.types import Array
from lowering.firmware import c_text
from lowering.firmware.arena import arena_for, npu_memory, offline_plan
from lowering.firmware.model_file import Ports, read_model
from lowering.firmware.resolver import METHODS, used_ops

Vector = tuple[Sequence[Array], Sequence[Array]]
"""What every input and every output stores in one call, states included."""

_FILES = ("README.md", "model.h", "model.c", "model_data.c", "vectors.h", "vectors.c", "main.cc")
_SIDES = {"inputs": "IN", "outputs": "OUT"}


def bundle(
    model: bytes,
    ports: Ports,
    vectors: Sequence[Vector],
    *,
    expected_from: str,
    accelerator: str | None = None,
    tolerance: int = 0,
) -> bytes:
    """firmware.zip, for a model that Vela compiled for `accelerator` or for a plain .tflite.

    `expected_from` names what computed the vectors' outputs, and the program allows each code to
    differ from them by `tolerance`. The same arguments give the same bytes.
    """
    parsed = read_model(model)
    runs_on = f"TFLite Micro with an {accelerator}" if accelerator else "TFLite Micro"
    fields = {
        "model_bytes": len(model),
        "model_words": c_text.words(model),
        "runs_on": runs_on,
        "expected_from": expected_from,
        "tolerance": tolerance,
        **_memory(parsed),
        **_interface(ports),
        **_states(ports),
        **_vectors(ports, vectors),
        **_resolver(parsed),
    }
    templates, content = resources.files(__package__) / "templates", io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in _FILES:
            text = Template((templates / f"{name}.in").read_text()).substitute(fields)
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED, 1)  # more gains little on weights
    return content.getvalue()


def _memory(model: Any) -> dict[str, Any]:
    arena, is_compiled = arena_for(model), offline_plan(model) is not None
    basis = (
        "The activations' size is from Vela's memory plan."
        if is_compiled
        else "The activations' size is an estimate, from the tensors' lifetimes and the scratch "
        "space of Micro's reference kernels."
    )
    basis += (
        " The interpreter's is an allowance for its records on a 64-bit host; a 32-bit chip needs "
        "less. Optimized kernels, such as CMSIS-NN's, may need more. The test program prints what "
        "was used, so that you can define TOSAQ_ARENA_BYTES to fit."
    )
    return {
        "activation_bytes": arena.activations,
        "interpreter_bytes": arena.interpreter,
        "cache_bytes": npu_memory(model).cache if is_compiled else 0,
        "arena_basis": "\n * ".join(textwrap.wrap(basis, 94)),
    }


def _interface(ports: Ports) -> dict[str, Any]:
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

    elements = math.prod(port["shape"])
    members = (
        c_text.string(port["name"]),
        f"TOSAQ_{port['dtype'].upper()}",
        len(port["shape"]),
        pointer("shape", "int32"),
        elements,
        elements * np.dtype(port["dtype"]).itemsize,
        repr(float(port["scale"] or 1)),
        port["zero_point"] or 0,
        pointer("channel_scales", "float64"),
        pointer("channel_offsets", "float64"),
    )
    return f"    {{{', '.join(map(str, members))}}},\n"


def _states(ports: Ports) -> dict[str, Any]:
    inputs, outputs = ([port["name"] for port in ports[side]] for side in _SIDES)
    arrays, rows, offset = [], [], 0
    for number, state in enumerate(ports["states"]):
        taken, given = inputs.index(state["input"]), outputs.index(state["output"])
        port = ports["inputs"][taken]
        initial = np.array(state["initial"], port["dtype"])
        arrays.append(c_text.array(f"initial_{number}", initial))
        rows.append(f"    {{{taken}, {given}, {offset}, initial_{number}, {initial.nbytes}}},\n")
        offset += math.prod(port["shape"]) * initial.itemsize
    return {
        "state_count": len(rows),
        "state_bytes": offset,
        "state_arrays": "".join(arrays),
        "state_rows": "".join(rows),
    }


def _vectors(ports: Ports, vectors: Sequence[Vector]) -> dict[str, Any]:
    arrays, rows = [], []
    for number, vector in enumerate(vectors):
        lists = []
        for side, values in zip(_SIDES, vector, strict=True):
            names = [f"vector_{number}_{side[:-1]}_{index}" for index in range(len(values))]
            for name, port, value in zip(names, ports[side], values, strict=True):
                stored = np.asarray(value).astype(port["dtype"], casting="same_kind")
                arrays.append(c_text.array(name, stored.reshape(port["shape"])))
            lists.append(f"{{{', '.join([*names, 'NULL'])}}}")
        rows.append(f"    {{{', '.join(lists)}}},\n")
    return {
        "vector_count": len(rows),
        "vector_arrays": "".join(arrays),
        "vector_rows": "".join(rows),
    }


def _resolver(model: Any) -> dict[str, Any]:
    names = used_ops(model)
    lines = [
        f"  TF_LITE_ENSURE_STATUS(resolver.{METHODS[name]}());\n"
        if name in METHODS
        else f"#error {c_text.string(f'TFLite Micro lacks {name}: add your kernel here')}\n"
        for name in names
    ]
    return {"op_count": max(len(names), 1), "registrations": "".join(lines)}
