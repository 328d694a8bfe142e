"""An int8 mean by AVERAGE_POOL_2D, which CMSIS-NN runs eighty times as fast as Micro runs MEAN.

A pool keeps its input's scale, and a mean usually deserves a finer one. So the pool averages a few
parts of the image, whose rounding errors are independent, and a depthwise convolution averages
those parts onto the finer scale.
"""

import itertools
import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.types import Array, Shape, TensorType, quantized
from lowering.tflite.builder import LiteBuilder, Tensor, constant

_LEAST_CHANNELS = 4  # the kernels are vectorized along these
_MOST_SUMMED = 2**22  # codes, so that a pool's sum fits int32
# Each part costs the convolution about 500 bytes of scratch on a Cortex-M55.
_INPUT_BYTES_A_PART, _FEWEST_PARTS, _MOST_PARTS = 256, 4, 16
_MOST_GAIN = 12  # the parts' rounding is then three times the result's own


def as_image(shape: Shape, axes: tuple[int, ...]) -> Shape | None:
    """The same elements as [batch, rows, columns, channels], if a pool can reduce those axes."""
    first, last = min(axes), max(axes)
    channels, count = math.prod(shape[last + 1 :]), math.prod(shape[axis] for axis in axes)
    is_one_run = count == math.prod(shape[first : last + 1])
    if not is_one_run or channels < _LEAST_CHANNELS or count > _MOST_SUMMED:
        return None
    return math.prod(shape[:first]), count // shape[last], shape[last], channels


def mean_of_image(b: LiteBuilder, x: Tensor, out: TensorType) -> Tensor:
    """The result may keep the input's type."""
    batch, rows, columns, channels = x.shape
    if (gain := x.type.scale / out.scale) > _MOST_GAIN:
        return _mean_as_product(b, x, out)
    window = _best_window(x, gain)
    counts = np.outer(_part_sizes(rows, window[0]), _part_sizes(columns, window[1]))
    if window != (1, 1):
        is_whole = counts.min() == math.prod(window)
        mode = schema.Padding.VALID if is_whole else schema.Padding.SAME
        options = schema.Pool2DOptionsT(mode, *window[::-1], *window[::-1])
        parts = x.type.with_shape((batch, *counts.shape, channels))
        x = b.call("AVERAGE_POOL_2D", [x], parts, options)
    if counts.size == 1:
        return x
    shares = counts if counts.max() <= 127 else np.rint(counts * 127 / counts.max())
    stored = np.broadcast_to(shares[..., None], (channels, *shares.shape, 1))
    weights = constant(stored, quantized((), "int8", 1 / shares.sum()))
    bias = constant(np.zeros(channels), quantized((), "int32", x.type.scale / shares.sum()))
    average = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), groups=channels)
    return b.emit(average, x, weights, bias, like=out)


def _mean_as_product(b: LiteBuilder, x: Tensor, out: TensorType) -> Tensor:
    """It rounds once, for a mean that is far smaller than its terms, but costs a transpose."""
    batch, count, channels = x.shape[0], math.prod(x.shape[1:3]), x.shape[3]
    terms = b.transpose(b.reshape(x, (batch, count, channels)), [0, 2, 1])
    weights = constant(np.ones((1, count)), quantized((), "int8", 1 / count))
    bias = constant(np.zeros(1), quantized((), "int32", x.type.scale / count))
    return b.emit(ops.Dense(), b.reshape(terms, (batch * channels, count)), weights, bias, like=out)


def _part_sizes(size: int, window: int) -> Array:
    """SAME padding shortens the first part and the last."""
    ((before, _),) = ops.same_padding((size,), (window,), (window,), (1,))
    return np.diff((np.arange(-(-size // window) + 1) * window - before).clip(0, size))


def _best_window(x: Tensor, gain: float) -> tuple[int, int]:
    """`gain` is how much finer the planned result is than the input."""
    sizes = x.shape[1:3]
    if 0.5 <= gain**2 <= 2:  # a second rounding would cost what the parts gain
        return sizes[0], sizes[1]
    most = min(max(math.prod(x.shape[1:]) // _INPUT_BYTES_A_PART, _FEWEST_PARTS), _MOST_PARTS)

    def parts(window: tuple[int, int]) -> int:
        return math.prod(-(-size // each) for size, each in zip(sizes, window, strict=True))

    def squared_error(window: tuple[int, int]) -> float:
        """In the input's steps. An even window has ties, which all round the same way."""
        count = math.prod(window)
        bias = 0 if count % 2 else 1 / (2 * count)
        return (1 - 1 / count**2) / 12 / parts(window) + bias**2

    rows, columns = (
        sorted({min(-(-size // n) + odd, size) for n in range(1, most + 1) for odd in (0, 1)})
        for size in sizes
    )
    return min((w for w in itertools.product(rows, columns) if parts(w) <= most), key=squared_error)
