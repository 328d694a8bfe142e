"""Has Arm's reference model confirm that our executor gives its codes."""

import numpy as np

from ir.errors import TosaqError
from lowering.tosa.reference_model import ReferenceModel
from quant.measure.samples import Sample
from quant.measure.scores import decibels, energy
from tosaq.runtime.artifact import Artifact

# Floats differ with the order of their sums, and that can tip the roundings that follow them.
_LEAST_DB_WITH_FLOATS = 30


def confirm(artifact: Artifact, sample: Sample, is_integer: bool) -> None:
    stored = artifact.encode(artifact.batch_of([sample]), artifact.initial_state)
    with ReferenceModel(artifact.content) as reference:
        ours = artifact.runner.run(stored)
        theirs = reference.run([x[0, ...] for x in stored])
    for name, found, expected in zip(artifact.outputs, ours, theirs, strict=True):
        expected = np.reshape(expected, found.shape).astype(float)
        if is_integer:
            agrees = np.array_equal(found, expected)
        else:
            error = np.nan_to_num(found.astype(float)) - np.nan_to_num(expected)
            agrees = bool(decibels(energy(expected), energy(error)) >= _LEAST_DB_WITH_FLOATS)
        if not agrees:
            raise TosaqError(
                "executor_mismatch",
                f"Our executor and Arm's reference model give different results in {name!r}. That "
                "is a fault of tosaq, not of your model: please report it. With verify_samples 0 "
                "you get the model without any figures.",
            )
