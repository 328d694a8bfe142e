"""The first stage: from the user's file to the graph that it means."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ir import ops
from ir.graph import Graph
from ir.importers import savedmodel, tflite
from ir.importers.request import ImportRequest
from ir.loops import trip_count
from ir.types import Array, Quantization
from quant.prepare.channel_order import Permuted, channels_last
from quant.prepare.interface import declare_states
from tosaq.job import Job
from tosaq.options import Options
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
    """The model as the user sent it, before anything was optimized.

    `imported` has the file's own interface. `graph` has the declared states too, and the ports
    that `permuted` names are channels last there.
    """

    file: ModelFile
    imported: Graph
    graph: Graph
    permuted: Permuted

    def in_the_files_layout(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        orders = self.permuted.inputs
        return {
            k: x.transpose(np.argsort(orders[k])) if k in orders else x for k, x in inputs.items()
        }

    def in_our_layout(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        orders = self.permuted.outputs
        return {k: x.transpose(orders[k]) if k in orders else x for k, x in outputs.items()}

    @cached_property
    def dtype(self) -> str | None:
        """What most ops of an already quantized file compute in."""
        made = [op for op in self.graph.walk() if op.operands and op.results]
        coded = [op for op in made if op.result.type.quant not in (None, _RAW_PIXELS)]
        read = [op.x.type for op in coded if isinstance(op, ops.Weighted) and op.x.type.quant]
        dtypes = [type.dtype for type in read or [op.result.type for op in coded]]
        return max(sorted(set(dtypes)), key=dtypes.count, default=None)

    @property
    def has_uint8_codes(self) -> bool:
        return bool(self.file.selection and self.file.selection.has_uint8_codes)

    @property
    def resets_state(self) -> list[str]:
        """The fused recurrent layers that start afresh on each call, as `stateful` is off."""
        return self.file.selection.resets_state if self.file.selection else []

    @property
    def takes_one_step(self) -> bool:
        """With no loop over a sequence, a recurrent layer can only be meant for a stream."""
        loops = [op for op in self.imported.walk() if isinstance(op, ops.While)]
        return all(trip_count(loop, 1) is not None for loop in loops)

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


def shape_ports(graph: Graph, options: Options) -> tuple[Counter[str], Permuted]:
    counts = declare_states(graph, [pair.model_dump() for pair in options.states])
    more, permuted = channels_last(graph) if options.channels_last else (Counter(), Permuted())
    return counts + more, permuted


def read_source(driver: Driver, file: ModelFile, job: Job) -> Source:
    driver.run_until(IMPORTED, file)
    imported, options = driver.graph.clone(), job.options
    shaped = imported.clone() if options.states or options.channels_last else imported
    return Source(file, imported, shaped, shape_ports(shaped, options)[1])
