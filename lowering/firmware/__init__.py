"""firmware.zip: a model as a C library. Its ports, helpers and self-test suit every runtime."""

from lowering.firmware.archive import firmware_zip
from lowering.firmware.micro import micro_runtime
from lowering.firmware.parts import Memory, Part, Ports, Runtime, memory_of
from lowering.firmware.self_test import SelfTest, Vector

__all__ = [
    "Memory",
    "Part",
    "Ports",
    "Runtime",
    "SelfTest",
    "Vector",
    "firmware_zip",
    "memory_of",
    "micro_runtime",
]
