import itertools

import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from tests.lowering.bench import CODES, MIXES
from tests.lowering.tflite.bench import LiteBench

NO_PADDING = ((0, 0), (0, 0))
STEPS = 2.1  # a sum in int64 takes a multiplier of 15 bits


def tolerance(result):
    return STEPS if result == "int16" else 1.05


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_convolutions(source, result):
    bench = LiteBench()
    for axes in [2] * 30 + [3] * 6:
        groups, depth = bench.pick((1, 3), (1, 1), (4, 1), (2, 3))
        kernel, dilation = bench.sizes(axes, 1, 3), bench.sizes(axes, 1, 2)
        sizes, stride = bench.sizes(axes, 5, 8), bench.sizes(axes, 1, 3)
        same = ops.same_padding(sizes, kernel, stride, dilation)
        padding = bench.pick(same, tuple(bench.sizes(2, 0, 2) for _ in range(axes)))
        clamp = bench.pick(None, (0, np.inf), (-1, 2))
        x = bench.input((bench.pick(1, 2), *sizes, groups * depth), source)
        shape = (groups * bench.pick(1, 2), *kernel, depth)
        op = ops.Conv(stride, dilation, padding, groups, clamp=clamp)
        weights = bench.weights(x, shape, bench.pick(True, False))
        bench.case(op, x, *weights, out=result, steps=tolerance(result))
    bench.check()


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_transposed_convolutions(source, result):
    bench = LiteBench()
    for _ in range(25):
        x = bench.input((bench.pick(1, 2), *bench.sizes(2, 5, 7), 3), source)
        stride, kernel = bench.sizes(2, 1, 3), bench.sizes(2, 1, 4)
        same = ops.same_padding(np.multiply(x.shape[1:3], stride).tolist(), kernel, stride, (1, 1))
        crop = bench.pick(same, (bench.sizes(2, -1, 2), bench.sizes(2, -1, 2)))
        op, weights = ops.TransposeConv(stride, crop), bench.weights(x, (2, *kernel, 3))
        op.clamp = bench.pick(None, (0, np.inf))
        out = bench.type_for((), result, -3, 4)
        bench.case(op, x, *weights, out=out, steps=tolerance(result))
    bench.check()


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_dense_layers_and_matrix_products(source, result):
    bench = LiteBench()
    for rank, depth in zip(range(1, 7), itertools.cycle([5, 1200])):  # int32 and int64 sums
        x = bench.input((*bench.sizes(rank - 1, 1, 3), depth), source)
        op = ops.Dense(clamp=bench.pick(None, (0, 6)))
        bench.case(op, x, *bench.weights(x, (4, depth)), out=result, steps=tolerance(result))
    for other in CODES:
        x, y = bench.input((2, 3, 7), source), bench.input((2, 7, 4), other)
        bench.case(ops.Matmul(), x, y, out=result, steps=tolerance(result))
    bench.check()


@pytest.mark.parametrize("source", CODES)
def test_extreme_scales_saturate_or_vanish(source):
    bench = LiteBench()
    x = bench.input((16, 64), source)
    for result, scale in itertools.product(CODES, [1e-12, 1e9]):
        out = quantized((), result, scale)
        bench.case(ops.Dense(), x, *bench.weights(x, (8, 64)), out=out, steps=STEPS)
    bench.check()


def test_weights_with_a_zero_point_stay_exact_where_they_fit():
    bench = LiteBench()
    x = bench.input((9, 6), "int8")
    for lowest, steps in ((-100, 1.05), (-128, 3)):
        codes = np.linspace(lowest, 127, 24).round().reshape(4, 6)
        weights = bench.const(codes, quantized((4, 6), "int8", 0.01, 20))
        bias = bench.bias(x, weights, [900, -5, 0, 70])
        bench.case(ops.Dense(), x, weights, bias, out="int8", steps=steps)
    tensors = bench.check().model.subgraphs[0].tensors
    stored = [tensor.quantization for tensor in tensors if tensor.buffer and tensor.quantization]
    assert len(stored) == 4 and not any(grid.zeroPoint.any() for grid in stored)


def test_weights_that_are_inputs():
    bench = LiteBench()
    x, weights = bench.input((1, 5, 5, 3), "int8"), bench.input((3, 2, 2, 1), "int8")
    bias = bench.bias(x, weights, [10, -400, 0])
    bench.case(ops.Conv((1, 1), (1, 1), NO_PADDING, 3), x, weights, bias, out="int8", steps=2)
    x, weights = bench.input((8, 6), "int8"), bench.input((3, 6), "int8")
    bench.case(ops.Dense(), x, weights, bench.bias(x, weights, [1, 2, 3]), out="int8", steps=2)
    bench.check()


def test_a_layer_reads_a_fixed_type_without_a_quantize():
    bench = LiteBench()
    x = bench.input((5, 8), "int8")
    gate = bench.b.emit(ops.Tanh(), x, like=quantized((), "int8", 0.009, 11))
    bench.reals[gate] = np.tanh(bench.reals[x])
    bench.case(ops.Dense(), gate, *bench.weights(gate, (3, 8)), out="int8", steps=2)
    assert bench.check().kinds() == ["TANH", "RESHAPE", "CONV_2D", "RESHAPE"]


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_pools(source, result):
    bench = LiteBench()
    x, out = bench.input((2, 7, 8, 3), source, -3, 4), bench.type_for((), result, -3, 3)
    for kernel, stride in [((3, 3), (2, 2)), ((2, 3), (1, 3)), ((7, 8), (1, 1)), ((1, 1), (2, 3))]:
        same = ops.same_padding((7, 8), kernel, stride, (1, 1))
        for padding in (NO_PADDING, same, tuple((k - 1, 0) for k in kernel)):
            bench.case(ops.MaxPool(kernel, stride, padding), x, out=out)
            steps = 1.6 if result == "int8" else 30 if kernel == (7, 8) else 6
            bench.case(ops.AvgPool(kernel, stride, padding), x, out=out, steps=steps)
    bench.case(ops.AvgPool((2, 2), (2, 2), NO_PADDING), x, out=x.type)
    bench.check()


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_resizing(source, result):
    bench = LiteBench()
    for shape in [(2, 3, 5, 2), (1, 1, 1, 3)]:
        x = bench.input(shape, source, -3, 3)
        out = x.type if source == result else bench.type_for((), result, -3, 3)
        styles = itertools.product([(6, 10), (7, 4)], ["nearest", "bilinear"], [0, 1], [0, 1])
        for size, mode, corners, centers in styles:
            op = ops.Resize(size, mode, bool(corners), bool(centers))
            bench.case(op, x, out=out, steps=1.6 if result == "int8" else 6)
    bench.check()
