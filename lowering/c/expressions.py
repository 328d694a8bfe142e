"""What a loop computes for each element. An expression is a graph, and its functions are C's."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ir.types import Array, Shape
from lowering.c.views import Buffer, View


@dataclass(frozen=True)
class Load:
    view: View

    @property
    def dtype(self) -> str:
        return self.view.dtype


@dataclass(frozen=True, eq=False)
class Literal:
    value: float
    dtype: str


@dataclass(frozen=True, eq=False)
class Call:
    """A function of kernels/. It takes its `settings`, integers or tables, after its operands."""

    function: str
    operands: tuple["Expression", ...]
    dtype: str
    settings: tuple[int | Buffer, ...] = ()


@dataclass(frozen=True, eq=False)
class Reduce:
    """Folds its operand along `extents`: axes that the views below it have after the loop's own.

    The function `beats` gives the position of the best element, and not the element.
    """

    function: str
    operands: tuple["Expression"]
    dtype: str
    extents: Shape
    initial: Literal


Expression = Load | Literal | Call | Reduce


def load(view: View) -> Expression:
    """A constant whose numbers are all the same takes no flash."""
    data = view.buffer.data
    if data is not None and not view.lookups and data[0] == data[-1] and (data == data[0]).all():
        return Literal(data[0].item(), view.dtype)
    return Load(view)


def constant(values: Array, dtype: str, shape: Shape) -> Expression:
    """A single number may have any rank, as a scalar's RESCALE still has a vector of one."""
    stored = np.asarray(values, dtype)
    return load(View.constant(stored if stored.size > 1 else stored.reshape(())).broadcast(shape))


def nodes(root: Expression) -> list[Expression]:
    """Each once, and after its operands."""
    found: dict[Expression, None] = {}

    def visit(node: Expression) -> None:
        if node not in found:
            for operand in node.operands if isinstance(node, Call | Reduce) else ():
                visit(operand)
            found[node] = None

    visit(root)
    return list(found)


def rewritten(root: Expression, change: Callable[[Expression], Expression | None]) -> Expression:
    """The expression with each node replaced for which `change` gives another."""
    new: dict[Expression, Expression] = {}
    for node in nodes(root):
        if replacement := change(node):
            new[node] = replacement
        elif isinstance(node, Call):
            new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        elif isinstance(node, Reduce):
            new[node] = replace(node, operands=(new[node.operands[0]],))
        else:
            new[node] = node
    return new[root]


def with_loads(root: Expression, change: Callable[[View], Expression]) -> Expression:
    return rewritten(root, lambda node: change(node.view) if isinstance(node, Load) else None)
