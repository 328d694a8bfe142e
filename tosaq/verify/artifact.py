"""Runs a model.tosa on Arm's reference model, with real values in and out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ir.errors import TosaqError
from ir.native import quiet_native_code
from ir.types import Array, TensorType, quantized
from lowering.tosa.chunks import ChunkedModel
from quant.measure.scores import top_class


def _port_types(ports: list[dict[str, Any]]) -> dict[str, TensorType]:
    return {
        port["name"]: TensorType(tuple(port["shape"]), port["dtype"])
        if port["scale"] is None
        else quantized(tuple(port["shape"]), port["dtype"], port["scale"], port["zero_point"])
        for port in ports
    }


def top1_percent(outputs: Array, labels: Array) -> float:
    return 100 * float(np.mean([top_class(output) for output in outputs] == labels))


class Artifact:
    """A flatbuffer, with the interface that its report declares."""

    def __init__(self, flatbuffer: bytes, report: Mapping[str, Any]) -> None:
        self._pieces, self._states = ChunkedModel(flatbuffer), report["states"]
        self._inputs, self._outputs = _port_types(report["inputs"]), _port_types(report["outputs"])

    def run(
        self, samples: Iterable[Mapping[str, Array]], streaming: bool = False
    ) -> list[dict[str, Array]]:
        """With `streaming`, each call takes the last one's state. A sample may give a state too."""
        state = {}
        for each in self._states:
            type = self._inputs[each["input"]]
            state[each["input"]] = np.resize(each["initial"], type.shape).astype(type.dtype)
        rows = []
        for sample in samples:
            fed = {k: t.encode(sample[k]) for k, t in self._inputs.items() if k in sample}
            stored = self._call(state | fed)
            if streaming:
                state = {each["input"]: stored[each["output"]] for each in self._states}
            rows.append({name: type.decode(stored[name]) for name, type in self._outputs.items()})
        return rows

    def _call(self, stored: Mapping[str, Array]) -> dict[str, Array]:
        feed = [stored[name].reshape(type.shape) for name, type in self._inputs.items()]
        pairs = zip(self._outputs.items(), self._pieces.run(_run, feed), strict=True)
        return {name: np.asarray(x).astype(t.dtype).reshape(t.shape) for (name, t), x in pairs}


def _run(flatbuffer: bytes, inputs: Sequence[Array]) -> Sequence[Array]:
    os.environ["TOSA_MODEL_NO_BACKTRACE"] = "1"  # or it attaches a debugger on an error
    from tosa_tools import tosa_reference_model as reference

    with quiet_native_code():
        outputs, status = reference.run(flatbuffer, [np.array(x, order="C") for x in inputs])
    if status != reference.GraphStatus.TOSA_VALID:
        raise TosaqError(
            "verification_failed",
            f"Arm's reference model gave {status.name} for model.tosa. An index may be out of "
            "range or repeated, or an integer divisor zero: check the samples, or send some.",
        )
    return list(outputs)
