"""TOSA's elementwise ops as expressions. RESCALE takes the quickest form that is exact."""

from collections.abc import Sequence

import numpy as np

from ir.types import Array, Shape
from lowering.c.expressions import Call, Expression, Literal, constant, load
from lowering.c.views import Buffer, View
from lowering.tosa.executor.reader import Operator
from lowering.tosa.executor.scaling import RANGES, Scaling, clamp_bounds

LIBM = {"abs": "fabsf"} | {x: f"{x}f" for x in ("ceil", "floor", "exp", "log", "sin", "cos", "erf")}
_BINARY = ("add", "sub", "maximum", "minimum", "equal", "greater", "greater_equal")
_ON_FLOATS = (
    {kind: f"{kind}_f32" for kind in (*_BINARY, "pow", "reciprocal", "rsqrt", "sigmoid", "tanh")}
    | {"select": "choose_f32"}
    | LIBM
)
_ON_INTEGERS = (
    {kind: kind for kind in (*_BINARY, "intdiv", "clz")}
    | {f"{x}_{op}": f"bitwise_{op}" for x in ("bitwise", "logical") for op in ("and", "or", "xor")}
    | {"abs": "absolute", "select": "choose"}
)
KINDS = {*_ON_FLOATS, *_ON_INTEGERS, "bitwise_not", "logical_not", "cast", "clamp", "mul", "negate"}
KINDS |= {"rescale", "table", "arithmetic_right_shift", "logical_left_shift", "logical_right_shift"}

_SUFFIXES = {"float32": "_f32", "int64": "_i64"}
_ONE_HALF = 1 << 30  # the multiplier of every power of two


def function_for(name: str, dtype: str) -> str:
    return name + _SUFFIXES.get(dtype, "")


def call(name: str, dtype: str, *operands: Expression | int) -> Call:
    """The function of that name for the result's type."""
    given = (Literal(x, dtype) if isinstance(x, int) else x for x in operands)
    return Call(function_for(name, dtype), tuple(given), dtype)


def plus(x: Expression, number: int) -> Expression:
    return call("add", "int32", x, number) if number else x


def saturated(x: Expression, dtype: str) -> Expression:
    return x if dtype == "int32" else Call("clamp", (x,), dtype, RANGES[dtype])


def _wrapped(x: Expression, dtype: str) -> Expression:
    spare = 32 - np.iinfo(dtype).bits
    return call("shift_right", dtype, call("shift_left", "int32", x, spare), spare) if spare else x


def scaled(
    x: Expression,
    shape: Shape,
    multiplier: Array,
    shift: Array,
    zero: int,
    *,
    bound: int | None,
    rounds_twice: bool = False,
    drops_negatives: bool = False,
) -> Expression:
    """x * multiplier / 2**shift + zero, rounded as by RESCALE. The arrays broadcast to `shape`."""
    least, most = int(shift.min()), int(shift.max())
    rounds_twice, bound = rounds_twice and most > 31, 2**31 if bound is None else bound

    def by(function: str, x: Expression, counts: Array, *settings: int) -> Call:
        operands = x, constant(multiplier, "int32", shape), constant(counts, "int8", shape)
        return Call(function, operands, "int32", settings)

    def down(function: str, x: Expression, left: Array) -> Expression:
        has_room = left.min() >= -22  # for the zero point, above the bits that are shifted out
        return by(function, x, left, zero) if has_room else plus(by(function, x, left, 0), zero)

    if x.dtype == "int64" or (rounds_twice and least <= 32):
        return plus(by("scale", x, shift, int(rounds_twice)), zero)
    if rounds_twice:
        is_relu = drops_negatives and bound < 2**30 and most < 62
        return down("scale_down_twice_relu" if is_relu else "scale_down_twice", x, 31 - shift)
    if least == most <= 30 and (multiplier == _ONE_HALF).all():
        return plus(call("shift_left", "int32", x, 30 - most) if most < 30 else x, zero)
    if least == most < 62 and (multiplier == _ONE_HALF).all():
        return plus(call("shift_right_rounded", "int32", x, most - 30), zero)
    if least > 32:
        return down("scale_down", x, 32 - shift)
    if most <= 32:
        return plus(by("scale_up", x, 32 - shift), zero)
    # Where x has room, shifting it left makes every channel's shift large.
    room = 33 - least
    if bound << room < 2**31 and most + room <= 62:
        return down("scale_down", call("shift_left", "int32", x, room), 32 - room - shift)
    return plus(by("scale", x, shift, 0), zero)


def _rescale(op: Operator, x: View) -> Expression:
    scaling, steps = Scaling.of(op), load(x)
    multiplier, shift = scaling.multiplier, scaling.shift
    if not x.shape:  # a scalar has no axis of channels
        multiplier, shift = multiplier.reshape(()), shift.reshape(())
    if op.inputs[0].dtype == "int64":  # its multiplier has 16 bits, and x may be of any size
        if x.dtype == "int32" and shift.min() > 16:
            more = np.minimum(62 - shift, 16)
            multiplier, shift = multiplier << more, shift + more
        else:
            steps = call("add", "int64", steps, 0)
    codes = scaled(
        plus(steps, -scaling.input_zp),
        x.shape,
        multiplier,
        shift,
        scaling.output_zp,
        bound=x.buffer.bound if x.buffer.itemsize >= 4 else 1 << 8 * x.buffer.itemsize,
        rounds_twice=scaling.rounds_twice,
        drops_negatives=scaling.output_zp == scaling.low,
    )
    return saturated(codes, scaling.dtype)


def _cast(x: Expression, dtype: str) -> Expression:
    if dtype == "float32":
        return Call("to_float", (x,), dtype)
    if x.dtype == "float32":
        return Call("to_integer", (x,), dtype, RANGES[dtype])
    if dtype == "bool":
        return call("bitwise_xor", dtype, call("equal", dtype, x, 0), 1)
    return _wrapped(x, dtype) if np.dtype(dtype).itemsize < np.dtype(x.dtype).itemsize else x


def _on_floats(op: Operator, xs: Sequence[Expression]) -> Expression:
    match op.kind:
        case "mul":
            return call("mul", "float32", *xs[:2])
        case "negate":
            return call("negate", "float32", xs[0])
        case "clamp":
            low, high = (Literal(float(bound), "float32") for bound in clamp_bounds(op))
            above = call("maximum", "float32", xs[0], low)
            return call("minimum", "float32", above, high) if high.value < np.inf else above
    return Call(_ON_FLOATS[op.kind], tuple(xs), op.result.dtype)


def _on_integers(op: Operator, xs: Sequence[Expression]) -> Expression:
    x, dtype = xs[0], op.result.dtype
    match op.kind:
        case "mul":
            shift = op.inputs[2].values.item()
            if shift > 31:
                return Call("scale", (x, xs[1], Literal(shift, "int8")), dtype, (0,))
            if shift:
                return Call("mul_shifted", (x, xs[1]), dtype, (shift,))
            return call("mul", dtype, x, xs[1])
        case "negate":
            origin = sum(zero_point.values.item() for zero_point in op.inputs[1:])
            return saturated(call("sub", "int32", origin, x), dtype)
        case "clamp":
            return Call("clamp", (x,), dtype, tuple(map(int, clamp_bounds(op))))
        case "table":
            entries = op.inputs[1].values
            table = Buffer(entries.dtype.name, entries.size, entries)
            return Call("table_i8" if dtype == "int8" else "table_i16", (x,), dtype, (table,))
        case "bitwise_not" | "logical_not":
            return call("bitwise_xor", dtype, x, 1 if dtype == "bool" else -1)
        case "arithmetic_right_shift":
            rounds = op.attributes.flag(0)
            return call("shift_right_rounded" if rounds else "shift_right", dtype, *xs)
        case "logical_left_shift":
            return _wrapped(call("shift_left", "int32", *xs), dtype)
        case "logical_right_shift":
            if dtype != "int32":
                x = call("bitwise_and", "int32", x, (1 << np.iinfo(dtype).bits) - 1)
            return _wrapped(call("shift_right_unsigned", "int32", x, xs[1]), dtype)
    return Call(_ON_INTEGERS[op.kind], tuple(xs), dtype)


def expression(op: Operator, operands: Sequence[View]) -> Expression:
    if op.kind == "rescale":
        return _rescale(op, operands[0])
    count = {"table": 1, "negate": 1, "mul": 2}.get(op.kind, len(operands))
    xs = [load(x.broadcast(op.result.shape)) for x in operands[:count]]
    if op.kind == "cast":
        return _cast(xs[0], op.result.dtype)
    return (_on_floats if xs[-1].dtype == "float32" else _on_integers)(op, xs)
