"""Runs the source file on ONNX Runtime, as the truth that results are verified against."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.importers.onnx.accepted import write_accepted
from ir.importers.onnx.selection import Selection
from ir.types import Array, TensorType, quantized

_FATAL_ONLY = 4


@contextmanager
def _or_failed() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        cause = " ".join(str(error).split())[:300].rstrip(".")
        detail = f"ONNX Runtime cannot run the model: {cause}."
        raise TosaqError("reference_failed", detail) from None


def load_runtime() -> Any:
    """Its wheels send usage data to their maker unless this is set before they are loaded."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller's program had loaded it already
    return onnxruntime


class RuntimeModel:
    """One session on one thread, which any number of threads may share."""

    def __init__(self, selection: Selection, graph: Graph, scratch: Path) -> None:
        """`graph` is what `read` made of that part of the file. The runtime is shown no more."""
        self._selection = selection
        self._inputs = dict(zip(graph.input_names, (v.type for v in graph.body.args), strict=True))
        self._output_types = [value.type for value in graph.body.outputs]
        runtime = load_runtime()
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, _FATAL_ONLY
        if selection.is_quantized:  # fused integer kernels differ from one CPU to the next
            settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with _or_failed():
            self._session = runtime.InferenceSession(
                write_accepted(selection, Path(tempfile.mkdtemp(dir=scratch))),
                settings,
                ["CPUExecutionProvider"],
                enable_fallback=False,
                read_config_from_model=False,
            )

    def run(self, inputs: Sequence[Array], fresh: bool = True) -> list[Array]:
        """Real values in the order of the graph's ports. ONNX has no variables: all are fresh."""
        selection, feed = self._selection, dict(self._selection.fixed)
        for (name, type), real in zip(self._inputs.items(), inputs, strict=True):
            feed[name] = _in_the_file(type, selection.ports[name].dtype).encode(real)
        names = list(selection.outputs.values())
        with _or_failed():
            typed = {
                selection.inputs[name]: np.asarray(x, selection.ports[name].dtype, order="C")
                for name, x in feed.items()
            }
            return list(map(_real, self._output_types, self._session.run(names, typed)))


def _real(type: TensorType, stored: Array) -> Array:
    real = _in_the_file(type, stored.dtype.name).decode(stored)
    return real.astype(type.real.dtype, copy=False).reshape(type.shape)


def _in_the_file(type: TensorType, dtype: str) -> TensorType:
    """A port's type with the file's own codes, which may be uint8 where ours are int8."""
    if type.quant is None or "int" not in dtype:
        return type.real
    shift = np.iinfo(dtype).min - type.code_range[0]
    return quantized(type.shape, dtype, type.scale, type.zero_point + shift)
