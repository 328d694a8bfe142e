"""An ONNX file, or a folder with one and its external data. ONNX Runtime is its runtime."""

import mmap
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from ir.graph import Graph
from ir.importers import onnx
from ir.importers.onnx.runtime import RuntimeModel
from tosaq.data.archives import head_of, is_litter
from tosaq.formats.model_file import DeclaredInput, Description, ModelFile, Runtime
from tosaq.formats.tflite import TfliteFile

# ONNX has no magic number. Its version comes first, and then the tag of another field.
_HEAD = re.compile(rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a]")
_NAMES_A_FILE = b"\x0a\x08location\x12"


def _is_onnx(path: Path) -> bool:
    return path.is_file() and bool(_HEAD.match(head_of(path)))


def _has_external_data(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(_NAMES_A_FILE) >= 0


def _models_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not is_litter(path.name) and _is_onnx(path)]


class OnnxFile(ModelFile):
    name = "ONNX"
    pipeline = "onnx-to-tosa"
    clean_up = TfliteFile.clean_up
    supported_ops: ClassVar[Mapping[str, Sequence[str]]] = {"onnx": onnx.SUPPORTED_OPS}
    idle_options: ClassVar[Mapping[str, str]] = {
        "stateful": "an ONNX file's states are ports, which the option states declares",
        "tags": "an ONNX file has none",
    }
    yields_to_others = True
    runtime_name = "ONNX Runtime"
    _runtime: RuntimeModel | None = None

    @classmethod
    def recognizes(cls, path: Path) -> bool:
        """A folder is the model only where the file needs others, so that those go with it."""
        if not path.is_dir():
            return _is_onnx(path)
        models = _models_in(path)
        return len(models) == 1 and _has_external_data(models[0])

    @cached_property
    def _file(self) -> Path:
        return _models_in(self.path)[0] if self.path.is_dir() else self.path

    @cached_property
    def _selection(self) -> onnx.Selection:
        """The part of the file that is asked for."""
        return onnx.select(self._file, self.request, has_folder=self.path.is_dir())

    def read(self, graph: Graph) -> Counter[str]:
        return onnx.read(self._selection, graph, self.request)

    def describe(self, graph: Graph) -> Description:
        selection = self._selection
        ports = zip(graph.input_names, graph.body.args, strict=True)
        coded = {name for name, x in ports if x.type.quant and x.type.scale != 1}
        inputs = [
            DeclaredInput(name, port.dtype, port.shape, name in coded)
            for name, port in selection.ports.items()
        ]
        counts = Counter(op.kind for op in selection.model.within(selection.operators))
        return Description(inputs, list(selection.outputs), counts)

    def runtime(self, imported: Graph, default_kernels: bool) -> Runtime:
        """One for all threads, as a session keeps no state and holds a copy of the weights."""
        self._runtime = self._runtime or RuntimeModel(self._selection, imported, self.scratch)
        return self._runtime

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in {self._file, *self._selection.weights.files})
