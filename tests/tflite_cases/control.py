"""Loops, branches, calls, variables, and StableHLO's windows."""

import numpy as np

from tests.tflite_cases.sketch import SAMPLES, Case
from tests.tflite_files import options

IDS = {"dtype": "int32"}


def function(file, shapes, make):
    """A subgraph's index. `shapes` has each argument's shape; integers' names start with i."""
    graph = file.subgraph()
    kinds = {name: "int32" if name.startswith("i") else "float32" for name in shapes}
    made = make(graph, *(graph.input(name, shape, kinds[name]) for name, shape in shapes.items()))
    return graph.returns(*(made if isinstance(made, list) else [made]))


def add(graph, lhs, rhs, **result):
    return graph.op("ADD", lhs, rhs, options=options("Add"), **result)


def dense(graph, x, weights):
    chosen = options("FullyConnected")
    return graph.op("FULLY_CONNECTED", x, weights, None, options=chosen, shape=(1, 4))


def loop(s, shapes, first, body, bound):
    """Runs while the first value is under the one at index `bound`."""
    condition = function(s.file, shapes, lambda g, *x: g.op("LESS", x[0], x[bound], dtype="bool"))
    step = function(s.file, shapes, body)
    results = [
        s.result(dtype="int32" if k[0] == "i" else "float32", shape=z) for k, z in shapes.items()
    ]
    chosen = options("While", condSubgraphIndex=condition, bodySubgraphIndex=step)
    return s.file.op("WHILE", *first, options=chosen, results=results)


def loop_of_unknown_length(s):
    def body(g, i, limit, h, weights):
        return [
            add(g, i, 1, **IDS),
            limit,
            g.op("TANH", dense(g, h, weights), shape=(1, 4)),
            weights,
        ]

    shapes = {"i": (), "i_limit": (), "h": (1, 4), "weights": (4, 4)}
    first = 0, s.ids((), 0, 3), s.x((1, 4)), s.normal(4, 4)
    return loop(s, shapes, first, body, 1)[2]


def loop_with_a_tensor_list(s):
    def join(g, *parts, **result):
        return g.op("CONCATENATION", *parts, options=options("Concatenation"), **result)

    def body(g, i, limit, rows, x):
        following = add(g, i, 1, **IDS)
        here, after = (g.op("RESHAPE", index, [1], **IDS) for index in (i, following))
        head = g.op("SLICE", rows, [0, 0], join(g, here, [-1], **IDS))
        tail = g.op("SLICE", rows, join(g, after, [0], **IDS), [-1, -1])
        row = g.op("TANH", g.op("GATHER", x, here, options=options("Gather")))
        return [following, limit, join(g, head, row, tail, shape=(3, 4)), x]

    shapes = {"i": (), "i_limit": (), "rows": (3, 4), "x": (3, 4)}
    return loop(s, shapes, (0, 3, np.zeros((3, 4), "float32"), s.x((3, 4))), body, 1)[2]


def branches(s):
    makers = (
        lambda g, x: dense(g, x, s.normal(4, 4)),
        lambda g, x: g.op("RELU", x, shape=(1, 4)),
        lambda g, x: add(g, x, x, shape=(1, 4)),
    )
    return [function(s.file, {"x": (1, 4)}, make) for make in makers]


def branch(s):
    then, otherwise, _ = branches(s)
    chosen = options("If", thenSubgraphIndex=then, elseSubgraphIndex=otherwise)
    return s.op(
        "IF", s.feed(np.arange(SAMPLES) % 2 == 0), s.x((1, 4)), options=chosen, shape=(1, 4)
    )


def case(s):
    index = s.feed(np.arange(SAMPLES, dtype="int32") - 1)
    chosen = options("StablehloCase", branchSubgraphIndices=branches(s))
    return s.op("STABLEHLO_CASE", index, s.x((1, 4)), options=chosen, shape=(1, 4))


def composite(s):
    fields = {"name": "some.layer", "compositeAttributes": [0]}
    chosen = options("StableHLOComposite", decompositionSubgraphIndex=branches(s)[0], **fields)
    return s.op("STABLEHLO_COMPOSITE", s.x((1, 4)), options=chosen, shape=(1, 4))


def scalar_function(s, kind):
    return function(s.file, {"a": (), "b": ()}, lambda g, a, b: g.op(kind, a, b) if kind else b)


def reduce_window(s):
    kind, first = s.one_of(("STABLEHLO_ADD", 0.0), ("STABLEHLO_MAXIMUM", -2.0))
    names = ("windowDimensions", "windowStrides", "baseDilations", "windowDilations")
    fields = {name: [s.number(1, 2), s.number(1, 3)] for name in names}
    fields |= {"padding": [s.number(0, 2) for _ in range(4)]}
    chosen = options("StablehloReduceWindow", bodySubgraphIndex=scalar_function(s, kind), **fields)
    return s.op("STABLEHLO_REDUCE_WINDOW", s.x((5, 8)), first, options=chosen)


def gather_windows(s):
    chosen = options(
        "StablehloGather",
        offsetDims=s.one_of([2, 3], [0, 2]),
        collapsedSliceDims=[0],
        startIndexMap=s.one_of([1, 0], [0, 2]),
        indexVectorDim=2,
        sliceSizes=[1, 2, s.number(2, 4)],
    )
    operands = s.x((3, 5, 4)), s.ids((2, 3, 2), 0, 2)
    return s.op("STABLEHLO_GATHER", *operands, options=chosen, shape=(None,) * 4)


def scatter_windows(s):
    chosen = options(
        "StablehloScatter",
        updateWindowDims=[1, 2],
        insertedWindowDims=[0],
        scatterDimsToOperandDims=[0, 1],
        indexVectorDim=1,
        updateComputationSubgraphIndex=scalar_function(s, s.one_of(None, "STABLEHLO_ADD")),
    )
    starts = [[[row, s.number(0, 3)] for row in s.rng.permutation(4)[:2]] for _ in range(SAMPLES)]
    operands = s.x((3, 5, 4)), s.feed(np.int32(starts)), s.x((2, 2, 4))
    return s.op("STABLEHLO_SCATTER", *operands, options=chosen)


def handle(graph, name):
    chosen = options("VarHandle", container="", sharedName=name)
    return graph.op("VAR_HANDLE", options=chosen, dtype="resource")


def set_up(file, **first_values):
    start = file.subgraph()
    for name, value in first_values.items():
        start.op("ASSIGN_VARIABLE", handle(start, name), value, results=[])
    file.op("CALL_ONCE", options=options("CallOnce", initSubgraphIndex=start.index), results=[])


def variables(s):
    f = s.file
    set_up(f, total=s.normal(1, 4), weights=s.normal(4, 4))
    total, weights = handle(f, "total"), f.op("READ_VARIABLE", handle(f, "weights"), shape=(4, 4))
    grown = add(f, f.op("READ_VARIABLE", total, shape=(1, 4)), s.x((1, 4)), shape=(1, 4))
    f.op("ASSIGN_VARIABLE", total, f.op("TANH", grown, shape=(1, 4)), results=[])
    return dense(f, f.op("READ_VARIABLE", total, shape=(1, 4)), weights)


def variable_in_a_loop(s):
    def body(g, i, limit, x):
        total = handle(g, "total")
        grown = add(g, g.op("READ_VARIABLE", total, shape=(1, 4)), x, shape=(1, 4))
        g.op("ASSIGN_VARIABLE", total, g.op("TANH", grown, shape=(1, 4)), results=[])
        return [add(g, i, 1, **IDS), limit, x]

    set_up(s.file, total=s.normal(1, 4))
    loop(s, {"i": (), "i_limit": (), "x": (1, 4)}, (0, 3, s.x((1, 4))), body, 1)
    return s.op("READ_VARIABLE", handle(s.file, "total"), shape=(1, 4))


CASES = {
    draw.__name__: Case(draw)
    for draw in (
        branch,
        case,
        composite,
        gather_windows,
        loop_of_unknown_length,
        loop_with_a_tensor_list,
        reduce_window,
        scatter_windows,
        variable_in_a_loop,
        variables,
    )
}
