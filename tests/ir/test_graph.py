import dataclasses
import random
import re

import numpy as np
import pytest

from ir import ops
from ir.builder import Builder
from ir.diff import unified_diff
from ir.errors import InvalidOp, TosaqError
from ir.evaluator import Evaluator
from ir.loops import unroll_loops
from ir.printer import print_graph
from ir.rewrite import apply_rules, rewrites
from ir.types import TensorType, quantized
from ir.verifier import BrokenGraph, verify
from tests.graphs import after, build, conv, kinds, noise


def counting_loop(b, x, steps):
    def step(b, carried):
        return [b.add(carried[0], 1), b.emit(ops.Tanh(), b.add(carried[1], x))]

    return b.loop([b.const(0), x], lambda b, carried: [b.greater(steps, carried[0])], step)[1]


def patched(lines, diff):
    result, taken = [], 0
    for line in diff.splitlines()[2:]:
        if header := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(header[1]) - (int(header[2]) > 0)
            result, taken = result + lines[taken:start], start
            continue
        if line[0] in " -":
            assert lines[taken] == line[1:]
            taken += 1
        if line[0] in " +":
            result.append(line[1:])
    return result + lines[taken:]


@pytest.mark.parametrize("seed", range(40))
def test_a_diff_turns_one_text_into_the_other(seed):
    rng = random.Random(seed)
    before = [rng.choice([f"op {i}", f"op {i}", "}"]) for i in range(rng.randrange(60))]
    later = [line for line in before if rng.random() < 0.9]
    for i in range(rng.randrange(6)):
        moved = later.pop(rng.randrange(len(later))) if later and i % 2 else f"new {i}"
        later.insert(rng.randrange(len(later) + 1), moved)
    assert patched(before, unified_diff(before, later, "pass")) == later


def test_a_rewrite_shows_in_the_diff_as_its_own_line_alone():
    graph = build(lambda b, x: conv(b, b.emit(ops.Tanh(), conv(b, x))), (1, 8, 8, 3))
    before = print_graph(graph)
    rule = rewrites(ops.Tanh)(lambda op, b: b.emit(ops.Sigmoid(), *op.operands))
    apply_rules(graph, [rule])
    lines = unified_diff(before, print_graph(graph), "swap").splitlines()[2:]
    removed, added = (line for line in lines if line[0] in "+-")
    assert added[1:] == removed[1:].replace("tanh", "sigmoid")


def test_a_hostile_layer_name_stays_on_its_line():
    def forward(b, x):
        b.layer = 'a"\n}\n%evil = <script>'
        return b.emit(ops.Tanh(), x)

    graph = build(forward, (2,))
    assert not any("\n" in line for line in print_graph(graph))
    assert re.fullmatch(r"[\w.]+", graph.body.outputs[0].name)


def test_a_clone_prints_alike_and_changes_apart():
    graph = build(lambda b, x: counting_loop(b, x, 3), (4,))
    copy, text = graph.clone(), print_graph(graph)
    assert print_graph(copy) == text
    unroll_loops(copy, 100)
    assert print_graph(graph) == text != print_graph(copy)


def test_the_verifier_finds_a_wrong_type_and_a_value_out_of_scope():
    graph = build(lambda b, x: b.emit(ops.Tanh(), x), (4,))
    graph.body.outputs[0].type = TensorType((5,))
    with pytest.raises(BrokenGraph, match="should give 4xf32"):
        verify(graph)
    graph = build(lambda b, x: counting_loop(b, x, 3), (4,))
    graph.body.end.set_operands([graph.body.outputs[0].op.regions[1].outputs[1]])
    with pytest.raises(BrokenGraph, match="not defined there"):
        verify(graph)


def test_an_op_refuses_operands_that_do_not_fit():
    with pytest.raises(InvalidOp, match="do not broadcast"):
        build(Builder.add, (2, 3), (4,))


def test_rules_reach_a_fixed_point_on_a_long_chain_and_in_regions():
    def forward(b, x):
        for _ in range(5000):
            x = b.emit(ops.Tanh(), x)
        return counting_loop(b, x, 2)

    graph = build(forward, (2,))
    counts = apply_rules(graph.clone(), [rewrites(ops.Tanh)(lambda op, b: op.operands[0])])
    assert sum(counts.values()) == 5001


def test_only_a_loop_of_known_length_is_unrolled():
    def unroll(graph):
        return unroll_loops(graph, 100)

    assert after(unroll, build(lambda b, x: counting_loop(b, x, 3), (4,))) == ["add", "tanh"] * 3
    assert "while" in after(unroll, build(counting_loop, (4,), TensorType((), "int32")))
    assert "while" in after(unroll, build(lambda b, x: counting_loop(b, x, 500), (4,)))


def test_an_endless_loop_and_a_wild_index_are_refused_by_layer():
    graph = build(lambda b, x: counting_loop(b, x, 2**30), (4,))
    with pytest.raises(TosaqError, match="'layer' did not end within 50 steps"):
        Evaluator(dataclasses.replace(graph, loop_steps=50)).run([noise(4)])
    graph = build(lambda b, x, i: b.emit(ops.Gather(0), x, i), (4,), TensorType((1,), "int32"))
    assert kinds(graph) == ["gather"]
    with pytest.raises(TosaqError, match="index -1 is outside 0 to 3"):
        Evaluator(graph).run([noise(4), np.array([-1], "int32")])


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -7), ("int16", 0)])
def test_snapping_is_encoding_and_decoding(dtype, zero_point):
    type = quantized((500,), dtype, 2**-6, zero_point)
    real = noise(500) * type.real_range[1]
    np.testing.assert_array_equal(type.snap(real), type.decode(type.encode(real)))
