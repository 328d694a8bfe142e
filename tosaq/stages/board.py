"""What a firmware engineer gets: a .tflite, the model that Vela compiled, and C files."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ir.graph import Graph
from ir.types import Array
from lowering.firmware import bundle
from lowering.targets.vela import Compiled, compile_model
from lowering.targets.vela_ports import with_interface
from lowering.targets.vela_settings import VelaSettings
from lowering.tflite import ops_micro_lacks
from lowering.tflite.file import write_tflite_with_layers
from tosaq.stages.conversion import Conversion
from tosaq.verify.artifact import Artifact

_VECTORS = 3
_MOST_VECTOR_BYTES = 256 << 10  # they take flash too; the first is kept whatever its size
_STEPS_BETWEEN_KERNELS = 2  # an NPU, and Micro's int16 kernels, do not round quite as LiteRT's do


@dataclass(frozen=True)
class LiteModel:
    artifact: Artifact
    layers: Mapping[str, str]  # by tensor

    @classmethod
    def of(cls, graph: Graph, ports: Mapping[str, Any], for_npu: bool) -> "LiteModel":
        content, layers = write_tflite_with_layers(graph, for_npu)
        return cls(Artifact(content, ports), layers)


def ship(
    conversion: Conversion, tosa: Artifact, lite: LiteModel | None, settings: VelaSettings
) -> tuple[Compiled | None, dict[str, Any] | None]:
    """Publishes the target's files. Gives Vela's result, and the report's `tflite`."""
    job, publish = conversion.job, conversion.job.reporter.publish
    if not (job.npu or lite):
        return None, None
    source = replace(lite.artifact, reference_kernels=True) if lite else tosa
    model, compiled, section = source.content, None, None
    if job.npu:
        job.reporter.progress("vela", 0, 1)
        compiled = compile_model(model, job.npu, settings, lite.layers if lite else None)
        publish("model_vela.tflite", model := with_interface(compiled.model, source.ports))
    if lite:
        section = {"bytes": len(source.content), "micro_lacks": ops_micro_lacks(source.content)}
        if lacking := section["micro_lacks"]:
            detail = f"TFLite Micro has no kernel for {lacking}. LiteRT runs the model as it is."
            job.warn("micro_lacks_ops", detail)
        if conversion.source.has_uint8_codes:
            detail = (
                "The weights of a uint8 file have zero points, which TFLite's int8 kernels lack, "
                "so model.tflite rounds them again. Send the float model for a better result."
            )
            job.warn("weights_rounded_again", detail)
    firmware = bundle(
        model,
        source.ports,
        list(_test_vectors(conversion, source)),
        expected_from="LiteRT's reference kernels" if lite else "model.tosa",
        accelerator=compiled.accelerator if compiled else None,
        tolerance=_STEPS_BETWEEN_KERNELS if lite else 0,
    )
    publish("firmware.zip", firmware)
    return compiled, section


def _test_vectors(
    conversion: Conversion, model: Artifact
) -> Iterator[tuple[list[Array], list[Array]]]:
    """The stored inputs and outputs of the first judged samples, as a stream."""
    samples, state = conversion.splits.judged.in_order(), model.initial_state
    size = sum(type.nbytes for type in (*model.inputs.values(), *model.outputs.values()))
    for row in samples.rows[: min(max(_MOST_VECTOR_BYTES // size, 1), _VECTORS)]:
        inputs = model.encode(model.batch_of([samples.source[row]]), state)
        state = model.state_after(outputs := model.runner.run(inputs))
        yield [x[0, ...] for x in inputs], [x[0, ...] for x in outputs]


def with_cycles(layers: list[dict[str, Any]], compiled: Compiled | None) -> list[dict[str, Any]]:
    """Vela knows a layer by its name alone, so rows that share one share its cycles equally."""
    cycles, rows = Counter[str](), Counter(layer["name"] for layer in layers)
    for each in compiled.layers if compiled else ():
        cycles[each["name"]] += each["cycles"]
    return [
        layer | {"cycles": round(cycles[layer["name"]] / rows[layer["name"]]) if compiled else None}
        for layer in layers
    ]
