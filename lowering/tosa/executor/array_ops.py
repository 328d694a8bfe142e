"""The ops that NumPy runs: movement, reductions, pooling, and elementwise on floats."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ir.types import Array
from lowering.tosa.executor import convolutions, libm
from lowering.tosa.executor.convolutions import Windows
from lowering.tosa.executor.reader import Kernel, Operator
from lowering.tosa.executor.resize import resize
from lowering.tosa.executor.scaling import RANGES, clamp_bounds, rescale_int48

_SHORT_AXIS = 4  # NumPy pays some 30 ns for each row that it reduces, however short


_exp = partial(libm.apply, "exp")


def _tanh(x: Array) -> Array:
    """In the steps of TOSA's pseudocode, as are POW and SIGMOID, for the reference model's bits."""
    decay = _exp(-2 * x)
    return np.where(np.isinf(decay), np.float32(-1), (1 - decay) / (1 + decay))


_ON_FLOATS: dict[str, Kernel] = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "floor")},
    **{name: partial(libm.apply, name) for name in libm.FUNCTIONS},
    **{name: getattr(np, name) for name in ("reciprocal", "add", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("equal", "greater", "greater_equal")},
    "sub": np.subtract,
    "pow": lambda x, y: _exp(y * libm.apply("log", x)),
    "select": np.where,
    "tanh": _tanh,
    "mul": lambda x, y, _: x * y,
    "negate": lambda x, *_: -x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
}
_REDUCTIONS: dict[str, np.ufunc] = {
    "reduce_all": np.logical_and,
    "reduce_any": np.logical_or,
    "reduce_max": np.maximum,
    "reduce_min": np.minimum,
    "reduce_product": np.multiply,
    "reduce_sum": np.add,
}


def for_all(x: Array, samples: int) -> Array:
    """With a row for each sample, also where all share one."""
    return x if len(x) == samples else np.broadcast_to(x, (samples, *x.shape[1:]))


def _axis(op: Operator) -> int:
    return op.attributes.number(0) + 1


def _clamp(op: Operator) -> Kernel:
    low, high = clamp_bounds(op)
    return lambda x: x.clip(low, high)


def _cast(op: Operator) -> Kernel:
    dtype = op.result.dtype
    if dtype not in RANGES:
        return lambda x: x.astype(dtype)
    return lambda x: np.rint(x, dtype=np.float64).clip(*RANGES[dtype]).astype(dtype)


def _reduce(op: Operator) -> Kernel:
    function, axis = _REDUCTIONS[op.kind], _axis(op)
    length = op.inputs[0].shape[axis - 1]

    def reduced(x: Array) -> Array:
        if length <= _SHORT_AXIS:
            return reduce(function, np.split(x, length, axis))
        return np.asarray(function.reduce(x, axis, x.dtype, keepdims=True))

    if (op.kind, op.result.dtype) != ("reduce_sum", "int32"):
        return reduced
    low, high = RANGES["int32"]

    def run(x: Array) -> Array:
        if max(-int(x.min()), int(x.max())) * length > high:
            running = x.cumsum(axis, np.int64)
            if running.min() < low or running.max() > high:
                raise op.undefined()
        return reduced(x)

    return run


def _argmax(op: Operator) -> Kernel:
    axis = _axis(op)
    return lambda x: x.argmax(axis).astype(np.int32)


def _reshape(op: Operator) -> Kernel:
    shape = (-1, *op.result.shape)
    return lambda x, *_: x.reshape(shape)


def _transpose(op: Operator) -> Kernel:
    order = (0, *(axis + 1 for axis in op.attributes.integers(0)))
    return lambda x: x.transpose(order)


def _reverse(op: Operator) -> Kernel:
    axis = _axis(op)
    return lambda x: np.flip(x, axis)


def _box(start: Array, size: tuple[int, ...]) -> tuple[slice, ...]:
    return slice(None), *(slice(i, i + n) for i, n in zip(start.tolist(), size, strict=True))


def _slice(op: Operator) -> Kernel:
    box = _box(op.inputs[1].values, op.result.shape)
    return lambda x, *_: x[box]


def _pad(op: Operator) -> Kernel:
    box, fill = _box(op.inputs[1].values[::2], op.inputs[0].shape), op.inputs[2].values[0]

    def run(x: Array, *_: Array) -> Array:
        out = np.full((len(x), *op.result.shape), fill)
        out[box] = x
        return out

    return run


def _tile(op: Operator) -> Kernel:
    multiples = (1, *op.inputs[1].values.tolist())
    return lambda x, _: np.tile(x, multiples)


def _concat(op: Operator) -> Kernel:
    axis = _axis(op)

    def run(*parts: Array) -> Array:
        samples = max(map(len, parts))
        return np.concatenate([for_all(x, samples) for x in parts], axis)

    return run


def _rows(op: Operator, samples: int, indices: Array) -> Array:
    """The rows that GATHER or SCATTER names, counted through that many samples' values."""
    batch, count, _ = op.inputs[0].shape
    if indices.min() < 0 or indices.max() >= count:
        raise op.undefined()
    return np.asarray(np.arange(0, samples * batch * count, count).reshape(-1, batch, 1) + indices)


def _gather(op: Operator) -> Kernel:
    depth = op.result.shape[-1]
    return lambda x, indices: x.reshape(-1, depth).take(_rows(op, len(x), indices), 0)


def _scatter(op: Operator) -> Kernel:
    def run(x: Array, indices: Array, rows: Array) -> Array:
        if not np.diff(np.sort(indices)).all():
            raise op.undefined()
        out = for_all(x, max(len(x), len(indices), len(rows))).copy()
        out.reshape(-1, out.shape[-1])[_rows(op, len(out), indices)] = rows
        return out

    return run


def _pool_windows(op: Operator, channels: int) -> Windows:
    kernel, stride, pad = map(op.attributes.integers, range(3))
    return Windows((*op.inputs[0].shape[:-1], channels), kernel, pad, stride)


def _max_pool2d(op: Operator) -> Kernel:
    windows = _pool_windows(op, op.result.shape[-1])
    lowest = RANGES[op.result.dtype][0] if op.result.dtype in RANGES else -np.inf
    return lambda x: reduce(np.maximum, windows.views(x, lowest))


def _avg_pool2d(op: Operator) -> Kernel:
    (*_, channels), dtype = op.result.shape, op.result.dtype
    windows, (_, rows, columns, _) = _pool_windows(op, channels), op.inputs[0].shape
    covered = []  # the border does not count
    for axis, size in enumerate((rows, columns)):
        starts = np.arange(windows.positions[axis + 1]) * windows.stride[axis]
        starts -= op.attributes.integers(2)[2 * axis]
        covered.append((starts + windows.kernel[axis]).clip(0, size) - starts.clip(0, size))
    counts = np.multiply.outer(*covered)[..., None]
    if dtype == "float32":
        return lambda x, *_: reduce(np.add, windows.views(x, 0)) / counts.astype(dtype)
    input_zp, output_zp = (x.values.item() for x in op.inputs[1:])
    ones = np.ones((channels, *windows.kernel), np.int8)
    sums = convolutions.integer_sums(op, windows, ones, np.zeros(1, np.int32), (input_zp, 0), True)
    bits = np.frexp(counts - 1)[1].astype(np.int64)  # TOSA's reciprocal_scale
    multiplier, shift = ((2**30 + 1) << bits) // counts, 30 + bits

    def run(x: Array, *_: Array) -> Array:
        means = (sums(x) * multiplier + (1 << (shift - 1))) >> shift
        return np.asarray((means + output_zp).clip(*RANGES[dtype]), dtype)

    return run


def rfft2d(x: Array) -> list[Array]:
    spectrum = np.fft.rfft2(x)
    return [np.ascontiguousarray(part, np.float32) for part in (spectrum.real, spectrum.imag)]


BUILDERS: dict[str, Callable[[Operator], Kernel]] = {
    **dict.fromkeys(_ON_FLOATS, lambda op: _ON_FLOATS[op.kind]),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(convolutions.CONVOLUTIONS, convolutions.convolution),
    "transpose_conv2d": convolutions.transpose_conv2d,
    "matmul": convolutions.matmul,
    "rescale": rescale_int48,
    "clamp": _clamp,
    "cast": _cast,
    "argmax": _argmax,
    "identity": _reshape,
    "reshape": _reshape,
    "transpose": _transpose,
    "reverse": _reverse,
    "slice": _slice,
    "pad": _pad,
    "tile": _tile,
    "concat": _concat,
    "gather": _gather,
    "scatter": _scatter,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "resize": resize,
}
"""What makes the kernel of each op that is no part of a chain."""
