"""SavedModels from TF1, Keras 2 and Keras 3: parsed, cleaned up and converted, but never run."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from ir.graph import Graph
from ir.importers.request import ImportRequest
from ir.importers.savedmodel.calls import inline_calls
from ir.importers.savedmodel.conversion import convert_ops
from ir.importers.savedmodel.dead_code import drop_dead_code
from ir.importers.savedmodel.interface import bind_interface, select_outputs
from ir.importers.savedmodel.support import SUPPORTED_OPS
from ir.importers.savedmodel.tf1_flow import raise_control_flow

__all__ = ["CLEANUP", "SUPPORTED_OPS", "read"]

Step = Callable[[Graph, ImportRequest], Counter[str]]

CLEANUP: list[tuple[str, Step, Literal["all", "tf1", "function"]]] = [
    ("inline-calls", inline_calls, "all"),
    ("raise-control-flow", raise_control_flow, "tf1"),
    ("select-outputs", select_outputs, "all"),
    ("drop-dead-code", drop_dead_code, "all"),
    ("bind-interface", bind_interface, "all"),
    ("convert-ops", convert_ops, "all"),
]


def read(path: Path, graph: Graph, request: ImportRequest) -> Counter[str]:
    """Parses what the signature reaches, and binds variables to their checkpoint values."""
    from ir.importers.savedmodel.reader import read_model  # late: it loads TensorFlow's protos

    return read_model(path, graph, request)
