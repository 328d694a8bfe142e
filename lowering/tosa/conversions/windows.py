"""Pools, and sliding windows that must tile their input exactly."""

import math

from ir import ops
from ir.graph import Value
from ir.types import Shape, TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.fixed_point import INT32_MAX, as_int16, reach, requantize
from lowering.tosa.limits import MAX_KERNEL


def fit_windows(
    b: TosaBuilder, x: Value, extent: Shape, stride: Shape, padding: ops.Padding
) -> tuple[Value, Shape, Shape]:
    """(x, flat padding, stride), less the padding and the edge that no window reaches."""
    sizes, pad, strides = [], list[int](), []
    for size, window, step, (before, after) in zip(
        x.shape[1:-1], extent, stride, padding, strict=True
    ):
        span = before + size + after - window
        unused = span % step
        sizes.append(size - max(unused - after, 0))
        pad += [before, max(after - unused, 0)]
        strides.append(step if span >= step else 1)
    if min(sizes) < 1:  # every window lies in the padding
        x = b.pad(x, [(0, 0), *padding, (0, 0)])
        return fit_windows(b, x, extent, stride, ((0, 0),) * len(extent))
    x = b.slice(x, [0] * x.rank, (x.shape[0], *sizes, x.shape[-1]))
    return x, tuple(pad), tuple(strides)


def _is_global(op: ops.Pool, x: Value, out: TensorType) -> bool:
    axes = zip(op.kernel, op.padding, x.shape[1:3], strict=True)
    return out.shape[1:3] == (1, 1) and all(k - before >= size for k, (before, _), size in axes)


def _pool(b: TosaBuilder, op: ops.Pool, x: Value, shape: Shape) -> Value:
    x, pad, stride = fit_windows(b, x, op.kernel, op.stride, op.padding)
    window = {"kernel": op.kernel, "stride": stride, "pad": pad}
    if isinstance(op, ops.MaxPool):
        return b.tosa("max_pool2d", [x], x.type.with_shape(shape), **window)
    # Halves round away from this code: from what was zero in the source's type, as in LiteRT.
    origin = -128 if b.settings.was_uint8 and x.type.dtype == "int8" else 0
    result = x.type.with_shape(shape)
    return b.tosa("avg_pool2d", [x], result, **window, input_zp=origin, output_zp=origin)


def max_pool(b: TosaBuilder, op: ops.MaxPool, xs: Operands, out: TensorType) -> Value:
    (x,) = xs
    if max(op.kernel) > MAX_KERNEL and _is_global(op, x, out):
        return b.emit(ops.ReduceMax((1, 2)), x, like=out)
    if max(op.stride) > b.target.most_stride:  # it then takes no padding
        x = b.pad(x, [(0, 0), *op.padding, (0, 0)], -math.inf)
        op = ops.MaxPool(op.kernel, op.stride, ((0, 0), (0, 0)))
    return requantize(b, _pool(b, op, x, out.shape), out)


def avg_pool(b: TosaBuilder, op: ops.AvgPool, xs: Operands, out: TensorType) -> Value:
    (x,) = xs
    keeps_type = (x.type.dtype, x.type.quant) == (out.dtype, out.quant)
    overflows = out.quant is not None and math.prod(op.kernel) * reach(x.type) > INT32_MAX
    if _is_global(op, x, out) and (overflows or not keeps_type or max(op.kernel) > MAX_KERNEL):
        return b.emit(ops.ReduceMean((1, 2)), x, like=out)
    if x.type.dtype == "int8" and not keeps_type:  # so that the mean is rounded only once
        return avg_pool(b, op, [as_int16(b, x)], out)
    if overflows:
        (tall, wide), (down, across), (rows, columns) = op.kernel, op.stride, op.padding
        x = b.emit(ops.AvgPool((tall, 1), (down, 1), (rows, (0, 0))), x)
        op = ops.AvgPool((1, wide), (1, across), ((0, 0), columns))
    return requantize(b, _pool(b, op, x, out.shape), out)
