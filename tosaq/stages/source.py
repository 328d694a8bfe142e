"""The first stage: from the user's file to the graph that it means."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ir import ops
from ir.graph import Graph
from ir.importers import savedmodel, tflite
from ir.importers.request import ImportRequest
from ir.types import Quantization
from tosaq.stages.driver import IMPORTED, Driver

_RAW_PIXELS = Quantization((1.0,), -128)  # a float model's uint8 input


@dataclass(frozen=True)
class ModelFile:
    """What the import passes are given. `selection` is the part of a .tflite that is asked for."""

    path: Path
    request: ImportRequest
    selection: tflite.Selection | None

    @classmethod
    def open(cls, path: Path, request: ImportRequest) -> "ModelFile":
        return cls(path, request, None if path.is_dir() else tflite.select(path, request))


@dataclass(frozen=True, eq=False)
class Source:
    """The model as the user sent it. `graph` is a copy from before anything was optimized."""

    file: ModelFile
    graph: Graph

    @cached_property
    def dtype(self) -> str | None:
        """What most ops of an already quantized file compute in."""
        made = [op for op in self.graph.walk() if op.operands and op.results]
        coded = [op for op in made if op.result.type.quant not in (None, _RAW_PIXELS)]
        read = [op.x.type for op in coded if isinstance(op, ops.Weighted) and op.x.type.quant]
        dtypes = [type.dtype for type in read or [op.result.type for op in coded]]
        return max(sorted(set(dtypes)), key=dtypes.count, default=None)

    @property
    def weight_bytes(self) -> int:
        """Of the constants that the model uses, and so without an optimizer's slots."""
        if selection := self.file.selection:
            tensors = (t for each in selection.ops.values() for op in each for t in op.reads)
            return sum({id(t.data): t.data.nbytes for t in tensors if t.data is not None}.values())
        constants = (op for op in self.graph.walk() if isinstance(op, ops.Const))
        return sum({id(op.data): op.data.nbytes for op in constants}.values())


def import_model(graph: Graph, file: ModelFile) -> Counter[str]:
    """Parses the model, and takes what its signature reaches."""
    if file.selection:
        return tflite.read(file.selection, graph, file.request)
    return savedmodel.read(file.path, graph, file.request)


def read_source(driver: Driver, file: ModelFile) -> Source:
    driver.run_until(IMPORTED, file)
    return Source(file, driver.graph.clone())
