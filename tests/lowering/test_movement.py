import numpy as np
import pytest

from ir import ops
from ir.types import Quantization, TensorType
from tests.lowering.bench import KINDS, Bench


def random_moves(bench, shape):
    axis = int(bench.rng.integers(len(shape)))
    start = tuple(int(bench.rng.integers(n)) for n in shape)
    padding = tuple(bench.sizes(2, 0, 1) if bench.pick(0, 1) else (0, 0) for _ in shape)
    return [
        ops.Reshape((1, int(np.prod(shape)))),
        ops.Transpose(tuple(bench.rng.permutation(len(shape)).tolist())),
        ops.Transpose(tuple(reversed(range(len(shape))))),
        ops.Slice(start, tuple(n - at for n, at in zip(shape, start, strict=True))),
        ops.Reverse(axis),
        ops.Tile(bench.sizes(len(shape), 1, 2)),
        ops.Pad(padding),
        ops.Pad(padding, 1),
    ]


def exercise(bench, make, result=None):
    for rank in range(1, 7):
        shape = bench.sizes(rank, 1, 3)
        x, axis = make(shape), int(bench.rng.integers(rank))
        for op in random_moves(bench, shape):
            bench.case(op, x, out=result or x.type)
        bench.case(ops.Concat(axis), x, make(shape), x, out=result)
        for picks in [(), (2, 2)][: 1 + (rank < 6)]:
            indices = bench.rng.integers(0, shape[axis], picks)
            bench.case(
                ops.Gather(axis), x, bench.pick(bench.plain, bench.const)(indices), out=result
            )
        indices = bench.plain(bench.rng.permutation(4)[:2])
        bench.case(ops.Scatter(), make((4, *shape[1:])), indices, make((2, *shape[1:])), out=result)
    bench.case(ops.Concat(0), *(make((1, 2)) for _ in range(70)), out=result)
    bench.case(ops.Reshape(()), make((1, 1)), out=result)
    bench.check()


@pytest.mark.parametrize(("source", "result"), KINDS)
def test_reals(source, result):
    bench = Bench()
    exercise(bench, lambda shape: bench.input(shape, source), result)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32"])
def test_plain_values(dtype):
    bench = Bench()
    exercise(bench, lambda shape: bench.plain(bench.rng.integers(-2, 3, shape), dtype))


@pytest.mark.parametrize("kind", ["float32", "int8", "int16"])
def test_a_fill_saturates(kind):
    bench = Bench()
    x = bench.input((3,), kind)
    for fill in (-3.4e38, -np.inf, 1e9):
        bench.case(ops.Pad(((1, 2),), fill), x, out=x.type)
    bench.check()


def test_an_index_outside_reads_the_nearest_end():
    bench = Bench()
    x = bench.plain([10, 20, 30])
    bench.expect(bench.b.emit(ops.Gather(0), x, bench.plain([-5, 1, 3])), [10, 20, 30])
    bench.check()


def test_a_table_of_embeddings_with_a_scale_for_each_row():
    bench = Bench()
    type = TensorType((3, 4), "int8", Quantization((0.1, 0.01, 0.05)))
    table = bench.const(bench.rng.integers(-127, 128, (3, 4)), type)
    bench.case(ops.Gather(0), table, bench.plain([2, 0, 1]), out="int8")
    bench.case(ops.Add(), table, bench.input((4,), "int8"), out="int8")
    bench.check()


@pytest.mark.parametrize(("source", "result"), KINDS[:3])
def test_ranks_above_six_inside_a_graph(source, result):
    bench = Bench()

    def deep(x, shape):
        value = bench.b.reshape(x, shape)
        bench.reals[value] = bench.reals[x].reshape(shape)
        return value

    def case(op, *operands, out=result, steps=0.52):
        truth = bench.truth(op, operands)
        like = out and bench.type_for((), out, truth.min(), truth.max())
        value = bench.b.reshape(bench.b.emit(op, *operands, like=like), [-1])
        bench.expect(value, truth.ravel(), steps)

    for shape in [(2,) * 8, (2, 1, 3, 2, 1, 2, 2)]:
        x = deep(bench.input((int(np.prod(shape)),), source), shape)
        for op in [*random_moves(bench, shape), ops.Tanh(), ops.Softmax()]:
            case(op, x, steps=1)
        for op in (ops.ReduceSum((0, 2, 6)), ops.ReduceMax((3,)), ops.LayerNorm((2, 5), 1e-3)):
            case(op, x, steps=1)
        case(ops.ArgMax((2,)), x, out=None)
        case(ops.Concat(2), x, x)
        case(ops.Gather(3), x, bench.plain([1, 0]))
        case(ops.Add(), x, bench.input((2,), source))
        case(
            ops.Mul(),
            x,
            deep(bench.input((16,), source), (2, 1, 2, 1, 2, 1, 2, 1)) if len(shape) == 8 else x,
        )
        case(ops.Dense(), x, *bench.weights(x, (3, 2)))
    bench.check()
