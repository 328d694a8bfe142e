"""What a TOSA op may be: at level 8k, and on the target."""

from collections.abc import Iterator

from ir.graph import Op, Value
from lowering.targets.target import Target
from lowering.tosa.dialect import Tosa, is_convolution

MAX_RANK = 6
MAX_KERNEL = 8192
MAX_LIST = 64
MAX_NESTING = 6
MAX_BYTES = 2**31 - 1


def tensor_problems(value: Value) -> Iterator[str]:
    if value.rank > MAX_RANK:
        yield f"it needs a tensor of rank {value.rank}, and TOSA's limit is {MAX_RANK}"
    if value.type.nbytes > MAX_BYTES:
        yield f"it needs a tensor of {value.type.nbytes} bytes, and TOSA's limit is {MAX_BYTES}"


def problems(op: Op, target: Target) -> Iterator[str]:
    """Why the target cannot run a TOSA op or a constant."""
    yield from level_problems(op)
    if isinstance(op, Tosa):
        yield from target.problems(target, op)


def level_problems(op: Op) -> Iterator[str]:
    """Why no consumer at level 8k can."""
    for value in op.results:
        yield from tensor_problems(value)
    if not isinstance(op, Tosa):
        return
    if "stride" in op.attrs:
        yield from _window_problems(op)
    if op.regions:
        yield from _region_problems(op)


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
