"""Writes TOSA and SCF as MLIR in the generic form, which every version of MLIR reads alike."""

import binascii
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ir import ops
from ir.graph import Graph, Op, Region, Value
from ir.types import Array, Shape, TensorType
from lowering.tosa.dialect import (
    SHAPE,
    Literal,
    ScalarType,
    Tosa,
    literal_values,
    signature,
    stored_dtype,
)

_ELEMENTS = {"bool": "i1", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i48"}
_ELEMENTS |= {"int4": "i4", "float32": "f32", SHAPE: "index"}
_ENUMS = {"rounding_mode": "rounding_mode", "nan_mode": "nan_mode", "mode": "resize_mode"}
_INT32_ARRAYS = {"perms", "operandSegmentSizes"}
_MOST_DECIMALS = 8
_HEX_CHUNK = 1 << 18
_UNSAFE = re.compile(rb"[^ !#-\[\]-~]")

Port = Mapping[str, Any]  # as in report.json


def write_mlir(graph: Graph, interface: Mapping[str, Sequence[Port]] | None = None) -> bytes:
    """A module with one function, `main`.

    TOSA holds only codes, so what they mean comes from the `inputs` and `outputs` of `interface`.
    Without it, the ports have their names alone.
    """
    writer, body = _Writer(), graph.body
    names = {"inputs": graph.input_names, "outputs": graph.output_names}
    ports = interface or {side: [{"name": name} for name in names[side]] for side in names}
    inputs, outputs = (", ".join(map(_port_attributes, ports[side])) for side in names)
    properties = (
        f"arg_attrs = [{inputs}], "
        f"function_type = ({_types(body.args)}) -> ({_types(body.outputs)}), "
        f'res_attrs = [{outputs}], sym_name = "main"'
    )
    entry = ", ".join(f"{side} = {_name_list(names[side])}" for side in names)
    writer.line('"builtin.module"() ({')
    writer.line(f'  "func.func"() <{{{properties}}}> ({{')
    writer.region(body, "  ", "func.return")
    writer.line(f"  }}) {{tf.entry_function = {{{entry}}}}} : () -> ()\n}}) : () -> ()")
    return writer.text.getvalue()


def _port_attributes(port: Port) -> str:
    attributes = {"name": _string(port["name"])}
    if port.get("scale") is not None:
        attributes["scale"] = f"{port['scale']:.16e} : f64"
        attributes["zero_point"] = f"{port['zero_point']} : i32"
    for key in ("channel_scales", "channel_offsets"):
        if key in port:
            attributes[key] = f"array<f64: {', '.join(f'{x:.16e}' for x in port[key])}>"
    return "{" + ", ".join(f"tosaq.{key} = {text}" for key, text in attributes.items()) + "}"


def _name_list(names: Iterable[str]) -> str:
    """Its readers split it at commas, and know no escape for one."""
    return _string(",".join(name.replace(",", "_") for name in names))


def _string(text: str) -> str:
    """A literal that no character of the text can end."""
    escaped = _UNSAFE.sub(lambda found: b"\\%02X" % found[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


@lru_cache(1024)
def location(layer: str) -> str:
    return f"loc({_string(layer)})" if layer else "loc(unknown)"


@lru_cache(1024)
def _tensor(shape: Shape, dtype: str) -> str:
    return f"tensor<{'x'.join([*map(str, shape), _ELEMENTS[dtype]])}>"


def _type(type: TensorType) -> str:
    return type.dtype if isinstance(type, ScalarType) else _tensor(type.shape, stored_dtype(type))


def _types(values: Iterable[Value]) -> str:
    return ", ".join([_type(value.type) for value in values])


def _names(values: Iterable[Value]) -> list[str]:
    return [f"%{value.name}" for value in values]


def _attribute(op: Op, name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, tuple):
        return f"array<{'i32' if name in _INT32_ARRAYS else 'i64'}: {', '.join(map(str, value))}>"
    if name in _ENUMS:
        return f"#tosa.{_ENUMS[name]}<{'NEAREST_NEIGHBOR' if value == 'NEAREST' else value}>"
    if name == "acc_type":
        return _ELEMENTS[value]
    if name == "axis":
        return f"{value} : i32"
    if name == "value" and op.result.rank:
        return f"dense<{value}> : {_type(op.result.type)}"
    dtype = op.result.type.dtype
    if dtype == "float32":
        with np.errstate(over="ignore"):
            single = np.float32(value)
        value = f"{single:.9e}" if math.isfinite(single) else f"0x{single.view(np.uint32):08X}"
    return f"{value} : {_ELEMENTS.get(dtype, dtype)}"


def _terminator(op: Op, region: Region) -> str:
    if op.name == "scf.while" and region is op.regions[0]:
        return "scf.condition"
    return f"{op.name.partition('.')[0]}.yield"


class _Writer:
    def __init__(self) -> None:
        self.text = io.BytesIO()  # it grows in place, and gives its bytes without a copy
        self._literal_count = 0

    def line(self, text: str) -> None:
        self.text.write(f"{text}\n".encode())

    def region(self, region: Region, indent: str, terminator: str) -> None:
        if region.args:
            arguments = ", ".join(f"%{v.name}: {_type(v.type)}" for v in region.args)
            self.line(f"{indent}^bb0({arguments}):")
        indent += "  "
        literals: dict[Literal, tuple[str, str]] = {}
        for op in region.ops:
            if isinstance(op, ops.Const):
                self._constant(f"{indent}%{op.result.name}", op.data, stored_dtype(op.result.type))
            else:
                self._op(op, indent, literals)
        names, types = ", ".join(_names(region.outputs)), _types(region.outputs)
        self.line(f'{indent}"{terminator}"({names}) : ({types}) -> ()')

    def _op(self, op: Op, indent: str, literals: dict[Literal, tuple[str, str]]) -> None:
        wanted, attributes = signature(op) if isinstance(op, Tosa) else ([], op.attributes())
        names, types = _names(op.operands), [_type(value.type) for value in op.operands]
        for literal in wanted:
            if literal not in literals:
                name = f"%{self._literal_count}"  # no value's own name starts with a digit
                self._literal_count += 1
                type = self._constant(indent + name, literal_values(literal), literal[0])
                literals[literal] = name, type
            names.append(literals[literal][0])
            types.append(literals[literal][1])
        text = f'{indent}{", ".join(_names(op.results))} = "{op.name}"({", ".join(names)})'
        if attributes:
            pairs = [f"{k} = {_attribute(op, k, v)}" for k, v in attributes.items()]
            text += f" <{{{', '.join(pairs)}}}>"
        for index, region in enumerate(op.regions):
            self.line(f"{text}, {{" if index else f"{text} ({{")
            self.region(region, indent, _terminator(op, region))
            text = f"{indent}}}"
        results = _types(op.results) if len(op.results) == 1 else f"({_types(op.results)})"
        closing = ")" if op.regions else ""
        self.line(f"{text}{closing} : ({', '.join(types)}) -> {results} {location(op.layer)}")

    def _constant(self, start: str, data: Array, dtype: str) -> str:
        """Gives the constant's type."""
        tensor = _tensor(data.shape, dtype)
        kind, type = (
            ("const_shape", f"!tosa.shape<{data.size}>") if dtype == SHAPE else ("const", tensor)
        )
        start, end = (
            f'{start} = "tosa.{kind}"() <{{values = dense<',
            f"> : {tensor}}}> : () -> {type}",
        )
        # How hexadecimal text packs i1 and i48 depends on the version of MLIR.
        if dtype in ("bool", "int64", SHAPE) or (
            dtype != "float32" and data.size <= _MOST_DECIMALS
        ):
            self.line(f"{start}{json.dumps(data.tolist()) if data.size else ''}{end}")
            return type
        self.text.write(f'{start}"0x'.encode())
        # MLIR gives an i4 a byte of its own, whose upper bits must be clear.
        stored = np.ascontiguousarray(data & 15 if dtype == "int4" else data).data.cast("B")
        for at in range(0, len(stored), _HEX_CHUNK):
            self.text.write(binascii.hexlify(stored[at : at + _HEX_CHUNK]))
        self.line(f'"{end}')
        return type
