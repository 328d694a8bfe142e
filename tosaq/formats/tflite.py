"""A .tflite file, with LiteRT as its runtime."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from ir.graph import Graph
from ir.importers import tflite
from ir.importers.tflite.litert import LiteRtModel
from ir.importers.tflite.tensors import holds_codes
from ir.passes import Pass, on_graph
from tosaq.data.archives import head_of
from tosaq.formats.model_file import DeclaredInput, Description, ModelFile, Runtime


class TfliteFile(ModelFile):
    name = "TFLite"
    pipeline = "tfl-to-tosa"
    clean_up = (
        Pass.of(
            190, "convert-uint8-to-int8", on_graph(tflite.convert_uint8_to_int8), required=True
        ),
    )
    supported_ops: ClassVar[Mapping[str, Sequence[str]]] = {"tflite": tflite.SUPPORTED_OPS}
    idle_options: ClassVar[Mapping[str, str]] = {
        "tags": "a .tflite has none",
    }
    runtime_name = "LiteRT"

    @classmethod
    def recognizes(cls, path: Path) -> bool:
        return path.is_file() and head_of(path)[4:8] == b"TFL3"

    @cached_property
    def _selection(self) -> tflite.Selection:
        """The part of the file that is asked for."""
        return tflite.select(self.path, self.request)

    def read(self, graph: Graph) -> Counter[str]:
        return tflite.read(self._selection, graph, self.request)

    def describe(self, graph: Graph) -> Description:
        selection, inputs = self._selection, []
        for name, tensor in selection.inputs.items():
            shape = tuple(None if a in tensor.open_axes else n for a, n in enumerate(tensor.shape))
            inputs.append(DeclaredInput(name, tensor.dtype, shape, holds_codes(tensor)))
        counts = Counter(op.name for ops in selection.ops.values() for op in ops)
        return Description(inputs, list(selection.outputs), counts)

    def runtime(self, imported: Graph, default_kernels: bool) -> Runtime:
        return LiteRtModel(self._selection, imported, default_kernels)

    def weight_bytes(self, imported: Graph) -> int:
        tensors = (t for each in self._selection.ops.values() for op in each for t in op.reads)
        return sum({id(t.data): t.data.nbytes for t in tensors if t.data is not None}.values())

    @property
    def has_uint8_codes(self) -> bool:
        return self._selection.has_uint8_codes

    @property
    def resets_state(self) -> list[str]:
        return self._selection.resets_state
