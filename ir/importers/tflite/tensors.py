"""What a file's tensors mean: their types, and the data of constants."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir.errors import Unsupported
from ir.importers.constants import Constant
from ir.importers.tflite.file import Tensor, numbers
from ir.ops.base import require
from ir.types import Array, TensorType, quantized

FLOATS = ("float32", "float16", "bfloat16", "float64")
COMPLEX = "complex64"
_CODES = ("int8", "uint8", "int16")
_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_DEAD_SCALE = 2.0**-60  # in place of 0, which some tools give to a channel of zeros
_MOST_AXES = 8


def type_problem(tensor: Tensor, as_parts: bool = False) -> str | None:
    """Why TOSA cannot hold it, if so. `as_parts` allows a pair of reals for a complex tensor."""
    known = [*FLOATS, *_CODES, "uint16", "int32", "int64", "bool", "resource"]
    if as_parts:
        known.append(COMPLEX)
    if tensor.is_external:
        return "its weights lie in another file"
    if tensor.dtype not in known and (tensor.data is None or tensor.dtype not in _PACKED_BITS):
        return f"TOSA has no {tensor.dtype} tensors"
    if len(tensor.shape) > _MOST_AXES:
        return f"it has a tensor of more than {_MOST_AXES} axes"
    return None


def holds_codes(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype in (*_CODES, *_PACKED_BITS)


def _grid(tensor: Tensor) -> tuple[Array, Array]:
    """Scales and zero points, equal in number."""
    scales, zeros = tensor.quantization.scale, tensor.quantization.zeroPoint
    if tensor.quantization.detailsType:
        raise Unsupported(f"{tensor.layer!r} is quantized in a custom way")
    sound = zeros is not None and len(zeros) in (1, len(scales))
    require(sound and np.isfinite(scales).all() and scales.min() >= 0, "a scale is invalid")
    limits = np.iinfo("int8" if tensor.dtype in _PACKED_BITS else tensor.dtype)
    require(limits.min <= zeros.min() <= zeros.max() <= limits.max, "a zero point is invalid")
    return np.maximum(scales, np.float32(_DEAD_SCALE)), np.broadcast_to(zeros, scales.shape)


def declared_type(tensor: Tensor) -> TensorType:
    """All plain integers are int32, but for raw uint8, which counts as reals with a step of 1."""
    if holds_codes(tensor):
        scales, zeros = _grid(tensor)
        if len(scales) > 1 or (tensor.dtype == "int16" and zeros[0]):
            raise Unsupported("TOSA takes one scale an activation, and no zero point for int16")
        return quantized(tensor.shape, tensor.dtype, scales[0], zeros[0])
    if tensor.dtype == "uint8":
        return quantized(tensor.shape, "uint8", 1.0)
    if tensor.dtype in FLOATS or tensor.dtype == COMPLEX:
        return TensorType(tensor.shape)
    require(tensor.dtype != "resource", f"{tensor.layer!r} is a variable's handle, not a tensor")
    return TensorType(tensor.shape, "bool" if tensor.dtype == "bool" else "int32")


def read_constant(tensor: Tensor, neighbours: Sequence[Tensor]) -> Constant:
    """Dense, with floats as float32 and codes at least a byte wide."""
    data = _elements(tensor) if tensor.sparsity is None else _densify(tensor)
    data = data.reshape(tensor.shape)
    if not holds_codes(tensor):
        if tensor.dtype == "uint8":
            return Constant.of_type(tensor.layer, data, declared_type(tensor))
        return Constant(tensor.layer, data)
    if isinstance(tensor.quantization.details, schema.BlockwiseQuantizationT):
        return Constant(tensor.layer, _scale_blocks(data, tensor.quantization.details, neighbours))
    return Constant(tensor.layer, data, *_grid_for(tensor, data))


def quantize_constant(real: Array, tensor: Tensor) -> Constant:
    """What QUANTIZE makes of weights, as in a file from quantization-aware training."""
    (scales, zeros), limits = _grid_for(tensor, real), np.iinfo(tensor.dtype)
    steps = np.trunc(real / scales + np.copysign(np.float32(0.5), real))
    codes = np.asarray(np.clip(steps + zeros, limits.min, limits.max), tensor.dtype)
    return Constant(tensor.layer, codes, scales, zeros)


def _grid_for(tensor: Tensor, data: Array) -> tuple[Array, Array]:
    (scales, zeros), shape = _grid(tensor), [1] * data.ndim
    if len(scales) > 1:
        axis = tensor.quantization.quantizedDimension
        fits = 0 <= axis < data.ndim and data.shape[axis] == len(scales)
        require(fits, f"the scales of {tensor.layer!r} do not suit its shape")
        shape[axis] = -1
    return scales.reshape(shape), zeros.reshape(shape)


def _elements(tensor: Tensor, count: int | None = None) -> Array:
    count = math.prod(tensor.shape) if count is None else count
    raw = np.zeros(0, np.uint8) if tensor.data is None else tensor.data
    require(tensor.dtype != "resource", f"{tensor.layer!r} is a variable's handle, not a tensor")
    stored = "uint16" if tensor.dtype == "bfloat16" else tensor.dtype
    bits = _PACKED_BITS.get(stored) or 8 * np.dtype(stored).itemsize
    needed = -(-count * bits // 8)
    require(len(raw) == needed, f"{tensor.layer!r} holds {len(raw)} bytes, not {needed}")
    if bits < 8:  # the first element lies in the lowest bits
        raised = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        codes = raised if tensor.dtype == "uint4" else raised.view(np.int8)
        return np.asarray(codes >> (8 - bits), np.int8).ravel()[:count]
    if tensor.dtype == "bfloat16":
        return (raw.view(stored).astype(np.uint32) << 16).view(np.float32)
    if tensor.dtype == "bool":
        require(raw.max(initial=0) <= 1, f"{tensor.layer!r} holds no truth values")
    return raw.view(stored).astype(np.float32 if tensor.dtype in FLOATS else stored, copy=False)


def _scale_blocks(codes: Array, blocks: Any, neighbours: Sequence[Tensor]) -> Array:
    """One scale for each run of `blockSize` weights along the last axis."""
    if blocks.zeroPoints >= 0 or blocks.blockShape is not None:
        raise Unsupported("its blocks of weights have zero points, or span several axes")
    require(0 <= blocks.scales < len(neighbours), "its blocks have no scales")
    require(neighbours[blocks.scales].dtype in FLOATS, "its blocks have no scales")
    scales = _elements(neighbours[blocks.scales])
    require(scales.size * blocks.blockSize == codes.size, "its blocks do not suit its weights")
    return np.reshape(codes.reshape(scales.size, -1) * scales[:, None], codes.shape)


def _densify(tensor: Tensor) -> Array:
    """Each level of the traversal is dense, or compressed like the rows of a CSR matrix."""
    sparsity, rank = tensor.sparsity, len(tensor.shape)
    problem = f"the sparse layout of {tensor.layer!r} is invalid"
    order, blocked = numbers(sparsity.traversalOrder), numbers(sparsity.blockMap)
    levels = sparsity.dimMetadata or []
    require(sorted(order) == [*range(len(levels))] == [*range(rank + len(blocked))], problem)
    require(blocked == sorted({*blocked} & {*range(rank)}), problem)
    sizes, steps = list(tensor.shape), [math.prod(tensor.shape[a + 1 :]) for a in range(rank)]
    for position, axis in enumerate(blocked, start=rank):
        block = levels[order.index(position)].denseSize
        require(block > 0 and not sizes[axis] % block, problem)
        sizes, steps = [*sizes, block], [*steps, steps[axis]]
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.format == schema.DimensionType.DENSE:
            require(level.denseSize == sizes[axis], problem)
            places = (places[:, None] + np.arange(sizes[axis]) * steps[axis]).ravel()
            continue
        vectors = [v and v.values for v in (level.arraySegments, level.arrayIndices)]
        require(all(v is not None for v in vectors), problem)
        bounds, indices = (v.astype(np.int64) for v in vectors)
        require(len(bounds) == len(places) + 1 and (np.diff(bounds) >= 0).all(), problem)
        require((bounds[0], bounds[-1]) == (0, len(indices)), problem)
        require(len(indices) <= len(places) * sizes[axis], problem)
        require(((indices >= 0) & (indices < sizes[axis])).all(), problem)
        places = np.repeat(places, np.diff(bounds)) + indices * steps[axis]
    stored = _elements(tensor, len(places))
    dense = np.zeros(math.prod(tensor.shape), stored.dtype)
    dense[places] = stored
    return dense
