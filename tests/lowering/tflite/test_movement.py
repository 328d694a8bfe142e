import pytest

from ir import ops
from tests.lowering.bench import MIXES
from tests.lowering.tflite.bench import LiteBench


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_rearranging_at_any_rank(source, result):
    bench = LiteBench()
    out = bench.type_for((), result, -4, 4)
    for rank in [1, 2, 3, 4, 5, 5, 6, 6]:
        x = bench.input(bench.sizes(rank, 2, 3), source)
        axis = bench.pick(*range(rank))
        multiples = tuple(bench.pick(2, 12) if a == axis else 1 for a in range(rank))
        for op in (
            ops.Reshape((x.type.size, 1)),
            ops.Transpose(tuple(bench.rng.permutation(rank).tolist())),
            ops.Slice(bench.sizes(rank, 0, 1), (1,) * rank),
            ops.Reverse(axis),
            ops.Tile(multiples),
            ops.Pad(tuple(bench.sizes(2, 0, 1) for _ in range(rank)), bench.pick(0, 1.5)),
        ):
            bench.case(op, x, out=out)
        bench.case(ops.Concat(axis), *[x, bench.input(x.shape, result)] * 6, out=out)
    bench.check()


@pytest.mark.parametrize("dtype", ["int32", "bool"])
def test_rearranging_plain_values(dtype):
    bench = LiteBench()
    x = bench.plain(bench.rng.integers(0, 3, (3, 4)), dtype)
    for op in (ops.Slice((1, 1), (2, 2)), ops.Reverse(1), ops.Tile((11, 2)), ops.Reshape((12,))):
        bench.case(op, x)
    bench.case(ops.Pad(((1, 0), (0, 2)), 1), x)
    bench.case(ops.Pad(((1, 0), (0, 2))), x)
    bench.case(ops.Gather(1), x, bench.const([1, 3]))
    bench.check()


def test_gathering():
    bench = LiteBench()
    x, table = bench.input((3, 20, 2), "int8"), bench.input((20, 4), "int16")
    stored = bench.const(bench.feeds[-1], table.type)
    for places in (7, [[1, 19], [0, 1]], [2, 5, 8], [3, 4, 5, 0, 1], bench.rng.permutation(20)):
        bench.case(ops.Gather(1), x, bench.plain(places), out=x.type, steps=0.01)
        bench.case(ops.Gather(1), x, bench.const(places), out=x.type, steps=0.01)
        bench.case(ops.Gather(0), stored, bench.plain(places), out=table.type, steps=0.01)
    for place in (bench.plain(7), bench.plain([19])):
        bench.case(ops.Gather(0), table, place, out=table.type, steps=0.01)
    outside = bench.b.emit(ops.Gather(1), x, bench.plain([-3, 99]))
    bench.expect(outside, bench.reals[x][:, [0, 19]], 0.01)
    bench.check()


@pytest.mark.parametrize(("source", "result"), MIXES)
def test_scattering(source, result):
    bench = LiteBench()
    x, out = bench.input((6, 2, 3), source), bench.type_for((), result, -4, 4)
    for indices in (bench.plain([4]), bench.const([5]), bench.const([3, 0])):
        bench.case(ops.Scatter(), x, indices, bench.input((*indices.shape, 2, 3), source), out=out)
    bench.check()
    bench.case(ops.Scatter(), x, bench.plain([3, 0]), bench.input((2, 2, 3), source), out=out)
    bench.check(["GATHER (int16)"] * (result == "int16") + ["REDUCE_MAX (int32)"])
