"""A converted model with its interface, which runs on real values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ir.limits import Limits
from ir.types import Array, TensorType, quantized

if TYPE_CHECKING:
    from lowering.tosa.executor import Executor

Arrays = dict[str, Array]
"""By port name. In a batch, axis 0 counts the samples, in front of the port's own shape."""


def _port_types(ports: list[dict[str, Any]]) -> dict[str, TensorType]:
    return {
        port["name"]: TensorType(tuple(port["shape"]), port["dtype"])
        if port["scale"] is None
        else quantized(tuple(port["shape"]), port["dtype"], port["scale"], port["zero_point"])
        for port in ports
    }


@dataclass(frozen=True, eq=False)
class Artifact:
    """The bytes of a model, and the `inputs`, `outputs` and `states` that its report declares."""

    content: bytes
    ports: Mapping[str, Any]
    loop_steps: int = Limits.loop_steps

    @cached_property
    def inputs(self) -> dict[str, TensorType]:
        return _port_types(self.ports["inputs"])

    @cached_property
    def outputs(self) -> dict[str, TensorType]:
        return _port_types(self.ports["outputs"])

    @cached_property
    def fed(self) -> list[str]:
        """The inputs that are no state."""
        return [name for name in self.inputs if name not in self.initial_state]

    @cached_property
    def initial_state(self) -> Arrays:
        """As a batch of one."""
        return {
            state["input"]: np.resize(state["initial"], (1, *type.shape)).astype(type.dtype)
            for state in self.ports["states"]
            for type in [self.inputs[state["input"]]]
        }

    @cached_property
    def runner(self) -> "Executor":
        from lowering.tosa.executor import Executor  # late: it loads Numba

        return Executor(self.content, self.loop_steps)

    def encode(self, reals: Mapping[str, Array], state: Arrays) -> list[Array]:
        """A batch's stored inputs. Its samples all start from `state`, unless they give one."""
        count = len(next(iter(reals.values()))) if reals else 1
        return [
            type.encode(reals[name]).reshape(count, *type.shape)
            if name in reals
            else state[name].repeat(count, 0)
            for name, type in self.inputs.items()
        ]

    def step(self, reals: Mapping[str, Array], state: Arrays) -> tuple[Arrays, Arrays]:
        """A batch's real outputs, and the state after its last sample."""
        stored = dict(zip(self.outputs, self.runner.run(self.encode(reals, state)), strict=True))
        after = {each["input"]: stored[each["output"]][-1:] for each in self.ports["states"]}
        return {name: type.decode(stored[name]) for name, type in self.outputs.items()}, after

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
