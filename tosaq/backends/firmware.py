"""firmware.zip and the report's `firmware`, with a self-test on the user's own samples."""

import itertools
from collections.abc import Iterator

import numpy as np

from ir.types import Array, TensorType
from lowering.firmware import Runtime, SelfTest, Vector, firmware_zip, memory_of
from quant.measure.samples import Subset
from tosaq.backends.backend import Package, Shipping
from tosaq.backends.front_end import front_end_parts
from tosaq.runtime.artifact import Artifact

_VECTORS = 3
_MOST_VECTOR_BYTES = 256 << 10  # they take flash too; one is kept whatever its size
_SAMPLES_TRIED = 16
_CLEAR_STEPS = 32  # an output's code this far from both ends can show an error either way


def package_firmware(
    runtime: Runtime, model: Artifact, test: SelfTest, shipping: Shipping
) -> Package:
    parts = front_end_parts(model, shipping.samples)
    content = firmware_zip(runtime, model.ports, test, shipping.options.c_name, parts)
    return Package({"firmware.zip": content}, {"firmware": memory_of(runtime, model.ports, parts)})


def telling_vectors(model: Artifact, samples: Subset) -> list[Vector]:
    """Calls whose outputs are least saturated: a sure answer survives even damaged weights."""
    size = sum(type.nbytes for type in (*model.inputs.values(), *model.outputs.values()))
    count = min(max(_MOST_VECTOR_BYTES // size, 1), _VECTORS)
    types = list(model.outputs.values())
    best: list[tuple[float, Vector]] = []
    for vector in _calls(model, samples):
        score = float(np.mean(list(map(_sensitivity, types, vector[1]))))
        best = sorted([*best, (score, vector)], key=lambda each: -each[0])[:count]
        if len(best) == count and best[-1][0] == 1:
            break
    return [vector for _, vector in best]


def _sensitivity(type: TensorType, codes: Array) -> float:
    """From 0 to 1, which two clear codes reach, or an only one."""
    if not type.quant:
        return 1
    low, high = type.code_range
    room = np.minimum(codes.astype(np.int64) - low, high - codes.astype(np.int64))
    return min(float(room.clip(max=_CLEAR_STEPS).sum()) / _CLEAR_STEPS / min(codes.size, 2), 1)


def _calls(model: Artifact, samples: Subset) -> Iterator[Vector]:
    """The first samples as a stream, then blends of them, of which a classifier is less sure."""
    rows = samples.in_order().rows[:_SAMPLES_TRIED]
    given = (samples.source[row] for row in rows)
    pairs = itertools.pairwise(samples.source[row] for row in rows)
    blends = (list(map(_blend, first, second)) for first, second in pairs)
    state = model.initial_state
    for sample in itertools.chain(given, blends):
        inputs = model.encode(model.batch_of([sample]), state)
        state = model.state_after(outputs := model.runner.run(inputs))
        yield [x[0, ...] for x in inputs], [x[0, ...] for x in outputs]


def _blend(first: Array, second: Array) -> Array:
    """Halfway between two ids is no id."""
    return first / 2 + second / 2 if first.dtype.kind == "f" else first
