"""The second back end: a quantized graph as a .tflite of integer builtin operators."""

from lowering.tflite.convert import check_tflite
from lowering.tflite.file import write_tflite, write_tflite_with_layers
from lowering.tflite.micro import ops_micro_lacks
from lowering.tflite.run import LiteFile

__all__ = [
    "LiteFile",
    "check_tflite",
    "ops_micro_lacks",
    "write_tflite",
    "write_tflite_with_layers",
]
