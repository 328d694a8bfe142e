"""Chooses each op's layout so that transposes move the fewest elements.

Our layers are channels last, so an importer wraps each channels-first layer in two transposes. Most
ops between the layers work in any layout (`Op.transposed`). Each transpose proposes its own layout
for the stretch of such ops beside it, and a minimum cut picks the ops that are better off in that
layout. Those are wrapped in transposes too, and neighbouring transposes then cancel.
"""

from collections import Counter
from collections.abc import Iterator

from ir import ops
from ir.builder import Builder
from ir.graph import Graph, Op, Region, Value
from ir.rewrite import apply_rules, erase_dead, rewrites
from ir.simplify import min_cut
from ir.simplify.movement import (
    data_operands,
    drop_idle_movement,
    is_plain,
    merge_reshapes,
    merge_transposes,
)
from ir.simplify.orders import across_reshape, for_rank, inverse, long_axes, moves_elements
from ir.types import Order, Shape, reordered

_MOST_SWEEPS = 16  # stretches that share a transpose take turns; models need two or three sweeps
_ELEMENTS_A_COST_UNIT = 64
_COST_OF_ANY_MOVE = 16  # to start the op, whatever its size
_LAYERS = ops.Weighted | ops.BatchNorm | ops.Pool | ops.Resize


def choose_layouts(graph: Graph) -> Counter[str]:
    counts: Counter[str] = Counter()
    if not _transposes(graph, _constants(graph)):
        return counts
    for _ in range(_MOST_SWEEPS):
        counts += _cancel_transposes(graph)
        if not (changed := _sweep(graph)):
            break
        counts["transposed_op"] += changed
    return counts + apply_rules(graph, [*_CANCELLING, transpose_to_reshape])


def movement_cost(graph: Graph) -> tuple[int, int]:
    """What the transposes cost, and then the number of reshapes: less is better."""
    constants = _constants(graph)
    reshapes = [op for op in graph.body.walk() if isinstance(op, ops.Reshape)]
    return (
        sum(_cost(op.operands[0], op.order) for op in _transposes(graph, constants)),
        sum(op.result not in constants for op in reshapes),
    )


def _cost(value: Value, order: Order) -> int:
    """One that moves nothing still keeps its neighbours from fusing."""
    if not moves_elements(value.shape, order):
        return 1
    return _COST_OF_ANY_MOVE + value.type.size // _ELEMENTS_A_COST_UNIT


def _constants(graph: Graph) -> set[Value]:
    """The values that will be folded, so that any layout of them is free."""
    found: set[Value] = set()
    for op in graph.body.walk():
        if not op.regions and found.issuperset(op.operands):
            found.update(op.results)
    return found


def _transposes(graph: Graph, constants: set[Value]) -> list[ops.Transpose]:
    found = [op for op in graph.body.walk() if isinstance(op, ops.Transpose)]
    return [op for op in found if op.result not in constants and op.result.type.size]


def _keeps_sequence(op: Op | None) -> bool:
    """Whether it is a reshape, or a transpose that amounts to one."""
    if isinstance(op, ops.Transpose):
        return not moves_elements(op.operands[0].shape, op.order)
    return isinstance(op, ops.Reshape)


class _Stretch:
    """The connected ops that could all work in the layout that one transpose proposes."""

    def __init__(self, start: Value, order: Order, region: Region, constants: set[Value]) -> None:
        self.orders = {start: order}  # each value's, in the proposed layout
        self.ops: dict[Op, Op] = {}  # each op, and its form in that layout
        self._constants = constants
        pending = [start]
        while pending:
            value = pending.pop()
            for op in _neighbours(value):
                if op.parent is region and len(op.results) == 1 and op not in self.ops:
                    pending += self._admit(op, value)

    def _admit(self, op: Op, value: Value) -> list[Value]:
        """Takes in an op beside a value, if it can work in the layout. Gives the new values."""
        order, result = self.orders[value], op.result
        if value is not result and value not in data_operands(op):
            return []
        if _keeps_sequence(op):
            other = op.operands[0] if value is result else result
            moves = moves_elements(value.shape, order)
            across = across_reshape(value.shape, order, other.shape) if moves else None
            if across is None:
                return []
            wanted = {other: across, value: order}
            form: Op | None = ops.Reshape(
                reordered(result.shape, self.orders.get(result, wanted[result]))
            )
        else:
            order = self.orders.get(result, order)
            form = op.transposed(order) if len(order) == result.rank else None
            varying = [x for x in data_operands(op) if x not in self._constants]
            wanted = {x: for_rank(order, x.rank) for x in (result, *varying)}
        known = {x: self.orders[x] for x in wanted if x in self.orders}
        if form is None or not all(_agree(x.shape, known[x], wanted[x]) for x in known):
            return []
        self.ops[op] = form
        self.orders |= wanted | known
        return [x for x in wanted if x not in known]

    def best_ops(self) -> list[Op]:
        """Those to transpose. A value costs a transpose for each further layout that it needs."""
        if not self.ops:
            return []
        unless_all, if_any = [], []
        for value, order in self.orders.items():
            members = [op for op in _neighbours(value) if self._follows(op, value)]
            others = [op for op in _neighbours(value) if op not in members]
            if not moves_elements(value.shape, order):  # then a reshape takes either layout
                others = [op for op in others if not isinstance(op, ops.Reshape)]
            transposes = [op for op in others if _is_plain_transpose(op)]
            if value.op and len(transposes) == len(others):  # nothing else needs the old layout
                unless_all.append((members, _cost(value, order)))
            if not any(self._cancels(op, value) for op in transposes):
                if_any.append((members, _cost(value, order)))
        return min_cut.choose(list(self.ops), unless_all, if_any, self._helps_fusion())

    def _follows(self, op: Op, value: Value) -> bool:
        """Whether an op gives or takes a value in whichever layout is chosen for the op."""
        return op in self.ops and (value is op.result or value in data_operands(op))

    def _cancels(self, op: Op, value: Value) -> bool:
        """Whether it is a transpose with the value in the proposed layout on its other side."""
        if not isinstance(op, ops.Transpose) or not is_plain(op) or op in self.ops:
            return False
        theirs = inverse(op.order) if value is op.result else op.order
        return _agree(value.shape, self.orders[value], theirs)

    def _helps_fusion(self) -> bool:
        """At equal cost, ops go with the layer before them, or with the model's first layer."""
        made = [(x, x.op) for x in self.orders if x.op and x.op not in self.ops]
        if any(self._cancels(op, x) and _follows_layer(op) for x, op in made):
            return True
        return not made and any(self._cancels(op, x) for x in self.orders for op in x.uses)

    def transpose(self, op: Op, graph: Graph) -> None:
        """op(x)  ->  T⁻¹ g(T x)."""
        b, form, old = Builder(graph, op, op.layer), self.ops[op], op.result
        order, operands = self.orders[old], list(op.operands)
        for index, x in enumerate(data_operands(op)):
            if isinstance(form, ops.Reshape):
                own = across_reshape(old.shape, order, x.shape)
                assert own is not None
                operands[index] = _transposed(b, x, own)
            elif x.type.size > 1:
                whole = b.reshape(x, (1,) * (old.rank - x.rank) + x.shape)
                operands[index] = _transposed(b, whole, order)
        new = b.emit(form, *operands, like=old.type)
        new.name, old.name = old.name, new.name
        old.replace_with(_transposed(b, new, inverse(order)))
        erase_dead([op])


def _transposed(b: Builder, x: Value, order: Order) -> Value:
    """A reshape where that will do, so that the next sweep is not asked to undo this one."""
    if moves_elements(x.shape, order):
        return b.transpose(x, order)
    return b.reshape(x, reordered(x.shape, order))


def _neighbours(value: Value) -> list[Op]:
    return [value.op, *value.uses] if value.op else list(value.uses)


def _agree(shape: Shape, one: Order, other: Order) -> bool:
    return long_axes(shape, one) == long_axes(shape, other)


def _is_plain_transpose(op: Op) -> bool:
    return isinstance(op, ops.Transpose) and is_plain(op)


def _follows_layer(op: Op) -> bool:
    source = op.operands[0].op
    while isinstance(source, ops.Reshape):
        source = source.operands[0].op
    return isinstance(source, _LAYERS)


def _proposals(graph: Graph, constants: set[Value]) -> Iterator[tuple[Value, Order, Op]]:
    for op in filter(is_plain, transposes := _transposes(graph, constants)):
        yield op.result, inverse(op.order), op
    for op in filter(is_plain, transposes):
        yield op.operands[0], op.order, op


def _sweep(graph: Graph) -> int:
    """Changes stretches that do not touch each other, and gives the number of ops changed."""
    constants = _constants(graph)
    tried: set[tuple[Value, Order]] = set()
    claimed: set[Value] = set()
    changes: list[tuple[_Stretch, Op]] = []
    for start, order, seed in _proposals(graph, constants):
        if start in claimed or (start, order) in tried:
            continue
        assert seed.parent is not None
        stretch = _Stretch(start, order, seed.parent, constants)
        tried.update(stretch.orders.items())
        if claimed.isdisjoint(stretch.orders) and (chosen := stretch.best_ops()):
            changes += [(stretch, op) for op in chosen]
            claimed.update(stretch.orders)
            borders = [op for x in stretch.orders for op in _neighbours(x)]
            for op in filter(_is_plain_transpose, borders):
                claimed.update([op.result, *op.operands])
    for stretch, op in changes:
        stretch.transpose(op, graph)
    return len(changes)


_CANCELLING = (drop_idle_movement, merge_reshapes, merge_transposes)


def _cancel_transposes(graph: Graph) -> Counter[str]:
    """Merges neighbours, and lets readers that need the same layout share one transpose."""
    counts = apply_rules(graph, _CANCELLING)
    first: dict[object, Value] = {}
    for op in _transposes(graph, set()):
        twin = first.setdefault((op.parent, *op.operands, op.order, op.result.type), op.result)
        if twin is not op.result:
            op.result.replace_with(twin)
            op.erase()
            counts["share_transpose"] += 1
    return counts


@rewrites(ops.Transpose)
def transpose_to_reshape(op: ops.Transpose, b: Builder) -> Value | None:
    """One that moves only axes of size 1. This runs last, since a reshape proposes no layout."""
    if not _keeps_sequence(op):
        return None
    return b.emit(ops.Reshape(op.result.shape), *op.operands, like=op.result.type)
