"""Graphs that together hold every supported TensorFlow op."""

from tests.tensorflow_cases import control_flow, elementwise, layers, movement, spectral
from tests.tensorflow_cases.case import CASES

__all__ = ["CASES", "control_flow", "elementwise", "layers", "movement", "spectral"]
