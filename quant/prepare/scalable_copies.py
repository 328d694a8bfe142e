"""Lets equalization reach past an activation function that no channel factor passes through."""

from collections import Counter

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Value


def add_scalable_copies(graph: Graph) -> Counter[str]:
    """swish(x) -> copy(swish(x)), where layers read it.

    The function's result then stays int16, and the int8 copy can have a factor for each channel.
    """
    count = 0
    for op in graph.body.ops:
        if _is_a_curve(op) and _leads_to_weights(op.result):
            users = list(op.result.uses)
            copy = Builder(graph, op.next, op.layer).emit(ops.Requantize(), op.result)
            for user in users:
                user.set_operands(copy if value is op.result else value for value in user.operands)
            count += 1
    return Counter(scalable_copy=count)


def _is_a_curve(op: Op) -> bool:
    if not isinstance(op, ops.Pointwise) or isinstance(op, ops.Requantize):
        return False
    has_channels = op.result.rank > 1 and op.result.shape[-1] > 1
    is_plain = op.result.type.dtype == "float32" and not op.gives_whole_numbers
    return has_channels and is_plain and op.channel_sources() is None


def _leads_to_weights(value: Value) -> bool:
    """Directly, or through ops that keep its scale."""
    return any(
        (isinstance(user, ops.Weighted) and user.x is value)
        or (value in user.passed_on and _leads_to_weights(user.result))
        for user in value.uses
    )
