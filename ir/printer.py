"""The IR as text, one op a line. A type stands only where its value is defined."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ir.graph import Graph, Region, Value
from ir.ops.base import Const, describe_array

_LONGEST_LIST = 12


def print_graph(graph: Graph) -> list[str]:
    if not graph.body.outputs and not graph.body.ops:
        return []
    lines = [f"meta {key} = {spell(value)}" for key, value in graph.metadata.items()]
    for name, value in zip(graph.input_names, graph.body.args, strict=False):
        lines.append(f"input {spell(name)} = %{value.name} : {value.type}")
    lines += [f"state {spell(s.input)} <- {spell(s.output)}" for s in graph.states]
    unnamed = graph.body.args[len(graph.input_names) :]
    lines += [f"main({_declare(unnamed)}) {{", *_region(graph.body, "  "), "}"]
    for name, value in zip(graph.output_names, graph.body.outputs, strict=False):
        lines.append(f"output {spell(name)} = %{value.name}")
    for name, body in graph.functions.items():
        lines += [f"func {spell(name)}({_declare(body.args)}) {{", *_region(body, "  "), "}"]
    return lines


def _declare(args: Iterable[Value]) -> str:
    return ", ".join(f"%{value.name}: {value.type}" for value in args)


def _names(values: Iterable[Value]) -> str:
    return ", ".join([f"%{value.name}" for value in values])


def _region(region: Region, indent: str) -> Iterator[str]:
    for op in region.ops:
        line = f"{indent}{_names(op.results)} = {op.name}" if op.results else indent + op.name
        if isinstance(op, Const):
            yield f"{line} {op.describe()} : {op.result.type.text}"
            continue
        if op.operands:
            line += f" {_names(op.operands)}"
        if attributes := op.attributes():
            line += f" {spell(attributes)}"
        if op.results:
            line += f" : {', '.join([value.type.text for value in op.results])}"
        yield f"{line} at {json.dumps(op.layer)}" if op.layer else line
        for inner in op.regions:
            yield f"{indent}  ({_declare(inner.args)}) {{"
            yield from _region(inner, indent + "    ")
            yield f"{indent}  }}"
    yield f"{indent}yield {_names(region.outputs)}"


def spell(value: Any) -> str:
    """An attribute as one line of text, whatever characters the user put in it."""
    if isinstance(value, str | bool):
        return json.dumps(value)
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, np.ndarray):
        return describe_array(value)
    if isinstance(value, dict):
        pairs = (f"{k if k.isidentifier() else spell(k)} = {spell(v)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, tuple | list):
        if len(value) > _LONGEST_LIST and isinstance(value[0], int | float):
            return describe_array(np.array(value))
        return f"[{', '.join([spell(item) for item in value])}]"
    return json.dumps(str(value))[1:-1]
