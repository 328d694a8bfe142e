"""Reductions, running sums, and the places of the largest values."""

from collections.abc import Callable

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import arithmetic, layout, linear, ranking
from ir.importers.onnx.node import Converter, Node, Table

Formula = Callable[[Builder, Value, list[int]], Value]
"""Keeps the axes that it reduces."""


def _reduction(formula: Formula) -> Converter:
    def convert(n: Node) -> Value:
        x, axes = n.input(0), list(n.setting("axes", 1) or ())
        if not axes and not n.get("noop_with_empty_axes"):
            axes = list(range(x.rank))
        if not x.type.size:
            raise Unsupported("its input is empty, and TOSA has no empty tensors")
        y = formula(n.b, x, axes)
        return layout.squeeze(n.b, y, axes) if axes and not n.get("keepdims", 1) else y

    return convert


def _sum(b: Builder, x: Value, axes: list[int]) -> Value:
    return b.reduce(ops.ReduceSum, x, axes)


def _extreme(of_numbers: type[ops.Reduction], of_truths: type[ops.Reduction]) -> Formula:
    return lambda b, x, axes: b.reduce(of_truths if x.type.dtype == "bool" else of_numbers, x, axes)


def _log_sum_exp(b: Builder, x: Value, axes: list[int]) -> Value:
    top = b.reduce(ops.ReduceMax, x, axes)
    return b.add(b.emit(ops.Log(), _sum(b, b.emit(ops.Exp(), b.sub(x, top)), axes)), top)


_FORMULAS: dict[str, Formula] = {
    "ReduceL1": lambda b, x, axes: _sum(b, b.emit(ops.Abs(), x), axes),
    "ReduceL2": lambda b, x, axes: b.emit(ops.Sqrt(), _sum(b, b.mul(x, x), axes)),
    "ReduceLogSum": lambda b, x, axes: b.emit(ops.Log(), _sum(b, x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _extreme(ops.ReduceMax, ops.ReduceAny),
    "ReduceMean": lambda b, x, axes: arithmetic.mean(b, x, axes, True),
    "ReduceMin": _extreme(ops.ReduceMin, ops.ReduceAll),
    "ReduceProd": lambda b, x, axes: b.reduce(ops.ReduceProduct, x, axes),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda b, x, axes: _sum(b, b.mul(x, x), axes),
}


def _place_of(kind: type[ops.ArgReduction]) -> Converter:
    def convert(n: Node) -> Value:
        b, x, axis, keeps = n.b, n.moved(), n.axis(0), bool(n.get("keepdims", 1))
        if not n.get("select_last_index"):
            return b.reduce(kind, x, [axis], keeps)
        return b.sub(x.shape[axis] - 1, b.reduce(kind, layout.reverse(b, x, [axis]), [axis], keeps))

    return convert


def _top_k(n: Node) -> list[Value]:
    b, axis = n.b, n.axis(-1)
    count = n.get("k") if "k" in n.attributes else n.number(1, "count")
    x = b.move_axis(n.input(0), axis, -1)
    if n.get("largest", 1):
        values, places = ranking.top_k(b, x, count)
    else:
        negated, places = ranking.top_k(b, b.emit(ops.Negate(), x), count)
        values = b.emit(ops.Negate(), negated)
    return [b.move_axis(result, -1, axis) for result in (values, places)]


def _cumulative_sum(n: Node) -> Value:
    flags = bool(n.get("exclusive")), bool(n.get("reverse"))
    return linear.cumulative_sum(n.b, n.input(0), n.number(1, "axis"), *flags)


CONVERTERS: Table = {
    **{name: _reduction(formula) for name, formula in _FORMULAS.items()},
    "ArgMax": _place_of(ops.ArgMax),
    "ArgMin": _place_of(ops.ArgMin),
    "CumSum": _cumulative_sum,
    "TopK": _top_k,
}
