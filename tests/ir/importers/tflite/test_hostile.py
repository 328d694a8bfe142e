"""Damaged files, and small ones that ask for too much."""

import numpy as np
import pytest

from ir.limits import Limits
from tests.ir.importers.tflite.helpers import dense, read, refusal
from tests.tflite_files import LiteFile, options


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.fixture
def file():
    file = LiteFile()
    file.x = file.input("x", (1, 4))
    return file


def call(graph, x, callee):
    chosen = options("StableHLOComposite", decompositionSubgraphIndex=callee)
    return graph.op("STABLEHLO_COMPOSITE", x, options=chosen)


def nested(file, depth, calls):
    """Each subgraph calls the next one `calls` times."""
    graph, x = file, file.x
    for _ in range(depth):
        inner = file.subgraph()
        for _ in range(calls):
            x = call(graph, x, inner.index)
        graph.returns(x)
        graph, x = inner, inner.input(None, (1, 4))
    graph.returns(graph.op("TANH", x))
    return file


def test_every_cut_is_refused(path, file):
    content = file.save(path, dense(file, file.x)).read_bytes()
    for length in range(len(content) - 3):
        path.write_bytes(content[:length])
        assert refusal(path).code == "invalid_model"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: f.record.operators[0].inputs.append(99), "tensor 99"),
        (lambda f: f.record.operators.reverse(), "read before it has a value"),
        (lambda f: f.record.operators[1].outputs.append(0), "two sources"),
        (lambda f: f.record.tensors[1].shape.append(2), "holds 48 bytes, not 96"),
        (lambda f: f.record.tensors[0].shape.append(5), "do not suit the input"),
        (lambda f: setattr(f.record.tensors[2], "type", 2), "would hold float32, not int32"),
        (lambda f: f.record.outputs.clear(), "no outputs"),
    ],
)
def test_damage_is_named(path, file, damage, cause):
    file.returns(file.op("TANH", dense(file, file.x)))
    damage(file)
    error = refusal(file.save(path))
    assert error.code == "invalid_model"
    assert cause in error.detail


def test_a_subgraph_that_calls_itself(path, file):
    inner = file.subgraph()
    inner.returns(call(inner, inner.input(None, (1, 4)), inner.index))
    assert "calls itself" in refusal(file.save(path, call(file, file.x, inner.index))).detail


def test_nesting_has_a_limit(path, file):
    nested(file, 5, 1).save(path)
    assert read(path, limits=Limits(nesting=5)).count_ops() == 1
    assert refusal(path, limits=Limits(nesting=4)).code == "limit_exceeded"


def test_calls_that_unfold_exponentially(path, file):
    assert refusal(nested(file, 30, 2).save(path)).code == "limit_exceeded"


def test_a_long_chain_needs_no_recursion_and_has_a_limit(path, file):
    x = file.x
    for _ in range(1500):
        x = file.op("TANH", x, name="same")
    assert read(file.save(path, x)).count_ops() == 1500
    assert refusal(path, limits=Limits(graph_ops=1499)).code == "limit_exceeded"


@pytest.mark.parametrize(
    "grow",
    [
        lambda f: f.op("FILL", [2**30, 2**30], 1.0),
        lambda f: f.op("TILE", f.x, [2**30, 2**20]),
        lambda f: f.op("RANGE", 0, 2**31 - 1, 1, dtype="int32"),
        lambda f: f.op("ONE_HOT", [0], 2**31 - 1, 1.0, 0.0, options=options("OneHot")),
        lambda f: f.input("large", (2**30, 2**30)),
    ],
)
def test_huge_tensors_are_refused_before_they_are_made(path, file, grow):
    assert refusal(file.save(path, grow(file))).code == "limit_exceeded"


def test_one_buffer_widened_many_times(path, file):
    square, x = file.constant(np.ones((4, 4), "float16")), file.x
    for _ in range(20):
        x = dense(file, x, file.tensor(shape=(4, 4), dtype="float16", buffer=square.record.buffer))
    assert refusal(file.save(path, x), limits=Limits(unpacked_bytes=1000)).code == "limit_exceeded"


def test_tables_that_share_one_long_name(path, file):
    class Shared:
        """Packs once, so that every entry of the vector points at the same table."""

        offset = None

        def Pack(self, builder):
            self.offset = self.offset or long.record.Pack(builder)
            return self.offset

    long = file.tensor("a" * 100_000)
    file.record.tensors += [Shared()] * 20_000
    assert "tables overlap" in refusal(file.save(path, file.op("TANH", file.x))).detail
