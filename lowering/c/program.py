"""Compiles a TOSA file: translate, fuse, plan the arena, and write C."""

from importlib import resources
from string import Template

from ir.types import Array
from lowering.c import code_size
from lowering.c.fusion import fuse, join_layer, join_loops, join_wide_sums
from lowering.c.kernel_files import kernel_files
from lowering.c.layers import rounded_up
from lowering.c.memory import plan_arena
from lowering.c.pooling import accumulate_sums
from lowering.c.sinking import sink_dense_layers
from lowering.c.source import statements
from lowering.c.translate import translate
from lowering.c.unit import Unit, indented
from lowering.c.views import Buffer
from lowering.firmware import c_text
from lowering.tosa.executor.program import SUMMING
from lowering.tosa.executor.reader import read_blocks

ALIGNMENT = 8  # of the arena
_INEXACT_ON_FLOATS = SUMMING | {"exp", "log", "pow", "sin", "cos", "erf", "sigmoid", "tanh"}


class Program:
    """Making one is quick enough for a search: the weights become text only in `files`.

    `is_exact` says that every result has the reference model's bits. It is false where floats are
    summed, in an order that TOSA leaves open, or go through a function of the math library.
    """

    def __init__(self, flatbuffer: bytes) -> None:
        blocks = read_blocks(flatbuffer)
        self.is_exact = not any(
            op.kind in _INEXACT_ON_FLOATS and op.result.dtype == "float32"
            for block in blocks.values()
            for op in block.operators
        )
        self._network = network = translate(blocks)
        fuse(network, join_wide_sums)
        sink_dense_layers(network)
        fuse(network, join_loops)
        accumulate_sums(network)
        fuse(network, join_layer)
        self._unit = Unit(plan_arena(network))
        self._statements = statements(self._unit, network.steps)

    @property
    def arena_bytes(self) -> int:
        return self._unit.arena.size

    @property
    def fullest_layer(self) -> str:
        """The user's layer that does most to set the arena's size."""
        return self._unit.arena.fullest_layer

    @property
    def constant_bytes(self) -> int:
        return sum(rounded_up(values.nbytes, 8) for values in self._unit.constants.values())

    @property
    def flash_bytes(self) -> int:
        """Its constants, and an estimate from above of its code on a Cortex-M."""
        return self.constant_bytes + self._unit.code_bytes + code_size.SHARED_BYTES

    def files(self, prefix: str = "tosaq") -> dict[str, str]:
        """By path. `<prefix>_network.c` is the one to compile; its header says how to call it."""
        unit, network = self._unit, self._network

        def offsets(ports: list[Buffer]) -> str:
            return ", ".join(str(unit.arena.offsets[port]) for port in ports) or "0"

        fields = {
            "prefix": prefix,
            "macro_prefix": prefix.upper(),
            "alignment": ALIGNMENT,
            "arena_bytes": self.arena_bytes,
            "includes": "\n".join(f'#include "kernels/{name}"' for name in sorted(unit.headers)),
            "functions": "\n\n".join(unit.functions),
            "statements": "\n".join(indented(self._statements)),
            "constants": "\n".join(_constant(*each) for each in unit.constants.items()),
            "input_count": len(network.inputs),
            "input_offsets": offsets(network.inputs),
            "output_count": len(network.outputs),
            "output_offsets": offsets(network.outputs),
        }
        templates = resources.files(__package__) / "templates"
        return kernel_files() | {
            f"{prefix}_{name}": Template((templates / f"{name}.in").read_text()).substitute(fields)
            for name in ("network.c", "network.h", "weights.h")
        }


def _constant(name: str, values: Array) -> str:
    return (
        f"/* {values.size} x {values.dtype.name} */\n"
        f"TOSAQ_MODEL_ATTRIBUTES static const uint64_t {name}[] = {{\n"
        f"{c_text.words(values.tobytes())}\n}};\n"
    )


def compile_tosa(flatbuffer: bytes) -> Program:
    return Program(flatbuffer)
