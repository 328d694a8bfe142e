"""Arm's Ethos-U NPUs: Vela compiles model.tosa, or with cpu_fallback a .tflite of ours."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ir.graph import Graph
from lowering.firmware import SelfTest, micro_runtime
from lowering.targets import TARGETS, Target
from lowering.targets.vela import Compiled, compile_model
from lowering.targets.vela_ports import with_interface
from lowering.targets.vela_settings import VelaSettings, configure
from tosaq.backends.backend import Backend, Package, Product, Shipping
from tosaq.backends.costs import KINDS, Costs
from tosaq.backends.firmware import package_firmware, telling_vectors
from tosaq.backends.tflite import Tflite, package_for_micro
from tosaq.options import Options
from tosaq.runtime.artifact import Artifact

# Vela schedules within its arena limit, but allocation may then add padding and gaps.
_ARENA_SHARES = (1, 0.95, 0.85)


@dataclass(frozen=True)
class EthosU(Backend):
    settings: VelaSettings
    front: Backend  # the back end whose file Vela reads

    measures = KINDS
    weight_coding = "entropy"
    sections = ("vela", "firmware")
    own_options: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("vela", "cpu_fallback"), "the target is no Ethos-U"
    )

    @classmethod
    def for_options(cls, options: Options) -> Self | None:
        name = options.target
        if name not in TARGETS or not TARGETS[name].accelerator:
            return None
        settings = VelaSettings(**options.vela.model_dump() if options.vela else {})
        front = Tflite(name, for_npu=True) if options.cpu_fallback else Backend(name)
        return cls(name, settings, front)

    @property
    def target(self) -> Target:
        return self.front.target

    @property
    def runs_on_litert(self) -> bool:
        return self.front.runs_on_litert

    def check_settings(self) -> None:
        configure(TARGETS[self.name], self.settings)

    def check(self, graph: Graph, scheme: str) -> None:
        self.front.check(graph, scheme)

    def emit(
        self, quantized: Graph, ports: Mapping[str, Any], keeps_codes: bool
    ) -> Artifact | None:
        return self.front.emit(quantized, ports, keeps_codes)

    def compile(self, model: Artifact) -> Product:
        found = compile_model(model.content, TARGETS[self.name], self.settings, model.layer_names)
        costs = Costs({kind: getattr(found, kind) for kind in KINDS}, found.layers)
        return _ForNpu(model, costs, found, self.runs_on_litert)

    def saving_sram(self, most_kib: float) -> Iterator[Self]:
        own = self.settings
        for limit in (int(most_kib * 1024 * share) for share in _ARENA_SHARES):
            if own.arena_cache_size is None or limit < own.arena_cache_size:
                tighter = replace(own, optimise="performance", arena_cache_size=limit)
                yield replace(self, settings=tighter)
        if own.optimise != "size":
            yield replace(self, settings=replace(own, optimise="size", arena_cache_size=None))

    def changes_from(self, asked: Self) -> str:
        if self.settings == asked.settings:
            return ""
        if self.settings.optimise == "size":
            return "Vela optimises for size, and must do so if you run it yourself."
        size = self.settings.arena_cache_size
        return f"Vela's arena_cache_size is {size}, and must be so if you run it yourself."


@dataclass(frozen=True)
class _ForNpu(Product):
    compiled: Compiled
    falls_back: bool

    def package(self, shipping: Shipping) -> Package:
        content = with_interface(self.compiled.model, self.model.ports)
        own = Package({"model_vela.tflite": content}, {"vela": self.compiled.figures()})
        if self.falls_back:
            return own | package_for_micro(self.model, content, shipping, self.compiled.accelerator)
        runtime = micro_runtime(content, self.compiled.accelerator)
        test = SelfTest(telling_vectors(self.model, shipping.samples))
        return own | package_firmware(runtime, self.model, test, shipping)
