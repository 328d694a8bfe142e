import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ir import ops
from ir.errors import TosaqError
from lowering.tosa.executor import Executor
from lowering.tosa.flatbuffer import write_flatbuffer
from tests.lowering import consumers
from tests.lowering.bench import Bench
from tests.lowering.executor.graphs import Cases, assert_agrees


def collatz():
    """Counts each sample's steps, in a loop around a branch that cannot take the other's values."""
    bench = Bench()

    def step(b, args):
        count, n = args
        (n,) = b.branch(
            b.apply(ops.Equal(), b.apply(ops.And(), n, 1), 0),
            lambda b, _: [b.div(n, 2)],
            lambda b, _: [b.add(b.mul(n, 3), 1)],
        )
        return [b.add(count, 1), n]

    first = [bench.const(0), bench.plain(1)]
    count, _ = bench.b.loop(first, lambda b, args: [b.greater(args[1], 1)], step)
    bench.graph.add_output("count", count)
    return bench.lower().flatbuffer


def test_samples_of_a_batch_go_their_own_ways():
    starts = np.int32([6, 1, 27, 2, 7, 1, 6])
    assert Executor(collatz()).run([starts])[0].tolist() == [8, 0, 111, 1, 16, 0, 8]
    assert_agrees(collatz(), [starts])


def test_a_loop_may_take_its_limit_and_no_more():
    starts = [np.int32([2, 27])]
    assert Executor(collatz(), loop_steps=111).run(starts)[0].tolist() == [1, 111]
    with pytest.raises(TosaqError, match="110 steps") as refusal:
        Executor(collatz(), loop_steps=110).run(starts)
    assert refusal.value.code == "limit_exceeded"


def small_network():
    bench = Bench()
    x = bench.input((1, 12, 12, 5), "int8")
    conv = ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1)))
    y = bench.case(conv, x, *bench.weights(x, (20, 3, 3, 5)), out="int16")
    bench.case(
        ops.Softmax(),
        bench.case(ops.Dense(), y, *bench.weights(y, (7, 20)), out="int8"),
        out="int8",
    )
    return bench.lower()


def test_threads_and_batch_sizes_change_nothing():
    executor = Executor(small_network().flatbuffer)
    samples = Cases().random((64, 1, 12, 12, 5), "int8")
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda i: executor.run([samples[i : i + 3]]), range(0, 64, 3)))
    joined = [np.concatenate(column) for column in zip(*parts, strict=True)]
    np.testing.assert_equal(joined, executor.run([samples]))


def test_small_models_get_large_batches():
    c = Cases()
    c.op("bitwise_not", [c.input((1024, 1024), "int8")])
    assert Executor(write_flatbuffer(c.graph)).batch_size == 1
    assert Executor(collatz()).batch_size > 100


@pytest.mark.parametrize("wrong", [np.int32([[3]]), np.int64([3]), np.int32([])])
def test_inputs_of_another_shape_or_type_are_refused(wrong):
    with pytest.raises(ValueError, match="takes one or more samples"):
        Executor(collatz()).run([wrong])


def written_by_arm(mlir, folder):
    (folder / "model.mlir").write_bytes(mlir)
    arguments = ("--serialize", folder / "model.mlir", "-o", folder / "model.tosa")
    consumers.run_tool("tosa-translate", *arguments)
    return (folder / "model.tosa").read_bytes()


def test_a_file_of_another_writer(tmp_path):
    bench = small_network()
    flatbuffer = written_by_arm(bench.mlir, tmp_path)
    assert_agrees(flatbuffer, [Cases().random((2, 1, 12, 12, 5), "int8")])


@pytest.mark.parametrize(
    ("kind", "shape"), [("conv2d", (5, 3, 1, 5)), ("depthwise_conv2d", (3, 1, 5, 1))]
)
def test_packed_int4_weights(kind, shape, tmp_path):
    c = Cases()
    weights = f"tensor<{'x'.join(map(str, shape))}xi4>"
    x, y = "tensor<1x4x2x5xi8>", "tensor<1x2x2x5xi32>"
    constants = {
        weights: c.random(shape, "int8", -7, 7).tolist(),
        "tensor<5xi32>": [1, -2, 3, -4, 5],
        "tensor<1xi8>": [-3],
        "tensor<1xi4>": [0],
    }
    lines = [
        f'%{index} = "tosa.const"() {{values = dense<{values}> : {type}}} : () -> {type}'
        for index, (type, values) in enumerate(constants.items())
    ]
    text = f"""func.func @main(%x: {x}) -> {y} {{
        {os.linesep.join(lines)}
        %y = "tosa.{kind}"(%x, %0, %1, %2, %3) {{acc_type = i32, pad = array<i64: 0, 0, 0, 0>,
            stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>}}
            : ({x}, {", ".join(constants)}) -> {y}
        return %y : {y}
    }}"""
    assert_agrees(written_by_arm(text.encode(), tmp_path), [c.random((3, 1, 4, 2, 5), "int8")])


def test_compiling_the_kernels_leaves_a_process_fit_to_fork():
    script = """
import os
from lowering.tosa.executor import compile_kernels
before = len(os.listdir("/proc/self/task"))
compile_kernels()
print(len(os.listdir("/proc/self/task")) - before)
"""
    # Numba loads SciPy's OpenBLAS, whose idle pool stops itself before a fork as NumPy's does.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"0"
