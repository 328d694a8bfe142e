"""Quantizes TensorFlow and TFLite models to verified integer TOSA 1.0."""

from ir.errors import TosaqError
from ir.limits import Limits

__all__ = ["Limits", "TosaqError"]
