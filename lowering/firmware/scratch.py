"""The buffers that TFLite Micro's kernels ask for while an op runs, for the ops that we write.

They differ between Micro's reference kernels and CMSIS-NN's, and there between processors. The
sizes are those of CMSIS-NN's `get_buffer_size` functions.
"""

import math
from typing import Any, Literal

from lowering.firmware.model_file import (
    NPU_OP,
    aligned,
    dtype_of,
    element_count,
    indices,
    tensor_bytes,
)

Kernels = Literal["reference", "dsp", "helium", "armclang"]
"""The last is the DSP path as Arm's own compiler builds it, which has a 1x1 kernel of its own."""

USUAL_KERNELS: tuple[Kernels, ...] = ("reference", "dsp", "helium")

_DEPTHWISE_BLOCK = 124  # channels that Helium's int8 kernel gathers, however few there are
_MOST_SCATTERED_CHANNELS = 16  # with more, a transposed convolution is run as a plain one
_AXES = 16  # bytes for a list of axes


def scratch_bytes(name: str, graph: Any, op: Any, kernels: Kernels) -> list[int]:
    reads, writes = ([graph.tensors[i] for i in indices(side)] for side in (op.inputs, op.outputs))
    if name == NPU_OP:  # which may have no result
        return [8 * len(reads + writes)] * 2  # the operands' addresses, and their sizes
    is_reference, out = kernels == "reference", writes[0]
    match name:
        case "CONV_2D" if not is_reference:
            return [_convolution(reads[0], reads[1], kernels)]
        case "DEPTHWISE_CONV_2D" if not is_reference:
            return [_depthwise(reads[0], reads[1], op.builtinOptions, kernels)]
        case "TRANSPOSE_CONV" if is_reference or dtype_of(out) == "int16":
            return [4 * tensor_bytes(out)]  # every sum, in int32 or int64
        case "TRANSPOSE_CONV":
            return _transposed(reads[2], reads[1], op.builtinOptions, kernels)
        case "AVERAGE_POOL_2D" if kernels in ("dsp", "armclang"):
            return [4 * int(out.shape[-1])]
        case "BATCH_MATMUL" if kernels == "helium":
            return [4 * int(out.shape[-1])]
        case "MEAN" | "SUM":
            return [4 * element_count(out), _AXES, _AXES]
        case "REDUCE_ALL" | "REDUCE_MAX" | "REDUCE_MIN":
            return [_AXES, _AXES]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":  # for gates, each as large as the cell's state
            return [tensor_bytes(reads[-1])] * (4 if is_reference else 3)
    return []


def _convolution(x: Any, weights: Any, kernels: Kernels) -> int:
    """It gathers the windows of four results at a time on Helium, and else of two, as int16."""
    window, is_int8 = math.prod(map(int, weights.shape[1:3])), dtype_of(x) == "int8"
    gathered = window * int(x.shape[-1])
    if is_int8 and window == 1 and x.shape[-1] == weights.shape[-1] and kernels != "armclang":
        return 0
    if kernels == "helium":
        return 4 * aligned(gathered if is_int8 else 2 * gathered)
    return 4 * aligned(gathered, 4)


def _depthwise(x: Any, weights: Any, options: Any, kernels: Kernels) -> int:
    _, tall, wide, channels = map(int, weights.shape)
    taps, dilation = tall * wide, max(options.dilationHFactor, options.dilationWFactor)
    if dtype_of(x) != "int8" or x.shape[0] > 1 or channels != x.shape[-1] or dilation > 1:
        return 0
    if kernels == "helium":
        return 4 * _DEPTHWISE_BLOCK * taps
    return 0 if (tall, wide) == (3, 3) else 2 * channels * taps


def _transposed(x: Any, weights: Any, options: Any, kernels: Kernels) -> list[int]:
    filters, tall, wide, channels = map(int, weights.shape)
    if max(options.strideH, options.strideW) <= 2 and channels > _MOST_SCATTERED_CHANNELS:
        gathered = aligned(tall * wide * channels, 16 if kernels == "helium" else 4)
        return [4 * gathered, element_count(weights)]  # and the weights, reversed
    columns = (int(x.shape[2]) - 1) * options.strideW + max(wide, options.strideH)
    return [4 * filters * columns * max(tall, options.strideH)]
