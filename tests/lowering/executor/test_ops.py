"""Each op on random shapes, attributes and extreme values, against the reference model."""

import numpy as np
import pytest

from lowering.tosa.executor.program import KINDS
from lowering.tosa.flatbuffer import OPS
from tests.lowering.executor.graphs import INTEGERS, RESCALE, SAMPLES, Cases

ACCUMULATORS = {"int8": "int32", "int16": "int64", "float32": "float32"}
seeded = pytest.mark.parametrize("seed", range(4))


def test_it_has_every_op_that_the_writer_has():
    never_emitted = {"fft2d", "custom", "variable", "variable_read", "variable_write"}
    assert {name.removeprefix("tosa.") for name in OPS} - KINDS == never_emitted


def broadcast_shapes(c, count=2):
    full = c.sizes(c.pick(0, 1, 2, 3, 4, 5), 1, 6)
    return [tuple(c.pick(n, n, 1) for n in full) for _ in range(count)]


@seeded
def test_integer_elementwise(seed):
    c = Cases(seed)

    def binary(kind, dtype, first=(), second=(), result=None, **attributes):
        one, other = broadcast_shapes(c)
        operands = [c.input(one, dtype, *first), c.either(other, dtype, *second)]
        c.op(kind, operands, result, **attributes)

    half = (-(2**30), 2**30 - 1)
    for _ in range(3):
        for kind in ("add", "sub"):
            binary(kind, "int32", half, half)
        for kind in ("maximum", "minimum"):
            binary(kind, "int32")
        for kind in ("equal", "greater", "greater_equal"):
            binary(kind, "int32", result="bool")
        for kind in ("and", "or", "xor"):
            binary(f"logical_{kind}", "bool")
        binary("intdiv", "int32", second=c.pick((1, 2**31 - 1), (1, 9), (-9, -2)))
        shift = c.pick(1, 15, 30, 31, 40, 63)
        edge = min(2 ** (shift - 1), 2**31 - 1)
        binary("mul", "int32", second=(-edge, edge), shift=shift)
    for dtype in INTEGERS:
        counts = (0, np.iinfo(dtype).bits - 1)
        binary("mul", dtype, result="int32", shift=0)
        for kind in ("and", "or", "xor"):
            binary(f"bitwise_{kind}", dtype)
        for kind in ("logical_left_shift", "logical_right_shift"):
            binary(kind, dtype, second=counts)
        for rounds in (False, True):
            binary("arithmetic_right_shift", dtype, second=counts, round=rounds)
        x = c.input((40,), dtype, -(2**31) + 1 if dtype == "int32" else None)
        c.op("bitwise_not", [x])
        c.op("negate", [x], input_zp=c.zero_point(dtype), output_zp=c.zero_point(dtype))
        if dtype != "int32":
            low, high = sorted(c.random((2,), dtype).tolist())
            c.op("clamp", [x], min_val=low, max_val=high)
    c.op("abs", [x])
    c.op("clz", [c.input((200,), "int32")])
    c.op("logical_not", [c.input((9,), "bool")])
    for dtype in ("bool", *INTEGERS, "float32"):
        shapes = broadcast_shapes(c, 3)
        c.op("select", [c.input(shapes[0], "bool"), *(c.either(s, dtype) for s in shapes[1:])])
    c.check()


@seeded
def test_long_chains_of_large_broadcasts(seed):
    c = Cases(seed)
    full = (2, 9, 17, 5)
    x = c.input(full, "int32", -1000, 1000)
    for index in range(48):
        shape = tuple(n if index >> axis & 1 else 1 for axis, n in enumerate(full))
        make = c.pick(c.op, c.inner, c.inner)
        x = make(c.pick("add", "sub", "bitwise_xor"), [x, c.either(shape, "int32", -999, 999)])
    c.op("abs", [x])
    c.check()


@seeded
def test_a_chain_of_one_int8_tensor_on_every_code(seed):
    c = Cases(seed)
    x = c.feed(np.tile(np.arange(-128, 128, dtype=np.int8), (SAMPLES, 3))[..., None])
    gate = c.inner("table", [x], table=c.random((256,), "int8"))
    product = c.op("mul", [x, gate], "int32", shift=0)
    c.rescale(product, "int8", (36, 38))
    c.op("cast", [gate], "bool")
    c.check()


def test_floats():
    c = Cases()
    x, y, positive = (c.input((5, 7), "float32", low) for low in (-4, -4, 0.1))
    for kind in ("abs", "ceil", "floor", "exp", "sin", "cos", "tanh", "sigmoid", "erf"):
        c.op(kind, [x])
    for kind in ("log", "rsqrt", "reciprocal"):
        c.op(kind, [positive])
    for kind in ("add", "sub", "maximum", "minimum", "pow"):
        c.op(kind, [positive, y])
    for kind in ("equal", "greater", "greater_equal"):
        c.op(kind, [x, c.op("maximum", [x, y])], "bool")
    far = c.feed(np.tile(np.float32([0, 1e-9, -1e-9, 20, -20, 50, -50, 200, -200]), (SAMPLES, 1)))
    for kind in ("tanh", "sigmoid", "exp", "erf"):
        c.op(kind, [far])
    c.op("pow", [c.op("abs", [far]), c.b.const([1.5])])
    c.op("mul", [x, y], shift=0)
    c.op("negate", [x], input_zp=0, output_zp=0)
    c.op("clamp", [x], min_val=-1.5, max_val=np.inf)
    c.check()


def test_casts():
    c = Cases()
    reals = [0.5, 1.5, -0.5, -2.5, 127.5, -128.5, 32767.5, 2.0**31, -(2.0**31), 1e30, -np.inf]
    x = c.feed(np.tile(np.float32(reals), (SAMPLES, 1)))
    for dtype in INTEGERS:
        c.op("cast", [x], dtype)
        c.op("cast", [c.input((9,), "bool")], dtype)
        for other in {"bool", "float32", *INTEGERS} - {dtype}:
            c.op("cast", [c.input((99,), dtype)], other)
    c.check()


@seeded
def test_rescale_and_tables(seed):
    c = Cases(seed)
    for source, least in (("int8", 10), ("int16", 17), ("int32", 32)):
        for dtype in INTEGERS:
            for shifts in ((least, least + 3), (30, 33), (34, 46), (least, 62)):
                x = c.input((c.pick(1, 30), c.pick(1, 3, 70)), source)
                c.rescale(x, dtype, [max(shift, least) for shift in shifts])
    ties = c.feed(np.tile(np.arange(-600, 600, dtype=np.int32), (SAMPLES, 1)))
    for mode in ("SINGLE_ROUND", "DOUBLE_ROUND"):
        for shift in (31, 32, 33):
            rest = RESCALE | {"rounding_mode": mode}
            c.op("rescale", [ties], "int16", multiplier=[2**30], shift=[shift], **rest)
    c.op("table", [c.input((600,), "int8")], table=c.random((256,), "int8"))
    entries = c.random((513,), "int16", *c.pick((-(2**15), -1), (0, 2**15 - 1), (-9999, 9999)))
    c.op("table", [c.input((2000,), "int16")], "int32", table=entries)
    c.check()


def window(c, rank, dilates=True):
    """An input's size, a kernel, the result's size, and the attributes that go with them."""
    kernel, stride, counts = c.sizes(rank, 1, 3), c.sizes(rank, 1, 3), c.sizes(rank, 1, 5)
    dilation = c.sizes(rank, 1, 2 if dilates else 1)
    pad, size = [], []
    for k, s, d, n in zip(kernel, stride, dilation, counts, strict=True):
        extent = (n - 1) * s + (k - 1) * d + 1
        before = c.rng.integers(k)
        pad += [int(before), int(c.rng.integers(min(k, extent - before)))]
        size.append(extent - sum(pad[-2:]))
    attributes = {"stride": stride, "pad": tuple(pad)} | ({"dilation": dilation} if dilates else {})
    return size, kernel, counts, attributes


def convolve(c, kind, dtype, shapes, make, **attributes):
    source, stored, result = shapes
    wide, weight_type = ACCUMULATORS[dtype], "float32" if dtype == "float32" else "int8"
    edge = {"int32": (-(2**20), 2**20), "int64": (-(2**33), 2**33), "float32": ()}[wide]
    operands = [c.input(source, dtype), c.pick(c.const, c.const, c.input)(stored, weight_type)]
    operands.append(c.const((c.pick(1, result[-1], result[-1]),), wide, *edge))
    zero_points = {"input_zp": c.zero_point(dtype), "weight_zp": c.zero_point(weight_type)}
    return make(kind, operands, wide, result, **attributes, **zero_points)


@seeded
@pytest.mark.parametrize("dtype", ACCUMULATORS)
def test_convolutions(dtype, seed):
    c = Cases(seed)
    for kind in ("conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d") * 5:
        size, kernel, counts, attributes = window(c, 3 if kind == "conv3d" else 2)
        batch, depth, channels = c.pick(1, 2), c.pick(1, 2, 3, 17), c.pick(1, 5, 16, 35)
        stored = (channels, *kernel, depth)
        if kind == "depthwise_conv2d":
            stored = (*kernel, depth, c.pick(1, 1, 3))
            channels = depth * stored[-1]
        elif kind == "transpose_conv2d":
            pads = [(c.pick(1 - k, 0, 2), c.pick(0, 1)) for k in kernel]
            axes = zip(size, attributes["stride"], kernel, pads, strict=True)
            counts = [(n - 1) * s + k + sum(pad) for n, s, k, pad in axes]
            attributes = {"out_pad": sum(pads, ()), "stride": attributes["stride"]}
        shapes = (batch, *size, depth), stored, (batch, *counts, channels)
        make = c.op if dtype == "float32" else c.pick(c.op, c.inner, c.inner)
        total = convolve(c, kind, dtype, shapes, make, **attributes)
        if dtype != "float32":
            shifts, result = (30, 48) if dtype == "int8" else (22, 42), c.pick(*INTEGERS)
            if result == "int32" or c.pick(False, True):
                c.rescale(total, result, shifts)
            else:
                codes = c.rescale(total, result, shifts, c.inner)
                c.op("clamp", [codes], min_val=-20, max_val=90)
    c.check()


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_sums_past_what_a_float32_or_an_int32_holds(dtype):
    c, depth, wide = Cases(), 9001, ACCUMULATORS[dtype]
    codes = c.random((SAMPLES, 1, 1, 2, depth), dtype)
    codes[0], codes[1, ..., 1:] = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, weights = c.feed(codes), c.random((3, 1, 1, depth), "int8")
    weights[0] = -128
    origin = 127 if dtype == "int8" else 0
    plain = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1), "input_zp": origin}
    c.int48_shift = 6
    for make in (c.op, c.inner):
        operands = [x, c.b.const(weights), c.const((3,), wide, -9, 9)]
        total = make("conv2d", operands, wide, (1, 1, 2, 3), **plain, weight_zp=127)
        c.rescale(total, "int16", (46, 47) if dtype == "int8" else (37, 38))
    c.int48_shift = 13
    for length in (258, 259, depth):
        rows = c.feed(codes[:, 0, :, :, :length].copy())
        columns = c.inner("transpose", [rows], dtype, (1, length, 2), perms=(0, 2, 1))
        c.op("matmul", [rows, columns], wide, (1, 2, 2), input_zp=origin, weight_zp=origin)
    c.check()


@seeded
@pytest.mark.parametrize("dtype", ACCUMULATORS)
def test_matmul_pools_and_resize(dtype, seed):
    c = Cases(seed)
    large = [c.input((2, 260, 3), dtype), c.either((2, 3, 260), dtype)]  # goes matrix by matrix
    c.op("matmul", large, ACCUMULATORS[dtype], (2, 260, 260), input_zp=0, weight_zp=0)
    for _ in range(6):
        batch, rows, depth, columns = c.sizes(4, 1, 9)
        pair = [c.input((batch, rows, depth), dtype), c.either((batch, depth, columns), dtype)]
        origins = {"input_zp": c.zero_point(dtype), "weight_zp": c.zero_point(dtype)}
        c.op("matmul", pair, ACCUMULATORS[dtype], (batch, rows, columns), **origins)

        size, kernel, counts, attributes = window(c, 2, dilates=False)
        x, result = c.input((2, *size, depth), dtype), (2, *counts, depth)
        c.op("max_pool2d", [x], dtype, result, kernel=kernel, **attributes)
        origins = {"input_zp": c.zero_point(dtype), "output_zp": c.zero_point(dtype)}
        c.op("avg_pool2d", [x], dtype, result, kernel=kernel, **attributes, **origins)

        scale, offset, border, counts = [], [], [], []
        for n in size:
            unit, step = c.sizes(2, 1, 8)
            start = int(c.rng.integers(1 - unit, 1))
            steps, rest = divmod((n - 1) * unit - start + unit - 1, step)
            scale += [unit, step]
            offset.append(start)
            border.append(unit - 1 - rest)
            counts.append(steps + 1)
        geometry = {"scale": scale, "offset": offset, "border": border}
        for mode, type in (("NEAREST", dtype), ("BILINEAR", ACCUMULATORS[dtype])):
            c.op("resize", [x], type, (2, *counts, depth), **geometry, mode=mode)
    c.check()


@seeded
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float32"])
def test_movement_and_reductions(dtype, seed):
    c = Cases(seed)
    shape = c.sizes(seed + 1, 1, 7)
    x, rank = c.input(shape, dtype, *((-(2**27), 2**27) if dtype == "int32" else ())), len(shape)
    order = tuple(c.rng.permutation(rank).tolist())
    turned = c.op("transpose", [x], dtype, [shape[i] for i in order], perms=order)
    c.op("reshape", [turned], dtype, [x.type.size], shape=(x.type.size,))
    start = [c.rng.integers(n) for n in shape]
    size = [int(c.rng.integers(1, n - i + 1)) for n, i in zip(shape, start, strict=True)]
    c.op("slice", [x], dtype, size, start=start, size=size)
    padding, multiples = c.sizes(2 * rank, 0, 2), c.sizes(rank, 1, 3)
    padded = np.add(shape, np.reshape(padding, (-1, 2)).sum(1)).tolist()
    c.op("pad", [x], dtype, padded, padding=padding, pad_const=c.random((), dtype).item())
    c.op("tile", [x], dtype, np.multiply(shape, multiples).tolist(), multiples=multiples)
    reductions = {"bool": "all any", "int32": "max min sum", "float32": "max min sum product"}
    for axis, n in enumerate(shape):
        before, after = shape[:axis], shape[axis + 1 :]
        c.op("reverse", [x], axis=axis)
        c.op("concat", [x, c.const(shape, dtype), x], dtype, (*before, 3 * n, *after), axis=axis)
        for kind in reductions.get(dtype, "max min").split():
            c.op(f"reduce_{kind}", [x], dtype, (*before, 1, *after), axis=axis)
        if dtype in ACCUMULATORS:
            c.op("argmax", [x], "int32", (*before, *after), axis=axis)
    for _ in range(4 * (dtype != "bool")):
        batch, count, depth = c.sizes(3, 2, 5)
        values = c.either((batch, count, depth), dtype)
        indices = c.either((batch, 7), "int32", 0, count - 1)
        c.op("gather", [values, indices], dtype, (batch, 7, depth))
        places = c.rng.random((SAMPLES, batch, count)).argsort()[..., :2].astype(np.int32)
        indices = c.pick(c.feed(places), c.b.const(places[0]))
        c.op("scatter", [values, indices, c.either((batch, 2, depth), dtype)], dtype, values.shape)
    c.check()
