import numpy as np
import pytest

from ir import ops
from ir.builder import Builder
from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.graph import Graph
from ir.types import TensorType, quantized
from ir.verifier import verify
from lowering.tosa.dialect import Tosa
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.mlir import write_mlir
from lowering.tosa.scf import convert_to_scf
from tests.lowering import consumers
from tests.lowering.bench import Bench


def assert_scf_equals_tosa(graph, samples, counts):
    flatbuffer = write_flatbuffer(graph)
    assert all(f'"tosa.{kind}"('.encode() in write_mlir(graph) for kind in counts)
    assert convert_to_scf(graph) == counts
    verify(graph)
    mlir = write_mlir(graph)
    assert not any(f'"tosa.{kind}"('.encode() in mlir for kind in counts)
    run = consumers.compile_on_iree(mlir)
    for inputs in samples:
        for got, wanted in zip(
            run(inputs), consumers.run_reference(flatbuffer, inputs), strict=True
        ):
            np.testing.assert_array_equal(got, wanted)


def recurrent_bench(kind):
    """A loop around a branch, an inner loop and a scatter, whose types differ at every seam."""
    bench = Bench()
    x, steps = bench.input((1, 4), kind, -1, 1), bench.plain(3)
    weights = bench.weights(x, (4, 4))
    rows = bench.const(np.zeros((5, 4)), x.type.with_shape((5, 4)))
    wide = bench.type_for((), "int16" if x.type.quant else kind, -8, 8)

    def squash_twice(b, value):
        def step(b, args):
            return [b.add(args[0], 1), b.emit(ops.Tanh(), args[1], like=x.type)]

        return b.loop([b.const(0), value], lambda b, args: [b.greater(2, args[0])], step)[1]

    def body(b, args):
        count, state, seen = args
        mixed = b.emit(ops.Add(), b.emit(ops.Dense(), x, *weights, like=wide), state, like=wide)
        (state,) = b.branch(
            b.greater(count, 1),
            lambda b, _: [squash_twice(b, mixed)],
            lambda b, _: [b.emit(ops.Sin(), mixed, like=x.type)],
        )
        seen = b.emit(ops.Scatter(), seen, b.reshape(count, [1]), state, like=wide)
        return [b.add(count, 1), state, seen]

    first = [bench.const(0), x, rows]
    _, state, seen = bench.b.loop(first, lambda b, args: [b.greater(steps, args[0])], body)
    state.type = wide.with_shape(state.shape)
    state.op.regions[0].args[1].type = state.type
    for value in (state, seen):
        bench.graph.add_output(value.name, value)
    return bench


@pytest.mark.parametrize("kind", ["float32", "int8", "int16"])
@pytest.mark.parametrize("steps", [0, 4])
def test_nested_regions_that_capture_values(kind, steps):
    bench = recurrent_bench(kind)
    bench.feeds[1] = np.array(steps, "int32")
    types = [value.type for value in bench.graph.body.outputs]
    wanted = Evaluator(bench.graph).run([bench.reals[bench.graph.body.args[0]], bench.feeds[1]])
    for type, got, truth in zip(types, bench.lower().run(), wanted, strict=True):
        np.testing.assert_allclose(
            type.decode(got), truth, atol=1e-5 if kind == "float32" else 0.01
        )
    assert not any(region.captures() for op in bench.graph.walk() for region in op.regions)


def test_scf_of_nested_regions_on_iree():
    bench = recurrent_bench("int8").lower()
    samples = [[bench.feeds[0], np.array(steps, "int32")] for steps in (0, 1, 5)]
    assert_scf_equals_tosa(bench.graph, samples, {"while_loop": 2, "cond_if": 1, "scatter": 1})


def test_scf_of_hand_built_tosa_on_iree():
    """With what our own lowering never makes: batches in a scatter, and a condition of rank 2."""
    graph = Graph()
    b = Builder(graph)
    shapes = {"bool": (1, 1), "int16": (2, 5, 3), "int32": (2, 2)}
    flag, values, indices = (graph.add_input(k, TensorType(v, k)) for k, v in shapes.items())
    rows = graph.add_input("rows", TensorType((2, 2, 3), "int16"))
    inputs = [values, indices, rows]
    regions = [
        b.region(
            inputs, lambda b, args: [*b.insert(Tosa("tosa.scatter"), args, [values.type]), args[2]]
        ),
        b.region(inputs, lambda b, args: args[::2]),
    ]
    for value in b.insert(Tosa("tosa.cond_if"), [flag, *inputs], [values.type, rows.type], regions):
        graph.add_output(value.name, value)
    consumers.validate(write_mlir(graph), integer_only=True)
    data = [
        np.arange(30, dtype="int16").reshape(2, 5, 3),
        np.array([[4, 0], [1, 3]], "int32"),
        -np.arange(12, dtype="int16").reshape(2, 2, 3),
    ]
    samples = [[np.array([[taken]]), *data] for taken in (True, False)]
    assert_scf_equals_tosa(graph, samples, {"cond_if": 1, "scatter": 1})


def nest(b, flag, x, depth):
    if not depth:
        return [b.emit(ops.Negate(), x)]
    return b.branch(flag, lambda b, _: nest(b, flag, x, depth - 1), lambda b, _: [x])


def test_the_deepest_nesting():
    bench = Bench()
    flag, x = bench.plain(True, "bool"), bench.plain([1, 2])
    bench.expect(*nest(bench.b, flag, x, 5), [-1, -2])
    bench.check()

    bench = Bench()
    bench.expect(*nest(bench.b, bench.plain(True, "bool"), bench.plain([1, 2]), 6), [-1, -2])
    with pytest.raises(TosaqError, match="nested 6 deep"):
        bench.lower()


def test_constants_do_not_count_among_the_tensors_that_a_region_is_passed():
    bench = Bench()
    flag, x = bench.plain(True, "bool"), bench.feed([5], quantized((1,), "int8", 1))
    parts = [x, *(bench.const([n], x.type) for n in range(80))]
    (joined,) = bench.b.branch(flag, *[lambda b, _: [b.concat(parts, 0)]] * 2)
    bench.expect(joined, np.array([5, *range(80)]))
    bench.check()
