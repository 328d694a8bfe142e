"""The user's model as a graph of our own ops, before anything is optimized."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ir import ops
from ir.graph import Graph
from ir.types import Array, Quantization
from quant.prepare.channel_order import Permuted, channels_last
from quant.prepare.interface import declare_states
from tosaq.formats.model_file import ModelFile
from tosaq.options import Options

_RAW_PIXELS = Quantization((1.0,), -128)  # a float model's uint8 input


@dataclass(frozen=True, eq=False)
class Source:
    """`imported` has the file's own interface.

    `graph` has the declared states too, and the ports that `permuted` names are channels last.
    """

    file: ModelFile
    imported: Graph
    graph: Graph
    permuted: Permuted

    @classmethod
    def of(cls, file: ModelFile, imported: Graph, options: Options) -> "Source":
        shaped = imported.clone() if options.states or options.channels_last else imported
        return cls(file, imported, shaped, shape_ports(shaped, options)[1])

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


def import_model(graph: Graph, file: ModelFile) -> Counter[str]:
    """Parses the model, and takes what its signature reaches."""
    return file.read(graph)


def shape_ports(graph: Graph, options: Options) -> tuple[Counter[str], Permuted]:
    counts = declare_states(graph, [pair.model_dump() for pair in options.states])
    more, permuted = channels_last(graph) if options.channels_last else (Counter(), Permuted())
    return counts + more, permuted
