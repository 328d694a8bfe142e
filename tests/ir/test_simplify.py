import numpy as np

from ir import ops
from ir.simplify import canonicalize
from tests.graphs import after, build


def test_repeated_movement_merges_and_cancels():
    def forward(b, x):
        x = b.transpose(b.transpose(x, (1, 2, 0)), (2, 0, 1))
        x = b.reshape(b.reshape(x, (6, 4)), (2, 12))
        return b.narrow(b.narrow(x, 1, 2, 8), 1, 1, 3)

    assert after(canonicalize, build(forward, (2, 3, 4))) == ["reshape", "slice"]


def test_a_slice_reads_past_a_concatenation_only_within_one_part():
    def cut(start):
        return build(lambda b, x, y: b.narrow(b.concat([x, y], 0), 0, start, 2), (3,), (3,))

    assert after(canonicalize, cut(4)) == ["slice"]
    assert after(canonicalize, cut(2)) == ["concat", "slice"]


def test_known_indices_become_slices_and_concatenations():
    def forward(b, x, row):
        for index in (2, 0):
            x = b.emit(ops.Scatter(), x, b.const([index]), row)
        return [b.emit(ops.Gather(0), x, b.const(rows)) for rows in ([1, 2], [2, 1])]

    left = after(canonicalize, build(forward, (4, 3), (1, 3)))
    assert "scatter" not in left
    assert left.count("gather") == 1


def test_a_loop_carries_only_what_changes_and_is_needed():
    def forward(b, x):
        def step(b, carried):
            count, total, same, unread = carried
            return [b.add(count, 1), b.add(total, same), same, b.mul(unread, total)]

        return b.loop([b.const(0), x, x, x], lambda b, v: [b.greater(3, v[0])], step)[1]

    graph = build(forward, (4,))
    assert "mul" not in after(canonicalize, graph)
    assert len(graph.body.outputs[0].op.results) == 2


def test_a_branch_on_a_constant_is_inlined():
    def forward(b, x):
        return b.branch(b.const(np.False_), lambda b, _: [x], lambda b, _: [b.add(x, 1)])

    assert after(canonicalize, build(forward, (4,))) == ["add"]
