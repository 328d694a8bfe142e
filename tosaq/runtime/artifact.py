"""A converted model with its interface, which runs on real values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ir.limits import Limits
from ir.tflite_process import Kernels
from ir.types import Array, TensorType, quantized
from lowering.tflite import LiteFile

Arrays = dict[str, Array]
"""By port name. In a batch, axis 0 counts the samples, in front of the port's own shape."""

FRONT_END = "front_end.tosa"


def _port_types(ports: list[dict[str, Any]]) -> dict[str, TensorType]:
    return {
        port["name"]: TensorType(tuple(port["shape"]), port["dtype"])
        if port["scale"] is None
        else quantized(tuple(port["shape"]), port["dtype"], port["scale"], port["zero_point"])
        for port in ports
    }


def normalized(x: Array, port: Mapping[str, Any]) -> Array:
    """What a port with a scale for each channel encodes in place of the real values."""
    if "channel_scales" not in port:
        return x
    return np.asarray((x - np.array(port["channel_offsets"])) / port["channel_scales"], np.float32)


class Runner(Protocol):
    batch_size: int

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Stored codes in and out, in batches."""


class _OnLiteRt:
    batch_size = 4  # LiteRT takes one at a time; this only spreads the cost of reading them

    def __init__(self, content: bytes, kernels: Kernels) -> None:
        self._file = LiteFile(content, kernels)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        rows = [self._file.run(sample) for sample in zip(*inputs, strict=True)]
        return [np.stack(column) for column in zip(*rows, strict=True)]


@dataclass(frozen=True, eq=False)
class Artifact:
    """A TOSA or .tflite file, and the `inputs`, `outputs` and `states` that its report declares.

    A .tflite runs on those `kernels`. With a `front_end`, it is fed that one's inputs in place of
    the features that it gives.
    """

    content: bytes
    ports: Mapping[str, Any]
    loop_steps: int = Limits.loop_steps
    kernels: Kernels = "default"
    name: str = "model.tosa"
    layer_names: Mapping[str, str] | None = None  # by tensor; a TOSA file holds them itself
    front_end: "Artifact | None" = None
    fed_order: Sequence[str] = ()  # of a sample's arrays, if that is not the order of the ports

    @classmethod
    def of_job(cls, report: Mapping[str, Any], read: Callable[[str], bytes]) -> "Artifact":
        """Its model.tosa, behind any front end. `read` gives an artifact by name."""
        ports = report.get("front_end")
        front_end = cls(read(FRONT_END), {**ports, "states": []}, name=FRONT_END) if ports else None
        return cls(read("model.tosa"), report, front_end=front_end)

    @cached_property
    def inputs(self) -> dict[str, TensorType]:
        return _port_types(self.ports["inputs"])

    @cached_property
    def outputs(self) -> dict[str, TensorType]:
        return _port_types(self.ports["outputs"])

    @cached_property
    def fed_types(self) -> dict[str, TensorType]:
        """The inputs that a sample holds: no state, and no output of the front end."""
        types = {k: type for k, type in self.inputs.items() if k not in self.initial_state}
        if front := self.front_end:
            types = front.inputs | {k: type for k, type in types.items() if k not in front.outputs}
        return {name: types[name] for name in self.fed_order or types}

    @cached_property
    def fed(self) -> list[str]:
        return list(self.fed_types)

    @cached_property
    def initial_state(self) -> Arrays:
        """As a batch of one."""
        return {
            state["input"]: np.resize(state["initial"], (1, *type.shape)).astype(type.dtype)
            for state in self.ports["states"]
            for type in [self.inputs[state["input"]]]
        }

    @cached_property
    def runner(self) -> Runner:
        if self.content[4:8] == b"TFL3":
            return _OnLiteRt(self.content, self.kernels)
        from lowering.tosa.executor import Executor  # late: it loads Numba

        return Executor(self.content, self.loop_steps)

    def for_prepared_samples(self) -> "Artifact":
        """Those are normalized already, and have been through any front end."""
        inputs = [
            {k: v for k, v in p.items() if not k.startswith("channel_")}
            for p in self.ports["inputs"]
        ]
        return replace(self, ports={**self.ports, "inputs": inputs}, front_end=None, fed_order=())

    def encode(self, reals: Mapping[str, Array], state: Arrays) -> list[Array]:
        """A batch's stored inputs. Its samples all start from `state`, unless they give one."""
        count = len(next(iter(reals.values()))) if reals else 1
        if self.front_end:
            reals = {**reals, **self.front_end.step(reals, {})[0]}
        return [
            type.encode(normalized(reals[name].reshape(count, *type.shape), port))
            if name in reals
            else state[name].repeat(count, 0)
            for (name, type), port in zip(self.inputs.items(), self.ports["inputs"], strict=True)
        ]

    def step(self, reals: Mapping[str, Array], state: Arrays) -> tuple[Arrays, Arrays]:
        """A batch's real outputs, and the state after its last sample."""
        stored = self.runner.run(self.encode(reals, state))
        pairs = zip(self.outputs.items(), stored, strict=True)
        return {name: type.decode(x) for (name, type), x in pairs}, self.state_after(stored)

    def state_after(self, stored: Sequence[Array]) -> Arrays:
        outputs = dict(zip(self.outputs, stored, strict=True))
        return {each["input"]: outputs[each["output"]][-1:] for each in self.ports["states"]}

    def run(self, samples: Iterable[Mapping[str, Array]], streaming: bool = False) -> list[Arrays]:
        """Sample by sample. With `streaming`, each takes the last one's state."""
        rows, state = [], self.initial_state
        for sample in samples:
            outputs, after = self.step({k: np.asarray(x)[None] for k, x in sample.items()}, state)
            state = after if streaming else state
            rows.append({name: x[0, ...] for name, x in outputs.items()})
        return rows

    def batch_of(self, samples: Sequence[Sequence[Array]]) -> Arrays:
        """Of samples that hold one array for each fed input."""
        return {name: np.stack([each[i] for each in samples]) for i, name in enumerate(self.fed)}
