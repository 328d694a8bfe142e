"""firmware.zip, with a self-test on the user's own samples."""

from collections.abc import Iterator

from ir.types import Array
from lowering.firmware import bundle
from quant.measure.samples import Subset
from tosaq.backends.backend import Shipping
from tosaq.runtime.artifact import Artifact

_VECTORS = 3
_MOST_VECTOR_BYTES = 256 << 10  # they take flash too; the first is kept whatever its size
_STEPS_BETWEEN_KERNELS = 2  # an NPU, and Micro's int16 kernels, do not round quite as LiteRT's do


def firmware_for(
    model: Artifact, flashed: bytes, shipping: Shipping, accelerator: str | None = None
) -> bytes:
    """`flashed` is the .tflite for the chip, and `model` gives the codes that it should."""
    on_litert = model.reference_kernels
    return bundle(
        flashed,
        model.ports,
        list(_test_vectors(model, shipping.samples)),
        expected_from="LiteRT's reference kernels" if on_litert else model.name,
        accelerator=accelerator,
        tolerance=_STEPS_BETWEEN_KERNELS if on_litert else 0,
    )


def _test_vectors(model: Artifact, samples: Subset) -> Iterator[tuple[list[Array], list[Array]]]:
    """The stored inputs and outputs of the first samples, as a stream."""
    state = model.initial_state
    size = sum(type.nbytes for type in (*model.inputs.values(), *model.outputs.values()))
    for row in samples.in_order().rows[: min(max(_MOST_VECTOR_BYTES // size, 1), _VECTORS)]:
        inputs = model.encode(model.batch_of([samples.source[row]]), state)
        state = model.state_after(outputs := model.runner.run(inputs))
        yield [x[0, ...] for x in inputs], [x[0, ...] for x in outputs]
