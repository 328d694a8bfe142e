"""firmware.zip: a .tflite as C, with all that a program needs to run it on TFLite Micro."""

from lowering.firmware.archive import bundle
from lowering.firmware.resolver import missing_on_micro

__all__ = ["bundle", "missing_on_micro"]
