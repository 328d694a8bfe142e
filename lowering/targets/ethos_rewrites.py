"""Rules that put a quantized graph in the forms that Vela compiles best, or compiles at all."""

import math

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.evaluator import ConstantValues
from ir.graph import Op, Value
from ir.rewrite import producer, rewrites
from ir.types import Array, Quantization, Shape, TensorType, quantized
from lowering.targets.ethos_limits import U55_MAX_STRIDE, fits_kernel, fits_u55_pool

_NO_PADDING = ((0, 0), (0, 0))
_SWAP_ROWS_AND_COLUMNS = (0, 2, 1, 3)
_MOST_NATIVE_DILATION = 2
# From Vela's estimates: below these sizes, what a rule adds costs more than the rule saves.
_LEAST_DILATION_FOR_COLUMNS = 8
_LEAST_WINDOW_FOR_QUARTERS = 32
_LARGEST_REPEATED_SUM = 1024  # and above this one
# Quarters are averaged in 1/128 of the input's step, which must be fine beside the result's step.
_MOST_GAIN_FOR_QUARTERS = 16


@rewrites(Op)
def settle_truth_values(op: Op, b: Builder) -> Value | None:
    """A mask that constants alone decide becomes a constant, however large it is."""
    if op.regions or not (op.operands and op.results):
        return None
    if all(value.type.dtype != "bool" for value in (*op.operands, op.result)):
        return None
    known, type = ConstantValues().of(op.result), op.result.type
    return None if known is None else b.const(type.encode(known), type)


@rewrites(ops.Conv)
def fold_sequence_padding(conv: ops.Conv, b: Builder) -> Value | None:
    """conv(reshape(pad(x)))  ->  a padded conv(reshape(x)), as for a causal 1-D convolution."""
    view = producer(conv.x, ops.Reshape)
    pad = producer(view.operands[0], ops.Pad) if view else None
    if pad is None or pad.result.rank != 3 or conv.x.rank != 4 or pad.fill:
        return None
    (x,), (batch, length, depth) = pad.operands, pad.result.shape
    if conv.x.shape != (batch, 1, length, depth) or any(pad.padding[0] + pad.padding[2]):
        return None
    before, after = (i + j for i, j in zip(conv.padding[1], pad.padding[1], strict=True))
    span = (conv.weights.shape[2] - 1) * conv.dilation[1]
    if max(before, after) > span or not x.type.quant == pad.result.type.quant == conv.x.type.quant:
        return None
    padded = conv.detached(padding=(conv.padding[0], (before, after)))
    x = b.reshape(x, (batch, 1, -1, depth))
    return b.emit(padded, x, *conv.operands[1:], like=conv.result.type)


@rewrites(ops.Conv)
def dilation_to_columns(conv: ops.Conv, b: Builder) -> Value | None:
    """With a sequence laid out in rows of d steps, taps that lie d apart are in one column."""
    x, weights, bias = conv.operands
    step, taps = conv.dilation[-1], weights.shape[-2]
    is_sequence = x.rank == 4 and x.shape[1] == weights.shape[1] == conv.result.shape[1] == 1
    if not is_sequence or step < _LEAST_DILATION_FOR_COLUMNS or max(conv.stride) > 1:
        return None
    (length, depth), (before, after) = x.shape[2:], conv.padding[1]
    if length % step or before % step or after % step or not fits_kernel((taps, 1)):
        return None
    if not isinstance(weights.op, ops.Const):
        return None
    padding = ((before // step, after // step), (0, 0))
    result = b.emit(
        conv.detached(dilation=(1, 1), padding=padding),
        b.reshape(x, (x.shape[0], length // step, step, depth)),
        _with_codes(b, weights, weights.op.data.swapaxes(1, 2)),
        bias,
        like=conv.result.type,
    )
    return b.reshape(result, conv.result.shape)


@rewrites(ops.Conv)
def dilation_to_zeros(conv: ops.Conv, b: Builder) -> Value | None:
    """The hardware dilates by 2 at most. For more, Vela would run one op for each phase."""
    x, weights, bias = conv.operands
    if x.rank != 4 or max(conv.dilation) <= _MOST_NATIVE_DILATION:
        return None
    kernel = weights.shape[1:3]
    extent = tuple((k - 1) * d + 1 for k, d in zip(kernel, conv.dilation, strict=True))
    if not (fits_kernel(extent) and isinstance(weights.op, ops.Const)):
        return None
    kept = tuple(2 - d % 2 for d in conv.dilation)
    down, across = (d // each for d, each in zip(conv.dilation, kept, strict=True))
    shape = (weights.shape[0], (kernel[0] - 1) * down + 1, (kernel[1] - 1) * across + 1)
    codes = np.full((*shape, weights.shape[3]), weights.type.zero_point, weights.type.dtype)
    codes[:, ::down, ::across] = weights.op.data
    spread = _with_codes(b, weights, codes)
    return b.emit(conv.detached(dilation=kept), x, spread, bias, like=conv.result.type)


@rewrites(ops.Prelu)
def prelu_by_convolution(prelu: ops.Prelu, b: Builder) -> Value | None:
    """On a U55 or U65, a depthwise convolution is quicker than a product that broadcasts."""
    return _expanded_prelu(prelu, b, convolves=True)


@rewrites(ops.Prelu)
def prelu_by_product(prelu: ops.Prelu, b: Builder) -> Value | None:
    """A U85 runs a chain of elementwise ops in one pass, which a convolution would break."""
    return _expanded_prelu(prelu, b, convolves=prelu.rhs.type.dtype != prelu.lhs.type.dtype)


def _expanded_prelu(prelu: ops.Prelu, b: Builder, convolves: bool) -> Value | None:
    """prelu(x, a)  ->  max(x, a x) for slopes up to 1, and else max(x, 0) + a min(x, 0)."""
    x, slopes, out = prelu.lhs, ops.constant(prelu.rhs), prelu.result.type
    if slopes is None or x.shape != out.shape or not (x.type.quant and out.quant):
        return None

    def times_slopes(value: Value) -> Value:
        is_per_channel = x.rank == 4 and math.prod(slopes.shape[:-1]) == 1
        if not (convolves and x.type.dtype == "int8" and is_per_channel):
            return b.emit(ops.Mul(), value, prelu.rhs, like=out)
        # Each weight is 1 or -1, so a slope keeps all its bits in its channel's scale.
        each = np.broadcast_to(slopes.ravel(), x.shape[3:])
        scales = Quantization(tuple(np.where(each == 0, 1.0, np.abs(each)).tolist()))
        weights = b.const(np.sign(each), TensorType((len(each), 1, 1, 1), "int8", scales))
        return _depthwise(b, value, weights, out)

    if slopes.max() <= 1:
        return b.emit(ops.Maximum(), x, times_slopes(x), like=out)
    below = times_slopes(b.emit(ops.Clamp(-math.inf, 0), x, like=x.type))
    return b.emit(ops.Add(), b.emit(ops.Clamp(0), x, like=out), below, like=out)


@rewrites(ops.AvgPool)
def mean_by_quarters(pool: ops.AvgPool, b: Builder) -> Value | None:
    """A global average onto a finer scale, which a pool of int8 cannot give.

    One sum by convolution leaves most multipliers idle, as they make 2x2 results at a time. So it
    sums the even and odd rows and columns apart, and a pool of int16 averages those four.
    """
    (x,), out = pool.operands, pool.result.type
    if x.type.dtype != "int8" or x.type.quant == out.quant or pool.padding != _NO_PADDING:
        return None
    (tall, wide), depth = pool.kernel, x.shape[3]
    is_worthwhile = tall * wide >= _LEAST_WINDOW_FOR_QUARTERS and min(tall, wide) > 1
    is_fine = x.type.scale <= out.scale * _MOST_GAIN_FOR_QUARTERS and out.dtype == "int8"
    if pool.kernel != x.shape[1:3] or not (is_worthwhile and is_fine and fits_kernel(pool.kernel)):
        return None
    shape = (depth, (tall + 1) // 2, (wide + 1) // 2, 1)
    ones = b.const(np.ones(shape), quantized(shape, "int8", 4 / (tall * wide)))
    largest = 255 * x.type.scale * ones.type.scale * shape[1] * shape[2]
    fine = quantized((), "int16", largest / (2**15 - 1))
    quarters = _depthwise(b, x, ones, fine, (2, 2), ((0, tall % 2), (0, wide % 2)))
    return b.emit(ops.AvgPool((2, 2), (1, 1), _NO_PADDING), quarters, like=out)


@rewrites(ops.AvgPool)
def rescaling_pool(pool: ops.AvgPool, b: Builder) -> Value | None:
    """A sliding average onto another int8 scale, without an int16 copy of its input.

    A convolution rounds it once. Where none can, it is rounded on the input's scale first.
    """
    (x,), out = pool.operands, pool.result.type
    if not x.type.dtype == out.dtype == "int8" or x.type.quant == out.quant:
        return None
    if out.shape[1:3] == (1, 1):
        return None
    is_plain = pool.padding == _NO_PADDING and max(pool.stride) <= U55_MAX_STRIDE
    if not (is_plain and fits_kernel(pool.kernel)):
        return b.emit(ops.Requantize(), b.emit(pool.detached(), x, like=x.type), like=out)
    shape = (x.shape[3], *pool.kernel, 1)
    ones = b.const(np.ones(shape), quantized(shape, "int8", 1 / math.prod(pool.kernel)))
    return _depthwise(b, x, ones, out, stride=pool.stride)


@rewrites(ops.Pointwise)
def own_sum_for_table(function: ops.Pointwise, b: Builder) -> Value | None:
    """A small int16 sum with other readers, such as an LSTM's cell, is made again for its table.

    Vela's estimate for such a table is 2,000 cycles by itself, and nothing as the end of a sum.
    """
    (x,) = function.operands
    total = producer(x, ops.Add)
    is_small = x.type.dtype == "int16" and x.type.size <= _LARGEST_REPEATED_SUM
    if total is None or len(x.uses) == 1 or not is_small or total.parent is not function.parent:
        return None
    if not isinstance(function, ops.Tanh | ops.Sigmoid):
        return None
    function.set_operand(0, b.emit(total.detached(), *total.operands, like=x.type))
    return function.result


@rewrites(ops.Dense)
def dense_for_each_slice(dense: ops.Dense, b: Builder) -> list[Value] | None:
    """slice(dense(x))  ->  dense(slice(x)), where slices are all that read it, each its own rows.

    An unrolled recurrent layer then never holds its int16 gates for all steps at once.
    """
    x, total = dense.x, dense.result
    cuts = [op for op in total.uses if isinstance(op, ops.Slice) and op.size[-1] == total.shape[-1]]
    is_parted = len(cuts) == len(total.uses) > 1 and total.type.dtype == "int16"
    if not is_parted or sum(cut.result.type.size for cut in cuts) > total.type.size:
        return None
    for cut in cuts:
        at = Builder(b.graph, cut, dense.layer)
        rows = at.slice(x, cut.start, (*cut.size[:-1], x.shape[-1]))
        part = at.emit(dense.detached(), rows, *dense.operands[1:], like=cut.result.type)
        cut.result.replace_with(part)
        cut.erase()
    return dense.results


@rewrites(ops.Conv)
def read_whole_rows(conv: ops.Conv, b: Builder) -> Value | None:
    """A strided shortcut makes one column too many, so that its input needs no slice.

    Vela lays out a tensor whose columns are sliced in another way, and the residual sum that makes
    it could then not overwrite an operand.
    """
    x, step = conv.x, conv.stride[-1]
    is_shortcut = isinstance(x.op, ops.Arithmetic) and len(x.uses) > 1
    if not is_shortcut or conv.weights.shape[1:-1] != (1, 1) or conv.padding != _NO_PADDING:
        return None
    missing = -(x.shape[2] - 1) % step
    if not missing or max(conv.stride) > U55_MAX_STRIDE:
        return None
    wider = conv.detached(padding=((0, 0), (0, missing)))
    result = b.emit(wider, *conv.operands, like=conv.result.type)
    return b.narrow(result, 2, 0, conv.result.shape[2])


@rewrites(ops.Conv)
def turn_tall_kernel(conv: ops.Conv, b: Builder) -> Value | None:
    """The hardware limits a kernel's height, and hardly its width."""
    x, weights, bias = conv.operands
    codes = producer(weights, ops.Const)
    if x.rank != 4 or codes is None or not _fits_only_turned(weights.shape[1:3]):
        return None
    turned = conv.detached(
        stride=conv.stride[::-1], dilation=conv.dilation[::-1], padding=conv.padding[::-1]
    )
    return _turned(b, turned, conv, _with_codes(b, weights, codes.data.swapaxes(1, 2)), bias)


@rewrites(ops.Pool)
def fit_large_pool(pool: ops.Pool, b: Builder) -> Value | None:
    """A window past the hardware's limits is turned, or is a reduction if it is global."""
    if fits_u55_pool(pool.kernel):
        return None
    if fits_u55_pool(pool.kernel[::-1]):
        turned = pool.detached(
            kernel=pool.kernel[::-1], stride=pool.stride[::-1], padding=pool.padding[::-1]
        )
        return _turned(b, turned, pool)
    (x,) = pool.operands
    if pool.kernel != x.shape[1:3] or pool.padding != _NO_PADDING:
        return None
    kind = ops.ReduceMax if isinstance(pool, ops.MaxPool) else ops.ReduceMean
    return b.emit(kind((1, 2)), x, like=pool.result.type)


def _fits_only_turned(kernel: Shape) -> bool:
    return not fits_kernel(kernel) and fits_kernel(kernel[::-1])


def _turned(b: Builder, turned: Op, op: Op, *parameters: Value) -> Value:
    x = b.transpose(op.operands[0], _SWAP_ROWS_AND_COLUMNS)
    return b.transpose(b.emit(turned, x, *parameters, like=op.result.type), _SWAP_ROWS_AND_COLUMNS)


def _with_codes(b: Builder, weights: Value, codes: Array) -> Value:
    return b.const(codes, weights.type.with_shape(codes.shape), weights.name)


def _depthwise(
    b: Builder,
    x: Value,
    weights: Value,
    like: TensorType,
    dilation: Shape = (1, 1),
    padding: ops.Padding = _NO_PADDING,
    stride: Shape = (1, 1),
) -> Value:
    depth = x.shape[3]
    no_bias = b.const(np.zeros(depth), quantized((depth,), "int32", 1))
    return b.emit(ops.Conv(stride, dilation, padding, depth), x, weights, no_bias, like=like)
