"""LiteRT and TFLite Micro, which get a .tflite beside the TOSA."""

from collections.abc import Sequence
from dataclasses import replace

from ir import ops
from ir.builder import Builder
from ir.capabilities import Capabilities
from ir.graph import Value
from ir.rewrite import rewrites
from lowering.targets.target import Target
from lowering.tflite.conversions.pointwise import FIXED_TYPES
from lowering.tflite.lstm_pattern import plain_lstm


@rewrites(ops.While)
def mark_lstm_gates(loop: ops.While, b: Builder) -> Sequence[Value] | None:
    """Their weights are then rounded once, as the fused kernel takes them, and not twice."""
    lstm = plain_lstm(loop)
    if lstm is None or any(layer.fused_gates for layer in lstm.layers):
        return None
    for layer in lstm.layers:
        gates, spare = divmod(layer.weights.shape[0], lstm.hidden.shape[-1])
        layer.fused_gates = 1 if spare else gates
    return loop.results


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
    early_rewrites=(mark_lstm_gates,),
)

TFLITE_FOR_VELA = replace(TFLITE, early_rewrites=())  # which is given no fused LSTM
