"""A seeded small model for each op that the .tflite importer takes."""

from tests.tflite_cases import control, layers, plain, recurrent
from tests.tflite_cases.sketch import Case, Made

CASES = {**plain.CASES, **layers.CASES, **recurrent.CASES, **control.CASES}

__all__ = ["CASES", "Case", "Made"]
