"""The target c: model.tosa itself, compiled to C for a chip without an NPU."""

from dataclasses import dataclass
from typing import Self

from lowering.c import Program, c_runtime, compile_tosa
from lowering.firmware import SelfTest, memory_of
from lowering.firmware.front_end import front_end_memory
from lowering.targets.c import C
from tosaq.backends.backend import Backend, Package, Product, Shipping
from tosaq.backends.costs import FLASH, SRAM, Costs
from tosaq.backends.firmware import package_firmware, telling_vectors
from tosaq.options import Options
from tosaq.runtime.artifact import Artifact

_STEPS_AFTER_FLOATS = 1  # a code that is cast from a float may fall on the other side of a half


@dataclass(frozen=True)
class GeneratedC(Backend):
    measures = (FLASH, SRAM)
    sections = ("firmware",)

    @classmethod
    def for_options(cls, options: Options) -> Self | None:
        return cls(options.target) if options.target == C.name else None

    def compile(self, model: Artifact) -> Product:
        program = compile_tosa(model.content)
        beside = (
            [front_end_memory(compile_tosa(model.front_end.content))] if model.front_end else []
        )
        memory = memory_of(c_runtime(program, with_files=False), model.ports, beside)
        totals = {FLASH: memory["flash_bytes"] / 1024, SRAM: memory["ram_bytes"] / 1024}
        return _Compiled(model, Costs(totals, fullest_layer=program.fullest_layer), program)


@dataclass(frozen=True)
class _Compiled(Product):
    program: Program

    def package(self, shipping: Shipping) -> Package:
        has_codes = shipping.options.scheme != "float32"
        tolerance = _STEPS_AFTER_FLOATS if has_codes and not self.program.is_exact else 0
        test = SelfTest(telling_vectors(self.model, shipping.samples), self.model.name, tolerance)
        return package_firmware(c_runtime(self.program), self.model, test, shipping)
