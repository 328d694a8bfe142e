"""Networks whose layers take the fast kernels, are fused, and overlap their inputs."""

import re

import numpy as np
import pytest

from ir import ops
from lowering.c import compile_tosa
from tests.lowering.bench import Bench
from tests.lowering.c.machines import BOARDS, MACHINES, assert_agrees, run


class Network(Bench):
    """Each layer's range is that of its own results, so that codes neither fade nor saturate."""

    def layer(self, op, *operands, kind=None):
        truth = self.truth(op, operands)
        out = self.type_for(truth.shape, kind or operands[0].type.dtype, truth.min(), truth.max())
        value = self.b.emit(op, *operands, like=out)
        self.reals[value] = truth
        return value

    def conv(self, x, outputs, kernel=(1, 1), stride=1, dilation=1, groups=1, most=127, **rest):
        """With SAME padding. `most` bounds the weights' codes."""
        weights, bias = self.weights(x, (outputs, *kernel, x.shape[-1] // groups))
        weights = self.const(self.rng.integers(-most, most + 1, weights.shape), weights.type)
        reach = [(k - 1) * dilation for k in kernel]
        padding = tuple((n // 2, n - n // 2) for n in reach)
        op = ops.Conv((stride,) * 2, (dilation,) * 2, padding, groups=groups, **rest)
        return self.layer(op, x, weights, self.bias(x, weights, bias.op.data // 50))

    def depthwise(self, x, kernel, **rest):
        return self.conv(x, x.shape[-1], kernel, groups=x.shape[-1], **rest)

    def finish(self, *outputs, rounding="auto"):
        for value in outputs:
            self.graph.add_output(value.name, value)
        return self.lower(rounding).flatbuffer, [np.stack([x, np.flip(x)]) for x in self.feeds]


def mobile_network(kind, rounding):
    n, relu = Network(), {"clamp": (0, np.inf)}
    x = n.conv(n.input((1, 13, 9, 3), kind), 16, (3, 3), **relu)
    x = n.layer(ops.Add(), x, n.conv(n.conv(x, 16, (3, 3), **relu), 16, (3, 3)))
    x = n.conv(n.depthwise(x, (3, 3), **relu), 75)
    x = n.layer(ops.Mul(), x, n.layer(ops.Sigmoid(), x))
    x = n.conv(n.depthwise(x, (5, 4), stride=2), 24, (1, 3), dilation=2, most=7)
    wide = n.depthwise(n.depthwise(x, (1, 1)), (11, 1), dilation=2)
    x = n.layer(ops.Concat(3), x, n.conv(wide, 10, (3, 2)))
    mean = n.layer(ops.ReduceMean((1, 2)), n.conv(x, 34))
    scores = n.conv(n.conv(mean, 70, most=7), 9)
    return n.finish(x, n.layer(ops.Softmax(), scores), rounding=rounding)


@pytest.mark.parametrize(("kind", "rounding"), [("int8", "double"), ("int16", "single")])
def test_a_network_on_every_machine(kind, rounding):
    assert_agrees(*mobile_network(kind, rounding), MACHINES)


def separable_blocks(count=1):
    n = Network()
    x = n.input((1, 20, 10, 32), "int8")
    for _ in range(count):
        x = n.conv(n.depthwise(x, (3, 3)), 32)
    return n.finish(x)


@pytest.mark.parametrize("optimization", ["-O0", "-Os", "-O3"])
@pytest.mark.parametrize("cpu", BOARDS)
def test_any_optimization(cpu, optimization):
    assert_agrees(*separable_blocks(), [cpu], optimization)


@pytest.mark.parametrize(("cpu", "most"), [("cortex-m55", 0.6), ("cortex-m4", 1.9)])
def test_the_fast_paths_are_taken(cpu, most):
    """`most` is in instructions for each product. Plain C takes over 4."""
    flatbuffer, (x,) = separable_blocks()
    assert run(flatbuffer, [[x[0]]], cpu).instructions < most * x[0].size * (9 + 32)


def test_results_overwrite_their_inputs():
    flatbuffer, (x,) = separable_blocks(3)
    assert compile_tosa(flatbuffer).arena_bytes < 1.4 * x[0].size


def test_a_pool_overwrites_its_input():
    n = Network()
    x = n.input((1, 16, 16, 10), "int8")
    flatbuffer, feeds = n.finish(
        n.b.emit(ops.MaxPool((2, 2), (2, 2), ((0, 0),) * 2), x, like=x.type)
    )
    assert_agrees(flatbuffer, feeds, ["cortex-m55"])
    assert compile_tosa(flatbuffer).arena_bytes == x.type.size


def test_a_residual_block_stores_neither_sums_nor_a_third_tensor():
    n = Network()
    x = n.input((1, 32, 32, 16), "int8")
    flatbuffer, _ = n.finish(n.layer(ops.Add(), x, n.conv(n.conv(x, 16, (3, 3)), 16, (3, 3))))
    program = compile_tosa(flatbuffer)
    assert program.arena_bytes < 2.2 * x.type.size
    assert len(re.findall(r"step_\d+\(arena\)", program.files()["tosaq_network.c"])) == 2


@pytest.mark.parametrize("axes", [(1, 2), (1,), (3,)])
def test_a_layer_adds_up_its_results_for_a_mean(axes):
    n = Network()
    x = n.conv(n.input((1, 25, 9, 3), "int8"), 70, (3, 3), clamp=(0, np.inf))
    flatbuffer, feeds = n.finish(n.layer(ops.ReduceMean(axes), x))
    assert_agrees(flatbuffer, feeds, ["host"], "-O0")
    if axes != (1,):  # whose totals no strides can reach from a pixel's number
        assert compile_tosa(flatbuffer).arena_bytes < x.type.size / 4


def test_int4_weights_take_half_the_flash():
    def constant_bytes(most):
        n = Network()
        flatbuffer, _ = n.finish(n.conv(n.input((1, 4, 4, 128), "int8"), 128, (3, 3), most=most))
        return compile_tosa(flatbuffer).constant_bytes

    assert constant_bytes(127) - constant_bytes(7) >= 128 * 128 * 9 / 2


def test_a_layer_name_cannot_leave_its_comment():
    n = Network()
    n.b.layer = '*/\n#error "broken" /* ??/\\'
    assert_agrees(*n.finish(n.conv(n.input((1, 2, 2, 4), "int8"), 4)), ["host"])
