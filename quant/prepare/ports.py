"""What the rewrites of a model's interface share."""

from collections import Counter

from ir import ops, simplify
from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import Graph, Op, Value
from ir.rewrite import drop_dead_code, rewrites
from quant.prepare.prepare_lifting import (
    decompose_batch_norm,
    fold_constant,
    matmul_to_dense,
    put_constant_last,
    simplify_constant_operand,
)


def port_index(option: str, side: str, name: str, names: list[str]) -> int:
    if name not in names:
        detail = f"The option {option!r} names the {side} {name!r}, but the model's are {names}."
        raise TosaqError("invalid_options", detail)
    return names.index(name)


@rewrites(Op)
def fold_untrained_constant(op: Op, b: Builder) -> Value | None:
    """A later pass takes the weights' trained ranges from their FakeQuant."""
    folded = None if isinstance(op, ops.FakeQuant) else fold_constant.apply(op, b)
    return folded if isinstance(folded, Value) else None


def make_plain(graph: Graph) -> Counter[str]:
    """Turns weights into constants, and each normalization into products and sums."""
    arithmetic = (decompose_batch_norm, put_constant_last, simplify_constant_operand)
    rules = (fold_untrained_constant, *simplify.RULES, *arithmetic, matmul_to_dense)
    return drop_dead_code(graph) + simplify.apply_with_layouts(graph, rules)


def read_instead(old: Value, new: Value, b: Builder) -> None:
    """Has the readers of a value read another, but for the ops that `b` made from it."""
    for user in [user for user in old.uses if user not in b.made]:
        user.set_operands(new if value is old else value for value in user.operands)
