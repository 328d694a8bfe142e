"""Pointwise and binary ops, casts and reductions."""

from dataclasses import replace

import numpy as np

from tests.tflite_cases.sketch import ANY, BUILTIN, BYTES, FLOAT, SIGNED, Case
from tests.tflite_files import options

OFF_THE_EDGES = (-2.7, -1.8, -1.2, -0.3, 0.3, 0.8, 1.3, 2.2, 2.7)
LEVELS = (-2.0, -1.0, 0.0, 1.0, 3.0)


def unary(kind, storages=FLOAT, low=-3.0, high=4.0):
    return Case(lambda s: s.op(kind, s.x(s.shape(), low, high)), storages)


def stepped(kind):
    return Case(lambda s: s.op(kind, s.among(s.shape(), OFF_THE_EDGES)))


def squashing(kind, low):
    def draw(s):
        stored = s.fixed(-8, 8) if s.storage == "int16" else {}
        return s.op(kind, s.x(s.shape(), -5.0, 6.0, **stored), **s.fixed(low, 1))

    return Case(draw, ANY)


def binary(kind, storages=FLOAT, table=None, left=(-2.0, 3.0), right=(-1.0, 0.5), spreads=True):
    def draw(s):
        shape = s.shape()
        other = s.broadcastable(shape) if spreads else shape
        lhs, is_constant = s.x(shape, *left), s.flag()
        rhs = s.const(s.rng.uniform(*right, other)) if is_constant else s.x(other, *right)
        fused = table and options(table, fusedActivationFunction=s.number(0, 3))
        return s.op(kind, lhs, rhs, options=fused)

    return Case(draw, storages)


def on_ids(kind, left=(-40, 40), right=(1, 7), table=None, dtypes=("int32",), spreads=True):
    def draw(s):
        shape, dtype = s.shape(), s.one_of(*dtypes)
        other = s.broadcastable(shape) if spreads else shape
        operands = s.ids(shape, *left, dtype), s.ids(other, *right, dtype)
        return s.op(kind, *operands, options=table and options(table), dtype=dtype)

    return Case(draw)


def extreme(kind):
    return Case(lambda s: s.move(kind, s.x(z := s.shape()), s.x(s.broadcastable(z))), ANY)


def comparison(kind):
    def draw(s):
        shape = s.shape()
        operands = s.among(shape, LEVELS), s.among(s.broadcastable(shape), LEVELS)
        return s.op(kind, *operands, dtype="bool")

    return Case(draw, BYTES)


def logical(kind):
    return Case(lambda s: s.move(kind, s.truths(z := s.shape()), s.truths(s.broadcastable(z))))


def reduction(kind, storages, make=lambda s, shape: s.x(shape), keeps_scale=False):
    def draw(s):
        shape = s.shape(2)
        axes = [s.axis(shape) for _ in range(s.number(1, 2))]
        reducer = options("Reducer", keepDims=s.flag())
        return (s.move if keeps_scale else s.op)(kind, make(s, shape), axes, options=reducer)

    return Case(draw, storages)


def arg_reduction(kind, table):
    def draw(s):
        shape, (dtype, code) = s.shape(), s.one_of(("int32", 2), ("int64", 4))
        x, chosen = s.among(shape, LEVELS), options(table, outputType=code)
        return s.op(kind, x, s.axis(shape), options=chosen, dtype=dtype)

    return Case(draw, BYTES)


def cast(source, target):
    def draw(s):
        shape = s.shape()
        if source == "float32":
            x = s.among(shape, np.abs(OFF_THE_EDGES) if target == "uint8" else OFF_THE_EDGES)
        else:
            x = s.truths(shape) if source == "bool" else s.ids(shape, 0, 255, source)
        return s.op("CAST", x, dtype=target)

    return Case(draw)


def requantize(s):
    shape = s.shape()
    if s.is_float:
        return s.op("RELU", s.x(shape))
    return s.op("QUANTIZE", s.x(shape), dtype="int8", scale=0.017, zero_point=-9)


def float_interface(s):
    x = s.x(s.shape(), dtype="float32")
    codes = s.file.op("QUANTIZE", x, dtype="int8", scale=0.02, zero_point=-28)
    return s.op("DEQUANTIZE", codes, dtype="float32")


def fake_quant(s):
    grid = options("FakeQuant", min=-1.1, max=2.3, numBits=s.one_of(8, 8, 16))
    return s.op("FAKE_QUANT", s.x(s.shape()), options=grid)


def select(s):
    shape = s.shape(2)
    return s.move("SELECT", s.truths(s.one_of(shape, shape[:1])), s.x(shape), s.x(shape))


def select_v2(s):
    shape = s.shape()
    return s.move(
        "SELECT_V2", s.truths(s.broadcastable(shape)), s.x(shape), s.x(s.broadcastable(shape))
    )


def cumsum(s):
    chosen = options("Cumsum", exclusive=s.flag(), reverse=s.flag())
    return s.op("CUMSUM", s.x(shape := s.shape()), s.axis(shape), options=chosen)


def bucketize(s):
    x = s.among(s.shape(), OFF_THE_EDGES) if s.flag() else s.ids(s.shape(), -3, 3)
    chosen = options("Bucketize", boundaries=[-1.5, 0.0, 1.0])
    return s.op("BUCKETIZE", x, options=chosen, dtype="int32")


CASES = {
    "abs": unary("ABS", SIGNED),
    "add": binary("ADD", ANY, "Add"),
    "add_ids": on_ids("ADD", table="Add", dtypes=("int32", "int64")),
    "arg_max": arg_reduction("ARG_MAX", "ArgMax"),
    "arg_min": arg_reduction("ARG_MIN", "ArgMin"),
    "atan2": Case(lambda s: s.op("ATAN2", *(s.among((3, 4), OFF_THE_EDGES) for _ in "yx"))),
    "bitwise_xor": on_ids("BITWISE_XOR", dtypes=("int32", "int16", "int8")),
    "bucketize": Case(bucketize),
    "cast_bool_to_float": cast("bool", "float32"),
    "cast_float_to_ids": cast("float32", "int32"),
    "cast_float_to_pixels": cast("float32", "uint8"),
    "cast_ids_to_bool": cast("int32", "bool"),
    "cast_ids_to_float": cast("int64", "float32"),
    "cast_ids_to_int8": cast("int32", "int8"),
    "cast_pixels_to_float": cast("uint8", "float32"),
    "cast_pixels_to_ids": cast("uint8", "int32"),
    "ceil": stepped("CEIL"),
    "cos": unary("COS"),
    "cumsum": Case(cumsum),
    "div": binary("DIV", BYTES, "Div", right=(0.8, 2.0)),
    "div_ids": on_ids("DIV", table="Div"),
    "elu": replace(unary("ELU", ("float32", "int8")), kernels=BUILTIN),
    "equal": comparison("EQUAL"),
    "exp": unary("EXP", SIGNED, high=1.5),
    "fake_quant": Case(fake_quant),
    "float_interface": Case(float_interface),
    "floor": stepped("FLOOR"),
    "floor_div": Case(lambda s: s.op("FLOOR_DIV", s.among(s.shape(), OFF_THE_EDGES), -1.0)),
    "floor_div_ids": on_ids("FLOOR_DIV", right=(-7, -1)),
    "floor_mod": Case(lambda s: s.op("FLOOR_MOD", s.among(s.shape(), OFF_THE_EDGES), 2.0)),
    "floor_mod_ids": on_ids("FLOOR_MOD", dtypes=("int32", "int64")),
    "gelu": Case(
        lambda s: s.op("GELU", s.x(s.shape()), options=options("Gelu", approximate=s.flag())), BYTES
    ),
    "greater": comparison("GREATER"),
    "greater_equal": comparison("GREATER_EQUAL"),
    "hard_swish": unary("HARD_SWISH", BYTES, -5.0),
    "leaky_relu": Case(
        lambda s: s.op(
            "LEAKY_RELU", s.x(s.shape()), options=options("LeakyRelu", alpha=s.one_of(0.2, 1.5))
        ),
        ANY,
    ),
    "less": comparison("LESS"),
    "less_equal": comparison("LESS_EQUAL"),
    "log": unary("LOG", SIGNED, 0.5),
    "logical_and": logical("LOGICAL_AND"),
    "logical_not": Case(lambda s: s.move("LOGICAL_NOT", s.truths(s.shape()))),
    "logical_or": logical("LOGICAL_OR"),
    "logistic": squashing("LOGISTIC", 0),
    "maximum": extreme("MAXIMUM"),
    "mean": reduction("MEAN", ANY),
    "mean_ids": reduction("MEAN", FLOAT, lambda s, shape: s.ids(shape, -9, 20), True),
    "minimum": extreme("MINIMUM"),
    "mul": binary("MUL", ANY, "Mul"),
    "mul_ids": on_ids("MUL", table="Mul"),
    "neg": unary("NEG"),
    "not_equal": comparison("NOT_EQUAL"),
    "pow": binary("POW", left=(0.8, 3.0), right=(0.5, 2.0)),
    "pow_ids": on_ids("POW", (-4, 4), (0, 6)),
    "prelu": Case(
        lambda s: s.op("PRELU", s.x(z := s.shape()), s.const(s.normal(*s.broadcastable(z)))), BYTES
    ),
    "reduce_all": reduction("REDUCE_ALL", FLOAT, lambda s, shape: s.truths(shape), True),
    "reduce_any": reduction("REDUCE_ANY", FLOAT, lambda s, shape: s.truths(shape), True),
    "reduce_max": reduction("REDUCE_MAX", ANY, keeps_scale=True),
    "reduce_min": reduction("REDUCE_MIN", ANY, keeps_scale=True),
    "reduce_prod": reduction("REDUCE_PROD", FLOAT, lambda s, shape: s.x(shape, 0.7, 1.3)),
    "relu": unary("RELU", ANY),
    "relu6": unary("RELU6", ANY, high=8.0),
    "relu_0_to_1": unary("RELU_0_TO_1", BYTES, -1.0, 2.0),
    "relu_n1_to_1": unary("RELU_N1_TO_1", BYTES),
    "requantize": Case(requantize, ANY),
    "right_shift": on_ids("RIGHT_SHIFT", (-900, 900)),
    "round": stepped("ROUND"),
    "rsqrt": unary("RSQRT", SIGNED, 0.5),
    "select": Case(select, ANY),
    "select_v2": Case(select_v2, ANY),
    "sign": stepped("SIGN"),
    "sin": unary("SIN"),
    "sqrt": unary("SQRT", SIGNED, 0.3),
    "square": unary("SQUARE"),
    "squared_difference": binary("SQUARED_DIFFERENCE", ("float32", "int8")),
    "stablehlo_add": binary("STABLEHLO_ADD", spreads=False),
    "stablehlo_and": on_ids("STABLEHLO_AND", spreads=False),
    "stablehlo_maximum": binary("STABLEHLO_MAXIMUM", spreads=False),
    "stablehlo_minimum": binary("STABLEHLO_MINIMUM", spreads=False),
    "stablehlo_multiply": binary("STABLEHLO_MULTIPLY", spreads=False),
    "stablehlo_shift_left": on_ids("STABLEHLO_SHIFT_LEFT", spreads=False),
    "sub": binary("SUB", ANY, "Sub"),
    "sum": replace(reduction("SUM", ANY), kernels=BUILTIN),
    "tanh": squashing("TANH", -1),
}
