"""Arm's Ethos-U NPUs, as Vela 5.2 compiles for them."""

from collections.abc import Iterator
from dataclasses import replace

from ir import ops
from ir.capabilities import Capabilities
from lowering.targets.target import Target
from lowering.tosa.dialect import Tosa, is_convolution

ETHOS_MAX_AXIS = 65536
_U55_MAX_STRIDE = 3
_NOT_ON_U55 = {
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "intdiv", "logical_and"),
    *("logical_or", "logical_xor", "logical_not", "select", "equal", "greater", "greater_equal"),
    *("reduce_all", "reduce_any", "gather", "scatter", "cond_if", "while_loop"),
}
_TAKE_ANY_WEIGHTS_ON_U85 = {"tosa.conv2d", "tosa.depthwise_conv2d"}
_U55_MAX_PADDED_POOL, _U55_MAX_CLASSES = 8, 127


def _u85_problems(target: Target, op: Tosa) -> Iterator[str]:
    if "float32" in _dtypes(op):
        yield f"{target.name} has no floating point"
    yield from _convolution_problems(target, op, op.kind in _TAKE_ANY_WEIGHTS_ON_U85)


def _u55_problems(target: Target, op: Tosa) -> Iterator[str]:
    kind, dtypes = op.kind.removeprefix("tosa."), _dtypes(op)
    if "float32" in dtypes:
        yield f"{target.name} has no floating point"
    elif "bool" in dtypes or kind in _NOT_ON_U55:
        lack = "comparisons and truth values" if "bool" in dtypes else kind.upper()
        yield f"it needs {lack}, which {target.name} lacks"
    elif limit := _what_a_u55_takes(op):
        yield f"{target.name} takes {limit}"
    yield from _convolution_problems(target, op, takes_any_weights=False)


def _dtypes(op: Tosa) -> set[str]:
    return {value.type.dtype for value in (*op.operands, *op.results)}


def _convolution_problems(target: Target, op: Tosa, takes_any_weights: bool) -> Iterator[str]:
    if is_convolution(op):
        x, weights, _ = op.operands
        if not (takes_any_weights or isinstance(weights.op, ops.Const)):
            yield f"{target.name} takes only constant weights here"
        if x.shape[-1] > ETHOS_MAX_AXIS:
            yield f"it has {x.shape[-1]} input channels, and {target.name} takes {ETHOS_MAX_AXIS}"


def _what_a_u55_takes(op: Tosa) -> str | None:
    x, attrs = op.operands[0].type, op.attrs
    match op.kind.removeprefix("tosa."):
        case _ if max(attrs.get("stride", [1])) > _U55_MAX_STRIDE and (
            is_convolution(op) or any(attrs["pad"])
        ):
            return f"strides up to {_U55_MAX_STRIDE} here"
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


U85 = Target(
    "ethos-u85",
    "ethos-u85-256",
    # A large int16 sum would double its layer's SRAM, and int16 products and tables are slow.
    Capabilities(
        wide_sum_readers=(ops.Add, ops.Sub, ops.ReduceMean, ops.AvgPool, ops.Softmax),
        most_wide_sum_elements=4096,
    ),
    _u85_problems,
    has_floats=False,
    unrolls_loops=True,
    reduces_channels_only=True,
    fuses_rescales=True,
)

U55 = replace(
    U85,
    name="ethos-u55",
    accelerator="ethos-u55-128",
    capabilities=replace(
        U85.capabilities,
        int16_ops={
            **dict.fromkeys((ops.Pointwise, ops.Matmul, ops.ArgReduction), False),
            **dict.fromkeys((ops.Clamp, ops.Requantize), True),
        },
    ),
    problems=_u55_problems,
    has_truth_values=False,
    has_gather=False,
    has_any_resize=False,
    has_int16_tables=False,
    most_stride=_U55_MAX_STRIDE,
    most_transposed_stride=2,
    reverses_channels=False,
    argmax_takes_any_axis=False,
    equal_factors_fit_int16=True,
)

# The U65 is a U55 with more multipliers and a wider bus, and Vela gives it the same ops.
U65 = replace(U55, name="ethos-u65", accelerator="ethos-u65-256")

_MULTIPLIERS = [(U55, (32, 64, 128, 256)), (U65, (256, 512)), (U85, (128, 256, 512, 1024, 2048))]

NPUS = [U85, U55, U65] + [
    replace(family, name=f"{family.name}-{count}", accelerator=f"{family.name}-{count}")
    for family, counts in _MULTIPLIERS
    for count in counts
]
