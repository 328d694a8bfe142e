"""The target tflite: a file for LiteRT and TFLite Micro, beside the TOSA."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import util
from typing import Any, Self

from ir.errors import TosaqError
from ir.graph import Graph
from ir.tflite_process import Kernels
from lowering.firmware import SelfTest, memory_of, micro_runtime
from lowering.targets import Target
from lowering.targets.tflite import TFLITE, TFLITE_FOR_VELA
from lowering.tflite import LiteFile, check_tflite, ops_micro_lacks
from lowering.tflite.file import write_tflite_with_layers
from tosaq.backends.backend import Backend, Package, Product, Shipping
from tosaq.backends.costs import FLASH, SRAM, Costs
from tosaq.backends.firmware import package_firmware, telling_vectors
from tosaq.options import Options
from tosaq.runtime.artifact import Artifact

_STEPS_BETWEEN_KERNELS = 2  # an NPU, or a vendor's kernels, may not round quite as Micro's do


@dataclass(frozen=True)
class Tflite(Backend):
    for_npu: bool = False  # the file goes on to Vela

    measures = (FLASH, SRAM)
    weight_coding = "int8"
    sections = ("tflite", "firmware")

    @classmethod
    def for_options(cls, options: Options) -> Self | None:
        return cls(options.target) if options.target == TFLITE.name else None

    @property
    def target(self) -> Target:
        return TFLITE_FOR_VELA if self.for_npu else TFLITE

    @property
    def runs_on_litert(self) -> bool:
        return True

    def check(self, graph: Graph, scheme: str) -> None:
        super().check(graph, scheme)
        check_tflite(graph)

    def emit(self, quantized: Graph, ports: Mapping[str, Any], keeps_codes: bool) -> Artifact:
        content, layers = write_tflite_with_layers(quantized, self.for_npu, keeps_codes)
        return Artifact(content, ports, name="model.tflite", layer_names=layers)

    def compile(self, model: Artifact) -> Product:
        ram = memory_of(micro_runtime(model.content), model.ports)["ram_bytes"]
        return _ForMicro(model, Costs({FLASH: len(model.content) / 1024, SRAM: ram / 1024}))


class _ForMicro(Product):
    def package(self, shipping: Shipping) -> Package:
        return package_for_micro(self.model, self.model.content, shipping)


def package_for_micro(
    model: Artifact, flashed: bytes, shipping: Shipping, accelerator: str | None = None
) -> Package:
    """`flashed` is model.tflite itself, or what Vela compiled of it for the accelerator."""
    if lacking := ops_micro_lacks(flashed):
        detail = f"TFLite Micro has no kernel for {lacking}. LiteRT runs model.tflite as it is."
        shipping.warn("micro_lacks_ops", detail, None)
    if shipping.source.file.has_uint8_codes:
        detail = (
            "The weights of a uint8 file have zero points, which TFLite's int8 kernels lack, "
            "so model.tflite rounds them again. Send the float model for a better result."
        )
        shipping.warn("weights_rounded_again", detail, None)
    runtime, test = micro_runtime(flashed, accelerator), _self_test(model, shipping)
    section = {"bytes": len(model.content), "micro_lacks": lacking}
    return Package(sections={"tflite": section}) | package_firmware(runtime, model, test, shipping)


def _self_test(model: Artifact, shipping: Shipping) -> SelfTest:
    """Micro's own arithmetic if it can be had: LiteRT's int16 products and LSTM differ."""
    calls = [inputs for inputs, _ in telling_vectors(model, shipping.samples)]

    def on(kernels: Kernels, name: str) -> SelfTest:
        file = LiteFile(model.content, kernels)
        return SelfTest([(x, file.run(x)) for x in calls], name, _STEPS_BETWEEN_KERNELS)

    # Its wheel exists only for Linux on x86-64.
    if util.find_spec("tflite_micro") and not ops_micro_lacks(model.content):
        try:
            return on("micro", "TFLite Micro's reference kernels")
        except TosaqError as error:
            shipping.warn("micro_lacks_ops", error.detail, None)
    return on("reference", "LiteRT's reference kernels")
