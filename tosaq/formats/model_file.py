"""What a job asks of a user's model, whatever its format."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from ir import ops
from ir.evaluator import Evaluator
from ir.graph import Graph
from ir.importers.request import ImportRequest, OpenShape
from ir.passes import Pass
from ir.types import Array
from quant.measure.samples import Sample, fed_names
from quant.measure.scores import decibels, energy


@dataclass(frozen=True)
class DeclaredInput:
    name: str
    dtype: str
    shape: OpenShape
    holds_codes: bool = False


@dataclass(frozen=True)
class Description:
    """A model in its format's own terms, for `inspect`."""

    inputs: Sequence[DeclaredInput]
    outputs: Sequence[str]
    ops: Counter[str]


class Runtime(Protocol):
    def run(self, inputs: Sequence[Array], fresh: bool = True) -> list[Array]:
        """Real values in and out, in the imported graph's order and without its states.

        Unless `fresh`, the model's own variables are as this thread's last call left them.
        Threads share one runtime, as each holds a copy of the weights.
        """


@dataclass(eq=False)
class ModelFile(ABC):
    """A subclass is a format. Making one reads nothing; `scratch` is for files of its own."""

    path: Path
    request: ImportRequest
    scratch: Path

    name: ClassVar[str]
    pipeline: ClassVar[str]  # formats that share one have the same `clean_up`
    clean_up: ClassVar[Sequence[Pass[Any]]] = ()  # from priority 101 to 200; each gets this file
    supported_ops: ClassVar[Mapping[str, Sequence[str]]] = {}  # by the key in GET /ops
    idle_options: ClassVar[Mapping[str, str]] = {}  # why each can have no effect
    yields_to_others: ClassVar[bool] = False  # in a folder, to a model that was exported from it
    runtime_name: ClassVar[str]  # for users; in lower case, also in the report

    @classmethod
    @abstractmethod
    def recognizes(cls, path: Path) -> bool:
        """By its content. The path is that of a file or of a folder."""

    @abstractmethod
    def read(self, graph: Graph) -> Counter[str]:
        """Parses the model into an empty graph."""

    @abstractmethod
    def describe(self, graph: Graph) -> Description | None:
        """Asked before `read`, and after each pass of the import. The last answer counts."""

    def runtime(self, imported: Graph, default_kernels: bool) -> Runtime | None:
        """The format's own runtime, or None if it is too slow to run every judged sample.

        With `default_kernels`, the result runs on LiteRT's, and a source that can should too.
        Raises `reference_failed`, here or in a run, where the runtime cannot take the model.
        """
        return None

    def check_import(self, imported: Graph, samples: Sequence[Sample]) -> float | None:
        """The worst output's SQNR against the format's own runtime, or None if none may run."""
        if (runtime := self.runtime(imported, default_kernels=False)) is None:
            return None
        evaluator, fed, figures = Evaluator(imported), fed_names(imported), []
        for sample in samples:
            named = dict(zip(imported.input_names, sample, strict=True))
            theirs = runtime.run([named[name] for name in fed])
            for ours, truth in zip(evaluator.run(sample), theirs, strict=False):
                figures.append(float(decibels(energy(truth), energy(truth.astype(float) - ours))))
        return min(figures)

    @property
    def size(self) -> int:
        files = self.path.rglob("*") if self.path.is_dir() else [self.path]
        return sum(file.stat().st_size for file in files if file.is_file())

    def weight_bytes(self, imported: Graph) -> int:
        """Of the constants that the model uses, and so without an optimizer's slots."""
        constants = (op for op in imported.walk() if isinstance(op, ops.Const))
        return sum({id(op.data): op.data.nbytes for op in constants}.values())

    @property
    def has_uint8_codes(self) -> bool:
        return False

    @property
    def resets_state(self) -> list[str]:
        """The fused recurrent layers that start afresh on each call."""
        return []
