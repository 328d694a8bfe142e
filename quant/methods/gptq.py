"""GPTQ: a weight's rounding error goes into the weights whose inputs are like its own.

See Frantar et al., "GPTQ: Accurate Post-Training Quantization for Generative Pre-trained
Transformers" (2022).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ir import ops
from ir.types import Array
from quant.float_model import FloatModel
from quant.measure.statistics import Statistics
from quant.plan.plan import Plan, RoundedWeights
from quant.plan.weights import is_per_tensor, weight_scales

_MOST_TAPS = 4096  # the work grows with the cube of this
_MOST_ROWS = 6000  # of inputs for one layer, which bounds the Hessian's cost
_MOST_VALUES = 1 << 27  # of all layers' rows together, which is 512 MB
_DAMPING = 0.01  # of the mean diagonal, as in the paper
_BLOCK = 64  # taps whose errors are passed on in one matrix product
_FEW_TAPS = 32
_SLACKS = np.linspace(1, 1.15, 16)  # beyond 15%, a wider step costs more than luck wins


def gptq(model: FloatModel, statistics: Statistics, plan: Plan) -> Plan:
    scaled = statistics.under(plan.factors)
    layers = [
        op
        for op in scaled.layers.values()
        if isinstance(op, ops.Conv | ops.Dense)
        and 1 < math.prod(op.weights.shape[1:]) <= _MOST_TAPS
    ]
    rows = _input_rows(scaled, layers)
    layers = [op for op in layers if rows[op.result.name]]

    def solve(layer: ops.Weighted) -> RoundedWeights:
        weights, scales = np.asarray(ops.constant(layer.weights)), weight_scales(layer, plan)
        hessian = _hessian(np.concatenate(rows.pop(layer.result.name), 1))
        return RoundedWeights(*_round(weights, scales, hessian, not is_per_tensor(layer, plan)))

    solved = scaled.workers.map("round-with-feedback", solve, layers, parallel=True)
    rounded = {layer.result.name: each for layer, each in zip(layers, solved, strict=True)}
    return replace(plan, weights={**plan.weights, **rounded})


def _input_rows(statistics: Statistics, layers: Sequence[ops.Weighted]) -> dict[str, list[Array]]:
    """For each layer, parts of shape [group, row, tap]: what its weights were multiplied by."""
    reading = defaultdict(list)
    for layer in layers:
        reading[layer.x.name].append(layer)
    widths = {op: op.weights.type.size // op.result.shape[-1] * _groups(op) for op in layers}
    samples = statistics.fit.first(statistics.cost.samples_in(2, 8)).first(_MOST_ROWS)
    most_rows = max(min(_MOST_ROWS, _MOST_VALUES // max(sum(widths.values()), 1)), 16)

    def pick(layer: ops.Weighted, x: Array) -> Array:
        taps = widths[layer] // _groups(layer)
        wanted = -(-min(most_rows, 400 + 40 * taps) // len(samples))
        view = (
            layer.windows(x, layer.weights.shape[1:-1]) if isinstance(layer, ops.Conv) else x[None]
        )
        positions = view.shape[: x.ndim - isinstance(layer, ops.Conv)]
        count = math.prod(positions)
        places = np.random.default_rng(count).choice(count, min(wanted, count), replace=False)
        picked = view[np.unravel_index(places, positions)]
        grouped = picked.reshape(len(places), -1, _groups(layer), layer.weights.shape[-1])
        return grouped.transpose(2, 0, 1, 3).reshape(_groups(layer), len(places), taps)

    rows: dict[str, list[Array]] = {layer.result.name: [] for layer in layers}
    held: Counter[ops.Weighted] = Counter()
    found = statistics.observe(
        reading, lambda k, x: [(op, pick(op, x)) for op in reading[k]], samples
    )
    for layer, part in (pair for _, pairs in found for pair in pairs):
        if held[layer] < most_rows:
            rows[layer.result.name].append(part)
            held[layer] += part.shape[1]
    return rows


def _groups(layer: ops.Weighted) -> int:
    return layer.groups if isinstance(layer, ops.Conv) else 1


def _hessian(rows: Array) -> Array:
    """Centred, as bias correction takes care of means, and shrunk where rows are few."""
    rows = np.ascontiguousarray(rows - rows.mean(1, keepdims=True))  # or matmul skips BLAS
    rows /= np.abs(rows).max((1, 2), keepdims=True).clip(1e-30)
    rows[~(np.abs(rows) > 1e-9)] = 0  # NaN, and what would multiply to slow subnormal numbers
    hessian: Array = (rows.transpose(0, 2, 1) @ rows).astype(np.float64)
    diagonal = np.einsum("gii->gi", hessian)
    _, count, taps = rows.shape
    diagonal += diagonal * 0.05 * taps / count + _DAMPING * diagonal.mean(1, keepdims=True) + 1e-12
    return hessian


def _round(weights: Array, scales: Array, hessian: Array, vary_scales: bool) -> tuple[Array, Array]:
    """A filter with few taps also tries slightly wider scales: one of them fits by luck."""
    groups, taps, _ = hessian.shape
    slacks = _SLACKS if vary_scales and taps <= _FEW_TAPS else _SLACKS[:1]
    tried = scales[:, None] * slacks
    exact = (weights.reshape(-1, 1, taps) / tried[..., None]).reshape(groups, -1, taps)
    codes, loss = _nearest_plane(exact.astype(np.float32), hessian)
    best = (loss.reshape(tried.shape) * slacks**2).argmin(1)
    filters = np.arange(len(weights))
    chosen = codes.reshape(len(weights), -1, taps)[filters, best]
    return chosen.reshape(weights.shape).astype(np.int8), tried[filters, best]


def _nearest_plane(exact: Array, hessian: Array) -> tuple[Array, Array]:
    """Codes [group, filter, tap] with a small (codes - exact) H (codes - exact), and that loss.

    With H = L Lᵀ, the last tap's term depends on it alone, the one before on those two, and so on.
    The taps with the largest inputs are put last, and rounded first.
    """
    order = np.argsort(np.einsum("gii->i", hessian), kind="stable")
    lower = np.linalg.cholesky(hessian[:, order[:, None], order])
    pivots = np.einsum("gii->gi", lower).copy()
    feed = (lower / pivots[:, None, :]).astype(np.float32)
    exact = exact[..., order].transpose(0, 2, 1).copy()
    aims, codes, errors = exact.copy(), np.empty_like(exact), np.empty_like(exact)
    for end in range(len(order), 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        for tap in range(end - 1, start - 1, -1):
            aims[:, tap] += (feed[:, None, tap + 1 : end, tap] @ errors[:, tap + 1 : end])[:, 0]
            codes[:, tap] = np.rint(aims[:, tap]).clip(-127, 127)
            errors[:, tap] = exact[:, tap] - codes[:, tap]
        aims[:, :start] += feed[:, start:end, :start].transpose(0, 2, 1) @ errors[:, start:end]
    loss = (((aims - codes) * pivots[..., None]) ** 2).sum(1)
    return codes.transpose(0, 2, 1)[..., np.argsort(order)], loss
