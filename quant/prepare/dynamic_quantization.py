"""A layer that quantizes its own input on every call, as Keras's `quantize("int8")` makes it.

    s = 127 / (max |x| + epsilon);   (round(x s) * W) / (s k)   ->   (x * W) / k

Calibration takes the place of s, as it does for a .tflite with dynamic ranges. The layer is then a
plain dense one, and not a division and a product of int32 tensors that no accelerator takes.
"""

from collections.abc import Callable

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.evaluator import ConstantValues, evaluate_op
from ir.graph import Op, Value
from ir.rewrite import producer, rewrites
from ir.types import Array

_LEAST_PEAK_CODE = 127  # coarser rounding is part of what a model has learned


@rewrites(ops.Div)
def drop_dynamic_quantization(div: ops.Div, b: Builder) -> Value | None:
    known = ConstantValues()
    sums, after = _before_moves(div.lhs)
    if sums.op is None or (product := _product_with_weights(sums.op, known)) is None:
        return None
    terms, weights = product
    codes, before = _before_moves(terms)
    if (found := _quantized_by_its_peak(codes, known)) is None:
        return None
    (x, scale), (depth, width) = found, weights.shape
    scaled = producer(div.rhs, ops.Mul)
    gains = known.of(scaled.rhs) if scaled else np.ones(())
    source, aligning = _before_moves(scaled.lhs if scaled else div.rhs)
    if gains is None or source is not scale or div.result.shape != div.lhs.shape:
        return None

    # Each sum must be divided by the one s that all of its terms have, and by its column's k.
    ids = np.arange(scale.type.size).reshape(scale.shape)
    rows = _moved(np.broadcast_to(ids, x.shape), before).reshape(-1, depth)
    row_ids, columns = (
        _moved(each.reshape(sums.shape), after)
        for each in np.broadcast_arrays(rows[:, :1], np.arange(width))
    )
    by_column = np.ones(width)
    by_column[columns] = gains
    is_aligned = (row_ids == _moved(ids, aligning)).all() and (by_column[columns] == gains).all()
    if np.ptp(rows, axis=1).any() or not is_aligned:
        return None

    b.layer = sums.op.layer
    for op in before:
        x = b.emit(op.detached(), x)
    if not isinstance(sums.op, ops.Matmul):
        x = b.reshape(x, x.shape[:-1])
    x = b.emit(ops.Dense(), x, b.const((weights / by_column).T), b.const(np.zeros(width)))
    x = b.reshape(x, sums.shape)
    for op in after:
        x = b.emit(op.detached(), x)
    return x


def _product_with_weights(op: Op, known: ConstantValues) -> tuple[Value, Array] | None:
    """The left side, and a constant matrix. On integers, importers spell it out as a sum."""
    if isinstance(op, ops.Matmul):
        terms, matrix = op.operands
    elif isinstance(op, ops.ReduceSum) and op.axes == (op.result.rank - 2,):
        product = producer(op.operands[0], ops.Mul)
        if product is None or product.lhs.shape != (*product.result.shape[:-1], 1):
            return None
        terms, matrix = product.operands
        if matrix.shape[-2:] != product.result.shape[-2:]:
            return None
    else:
        return None
    weights = known.of(matrix) if set(matrix.shape[:-2]) <= {1} else None
    return None if weights is None else (terms, weights.reshape(matrix.shape[-2:]))


def _before_moves(value: Value) -> tuple[Value, list[Op]]:
    """Casts that keep whole numbers as they are, are passed too, but not listed."""

    def passes(op: Op) -> bool:
        is_wide_cast = isinstance(op, ops.Cast) and op.dtype in ("int32", "float32")
        return is_wide_cast or isinstance(op, ops.Reshape | ops.Transpose)

    source, passed = _before(value, passes)
    return source, [op for op in passed if not isinstance(op, ops.Cast)]


def _before(value: Value, passes: Callable[[Op], bool]) -> tuple[Value, list[Op]]:
    """Goes back through such ops by their first operands. Gives them too, in their order."""
    passed: list[Op] = []
    while value.op is not None and passes(value.op):
        passed.insert(0, value.op)
        value = value.op.operands[0]
    return value, passed


def _moved(data: Array, moves: list[Op]) -> Array:
    for op in moves:
        data = op.evaluate(data)
    return data


def _quantized_by_its_peak(codes: Value, known: ConstantValues) -> tuple[Value, Value] | None:
    """x and s, if the codes are round(x s), and nothing on the way clips or wraps them."""

    def has_scalars_only(op: Op) -> bool:
        is_step = isinstance(op, ops.Binary | ops.Cast | ops.Clamp)
        return is_step and all(
            v.type.size == 1 and known.of(v) is not None for v in op.operands[1:]
        )

    rounded, steps = _before(codes, has_scalars_only)
    rounding = producer(rounded, ops.Round)
    product = producer(rounding.operands[0], ops.Mul) if rounding else None
    ratio = producer(product.rhs, ops.Div) if product else None
    if product is None or ratio is None or product.lhs.shape != codes.shape:
        return None
    x, most, padded = product.lhs, known.of(ratio.lhs), producer(ratio.rhs, ops.Add)
    epsilon = known.of(padded.rhs) if padded else np.zeros(())
    peak = producer(padded.lhs if padded else ratio.rhs, ops.ReduceMax)
    size = producer(peak.operands[0], ops.Abs) if peak else None
    if size is None or size.operands[0] is not x or epsilon is None or epsilon.min() < 0:
        return None
    if most is None or most.size != 1 or not _LEAST_PEAK_CODE <= most.item() < 2**15:
        return None
    every_code = result = np.arange(-round(most.item()), round(most.item()) + 1, dtype=np.float32)
    for op in steps:
        result = evaluate_op(op, [result, *(np.asarray(known.of(v)) for v in op.operands[1:])])
    return (x, ratio.result) if np.array_equal(result.ravel(), every_code) else None
