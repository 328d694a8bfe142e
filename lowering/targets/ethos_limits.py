"""What Vela 5.2 cannot compile for an Ethos-U, or compiles to wrong code without a word.

The numbers are those of `vela --supported-ops-report`. Where Vela splits an op that passes a listed
limit into ops that do not, as with most long axes, nothing is refused.
"""

import math
from collections.abc import Iterator

import numpy as np

from ir import ops
from ir.types import Shape, TensorType
from lowering.targets.target import Target
from lowering.tosa.dialect import Tosa, is_convolution

MAX_AXIS = 65536
TALLEST_KERNEL, LARGEST_KERNEL = 64, 4096
U55_TALLEST_POOL, U55_LARGEST_POOL = 256, 65536
U55_MAX_STRIDE = 3
U55_BIAS_BITS = 40

_U55_MAX_PADDED_POOL, _U55_MAX_CLASSES = 8, 127
_U55_MAX_WEIGHT_SUM = 127 * 65536
_U55_MAX_TRANSPOSED_INT32_AXIS = 2**14
_NOT_ON_U55 = {
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "intdiv", "logical_and"),
    *("logical_or", "logical_xor", "logical_not", "select", "equal", "greater", "greater_equal"),
    *("reduce_all", "reduce_any", "gather", "scatter", "cond_if", "while_loop"),
}
_TAKE_ANY_WEIGHTS_ON_U85 = {"tosa.conv2d", "tosa.depthwise_conv2d"}


def u85_problems(target: Target, op: Tosa) -> Iterator[str]:
    if "float32" in _dtypes(op):
        yield f"{target.name} has no floating point"
    yield from _convolution_problems(target, op, op.kind in _TAKE_ANY_WEIGHTS_ON_U85)


def u55_problems(target: Target, op: Tosa) -> Iterator[str]:
    kind, dtypes = op.kind.removeprefix("tosa."), _dtypes(op)
    if "float32" in dtypes:
        yield f"{target.name} has no floating point"
    elif "bool" in dtypes or kind in _NOT_ON_U55:
        lack = "comparisons and truth values" if "bool" in dtypes else kind.upper()
        yield f"it needs {lack}, which {target.name} lacks"
    elif limit := _what_a_u55_takes(op) or _layers_that_a_u55_takes(op):
        yield f"{target.name} takes {limit}"
    yield from _convolution_problems(target, op, takes_any_weights=False)


def u55_takes_transpose(type: TensorType, order: Shape) -> bool:
    """Vela swaps two axes at a time, in a view of three axes whose sizes it cannot split."""
    sizes = sorted(type.shape, reverse=True)
    longest = _U55_MAX_TRANSPOSED_INT32_AXIS if type.dtype == "int32" else MAX_AXIS
    is_one_image = math.prod(type.shape[:-3]) == 1 and order[:-3] == tuple(range(type.rank - 3))
    if is_one_image:
        return sizes[0] <= longest
    return math.prod(sizes[:-2]) <= longest


def _dtypes(op: Tosa) -> set[str]:
    return {value.type.dtype for value in (*op.operands, *op.results)}


def _convolution_problems(target: Target, op: Tosa, takes_any_weights: bool) -> Iterator[str]:
    if is_convolution(op):
        x, weights, _ = op.operands
        if not (takes_any_weights or isinstance(weights.op, ops.Const)):
            yield f"{target.name} takes only constant weights here"
        if x.shape[-1] > MAX_AXIS:
            yield f"it has {x.shape[-1]} input channels, and {target.name} takes {MAX_AXIS}"


def _what_a_u55_takes(op: Tosa) -> str | None:
    x, attrs = op.operands[0].type, op.attrs
    match op.kind.removeprefix("tosa."):
        case _ if max(attrs.get("stride", [1])) > U55_MAX_STRIDE and (
            is_convolution(op) or any(attrs["pad"])
        ):
            return f"strides up to {U55_MAX_STRIDE} here"
        case "reduce_sum" if x.shape[attrs["axis"]] > MAX_AXIS:
            return f"axes up to {MAX_AXIS} here"
        case "transpose" if not u55_takes_transpose(x, attrs["perms"]):
            return f"a transpose only while the products of its axes stay within {MAX_AXIS}"
        case "conv3d" if op.operands[1].shape[1] > 1 or x.dtype != "int8":
            return "a 3-D convolution only in int8, with a kernel that is 1 deep"
        case "avg_pool2d" if any(attrs["pad"]) and max(attrs["kernel"]) > _U55_MAX_PADDED_POOL:
            return f"a padded average over windows up to {_U55_MAX_PADDED_POOL}"
        case "avg_pool2d" | "max_pool2d" if not fits_u55_pool(attrs["kernel"]):
            return f"windows up to {U55_TALLEST_POOL} high and of {U55_LARGEST_POOL} elements"
        case "argmax" if x.dtype != "int8" or x.shape[-1] > _U55_MAX_CLASSES:
            return f"the index of an extreme only in int8, among up to {_U55_MAX_CLASSES}"
        case "matmul" if x.dtype != "int8":
            return "a product of two activations only in int8"
        case "reduce_max" | "reduce_min" | "reverse" as kind if x.dtype == "int32":
            return f"{kind.upper()} only in int8 and int16"
    return None


def fits_kernel(kernel: Shape) -> bool:
    return kernel[0] <= TALLEST_KERNEL and math.prod(kernel) <= LARGEST_KERNEL


def fits_u55_pool(kernel: Shape) -> bool:
    return kernel[0] <= U55_TALLEST_POOL and math.prod(kernel) <= U55_LARGEST_POOL


def _layers_that_a_u55_takes(op: Tosa) -> str | None:
    """Vela checks none of these limits of the hardware."""
    if not is_convolution(op):
        return None
    x, weights, bias = op.operands
    is_depthwise = op.kind == "tosa.depthwise_conv2d"
    if not fits_kernel(weights.shape[:2] if is_depthwise else weights.shape[-3:-1]):
        return f"kernels up to {TALLEST_KERNEL} high and of {LARGEST_KERNEL} elements"
    if x.type.dtype != "int16":  # lowering keeps the sum of int8 products within int32
        return None
    edge = 2 ** (U55_BIAS_BITS - 1)
    if isinstance(bias.op, ops.Const) and ((bias.op.data < -edge) | (bias.op.data >= edge)).any():
        return f"a bias of up to {U55_BIAS_BITS} bits, and this one is too large for its weights"
    taps = weights.type.size // op.result.shape[-1]
    if isinstance(weights.op, ops.Const) and taps * 255 > _U55_MAX_WEIGHT_SUM:
        steps = np.abs(weights.op.data.astype(np.int16) - op.attrs["weight_zp"])
        if steps.reshape(-1, taps).sum(1).max() > _U55_MAX_WEIGHT_SUM:
            return f"weights whose codes sum to {_U55_MAX_WEIGHT_SUM} at most in each channel"
    return None
