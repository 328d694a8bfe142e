"""A SavedModel folder. TensorFlow runs only a few samples of it, to check our import."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import ClassVar

from ir.graph import Graph
from ir.importers import savedmodel
from ir.importers.savedmodel import source
from ir.passes import Change, Pass
from quant.measure.samples import Sample
from tosaq.formats.model_file import DeclaredInput, Description, ModelFile


def _with_request(step: savedmodel.Step) -> Change[ModelFile]:
    return wraps(step)(lambda graph, file: step(graph, file.request))


class SavedModel(ModelFile):
    name = "SavedModel"
    pipeline = "tf-to-tosa"
    clean_up = tuple(
        Pass.of(110 + 10 * index, name, _with_request(step), required=True, applies_to=kind)
        for index, (name, step, kind) in enumerate(savedmodel.CLEANUP)
    )
    supported_ops: ClassVar[Mapping[str, Sequence[str]]] = {"tensorflow": savedmodel.SUPPORTED_OPS}
    runtime_name = "TensorFlow"

    @classmethod
    def recognizes(cls, path: Path) -> bool:
        return (path / "saved_model.pb").is_file()

    @property
    def folder(self) -> Path:
        """The one that holds saved_model.pb."""
        return self.path

    def read(self, graph: Graph) -> Counter[str]:
        return savedmodel.read(self.folder, graph, self.request)

    def describe(self, graph: Graph) -> Description | None:
        """Each clean-up pass refines this, until the source's own ops and ports are gone."""
        if not graph.metadata:
            return None
        ports: dict[str, source.DeclaredType] = graph.metadata["inputs"]
        if self.request.inputs or self.request.outputs:  # a cut takes unread inputs with it
            args = dict(zip(ports, graph.body.args, strict=False))
            ports = {name: ports[name] for name, arg in args.items() if arg.uses}
        return Description(
            [DeclaredInput(name, *port) for name, port in ports.items()],
            list(graph.metadata["outputs"]),
            Counter(filter(None, map(source.kind, graph.walk()))),
        )

    def check_import(self, imported: Graph, samples: Sequence[Sample]) -> float | None:
        """Layer by layer, so that `import_mismatch` names the one that we got wrong."""
        if not self.request.limits.runs_tensorflow:
            return None
        from ir.importers.savedmodel.import_check import check_import  # late: it loads TensorFlow

        return check_import(self.folder, self.request, imported, samples)
