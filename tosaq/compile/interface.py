"""A converted model's ports, as the report and an artifact declare them."""

from typing import Any

from ir.graph import Graph, Value
from quant.measure.samples import initial_states
from tosaq.data.channel_scales import ChannelScales


def interface(graph: Graph, channel_scales: ChannelScales) -> dict[str, Any]:
    """`inputs`, `outputs` and `states`."""
    initial = {
        graph.input_names[index]: graph.body.args[index].type.encode(real).ravel().tolist()
        for index, real in initial_states(graph).items()
    }
    return {
        "inputs": [
            _port(name, value) | dict(channel_scales.get(name, {}))
            for name, value in zip(graph.input_names, graph.body.args, strict=True)
        ],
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
