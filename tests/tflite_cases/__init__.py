"""A seeded small model for each op that the .tflite importer takes."""

from tests.tflite_cases import control, layers, movement, plain, recurrent, spectral
from tests.tflite_cases.sketch import Case, Made

CASES = {**plain.CASES, **movement.CASES, **layers.CASES, **recurrent.CASES, **control.CASES}
CASES |= spectral.CASES

__all__ = ["CASES", "Case", "Made"]
