"""What a RESCALE and a CLAMP say, for the kernels that apply them."""

from dataclasses import dataclass, replace

import numpy as np

from ir.types import Array
from lowering.tosa.executor.reader import Kernel, Operator, unsupported
from lowering.tosa.flatbuffer import ENUMS

RANGES = {f"int{bits}": (-(1 << bits - 1), (1 << bits - 1) - 1) for bits in (8, 16, 32)}


def clamp_bounds(op: Operator) -> list[Array]:
    return [np.frombuffer(op.attributes.data(field), op.result.dtype, 1)[0] for field in (0, 1)]


@dataclass(frozen=True)
class Scaling:
    multiplier: Array
    shift: Array
    input_zp: int
    output_zp: int
    rounds_twice: bool
    low: int
    high: int
    dtype: str

    @staticmethod
    def of(op: Operator) -> "Scaling":
        x, multiplier, shift, input_zp, output_zp = op.inputs
        attributes, dtype = op.attributes, op.result.dtype
        if attributes.flag(0) == (x.dtype == "int64") or attributes.flag(3) or attributes.flag(4):
            raise unsupported("a RESCALE that is unsigned, or has 16 bits for less than int48")
        if multiplier.values.min() < 0 or shift.values.min() < 2 or shift.values.max() > 62:
            raise op.undefined()
        return Scaling(
            multiplier.values.astype(np.int64),
            shift.values.astype(np.int64),
            input_zp.values.item(),
            output_zp.values.item(),
            attributes.number(1) == ENUMS["DOUBLE_ROUND"],
            *RANGES[dtype],
            dtype,
        )

    def clamped(self, clamp: Operator) -> "Scaling":
        low, high = map(int, clamp_bounds(clamp))
        return replace(self, low=low, high=high)


def rescale_int48(op: Operator) -> Kernel:
    scaling = Scaling.of(op)
    half, (lowest, highest) = 1 << (scaling.shift - 1), RANGES["int32"]

    def run(x: Array, *_: Array) -> Array:
        scaled = x * scaling.multiplier
        scaled += half
        scaled >>= scaling.shift
        if scaled.min() < lowest or scaled.max() > highest:
            raise op.undefined()
        scaled += scaling.output_zp
        return np.asarray(scaled.clip(scaling.low, scaling.high, out=scaled), scaling.dtype)

    return run
