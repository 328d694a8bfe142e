"""TOSA's branches, loops and scatter as structured control flow, in a graph that IREE compiles."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ir.builder import Builder
from ir.graph import GenericOp, Graph, Op, Value
from ir.ops import Const
from ir.rewrite import erase_dead
from ir.types import TensorType
from lowering.tosa.conversions.control import take_over
from lowering.tosa.dialect import ScalarType, is_convolution
from lowering.tosa.iree import rewrite_convolutions

_INDEX, _I1, _I32 = (ScalarType((), name) for name in ("index", "i1", "i32"))
_DYNAMIC = -(2**63)  # MLIR's mark for an offset that an operand gives


def convert_to_scf(graph: Graph) -> Counter[str]:
    conversions = {"tosa.cond_if": _branch, "tosa.while_loop": _loop, "tosa.scatter": _scatter}
    found = [op for op in graph.walk() if op.name in conversions]
    for op in found:
        take_over(op, conversions[op.name](Builder(graph, op, op.layer), op))
    counts = Counter(op.name.removeprefix("tosa.") for op in found)
    counts += rewrite_convolutions(graph)
    counts.update("raise_int48_bias" for op in list(graph.walk()) if _raise_int48_bias(graph, op))
    return counts


def _raise_int48_bias(graph: Graph, op: Op) -> bool:
    """conv(x, bias)  ->  conv(x, bias + k) - k, as IREE 3.14 takes int48 constants as unsigned."""
    if not is_convolution(op) or op.result.type.dtype != "int64":
        return False
    bias, total = op.operands[2], op.result
    assert isinstance(bias.op, Const) and op.next is not None
    lowest = int(bias.op.data.min())
    if lowest >= 0:
        return False
    stored = TensorType(bias.shape, "int64")
    op.set_operand(2, Builder(graph, op, op.layer).const(bias.op.data - lowest, stored, bias.name))
    erase_dead([bias.op])
    b, readers = Builder(graph, op.next, op.layer), list(total.uses)
    excess = _make(b, "arith.constant", [], total.type, value=-lowest)
    exact = _make(b, "arith.subi", [total, excess], total.type)
    for reader in readers:
        reader.set_operand(0, exact)
    return True


def _make(
    b: Builder, kind: str, operands: Sequence[Value], type: TensorType, **attrs: Any
) -> Value:
    return b.insert(GenericOp(kind, attrs), operands, [type], hint=kind.partition(".")[2])[0]


def _index(b: Builder, number: int) -> Value:
    return _make(b, "arith.constant", [], _INDEX, value=number)


def _truth(b: Builder, condition: Value) -> Value:
    """The one element of a tensor, of any rank."""
    return _make(b, "tensor.extract", [condition, *(_index(b, 0) for _ in condition.shape)], _I1)


def _with_regions(b: Builder, kind: str, op: Op, operands: Sequence[Value]) -> list[Value]:
    regions, op.regions = op.regions, []
    return b.insert(GenericOp(kind), operands, [value.type for value in op.results], regions)


def _branch(b: Builder, op: Op) -> list[Value]:
    condition, *inputs = op.operands
    for region in op.regions:
        for argument, value in zip(region.args, inputs, strict=True):
            argument.replace_with(value)
        region.args = []
    return _with_regions(b, "scf.if", op, [_truth(b, condition)])


def _loop(b: Builder, op: Op) -> list[Value]:
    condition = op.regions[0]
    goes_on = _truth(Builder(b.graph, condition.end, op.layer), condition.outputs[0])
    condition.end.set_operands([goes_on, *condition.args])
    return _with_regions(b, "scf.while", op, op.operands)


def _for_each(
    b: Builder, count: int, first: Value, step: Callable[[Builder, Value, Value], Value]
) -> Value:
    """A loop over `step(builder, index, tensor)`, which gives the next tensor."""
    bounds = [_index(b, number) for number in (0, count, 1)]
    body = b.region([bounds[0], first], lambda inner, args: [step(inner, *args)])
    return b.insert(GenericOp("scf.for"), [*bounds, first], [first.type], [body])[0]


def _scatter(b: Builder, op: Op) -> list[Value]:
    values, indices, rows = op.operands
    batches, count, depth = rows.shape
    one_row = {
        "static_offsets": (_DYNAMIC, _DYNAMIC, 0),
        "static_sizes": (1, 1, depth),
        "static_strides": (1, 1, 1),
    }

    def scatter_batch(b: Builder, batch: Value, values: Value) -> Value:
        def scatter_row(b: Builder, place: Value, values: Value) -> Value:
            index = _make(b, "tensor.extract", [indices, batch, place], _I32)
            target = _make(b, "arith.index_cast", [index], _INDEX)
            row = _make(
                b,
                "tensor.extract_slice",
                [rows, batch, place],
                rows.type.with_shape((1, 1, depth)),
                operandSegmentSizes=(1, 2, 0, 0),
                **one_row,
            )
            return _make(
                b,
                "tensor.insert_slice",
                [row, values, batch, target],
                values.type,
                operandSegmentSizes=(1, 1, 2, 0, 0),
                **one_row,
            )

        return _for_each(b, count, values, scatter_row)

    return [_for_each(b, batches, values, scatter_batch)]
