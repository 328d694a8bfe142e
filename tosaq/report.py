"""The parts of report.json."""

from functools import cache
from importlib import metadata
from typing import Any

from ir.graph import Graph, Value
from quant.measure.samples import initial_states

FORMAT_VERSION = 1
_TOOLS = ("tosaq", "tosa-tools", "ai-edge-litert", "numpy")


@cache
def tool_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _TOOLS}


def interface(graph: Graph) -> dict[str, Any]:
    """`inputs`, `outputs` and `states`."""
    initial = {
        graph.input_names[index]: graph.body.args[index].type.encode(real).ravel().tolist()
        for index, real in initial_states(graph).items()
    }
    return {
        "inputs": list(map(_port, graph.input_names, graph.body.args)),
        "outputs": list(map(_port, graph.output_names, graph.body.outputs)),
        "states": [
            {
                "input": state.input,
                "output": state.output,
                "initial": _one_or_all(initial[state.input]),
            }
            for state in graph.states
        ],
    }


def _one_or_all(stored: list[Any]) -> Any:
    return stored[0] if len(set(stored)) == 1 else stored


def _port(name: str, value: Value) -> dict[str, Any]:
    type = value.type
    return {
        "name": name,
        "shape": list(type.shape),
        "dtype": type.dtype,
        "scale": type.scale if type.quant else None,
        "zero_point": type.zero_point if type.quant else None,
    }
