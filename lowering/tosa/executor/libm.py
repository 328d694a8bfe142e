"""The C library's float32 functions, which the reference model calls.

NumPy's own differ from them in the last bit of up to half of all results, and a later CAST can
turn that into a whole code.
"""

import math

import numba
import numpy as np

from ir.types import Array
from lowering.tosa.executor.compiled import compiled, vector

FUNCTIONS = ("exp", "log", "sin", "cos", "erf")


@compiled(numba.int64, vector("float32"), numba.float32[::1])
def _apply(function: int, x: Array, out: Array) -> int:
    for i in range(len(x)):
        if function == 0:
            out[i] = math.exp(x[i])
        elif function == 1:
            out[i] = math.log(x[i])
        elif function == 2:
            out[i] = math.sin(x[i])
        elif function == 3:
            out[i] = math.cos(x[i])
        else:
            out[i] = math.erf(x[i])
    return 0


def apply(name: str, x: Array) -> Array:
    out = np.empty(x.shape, np.float32)
    _apply(FUNCTIONS.index(name), x.ravel(), out.reshape(-1))
    return out
