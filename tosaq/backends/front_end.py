"""A model's audio front end in firmware.zip. It is generated C on every target."""

from collections.abc import Sequence

import numpy as np

from ir.types import Array
from lowering.c import compile_tosa
from lowering.firmware import Part
from lowering.firmware.front_end import front_end_part
from quant.measure.samples import Subset
from tosaq.runtime.artifact import Artifact

_CLIPS_TRIED = 16


def front_end_parts(model: Artifact, samples: Subset) -> list[Part]:
    """None or one. Its self-test takes the clip whose features vary most, and so no silence."""
    front_end = model.front_end
    if front_end is None:
        return []

    def example(sample: Sequence[Array]) -> dict[str, Array]:
        batch = model.batch_of([sample])
        codes = dict(zip(model.inputs, model.encode(batch, model.initial_state), strict=True))
        return codes | dict(zip(front_end.inputs, front_end.encode(batch, {}), strict=True))

    examples = (example(samples.source[row]) for row in samples.rows[:_CLIPS_TRIED])
    chosen = max(examples, key=lambda each: sum(np.std(each[k]) for k in front_end.outputs))
    return [front_end_part(compile_tosa(front_end.content), front_end.ports, model.ports, chosen)]
