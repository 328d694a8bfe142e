"""What can be known about a loop without its inputs."""

from collections import Counter

from ir import ops
from ir.builder import Builder
from ir.evaluator import ConstantValues
from ir.graph import Graph, Value
from ir.rewrite import apply_rules, rewrites


def trip_count(loop: ops.While, most: int) -> int | None:
    """How often the body runs, if constants alone settle that at `most` times or fewer."""
    steps = known_steps(loop, most)
    return None if steps is None else len(steps)


def known_steps(loop: ops.While, most: int) -> list[ConstantValues] | None:
    """What constants alone settle in each run of the body, such as its counters."""
    condition, body = loop.regions
    outside = ConstantValues()
    current = [None if v.type.is_real and v.type.size > 1 else outside.of(v) for v in loop.operands]
    steps: list[ConstantValues] = []
    while len(steps) <= most:
        known = {
            arg: x
            for region in loop.regions
            for arg, x in zip(region.args, current, strict=True)
            if x is not None
        }
        step = ConstantValues(known)
        goes_on = step.of(condition.outputs[0])
        if goes_on is None:
            return None
        if not goes_on:
            return steps
        steps.append(step)
        current = [
            x if x is None else step.of(v) for v, x in zip(body.outputs, current, strict=True)
        ]
    return None


def unroll_loops(graph: Graph, most_ops: int) -> Counter[str]:
    """Unrolls the loops of known length, for as long as the graph stays within `most_ops`."""
    room = most_ops - graph.count_ops()

    @rewrites(ops.While)
    def unroll_loop(loop: ops.While, b: Builder) -> list[Value] | None:
        nonlocal room
        body = loop.regions[1]
        size = sum(1 for _ in body.walk())
        count = trip_count(loop, room // size)
        if count is None:
            return None
        room -= count * size
        carried = list(loop.operands)
        for _ in range(count):
            carried = b.inline(body, carried)
        return carried

    return apply_rules(graph, [unroll_loop])
