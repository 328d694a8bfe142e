"""What a TOSA op may be: at level 8k, and on each Ethos-U as Vela compiles for it."""

from collections.abc import Iterator
from typing import Literal

from ir.graph import Op, Value
from ir.ops import Const
from lowering.dialect import Tosa, is_convolution

Target = Literal["tosa", "ethos-u85", "ethos-u55"]

MAX_RANK = 6
MAX_KERNEL = 8192
MAX_LIST = 64
MAX_NESTING = 6
MAX_BYTES = 2**31 - 1
ETHOS_MAX_AXIS = 65536
U55_MAX_STRIDE = 3

_NOT_ON_U55 = {
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "intdiv", "logical_and"),
    *("logical_or", "logical_xor", "logical_not", "select", "equal", "greater", "greater_equal"),
    *("reduce_all", "reduce_any", "gather", "scatter", "cond_if", "while_loop"),
}
_TAKE_ANY_WEIGHTS_ON_U85 = {"tosa.conv2d", "tosa.depthwise_conv2d"}
_U55_MAX_PADDED_POOL, _U55_MAX_CLASSES = 8, 127


def tensor_problems(value: Value) -> Iterator[str]:
    if value.rank > MAX_RANK:
        yield f"it needs a tensor of rank {value.rank}, and TOSA's limit is {MAX_RANK}"
    if value.type.nbytes > MAX_BYTES:
        yield f"it needs a tensor of {value.type.nbytes} bytes, and TOSA's limit is {MAX_BYTES}"


def problems(op: Op, target: Target) -> Iterator[str]:
    """Why the target cannot run a TOSA op or a constant."""
    for value in op.results:
        yield from tensor_problems(value)
    if not isinstance(op, Tosa):
        return
    if "stride" in op.attrs:
        yield from _window_problems(op)
    if op.regions:
        yield from _region_problems(op)
    if target != "tosa":
        yield from _ethos_problems(op, target)


def kernel_extent(op: Tosa) -> list[int]:
    """Of a convolution or a pool, with its dilation, as TOSA's levels count it."""
    if not is_convolution(op):
        return list(op.attrs["kernel"])
    weights = op.operands[1].shape
    kernel = weights[:2] if op.kind == "tosa.depthwise_conv2d" else weights[1:-1]
    return [k * d for k, d in zip(kernel, op.attrs.get("dilation", (1, 1)), strict=True)]


def _window_problems(op: Tosa) -> Iterator[str]:
    padding = op.attrs.get("pad") or op.attrs["out_pad"]
    sizes = {"window": kernel_extent(op), "stride": op.attrs["stride"], "padding": padding}
    for name, size in sizes.items():
        if max(size) > MAX_KERNEL:
            yield f"its {name} is {max(size)}, and TOSA's limit is {MAX_KERNEL}"


def _region_problems(op: Op) -> Iterator[str]:
    count = max(len(op.regions[0].args), len(op.results))
    if count > MAX_LIST:
        yield f"it passes {count} tensors in or out, and TOSA's limit is {MAX_LIST}"
    depth = 1
    while op.parent and op.parent.owner:
        op, depth = op.parent.owner, depth + 1
    if depth >= MAX_NESTING:
        yield f"it is nested {depth} deep, and TOSA's limit is {MAX_NESTING - 1}"


def _ethos_problems(op: Tosa, target: Target) -> Iterator[str]:
    kind = op.kind.removeprefix("tosa.")
    dtypes = {value.type.dtype for value in (*op.operands, *op.results)}
    if "float32" in dtypes:
        yield f"{target} has no floating point"
    elif target == "ethos-u55" and ("bool" in dtypes or kind in _NOT_ON_U55):
        lack = "comparisons and truth values" if "bool" in dtypes else kind.upper()
        yield f"it needs {lack}, which {target} lacks"
    elif target == "ethos-u55" and (problem := _u55_problem(op)):
        yield f"{target} takes {problem}"
    if is_convolution(op):
        x, weights, _ = op.operands
        takes_any_weights = target == "ethos-u85" and op.kind in _TAKE_ANY_WEIGHTS_ON_U85
        if not (takes_any_weights or isinstance(weights.op, Const)):
            yield f"{target} takes only constant weights here"
        if x.shape[-1] > ETHOS_MAX_AXIS:
            yield f"it has {x.shape[-1]} input channels, and {target} takes {ETHOS_MAX_AXIS}"


def _u55_problem(op: Tosa) -> str | None:
    x, attrs = op.operands[0].type, op.attrs
    match op.kind.removeprefix("tosa."):
        case _ if max(attrs.get("stride", [1])) > U55_MAX_STRIDE and (
            is_convolution(op) or any(attrs["pad"])
        ):
            return f"strides up to {U55_MAX_STRIDE} here"
        case "reduce_sum" | "transpose" if max(x.shape) > ETHOS_MAX_AXIS:
            return f"axes up to {ETHOS_MAX_AXIS} here"
        case "conv3d" if op.operands[1].shape[1] > 1 or x.dtype != "int8":
            return "a 3-D convolution only in int8, with a kernel that is 1 deep"
        case "avg_pool2d" if any(attrs["pad"]) and max(attrs["kernel"]) > _U55_MAX_PADDED_POOL:
            return f"a padded average over windows up to {_U55_MAX_PADDED_POOL}"
        case "argmax" if x.dtype != "int8" or x.shape[-1] > _U55_MAX_CLASSES:
            return f"the index of an extreme only in int8, among up to {_U55_MAX_CLASSES}"
        case "matmul" if x.dtype != "int8":
            return "a product of two activations only in int8"
        case "reduce_max" | "reduce_min" | "reverse" as kind if x.dtype == "int32":
            return f"{kind.upper()} only in int8 and int16"
        case "logical_left_shift" | "arithmetic_right_shift" if x.dtype != "int32":
            return "shifts only in int32"
    return None
