"""LiteRT and TFLite Micro, which get a .tflite beside the TOSA."""

from ir import ops
from ir.capabilities import Capabilities
from lowering.targets.target import Target
from lowering.tflite.conversions.pointwise import FIXED_TYPES

# Loops stay loops: both runtimes have WHILE, and unrolled steps cost a microcontroller memory.
TFLITE = Target(
    "tflite",
    # XNNPACK takes only int8, and a layer that gives int16 has to compute in it throughout.
    capabilities=Capabilities(
        wide_sum_readers=(),
        keeps_formulas_wide=False,
        uniform_ops=(ops.Weighted, ops.Matmul),
        fixed_types=FIXED_TYPES,
    ),
    has_floats=False,
)
