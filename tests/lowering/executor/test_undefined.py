"""Where the reference model says TOSA_UNPREDICTABLE, and one step short of that."""

import numpy as np
import pytest

from ir.types import TensorType
from tests.lowering.executor.graphs import RESCALE, Cases

LOW, HIGH = -(2**31), 2**31 - 1


def column(c, *samples, dtype="int32"):
    return c.feed(np.array(samples, dtype).reshape(len(samples), -1))


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("add", [(HIGH, HIGH), (0, 1)], {}),
        ("sub", [(LOW, LOW), (0, 1)], {}),
        ("mul", [(HIGH, HIGH), (2, 3)], {"shift": 1}),
        ("intdiv", [(5, 5), (1, 0)], {}),
        ("intdiv", [(LOW, LOW), (1, -1)], {}),
        ("abs", [(LOW + 1, LOW)], {}),
        ("negate", [(LOW + 1, LOW)], {"input_zp": 0, "output_zp": 0}),
        ("arithmetic_right_shift", [(9, 9), (31, 32)], {"round": True}),
        ("logical_left_shift", [(9, 9), (0, -1)], {}),
        ("logical_right_shift", [(9, 9), (31, 32)], {}),
        ("rescale", [(511, -512, 512)], {"multiplier": [9], "shift": [10], **RESCALE}),
        ("rescale", [(511, -513)], {"multiplier": [9], "shift": [10], **RESCALE}),
    ],
)
def test_arithmetic(kind, operands, attributes):
    c = Cases()
    c.op(kind, [column(c, *samples) for samples in operands], **attributes)
    c.check_undefined()


def test_a_chain_that_is_undefined_for_some_int8_codes():
    c = Cases()
    x = c.inner("cast", [column(c, 3, -128, 0, dtype="int8")], "int32")
    c.op("abs", [c.inner("intdiv", [c.b.const([1000]), x])])
    c.check_undefined()


def test_a_sum_that_overflows_on_its_way():
    c = Cases()
    c.op("reduce_sum", [column(c, (HIGH, -1, 1), (HIGH, 1, -1))], "int32", (1,), axis=0)
    c.check_undefined()


@pytest.mark.parametrize("index", [-1, 3])
def test_gather_out_of_range(index):
    c = Cases()
    indices = c.feed(np.int32([[[0, 2]], [[0, index]]]))
    c.op("gather", [c.const((1, 3, 2), "int8"), indices], "int8", (1, 2, 2))
    c.check_undefined()


@pytest.mark.parametrize("index", [-1, 0, 3])
def test_scatter_out_of_range_or_twice(index):
    c = Cases()
    indices = c.feed(np.int32([[[0, 2]], [[0, index]]]))
    values, rows = c.const((1, 3, 2), "int8"), c.const((1, 2, 2), "int8")
    c.op("scatter", [values, indices, rows], "int8", values.shape)
    c.check_undefined()


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize(
    ("dtype", "wide", "bias", "shift"), [("int8", "int32", 511, 10), ("int16", "int64", HIGH, 2)]
)
def test_the_rescale_of_a_convolution(dtype, wide, bias, shift, is_fused):
    c = Cases()
    x = c.feed(np.array([0, 1], dtype).reshape(2, 1, 1, 1, 1))
    constants = c.b.const(np.ones((1,) * 4, np.int8)), c.b.const([bias], TensorType((1,), wide))
    window = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1), "input_zp": 0, "weight_zp": 0}
    total = (c.inner if is_fused else c.op)("conv2d", [x, *constants], wide, x.shape, **window)
    c.op("rescale", [total], "int8", multiplier=[4], shift=[shift], **RESCALE)
    c.check_undefined()
