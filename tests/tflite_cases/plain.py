"""Ops without weights or state."""

from dataclasses import replace

import numpy as np

from tests.tflite_cases.sketch import ANY, BUILTIN, BYTES, FLOAT, SAMPLES, SIGNED, Case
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


def reshape(s):
    x, wanted = s.x(shape := s.shape(2)), [shape[-1], -1]
    if s.flag():
        return s.move("RESHAPE", x, wanted)
    return s.move("RESHAPE", x, options=options("Reshape", newShape=wanted))


def pack(s):
    shape, count = s.shape(1, 3), s.number(1, 3)
    chosen = options("Pack", valuesCount=count, axis=s.axis((1, *shape)))
    return s.move("PACK", *(s.x(shape) for _ in range(count)), options=chosen)


def unpack(s):
    axis = s.axis(shape := s.shape())
    chosen = options("Unpack", num=shape[axis], axis=axis)
    return s.move("UNPACK", s.x(shape), options=chosen, count=shape[axis])


def concatenation(s):
    shape, parts = list(s.shape()), []
    axis = s.axis(shape)
    for high in (3.0, 9.0 if s.storage == "uint8" else 3.0, 3.0):  # only uint8 may be rescaled
        shape[axis] = s.number(1, 3)
        parts.append(s.x(shape, -2.0, high))
    return s.move("CONCATENATION", *parts, options=options("Concatenation", axis=axis))


def padding(s, shape, most=2):
    return [[s.number(0, most), s.number(0, most)] for _ in shape]


def pad_v2(s):
    x = s.x(shape := s.shape())
    fill = s.x(()) if s.flag() else s.const(np.float32(1.5), **s.like(x))
    return s.move("PADV2", x, padding(s, shape), fill)


def mirror_pad(s):
    shape, mode = s.shape(), s.number(0, 1)
    edges = padding(s, shape, 1 + mode)
    return s.move("MIRROR_PAD", s.x(shape), edges, options=options("MirrorPad", mode=mode))


def stablehlo_pad(s):
    shape = [n + 2 for n in s.shape()]
    vectors = ([s.number(low, 2) for _ in shape] for low in (-1, -1, 0))
    names = ("edgePaddingLow", "edgePaddingHigh", "interiorPadding")
    chosen = options("StablehloPad", **dict(zip(names, vectors, strict=True)))
    return s.move("STABLEHLO_PAD", s.x(shape), [0.5], options=chosen)


def slice_(s):
    shape = s.shape()
    starts = [s.number(0, n - 1) for n in shape]
    sizes = [s.one_of(-1, s.number(1, n - at)) for n, at in zip(shape, starts, strict=True)]
    return s.move("SLICE", s.x(shape), starts, sizes)


def strided_slice(s):
    shape = [n + 3 for n in s.shape(2, 3)]
    strides = [s.one_of(1, 2, 3, -1, -2) for _ in shape]
    spans = [(s.one_of(0, 1, -99), s.one_of(-1, 4, 99))[:: np.sign(step)] for step in strides]
    masks = {key: s.number(0, 2 ** len(shape) - 1) for key in ("beginMask", "endMask")}
    special = s.one_of("shrinkAxisMask", "ellipsisMask", "newAxisMask", None)
    if special:
        at = s.number(0, len(shape) - 1)
        spans[at], strides[at] = (s.number(-3, 3), 0), 1
        masks = {key: mask & ~(1 << at) for key, mask in masks.items()} | {special: 1 << at}
    begin, end = map(list, zip(*spans, strict=True))
    chosen = options("StridedSlice", **masks)
    return s.move("STRIDED_SLICE", s.x(shape), begin, end, strides, options=chosen)


def strided_window(s):
    """x[i : i + 2]"""
    x, start = s.x((6, 3)), s.ids((1,), 0, 4)
    stop = s.file.op("ADD", start, [2], options=options("Add"), dtype="int32")
    return s.move("STRIDED_SLICE", x, start, stop, [1], options=options("StridedSlice"))


def strided_offset(s):
    chosen = options("StridedSlice", offset=True)
    return s.move("STRIDED_SLICE", s.x((6, 5)), [1, 2], [4, 2], [2, 1], options=chosen)


def dynamic_update_slice(s):
    shape = s.shape()
    patch = s.x([s.number(1, n) for n in shape])
    return s.move("DYNAMIC_UPDATE_SLICE", s.x(shape), patch, s.ids([len(shape)], -1, 4))


def gather(s):
    shape = s.shape(2)
    axis = s.number(0, len(shape) - 1)
    batch = s.number(0, axis)
    picks = s.ids((*shape[:batch], *s.shape(0, 2)), 0, shape[axis] - 1, s.one_of("int32", "int64"))
    chosen = options("Gather", axis=axis - s.one_of(0, len(shape)), batchDims=batch)
    return s.move("GATHER", s.x(shape), picks, options=chosen)


def gather_nd(s):
    shape = s.shape(2)
    return s.move("GATHER_ND", s.x(shape), s.ids((*s.shape(1, 2), s.number(1, len(shape))), 0, 1))


def scatter_nd(s):
    depth = s.number(1, 2)
    places = (
        s.ids((3, depth), 0, 2) if s.flag() else [[2, 0][:depth], [0, 1][:depth], [1, 1][:depth]]
    )
    return s.op("SCATTER_ND", places, s.x((3, *(3, 4, 2)[depth:])), [3, 4, 2])


def sparse_to_dense(s):
    places = np.stack([s.rng.permutation(12)[:4] for _ in range(SAMPLES)])
    pairs = s.feed(np.stack(np.divmod(places, 4), -1).astype("int32"))
    values, unchecked = s.x(s.one_of((4,), ())), options("SparseToDense")
    return s.op("SPARSE_TO_DENSE", pairs, [3, 4], values, 0.5, options=unchecked)


def one_hot(s):
    chosen = options("OneHot", axis=s.number(-1, len(shape := s.shape(1, 2))))
    return s.op("ONE_HOT", s.ids(shape, -1, 4), 5, 2.0, -0.5, options=chosen)


def reverse_sequence(s):
    batch, steps = map(int, s.rng.permutation(len(shape := s.shape(2)))[:2])
    chosen = options("ReverseSequence", seqDim=steps, batchDim=batch)
    return s.move(
        "REVERSE_SEQUENCE", s.x(shape), s.ids([shape[batch]], 0, shape[steps]), options=chosen
    )


def segments(kind):
    def draw(s):
        ids = s.feed(np.int32([s.rng.permutation([0, 1, 1, 2, 2, -1]) for _ in range(SAMPLES)]))
        return s.op(kind, s.x((6, *s.shape(0, 2)), 0.5, 2.0), ids, 3)

    return Case(draw)


def top_k(s):
    x = s.among((*s.shape(0, 2), 7), LEVELS)
    results = [s.result(**s.like(x)), s.result(dtype="int32")]
    return s.file.op("TOPK_V2", x, s.number(1, 4), results=results)


def space_to_batch(s):
    count = s.number(1, 2)
    x = s.x((s.number(1, 2), *(5, 4)[:count], 3))
    return s.move("SPACE_TO_BATCH_ND", x, [2, 3][:count], [[1, 0], [0, 2]][:count])


def batch_to_space(s):
    count = s.number(1, 2)
    x = s.x((12, *(3, 2)[:count], 3))
    return s.move("BATCH_TO_SPACE_ND", x, [2, 3][:count], padding(s, range(count)))


def blocks(kind, table, shape):
    return Case(
        lambda s: s.move(kind, s.x(shape), options=options(table, blockSize=s.number(2, 3))), BYTES
    )


def shape_arithmetic(s):
    """x * range(rank) spread to the shape of x, plus a fill of that shape."""
    f, ids = s.file, {"dtype": "int32"}
    x = s.x((s.number(1, 3), 2, 3))
    shape = f.op("SHAPE", x, options=options("Shape", outType=2), **ids)
    ramp = f.op("CAST", f.op("RANGE", 0, f.op("RANK", x, **ids), 1, **ids))
    spread = f.op("BROADCAST_TO", ramp, f.op("BROADCAST_ARGS", shape, [1, 3], **ids))
    scaled = f.op("MUL", x, spread, options=options("Mul"))
    return s.op("ADD_N", scaled, f.op("FILL", shape, 0.25), f.op("ZEROS_LIKE", x))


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
    "batch_to_space": Case(batch_to_space, ANY),
    "bitwise_xor": on_ids("BITWISE_XOR", dtypes=("int32", "int16", "int8")),
    "broadcast_to": Case(lambda s: s.move("BROADCAST_TO", s.x((3, 1)), [2, 3, 4]), ANY),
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
    "concatenation": Case(concatenation, ANY),
    "cos": unary("COS"),
    "cumsum": Case(cumsum),
    "depth_to_space": blocks("DEPTH_TO_SPACE", "DepthToSpace", (2, 2, 3, 36)),
    "dilate": Case(
        lambda s: s.move("DILATE", s.x(z := s.shape()), [s.number(1, 3) for _ in z], 1.5)
    ),
    "div": binary("DIV", BYTES, "Div", right=(0.8, 2.0)),
    "div_ids": on_ids("DIV", table="Div"),
    "dynamic_update_slice": Case(dynamic_update_slice, SIGNED),
    "elu": replace(unary("ELU", ("float32", "int8")), kernels=BUILTIN),
    "equal": comparison("EQUAL"),
    "exp": unary("EXP", SIGNED, high=1.5),
    "expand_dims": Case(lambda s: s.move("EXPAND_DIMS", s.x(z := s.shape()), s.axis((1, *z))), ANY),
    "fake_quant": Case(fake_quant),
    "fill": Case(lambda s: s.move("FILL", [2, 3], s.x(())), SIGNED),
    "float_interface": Case(float_interface),
    "floor": stepped("FLOOR"),
    "floor_div": Case(lambda s: s.op("FLOOR_DIV", s.among(s.shape(), OFF_THE_EDGES), -1.0)),
    "floor_div_ids": on_ids("FLOOR_DIV", right=(-7, -1)),
    "floor_mod": Case(lambda s: s.op("FLOOR_MOD", s.among(s.shape(), OFF_THE_EDGES), 2.0)),
    "floor_mod_ids": on_ids("FLOOR_MOD", dtypes=("int32", "int64")),
    "gather": Case(gather, ANY),
    "gather_nd": Case(gather_nd, ANY),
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
    "matrix_diag": Case(lambda s: s.move("MATRIX_DIAG", s.x(s.shape(1, 3)))),
    "matrix_set_diag": Case(
        lambda s: s.move("MATRIX_SET_DIAG", s.x(z := s.shape(2)), s.x((*z[:-2], min(z[-2:])))),
        BYTES,
    ),
    "maximum": extreme("MAXIMUM"),
    "mean": reduction("MEAN", ANY),
    "mean_ids": reduction("MEAN", FLOAT, lambda s, shape: s.ids(shape, -9, 20), True),
    "minimum": extreme("MINIMUM"),
    "mirror_pad": Case(mirror_pad, ANY),
    "mul": binary("MUL", ANY, "Mul"),
    "mul_ids": on_ids("MUL", table="Mul"),
    "neg": unary("NEG"),
    "not_equal": comparison("NOT_EQUAL"),
    "one_hot": Case(one_hot),
    "pack": Case(pack, ANY),
    "pad": Case(lambda s: s.move("PAD", s.x(z := s.shape()), padding(s, z)), ANY),
    "pad_v2": Case(pad_v2, ANY),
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
    "reshape": Case(reshape, ANY),
    "reverse": Case(
        lambda s: s.move("REVERSE_V2", s.x(s.shape(3)), s.one_of([0], [-1], [1, 2])), ANY
    ),
    "reverse_sequence": Case(reverse_sequence),
    "right_shift": on_ids("RIGHT_SHIFT", (-900, 900)),
    "round": stepped("ROUND"),
    "rsqrt": unary("RSQRT", SIGNED, 0.5),
    "scatter_nd": Case(scatter_nd),
    "segment_sum": Case(lambda s: s.op("SEGMENT_SUM", s.x((5, *s.shape(0, 2))), [0, 0, 1, 2, 2])),
    "select": Case(select, ANY),
    "select_v2": Case(select_v2, ANY),
    "shape_arithmetic": Case(shape_arithmetic),
    "sign": stepped("SIGN"),
    "sin": unary("SIN"),
    "slice": Case(slice_, ANY),
    "slice_at_run_time": Case(
        lambda s: s.move("SLICE", s.x((5, 4, 3)), s.ids((3,), 0, 1), [2, 3, 1]), ANY
    ),
    "space_to_batch": Case(space_to_batch, ANY),
    "space_to_depth": blocks("SPACE_TO_DEPTH", "SpaceToDepth", (2, 6, 12, 2)),
    "sparse_to_dense": Case(sparse_to_dense),
    "split": Case(
        lambda s: s.move(
            "SPLIT", s.axis(range(2)), s.x((6, 3)), options=options("Split", numSplits=3), count=3
        ),
        ANY,
    ),
    "split_v": Case(
        lambda s: s.move(
            "SPLIT_V",
            s.x((6, 6)),
            [1, -1, 3],
            s.axis(range(2)),
            options=options("SplitV", numSplits=3),
            count=3,
        ),
        ANY,
    ),
    "sqrt": unary("SQRT", SIGNED, 0.3),
    "square": unary("SQUARE"),
    "squared_difference": binary("SQUARED_DIFFERENCE", ("float32", "int8")),
    "squeeze": Case(
        lambda s: s.move(
            "SQUEEZE",
            s.x((1, 3, 1, 2)),
            options=options("Squeeze", squeezeDims=s.one_of([], [-2], [0, 2])),
        ),
        ANY,
    ),
    "stablehlo_add": binary("STABLEHLO_ADD", spreads=False),
    "stablehlo_and": on_ids("STABLEHLO_AND", spreads=False),
    "stablehlo_maximum": binary("STABLEHLO_MAXIMUM", spreads=False),
    "stablehlo_minimum": binary("STABLEHLO_MINIMUM", spreads=False),
    "stablehlo_multiply": binary("STABLEHLO_MULTIPLY", spreads=False),
    "stablehlo_pad": Case(stablehlo_pad),
    "stablehlo_shift_left": on_ids("STABLEHLO_SHIFT_LEFT", spreads=False),
    "strided_offset": Case(strided_offset),
    "strided_slice": Case(strided_slice, ANY),
    "strided_window": Case(strided_window),
    "sub": binary("SUB", ANY, "Sub"),
    "sum": replace(reduction("SUM", ANY), kernels=BUILTIN),
    "tanh": squashing("TANH", -1),
    "tile": Case(lambda s: s.move("TILE", s.x(z := s.shape()), [s.number(1, 3) for _ in z]), ANY),
    "top_k": Case(top_k, BYTES),
    "transpose": Case(
        lambda s: s.move("TRANSPOSE", s.x(z := s.shape(2, 5)), s.rng.permutation(len(z)).tolist()),
        ANY,
    ),
    "unpack": Case(unpack, ANY),
    "unsorted_segment_max": segments("UNSORTED_SEGMENT_MAX"),
    "unsorted_segment_min": segments("UNSORTED_SEGMENT_MIN"),
    "unsorted_segment_prod": segments("UNSORTED_SEGMENT_PROD"),
    "unsorted_segment_sum": segments("UNSORTED_SEGMENT_SUM"),
}
