"""RESIZE, along one axis after the other, which changes no integer."""

import math

import numba
import numpy as np

from ir.types import Array
from lowering.tosa.executor.compiled import compiled, vector
from lowering.tosa.executor.reader import Kernel, Operator
from lowering.tosa.flatbuffer import ENUMS


@compiled(
    numba.types.Array(numba.int32, 3, "C", readonly=True),
    *[vector("int64")] * 4,
    numba.int32[:, :, ::1],
)
def _blend_int32(x: Array, lower: Array, upper: Array, near: Array, far: Array, out: Array) -> int:
    for outer in range(out.shape[0]):
        for row in range(out.shape[1]):
            i, j, p, q = lower[row], upper[row], near[row], far[row]
            first, second, blended = x[outer, i], x[outer, j], out[outer, row]
            for k in range(out.shape[2]):
                blended[k] = first[k] * p + second[k] * q
    return 0


def resize(op: Operator) -> Kernel:
    source, dtype = op.inputs[0], op.result.dtype
    scale, offset = (x.values.tolist() for x in op.inputs[1:3])

    def along(axis: int) -> Kernel:
        (unit, step), size = scale[2 * axis - 2 : 2 * axis], op.result.shape[axis]
        below, rest = np.divmod(np.arange(size) * step + offset[axis - 1], unit)
        lower, upper = ((below + i).clip(0, source.shape[axis] - 1) for i in (0, 1))
        if op.attributes.number(0) == ENUMS["NEAREST"]:
            nearest = np.where(2 * rest >= unit, upper, lower)
            return lambda x: x.take(nearest, axis + 1)
        if dtype != "int32":
            shares = np.array([unit - rest, rest]) / (unit if dtype == "float32" else 1)
            near, far = shares.astype(dtype).reshape(2, -1, *[1] * (3 - axis))
            return lambda x: x.take(lower, axis + 1) * near + x.take(upper, axis + 1) * far

        def blend(x: Array) -> Array:
            before, after = x.shape[: axis + 1], x.shape[axis + 2 :]
            out = np.empty((math.prod(before), size, math.prod(after)), np.int32)
            rows = np.ascontiguousarray(x, np.int32).reshape(len(out), -1, out.shape[2])
            _blend_int32(rows, lower, upper, unit - rest, rest, out)
            return out.reshape(*before, size, *after)

        return blend

    down, across = along(1), along(2)
    return lambda x, *_: down(across(x))
