"""The greedy rewrite driver, and the small matchers that rules share."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ir.builder import Builder
from ir.graph import Graph, Op, Value, Yield
from ir.ops import Const, Reshape

AnOp = TypeVar("AnOp", bound=Op)
Replacement = Value | Sequence[Value] | None

_MOST_REWRITES_AN_OP = 10_000


@dataclass(frozen=True)
class Rule:
    """Given an op and a builder before it, gives its replacement, or None to decline.

    A rule that changes its op in place gives the op's own results.
    """

    name: str
    root: type[Op]
    apply: Callable[[Any, Builder], Replacement]


def rewrites(root: type[AnOp]) -> Callable[[Callable[[AnOp, Builder], Replacement]], Rule]:
    return lambda function: Rule(function.__name__, root, function)


def producer(value: Value, kind: type[AnOp]) -> AnOp | None:
    return value.op if isinstance(value.op, kind) else None


def sole_producer(value: Value, kind: type[AnOp]) -> AnOp | None:
    """The op that makes a value, if only one other reads it and no trained type pins it."""
    return producer(value, kind) if len(value.uses) == 1 and not value.type.quant else None


def before_reshape(value: Value) -> Value:
    return value.op.operands[0] if isinstance(value.op, Reshape) else value


def is_dead(op: Op) -> bool:
    """Every op is pure, so one that nothing reads can go."""
    return not isinstance(op, Yield) and not any(value.uses for value in op.results)


def erase_dead(candidates: Iterable[Op]) -> list[Op]:
    """Erases those that nothing reads, then whatever only they read. Gives what it erased."""
    pending, erased = list(candidates), []
    while pending:
        op = pending.pop()
        if op.parent is not None and is_dead(op):
            inner = [nested for region in op.regions for nested in region.walk()]
            pending += [v.op for each in (op, *inner) for v in each.operands if v.op]
            op.erase()
            erased.append(op)
    return erased


def drop_dead_code(graph: Graph) -> Counter[str]:
    return Counter("dead_op" for _ in erase_dead(graph.walk()))


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> Counter[str]:
    """Rewrites to a fixed point, in regions too, and counts by rule."""
    counts: Counter[str] = Counter()
    by_kind: dict[type[Op], list[Rule]] = {}
    pending = dict.fromkeys(reversed(list(graph.walk())))
    budget = _MOST_REWRITES_AN_OP * len(pending)
    while pending:
        op, _ = pending.popitem()
        if type(op) not in by_kind:
            by_kind[type(op)] = [rule for rule in rules if isinstance(op, rule.root)]
        if op.parent is None or not by_kind[type(op)]:
            continue
        b = Builder(graph, op, op.layer)
        sources = [value.op for value in op.operands if value.op]
        for rule in by_kind[type(op)]:
            replacement = rule.apply(op, b)
            if replacement is None:
                if b.made:
                    erase_dead(b.made)
                    b.made, b.layer = [], op.layer
                continue
            counts[rule.name] += 1
            if (budget := budget - 1) < 0:
                raise RuntimeError(f"the rule {rule.name} reaches no fixed point")
            values = [replacement] if isinstance(replacement, Value) else list(replacement)
            touched = _replace(op, values, b, sources)
            pending.update((each, None) for each in reversed(touched) if each not in pending)
            break
    return counts


def _replace(op: Op, values: list[Value], b: Builder, sources: list[Op]) -> list[Op]:
    """Gives the ops that deserve another look."""
    users = [user for value in op.results for user in value.uses]
    fresh = {value for made in b.made for value in made.results}
    for old, new in zip(op.results, values, strict=True):
        if new is old:
            continue
        if new in fresh:  # it takes the old name, so that a diff leaves the users' lines alone
            fresh.remove(new)
            old.name, new.name = new.name, old.name
        old.replace_with(new)
    survivor = values[0].op if values else None
    for gone in erase_dead([*sources, *b.made, op]):
        if survivor and not isinstance(gone, Const) and gone.layer != survivor.layer:
            b.graph.merged_layers.setdefault(gone.layer, survivor.layer)
    # What has one reader fewer may now fuse with the reader that is left.
    lone = [v.sole_user for source in sources for v in source.results if v.sole_user]
    return [each for each in (*b.made, op, *users, *lone) if each.parent is not None]
