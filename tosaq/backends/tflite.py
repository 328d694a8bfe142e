"""The target tflite: a file for LiteRT and TFLite Micro, beside the TOSA."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ir.graph import Graph
from lowering.targets import Target
from lowering.targets.tflite import TFLITE
from lowering.tflite import check_tflite, ops_micro_lacks
from lowering.tflite.file import write_tflite_with_layers
from tosaq.backends.backend import Backend, Package, Product, Shipping
from tosaq.backends.firmware import firmware_for
from tosaq.options import Options
from tosaq.runtime.artifact import Artifact


@dataclass(frozen=True)
class Tflite(Backend):
    for_npu: bool = False  # the file goes on to Vela

    weight_coding = "int8"
    sections = ("tflite",)

    @classmethod
    def for_options(cls, options: Options) -> Self | None:
        return cls(options.target) if options.target == TFLITE.name else None

    @property
    def target(self) -> Target:
        return TFLITE

    @property
    def runs_on_litert(self) -> bool:
        return True

    def check(self, graph: Graph, scheme: str) -> None:
        super().check(graph, scheme)
        check_tflite(graph)

    def emit(self, quantized: Graph, ports: Mapping[str, Any]) -> Artifact:
        content, layers = write_tflite_with_layers(quantized, self.for_npu)
        return Artifact(content, ports, name="model.tflite", layer_names=layers)

    def compile(self, model: Artifact) -> Product:
        return _ForMicro(model, super().compile(model).costs)


class _ForMicro(Product):
    def package(self, shipping: Shipping) -> Package:
        sections = {"tflite": tflite_section(self.model, shipping)}
        model = replace(self.model, reference_kernels=True)
        return Package({"firmware.zip": firmware_for(model, model.content, shipping)}, sections)


def tflite_section(model: Artifact, shipping: Shipping) -> dict[str, Any]:
    if lacking := ops_micro_lacks(model.content):
        detail = f"TFLite Micro has no kernel for {lacking}. LiteRT runs the model as it is."
        shipping.warn("micro_lacks_ops", detail, None)
    if shipping.source.file.has_uint8_codes:
        detail = (
            "The weights of a uint8 file have zero points, which TFLite's int8 kernels lack, "
            "so model.tflite rounds them again. Send the float model for a better result."
        )
        shipping.warn("weights_rounded_again", detail, None)
    return {"bytes": len(model.content), "micro_lacks": lacking}
