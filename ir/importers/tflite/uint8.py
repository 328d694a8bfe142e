"""The `convert-uint8-to-int8` pass."""

from collections import Counter

import numpy as np

from ir import ops
from ir.graph import Graph
from ir.types import Quantization, TensorType


def convert_uint8_to_int8(graph: Graph) -> Counter[str]:
    """Lowers codes and zero points by 128, so that every real value stays as it is."""
    counts: Counter[str] = Counter()
    for value in graph.values():
        if value.type.dtype != "uint8":
            continue
        quant = value.type.quant or Quantization((1.0,))
        shifted = Quantization(quant.scales, quant.zero_point - 128)
        value.type = TensorType(value.shape, "int8", shifted)
        if isinstance(value.op, ops.Const):
            value.op.store(np.asarray(value.op.data ^ np.uint8(128)).view(np.int8))
        counts["constant" if isinstance(value.op, ops.Const) else "activation"] += 1
    return counts
