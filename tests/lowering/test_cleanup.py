import numpy as np
import pytest

from ir import ops
from ir.types import quantized
from lowering.tosa.cleanup import clean_up
from lowering.tosa.flatbuffer import write_flatbuffer
from tests.lowering import consumers
from tests.lowering.bench import Bench

NO_PADDING = ((0, 0), (0, 0))
BORDER = [(0, 0), (1, 1), (0, 2), (0, 0)]


def cleaned(build, kind="int8"):
    """The ops that are left, after checking that they give the same bits."""
    bench = Bench()
    bench.expect(build(bench, bench.b, bench.input((1, 7, 7, 4), kind)), None)
    before = bench.lower(clean=False).run()
    clean_up(bench.graph, bench.target)
    np.testing.assert_array_equal(
        consumers.run_reference(write_flatbuffer(bench.graph), bench.feeds), before
    )
    return bench.kinds()


def conv(bench, x, stride=1):
    op = ops.Conv((stride, stride), (1, 1), NO_PADDING)
    return bench.b.emit(op, x, *bench.weights(x, (2, 3, 3, 4)), like=x.type)


def pool(b, kind, x):
    return b.emit(kind((3, 3), (1, 1), NO_PADDING), x)


def clamp(b, x, low, high):
    return b.emit(ops.Clamp(low, high), x, like=x.type)


def nudged(b, x, factor):
    like = quantized((), "int8", x.type.scale * factor, x.type.zero_point)
    return b.emit(ops.Requantize(), x, like=like)


CASES = {
    "pad into conv": (lambda t, b, x: conv(t, b.pad(x, BORDER)), "conv2d rescale"),
    "pad into a conv that skips its edge": (
        lambda t, b, x: conv(t, b.pad(x, BORDER), stride=4),
        "slice conv2d rescale",
    ),
    "pad with another value": (lambda t, b, x: conv(t, b.pad(x, BORDER, 1)), "pad conv2d rescale"),
    "pad of the batch": (
        lambda t, b, x: conv(t, b.pad(x, [(1, 0), *BORDER[1:]])),
        "pad conv2d rescale",
    ),
    "lowest pad into max pool": (
        lambda t, b, x: pool(b, ops.MaxPool, b.pad(x, BORDER, -1e30)),
        "max_pool2d",
    ),
    "zero pad before max pool": (
        lambda t, b, x: pool(b, ops.MaxPool, b.pad(x, BORDER)),
        "pad max_pool2d",
    ),
    "pad before average pool": (
        lambda t, b, x: pool(b, ops.AvgPool, b.pad(x, BORDER)),
        "pad avg_pool2d",
    ),
    "slice of a pad": (lambda t, b, x: b.narrow(b.pad(x, BORDER), 1, 2, 7), "slice pad"),
    "slice of the padding alone": (
        lambda t, b, x: b.narrow(b.pad(x, BORDER), 2, 7, 2),
        "pad slice",
    ),
    "two slices": (lambda t, b, x: b.narrow(b.narrow(x, 1, 2, 4), 1, 1, 2), "slice"),
    "two clamps": (lambda t, b, x: clamp(b, clamp(b, x, -0.4, 0.3), 0, 0.45), "clamp"),
    "clamps apart": (lambda t, b, x: clamp(b, clamp(b, x, -0.4, -0.2), 0.1, 0.4), "clamp"),
    "idle clamp": (lambda t, b, x: clamp(b, x, -99, 99), ""),
    "idle rescale": (lambda t, b, x: nudged(b, x, 1.0001), ""),
    "slight rescale": (lambda t, b, x: nudged(b, x, 1.01), "rescale"),
    "transposes that cancel": (lambda t, b, x: b.move_axis(b.move_axis(x, 3, 1), 1, 3), ""),
    "transposes that add up": (
        lambda t, b, x: b.transpose(b.move_axis(x, 3, 1), (0, 1, 3, 2)),
        "transpose",
    ),
    "transpose of a unit axis": (lambda t, b, x: b.reshape(b.move_axis(x, 0, 2), [-1]), "reshape"),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_left(name):
    build, left = CASES[name]
    assert cleaned(build) == left.split()


def test_floats():
    def build(bench, b, x):
        return b.clamp(conv(bench, b.pad(x, BORDER)))

    assert cleaned(build, "float32") == ["conv2d"]


def test_equal_constants_and_results_are_shared():
    bench = Bench()
    x, data = bench.plain(np.arange(5000)), np.arange(5000)
    late_change = np.append(data[:-1], 0)
    for values in (data, data.copy(), late_change):
        bench.case(ops.Add(), x, bench.const(values))
    bench.check()
    assert bench.rewrites == {"share_constant": 1, "share_result": 1}
    assert bench.flatbuffer.count(data.astype("int32").tobytes()) == 1
