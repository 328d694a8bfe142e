"""Ops that make, measure or rearrange tensors by a fixed pattern."""

import math
from collections.abc import Sequence

import numpy as np
from ai_edge_litert.schema_py_generated import MirrorPadMode

from ir import ops
from ir.builder import ints, normal_axis
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.decompositions import indexing, layout
from ir.importers.tflite.file import numbers
from ir.importers.tflite.node import Converter, Node
from ir.ops.base import broadcast, require


def _reshape(n: Node) -> Value:
    shape, listed = n.output.shape, n.options("Reshape").newShape
    if n.has(1) and n.input(1).rank == 1:
        shape = n.integers(1)
    elif listed is not None:
        shape = () if listed.tolist() == [0] else ints(listed)  # early files' word for a scalar
    return n.b.reshape(n.input(0), shape)


def _pack(n: Node) -> Value:
    options, parts = n.options("Pack"), n.inputs(n.options("Pack").valuesCount)
    require(len({part.shape for part in parts}) == 1, "its operands differ in shape")
    return indexing.stack(n.b, parts, options.axis)


def _unpack(n: Node) -> list[Value]:
    x, options = n.input(0), n.options("Unpack")
    size = x.shape[normal_axis(options.axis, x.rank)]
    require(size == options.num == len(n.op.outputs), f"it cannot unpack {size} parts")
    return indexing.unstack(n.b, x, options.axis)


def _split(n: Node) -> list[Value]:
    x, axis, count = n.input(1), n.integer(0), len(n.op.outputs)
    require(count and count == n.options("Split").numSplits, "it miscounts its results")
    return indexing.split(n.b, x, axis, [x.shape[normal_axis(axis, x.rank)] // count] * count)


def _split_v(n: Node) -> list[Value]:
    sizes = n.integers(1)
    require(len(sizes) == n.options("SplitV").numSplits, "it miscounts its results")
    return indexing.split(n.b, n.input(0), n.integer(2), sizes)


def _pairs(n: Node, index: int) -> ops.Padding:
    flat = n.integers(index)
    require(n.array(index).shape[1:] == (2,), "its margins are not pairs")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def fill_operand(n: Node, index: int) -> Value | float:
    return layout.fill_for(n.input(0), n.input(index), n.conversion.known)


def _pad(n: Node) -> Value:
    return layout.pad(n.b, n.input(0), _pairs(n, 1), fill_operand(n, 2) if n.has(2) else 0)


def _mirror_pad(n: Node) -> Value:
    mode = n.options("MirrorPad").mode
    require(mode in (MirrorPadMode.REFLECT, MirrorPadMode.SYMMETRIC), "its mode is unknown")
    return layout.mirror_pad(n.b, n.input(0), _pairs(n, 1), mode == MirrorPadMode.SYMMETRIC)


def _batch_blocks(kind: type[ops.SpaceToBatch] | type[ops.BatchToSpace]) -> Converter:
    return lambda n: n.b.emit(kind(n.integers(1), _pairs(n, 2)), n.input(0))


def _range(n: Node) -> Constant:
    start, limit, step = (n.array(index).item() for index in range(3))
    require(step and (limit - start) * step >= 0, "its step does not lead to its limit")
    if n.result_type.is_real:  # the kernel divides, and adds step after step, in float32
        n.check_size(count := math.ceil(np.float32(limit - start) / np.float32(step)))
        steps = np.where(np.arange(count), step, start)
        return Constant(n.op.layer, np.cumsum(steps, dtype=np.float32))
    n.check_size(count := math.ceil((limit - start) / step))
    return Constant(n.op.layer, start + step * np.arange(count))


def _zero(n: Node) -> Value:
    return n.value(Constant.of_type(n.op.layer, np.zeros((), np.float32), n.result_type))


def _matrix_diag(n: Node) -> Value:
    (x,) = n.inputs(1)
    return layout.set_diagonal(n.b, _spread(n, _zero(n), (*x.shape, *x.shape[-1:])), x)


def _matrix_set_diag(n: Node) -> Value:
    x, diagonal = n.inputs(2)
    return layout.set_diagonal(n.b, x, diagonal)


def _measured(n: Node, sizes: int | Sequence[int]) -> Constant:
    return Constant(n.op.layer, np.array(sizes, np.int32))


def _spread(n: Node, x: Value, shape: Sequence[int]) -> Value:
    n.check_size(*shape)
    return n.b.broadcast_to(x, shape)


CONVERTERS: dict[str, Converter] = {
    "BATCH_TO_SPACE_ND": _batch_blocks(ops.BatchToSpace),
    "BROADCAST_ARGS": lambda n: _measured(n, broadcast(n.integers(0), n.integers(1))),
    "BROADCAST_TO": lambda n: _spread(n, n.input(0), n.integers(1)),
    "DEPTH_TO_SPACE": lambda n: layout.depth_to_space(
        n.b, n.input(0), n.options("DepthToSpace").blockSize
    ),
    "DILATE": lambda n: layout.dilate(n.b, n.input(0), n.integers(1), fill_operand(n, 2)),
    "EXPAND_DIMS": lambda n: indexing.stack(n.b, [n.input(0)], n.integer(1)),
    "FILL": lambda n: _spread(n, n.b.reshape(n.input(1), ()), n.integers(0)),
    "MATRIX_DIAG": _matrix_diag,
    "MATRIX_SET_DIAG": _matrix_set_diag,
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "RANK": lambda n: _measured(n, n.input(0).rank),
    "RESHAPE": _reshape,
    "REVERSE_V2": lambda n: layout.reverse(n.b, n.input(0), n.integers(1)),
    "SHAPE": lambda n: _measured(n, n.input(0).shape),
    "SPACE_TO_BATCH_ND": _batch_blocks(ops.SpaceToBatch),
    "SPACE_TO_DEPTH": lambda n: layout.space_to_depth(
        n.b, n.input(0), n.options("SpaceToDepth").blockSize
    ),
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "SQUEEZE": lambda n: layout.squeeze(n.b, n.input(0), numbers(n.options("Squeeze").squeezeDims)),
    "TILE": lambda n: n.b.emit(ops.Tile(n.integers(1)), n.input(0)),
    "TRANSPOSE": lambda n: n.b.emit(
        ops.Transpose(tuple(normal_axis(a, n.input(0).rank) for a in n.integers(1))), n.input(0)
    ),
    "UNPACK": _unpack,
    "ZEROS_LIKE": lambda n: n.b.broadcast_to(_zero(n), n.input(0).shape),
}
